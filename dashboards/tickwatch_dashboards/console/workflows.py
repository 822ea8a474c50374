"""A workflow's steps and children on one time axis, and sending it a message."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from starlette.responses import Response

from tickwatch.clock import to_instant
from tickwatch.jobs.tree import TreeRow, describe_counts
from tickwatch.jobs.typed import read_value
from tickwatch.models import Job
from tickwatch_dashboards.console.charts import Axis
from tickwatch_dashboards.console.visit import STATES, Visit

PAGE = 50
# In percent of the axis. A step of a millisecond must still show beside a wait of a day.
NARROWEST = 0.8


class Line(Struct, frozen=True):
    """A row, with its bar's place and width in percent. One that has not started has a bar of no width."""

    row: TreeRow
    x: float
    width: float
    duration: float | None
    counts: str | None


class StepChart(Struct, frozen=True):
    lines: list[Line]
    start: datetime
    seconds: float


def step_chart(rows: Sequence[TreeRow], job: Job, now: datetime) -> StepChart | None:
    if not rows:
        return None
    start = min((row.started_at for row in rows if row.started_at), default=now)
    end = max((_end(row, job, now) for row in rows if row.started_at), default=now)
    axis = Axis(to_instant(start), max(1, to_instant(end) - to_instant(start)), 1)

    def line(row: TreeRow) -> Line:
        counts = describe_counts(row.children) if row.children else None
        if row.started_at is None:
            return Line(row, 0, 0, None, counts)
        until = _end(row, job, now)
        x = min(axis.x(to_instant(row.started_at)), 100 - NARROWEST)
        so_far = None if row.finished_at or row.kind == "message" else max(0, (until - row.started_at).total_seconds())
        width = round(max(axis.x(to_instant(until)) - x, NARROWEST), 2)
        return Line(row, x, width, so_far if row.duration is None else row.duration, counts)

    return StepChart([line(row) for row in rows], start, max(0, (end - start).total_seconds()))


def _end(row: TreeRow, job: Job, now: datetime) -> datetime:
    return row.finished_at or (row.started_at if row.kind == "message" else job.finished_at) or now


def children_page(visit: Visit) -> Response:
    jobs = visit.app.jobs
    job, after = jobs.get(visit.job_id()), visit.text("after")
    state, step = visit.job_state(), visit.number("step")
    children = jobs.list(state, parent=job.id, step=step, limit=PAGE, after=after)
    return visit.page(
        "children",
        job=job,
        chart=step_chart(jobs.child_rows(children), job, visit.now),
        query={"state": state, "step": step},
        states=STATES,
        after=after,
        following=children.next,
    )


def send(visit: Visit) -> Response:
    job_id, value = visit.job_id(), read_value(visit.form.get("value", ""))
    visit.app.jobs.send(job_id, visit.form.get("name", "").strip(), value)
    return visit.redirect(f"/jobs/{job_id}", done="sent")
