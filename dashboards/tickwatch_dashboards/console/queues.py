"""The depth of each queue. Counting visits every waiting job, so pages share a count and do not wait for a slow one."""

from collections import defaultdict
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from tickwatch import Scheduler
from tickwatch.clock import to_datetime
from tickwatch_health.flight import Flight

WAIT = 0.1
# After a count the database rests for this many times as long as it took, up to a minute.
REST = 30


class Queue(Struct, frozen=True):
    name: str
    due: int
    scheduled: int
    running: int
    oldest_due: datetime | None


class Depths(Struct, frozen=True):
    queues: list[Queue]
    counted_at: datetime


class QueueCounter:
    def __init__(self, app: Scheduler) -> None:
        self._app = app
        self._flight = Flight("console-queues", self._count)
        self._latest: Depths | None = None
        self._rest = 0.0

    def read(self) -> Depths | None:
        """Return the latest count, deepest queue first, or None until the first is done."""
        with suppress(TimeoutError):
            self._flight.start(self._rest).within(WAIT)
        return self._latest

    def _count(self) -> None:
        repository, lanes = self._app.repository, defaultdict(list)
        began = to_datetime(repository.now())
        for lane in repository.jobs.backlog():
            lanes[lane.queue].append(lane)
        queues = [
            Queue(
                name,
                sum(lane.due for lane in own),
                sum(lane.scheduled for lane in own),
                sum(lane.running for lane in own),
                min((lane.oldest_due for lane in own if lane.oldest_due), default=None),
            )
            for name, own in lanes.items()
        ]
        self._latest = Depths(sorted(queues, key=lambda queue: (-queue.due, queue.name)), began)
        self._rest = min(60.0, REST * (to_datetime(repository.now()) - began).total_seconds())
