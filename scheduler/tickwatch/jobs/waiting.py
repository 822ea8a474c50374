"""The pace at which a caller looks whether a job has finished."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

from tickwatch.clock import Duration, to_seconds
from tickwatch.errors import WaitTimeoutError
from tickwatch.models import Job

FIRST_PAUSE, LONGEST_PAUSE = 0.005, 0.2

# Set in a worker's child. It tells the worker that the running handler waits for a job, from entry until exit.
report_wait: Callable[[int], AbstractContextManager[None]] | None = None


class Waiting(ExitStack):
    def __init__(self, timeout: Duration | None) -> None:
        super().__init__()
        self._reported = False
        self._deadline = math.inf if timeout is None else time.monotonic() + to_seconds(timeout, "timeout")
        self._pause = FIRST_PAUSE

    def next_pause(self, job: Job) -> float:
        """Return the seconds until the next look at an unfinished job, or raise if the time is up."""
        if time.monotonic() >= self._deadline:
            hint = " Is a worker with its handler running?" if job.state == "pending" else ""
            raise WaitTimeoutError(f"Job {job.id} is still {job.state}.{hint}")
        if report_wait and self._pause == LONGEST_PAUSE and not self._reported:
            self._reported = True
            self.enter_context(report_wait(job.id))
        pause, self._pause = self._pause, min(self._pause * 1.3, LONGEST_PAUSE)
        return pause
