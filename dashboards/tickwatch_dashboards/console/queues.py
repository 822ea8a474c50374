"""The depth of each queue."""

from collections import defaultdict
from datetime import datetime

from msgspec import Struct

from tickwatch import Scheduler
from tickwatch_health.backlog import BacklogCounter


class Queue(Struct, frozen=True):
    name: str
    due: int
    scheduled: int
    running: int
    waited: float | None


class Depths(Struct, frozen=True):
    queues: list[Queue]
    counted_at: datetime


def read_depths(app: Scheduler) -> Depths | None:
    """Return the latest count, deepest queue first, or None until the first is done."""
    counter, lanes = app.observers.get(BacklogCounter), defaultdict(list)
    counter.wait(counter.refresh())
    if (count := counter.latest) is None:
        return None
    for lane in count.lanes:
        lanes[lane.queue].append(lane)
    queues = [
        Queue(
            name,
            sum(lane.due for lane in own),
            sum(lane.scheduled for lane in own),
            sum(lane.running for lane in own),
            max((count.waited(lane) for lane in own if lane.oldest_due), default=None),
        )
        for name, own in lanes.items()
    ]
    return Depths(sorted(queues, key=lambda queue: (-queue.due, queue.name)), count.at)
