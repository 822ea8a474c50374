"""The count of unfinished jobs. It visits every one, so metrics and the console share it, and neither waits long."""

import time
from datetime import datetime

from msgspec import Struct

from tickwatch import Scheduler
from tickwatch.clock import to_datetime
from tickwatch.models import Backlog
from tickwatch_health.single_flight import Call, SingleFlight

# After a slow count, the database rests for this many times as long as it took.
REST = 30
LONGEST_REST = 60.0


class Count(Struct, frozen=True):
    lanes: list[Backlog]
    at: datetime
    took: float

    def waited(self, lane: Backlog) -> float:
        """Return the seconds for which the lane's oldest due job had waited."""
        return max(0.0, (self.at - (lane.oldest_due or self.at)).total_seconds())


class BacklogCounter:
    def __init__(self, app: Scheduler) -> None:
        self.latest: Count | None = None
        self._app = app
        self._flight = SingleFlight("backlog", self._count)

    def refresh(self, wait: float) -> Call[None]:
        """Begin a count, unless a recent one took longer than the caller is going to `wait`."""
        took = self.latest.took if self.latest else 0.0
        return self._flight.start(min(LONGEST_REST, REST * took) if self.is_slow(wait) else 0.0)

    def is_slow(self, wait: float) -> bool:
        """Say whether a count is unlikely to end within this time, and there is an earlier one to use instead."""
        return self.latest is not None and self.latest.took > wait

    def _count(self) -> None:
        now, began = to_datetime(self._app.repository.now()), time.monotonic()
        lanes = self._app.repository.jobs.backlog()
        self.latest = Count(lanes, now, time.monotonic() - began)
