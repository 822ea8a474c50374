"""Print a job's attempts: a heading, the output, and how each one ended."""

from typing import TYPE_CHECKING

from tickwatch_service.cli.output import duration, local, say

if TYPE_CHECKING:
    from tickwatch import Execution
    from tickwatch.jobs.following import JobUpdate


class AttemptPrinter:
    def __init__(self) -> None:
        self._in_attempt = self._mid_line = False

    def show(self, update: "JobUpdate") -> None:
        for output in update.outputs:
            if not self._in_attempt:
                say(f"\n--- Attempt {output.attempt}")
                self._in_attempt = True
            if output.text:
                say(output.text, end="")
                self._mid_line = not output.text.endswith("\n")
            if output.execution:
                self._show_ending(output.execution)

    def end_line(self) -> None:
        if self._mid_line:
            say()
            self._mid_line = False

    def _show_ending(self, execution: "Execution") -> None:
        self.end_line()
        if execution.error:
            say((execution.error.traceback or str(execution.error)).rstrip())
        say(f"--- {execution.status} after {duration(execution.duration)}, at {local(execution.finished_at)}")
        self._in_attempt = False
