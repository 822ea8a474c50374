"""The count of unfinished jobs. It visits every one, so metrics and the console share it, and neither waits long."""

import time
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from tickwatch import Scheduler
from tickwatch.models import Backlog
from tickwatch_health.single_flight import Call, SingleFlight

# A page or a scrape waits this many seconds for a new count, and otherwise shows the one before.
WAIT = 0.06
# After a slow count, the next is put off for this many times as long as it took, to spare the database.
PAUSE_FACTOR = 30
LONGEST_PAUSE = 60.0


class Count(Struct, frozen=True):
    lanes: list[Backlog]
    at: datetime
    took: float

    def waited(self, lane: Backlog) -> float:
        """Return the seconds for which the lane's oldest due job had waited."""
        return max(0.0, (self.at - (lane.oldest_due or self.at)).total_seconds())


class BacklogCounter:
    """`latest` is the last count that has ended. Call `refresh`, then `wait`, and then read it."""

    def __init__(self, app: Scheduler) -> None:
        self.latest: Count | None = None
        self._queries = app.queries
        self._calls = SingleFlight("backlog", self._count)

    def refresh(self) -> Call[None]:
        """Begin a count, unless a slow one has ended only recently."""
        return self._calls.start(min(LONGEST_PAUSE, PAUSE_FACTOR * self._slow_seconds()))

    def wait(self, counting: Call[None]) -> None:
        """Give a count a moment to end, and raise its error if it has failed. A slow one is not waited for."""
        with suppress(TimeoutError):
            if self.latest is None:
                # With no earlier count to show in its place, the first gets the whole wait, whenever it began.
                counting.result(WAIT)
            else:
                counting.within(0 if self._slow_seconds() else WAIT)

    def _slow_seconds(self) -> float:
        """Return how long the last count took if that was longer than anyone waits, and otherwise 0."""
        return self.latest.took if self.latest and self.latest.took > WAIT else 0.0

    def _count(self) -> None:
        began = time.monotonic()
        at, lanes = self._queries.jobs.backlog()
        self.latest = Count(lanes, at, time.monotonic() - began)
