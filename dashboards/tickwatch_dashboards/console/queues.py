"""The depth of each queue, and its pause switch."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime

from msgspec import Struct
from starlette.responses import Response

from tickwatch import Scheduler
from tickwatch.models import Backlog
from tickwatch_dashboards.console.visit import Visit
from tickwatch_health.backlog import BacklogCounter


class Queue(Struct, frozen=True):
    name: str
    due: int
    held: int
    scheduled: int
    parked: int
    running: int
    waited: float | None


class Depths(Struct, frozen=True):
    queues: list[Queue]
    counted_at: datetime


def read_depths(app: Scheduler, paused: Collection[str]) -> Depths | None:
    """Return the latest count, deepest queue first, or None until the first is done."""
    counter, lanes = app.observers.get(BacklogCounter), defaultdict[str, list[Backlog]](list)
    counter.wait(counter.refresh())
    if (count := counter.latest) is None:
        return None
    # An empty queue is listed too, so that it can be paused before its jobs arrive.
    for name in (*paused, *(task.options.queue for task in app.queries.tasks.declared())):
        lanes.setdefault(name, [])
    for lane in count.lanes:
        lanes[lane.queue].append(lane)
    queues = [
        Queue(
            name,
            sum(lane.due for lane in own),
            sum(lane.held for lane in own),
            sum(lane.scheduled for lane in own),
            sum(lane.parked for lane in own),
            sum(lane.running for lane in own),
            max((count.waited(lane) for lane in own if lane.oldest_due), default=None),
        )
        for name, own in lanes.items()
    ]
    return Depths(
        sorted(queues, key=lambda queue: (-queue.due - queue.held, -queue.running - queue.scheduled, queue.name)),
        count.at,
    )


def pause(visit: Visit) -> Response:
    visit.app.queues.pause(visit.text("name") or "")
    return visit.redirect("/")


def resume(visit: Visit) -> Response:
    visit.app.queues.resume(visit.text("name") or "")
    return visit.redirect("/", done="unpaused")
