"""Print a job's attempts: a heading, the output, its progress, and how each one ended."""

import shutil
import sys
from typing import TYPE_CHECKING

from tickwatch_service.cli.output import duration, local, plain, progress_bar, say

if TYPE_CHECKING:
    from tickwatch import Execution, Progress
    from tickwatch.jobs.following import JobUpdate


class AttemptPrinter:
    """On a terminal the progress bar stays below the output and is redrawn. Elsewhere each change is a line."""

    def __init__(self, with_progress: bool = True) -> None:
        self._with_progress = with_progress
        self._in_attempt = self._mid_line = False
        self._progress: Progress | None = None
        self._bar_drawn = False

    def show(self, update: "JobUpdate") -> None:
        self._erase_bar()
        for output in update.outputs:
            if not self._in_attempt:
                say(f"\n--- Attempt {output.attempt}")
                self._in_attempt = True
            if output.text:
                say(output.text, end="")
                self._mid_line = not output.text.endswith("\n")
            if output.execution:
                self._show_ending(output.execution)
        if self._with_progress and update.job.progress:
            self._show_progress(update.job.progress, update.job.finished)

    def end_line(self) -> None:
        if self._mid_line or self._bar_drawn:
            say()
            self._mid_line = self._bar_drawn = False

    def _show_progress(self, progress: "Progress", finished: bool) -> None:
        if sys.stdout.isatty() and not self._mid_line and not finished:
            # A bar that wrapped could not be erased.
            bar = plain(progress_bar(progress))[: shutil.get_terminal_size().columns - 1]
            say(bar, end="")
            self._bar_drawn = True
        elif progress != self._progress:
            self.end_line()
            say(progress_bar(progress))
            self._progress = progress

    def _erase_bar(self) -> None:
        if self._bar_drawn:
            sys.stdout.write("\r\x1b[K")
            self._bar_drawn = False

    def _show_ending(self, execution: "Execution") -> None:
        self.end_line()
        if execution.error:
            say((execution.error.traceback or str(execution.error)).rstrip())
        say(f"--- {execution.status} after {duration(execution.duration)}, at {local(execution.finished_at)}")
        self._in_attempt = False
