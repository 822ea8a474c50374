"""Whether children can be started, and when to try again after one could not."""

import time

import psutil

from tickwatch.clock import format_duration
from tickwatch.errors import ConfigurationError
from tickwatch.events import SchedulerFailed
from tickwatch.models import StartFailure
from tickwatch.runtime.bus import Events

FIRST_RETRY, LONGEST_RETRY = 0.5, 5.0
# A start counts as hanging once it has taken twice as long as an import should, and this much more.
PATIENCE = 5.0
# Until a child has imported the app, this process's age stands for the time of an import. But a program may start its
# worker long after its imports.
LONGEST_GUESS = 15.0


class Starts:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._import_time = min(LONGEST_GUESS, max(0.0, time.time() - psutil.Process().create_time()))
        self._failures = self._given_up = 0
        self._failure: StartFailure | None = None
        self.retry_at = 0.0
        # The whole story of the last failure, until a child has started.
        self.error: ConfigurationError | None = None

    @property
    def failing(self) -> bool:
        return self._failure is not None

    def problem(self, has_child: bool) -> StartFailure | None:
        """Return what to tell the fleet. A worker that has a child keeps a single failure to its log."""
        hangs = self._failure is not None and self._failure.cause == "import_hangs"
        return self._failure if hangs or self._failures > has_child else None

    def succeeded(self, import_time: float | None) -> None:
        self._import_time = self._import_time if import_time is None else import_time
        self._failure = self.error = None
        self._failures = self._given_up = 0

    def failed(self, failure: StartFailure, story: str, now: float) -> None:
        # Children that were started together fail together, and count once.
        if now >= self.retry_at:
            self.retry_at = now + min(LONGEST_RETRY, FIRST_RETRY * 2 ** min(self._failures, 10))
            self._failures += 1
        self._failure = failure
        self.error = ConfigurationError(f"A child process for jobs could not be started: {story}")
        self._events.publish([SchedulerFailed("children", 0.0, self.error)])

    def still_starting(self, seconds: float) -> bool:
        """Take note of a child that has been starting for so long, and say whether to wait for it any longer."""
        patience = PATIENCE + 2 * self._import_time
        if seconds > patience and not self.failing:
            self._failure = hanging(patience)
            self._events.publish([SchedulerFailed("children", seconds, ConfigurationError(self._failure.detail))])
        # Each try gets twice as long as the last, so that an import that is merely slow ends in time.
        return bool(seconds < 4 * patience * 2**self._given_up)

    def gave_up(self, seconds: float, now: float) -> None:
        self._given_up += now >= self.retry_at
        self.failed(hanging(seconds), hanging(seconds).detail, now)


def hanging(seconds: float) -> StartFailure:
    return StartFailure("import_hangs", f"importing the app has not ended after {format_duration(round(seconds))}")
