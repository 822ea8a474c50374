"""The worker's view of an async child's event loop, and what it can do about one that is blocked."""

import os
from contextlib import suppress

import psutil

from tickwatch.child import page
from tickwatch.child.spawned import kill_tree

# A loop that is held up by the same code for this many seconds gets no more jobs until it turns again.
BLOCKED = 0.5


class LoopWatch:
    """Jobs are named by their numbers in the child. Times are seconds on the monotonic clock."""

    def __init__(self, descriptor: int) -> None:
        self._page = descriptor
        # When the loop last turned, or if that is later, when the child was given jobs after having none.
        self.turned_at = 0.0
        self.blocked = False
        # The jobs that were abandoned and have not reported, each with the last time at which it could not have.
        self.abandoned: dict[int, float] = {}
        self._seen, self._seen_since = (0, 0), 0.0
        self._credited_until = 0.0

    @property
    def running(self) -> int:
        return page.read(self._page, page.RUNNING)

    @property
    def started(self) -> int:
        return page.read(self._page, page.STARTED)

    def look(self, now: float, has_jobs: bool) -> float:
        """Bring `blocked` up to date, and return for how long the loop has been held up."""
        before, self.turned_at = self.turned_at, max(self.turned_at, page.read(self._page, page.TURNED) / 1e9)
        if (seen := (self.running, self.started)) != self._seen or self.turned_at > before:
            self._seen, self._seen_since, self.blocked = seen, now, False
        elif has_jobs and now - max(self._seen_since, self.turned_at) > BLOCKED:
            self.blocked = True
        return now - self.turned_at if has_jobs or self.blocked else 0.0

    def credit_since(self, now: float) -> float:
        """Return the start of the time that waiting jobs have lost, and have not yet been given back."""
        since, self._credited_until = max(self._credited_until, self.turned_at), now
        return since

    def revoke(self, last: int) -> None:
        page.write(self._page, page.REVOKED, last)

    def interrupt(self, number: int, pid: int | None) -> None:
        """Raise a cancellation in the code that blocks the loop, if it is this job's and can take a signal."""
        if pid is not None and page.read(self._page, page.INTERRUPTED) != number:
            page.write(self._page, page.INTERRUPTED, number)
            with suppress(OSError):
                os.kill(pid, page.INTERRUPT_SIGNAL)

    def abandon(self, number: int, pid: int | None, subprocesses: tuple[int, ...], now: float) -> bool:
        """Make sure, without the loop's help, that a job does nothing more but unwind. False if that cannot be done."""
        field = page.abandoned(number)
        if page.read(self._page, field) in self.abandoned.keys() - {number}:
            return False
        page.write(self._page, field, number)
        page.write(self._page, page.ANY_ABANDONED, 1)
        if self.running == number or page.read(self._page, page.threads_of(number)):
            return False
        with suppress(psutil.Error):
            for process in psutil.Process(pid).children() if subprocesses and pid else ():
                if process.pid in subprocesses:
                    kill_tree(process.pid)
        self.abandoned[number] = now
        return True
