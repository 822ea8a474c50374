"""The pace at which a caller looks whether a job has finished."""

import math
import time

from tickwatch.clock import Duration, to_seconds
from tickwatch.errors import WaitTimeoutError
from tickwatch.models import Job

FIRST_PAUSE, LONGEST_PAUSE = 0.005, 0.2


class Waiting:
    def __init__(self, timeout: Duration | None) -> None:
        self._deadline = math.inf if timeout is None else time.monotonic() + to_seconds(timeout, "timeout")
        self._pause = FIRST_PAUSE

    def next_pause(self, job: Job) -> float:
        """Return the seconds until the next look at an unfinished job, or raise if the time is up."""
        if time.monotonic() >= self._deadline:
            hint = " Is a worker with its handler running?" if job.state == "pending" else ""
            raise WaitTimeoutError(f"Job {job.id} is still {job.state}.{hint}")
        pause, self._pause = self._pause, min(self._pause * 1.3, LONGEST_PAUSE)
        return pause
