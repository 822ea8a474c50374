"""Past runs and coming ticks of a page of tasks on one axis."""

from datetime import date, datetime, time
from itertools import pairwise

from starlette.responses import Response

from tickwatch.clock import SECOND, to_datetime, to_instant
from tickwatch.errors import InvalidArgumentError
from tickwatch.models import Page, TaskInfo
from tickwatch_dashboards.console.charts import WINDOWS, Axis, Mark, bars
from tickwatch_dashboards.console.crowd import count_starts
from tickwatch_dashboards.console.lanes import Lanes, Span
from tickwatch_dashboards.console.listing import Listing, list_tasks
from tickwatch_dashboards.console.visit import Visit
from tickwatch_dashboards.console.wording import in_address
from tickwatch_health.wording import utc

PAGE = 25
# Slots of 1, 5, 15 and 60 minutes. Each divides an hour, so that a regular schedule fills the slots evenly.
SLOTS = {"1h": 60, "6h": 72, "24h": 96, "7d": 168}
# The top row reads a row for each hour of each task, so it counts no more tasks than this.
MOST_COUNTED = {"1h": 1000, "6h": 1000, "24h": 1000, "7d": 300}

_CLOSER = {longer: shorter for shorter, longer in pairwise(WINDOWS)}


def timeline_page(visit: Visit) -> Response:
    if (day := visit.text("day")) is not None:
        filters = {name: visit.text(name) for name in ("search", "group", "after")}
        return visit.redirect("/timeline", window="24h", start=in_address(_midnight(visit, day)), **filters)
    window, listing, now = visit.choice("window", WINDOWS) or "6h", list_tasks(visit, PAGE), to_instant(visit.now)
    start, slots = visit.moment("start"), SLOTS[window]
    axis = Axis.around(now, WINDOWS[window], slots, slots // 2)
    if start is not None:
        axis = Axis(to_instant(start) - to_instant(start) % axis.step, axis.step, slots)
    lanes, rows = Lanes(visit.app.queries, listing.tasks, axis, now), []
    for task in listing.tasks:
        spans = [*lanes.coming(task, visit.holds(task.options)), *lanes.runs(task.name), *lanes.skips(task)]
        spans += lanes.made_up(task.name)
        if (job := listing.running.get(task.name)) and job.since < axis.end and now >= axis.start:
            title = f"Job {job.id} has been running since {utc(to_datetime(job.since))}"
            spans.insert(0, Span(job.since, now, "busy", title, job.id))
        # Failures come last, so that they are drawn on top.
        rows.append((task, [_mark(span, axis) for span in sorted(spans, key=lambda span: span.tone == "bad")]))
    counted = _counted(visit, listing, MOST_COUNTED[window])
    length = WINDOWS[window] * SECOND
    return visit.page(
        "timeline",
        listing=listing,
        window=window,
        windows=WINDOWS,
        closer=_CLOSER.get(window),
        start=start and in_address(start),
        earlier=in_address(to_datetime(axis.start - length)),
        later=in_address(to_datetime(axis.start + length)),
        axis=axis,
        first=to_datetime(axis.start),
        last=to_datetime(axis.end),
        now_x=axis.x(now),
        rows=rows,
        counted=counted,
        crowd=bars(axis, count_starts(visit.app.queries.history, counted, axis, now), "wait", "Tasks"),
    )


def _counted(visit: Visit, listing: Listing, most: int) -> Page[TaskInfo]:
    if listing.after is None and listing.next is None:
        return Page(listing.tasks)
    return visit.app.tasks.page(most, search=listing.search, group=listing.group, with_retired=bool(listing.search))


def _midnight(visit: Visit, day: str) -> datetime:
    try:
        midnight = datetime.combine(date.fromisoformat(day), time(), visit.zone)
    except ValueError:
        raise InvalidArgumentError(f"{day!r} is not a day. Write it like 2030-01-31.", "day") from None
    return to_datetime(to_instant(midnight, "day"))


def _mark(span: Span, axis: Axis) -> Mark:
    x, zoom = axis.x(span.start), in_address(to_datetime(span.start)) if span.band else None
    width = round(max(axis.x(span.end) - x, 0.25), 2)
    return Mark(min(x, 99.75), width, span.tone, span.title, job_id=span.job_id, zoom=zoom)
