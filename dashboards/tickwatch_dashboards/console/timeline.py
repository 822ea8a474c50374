"""Past runs and coming ticks of a page of tasks on one axis.

A row costs a bounded number of reads and marks however often its task runs: once runs outnumber the slots that could
show them apart, the row shows a run for each slot.
"""

from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct
from starlette.responses import Response

from tickwatch.clock import Instant, to_datetime, to_instant
from tickwatch.models import Job, TaskInfo
from tickwatch.monitoring.queries.history import HistoryQueries
from tickwatch.scheduling.schedule import Schedule
from tickwatch_dashboards.console import wording
from tickwatch_dashboards.console.charts import WINDOWS, Axis, Mark, bars, describe_run
from tickwatch_dashboards.console.listing import list_tasks
from tickwatch_dashboards.console.visit import Visit
from tickwatch_health.wording import counted, utc

PAGE = 25
PAST_SLOTS = 72
FUTURE_SLOTS = 36
MOST_RUNS = PAST_SLOTS
MOST_SKIPS = 40
MOST_FAILURES = 200


class Span(Struct, frozen=True):
    start: Instant
    end: Instant
    tone: str
    title: str
    job_id: int | None = None


def timeline_page(visit: Visit) -> Response:
    window, listing = visit.choice("window", WINDOWS) or "6h", list_tasks(visit, PAGE)
    history, now = visit.app.queries.history, to_instant(visit.now)
    axis = Axis.around(now, WINDOWS[window], PAST_SLOTS, FUTURE_SLOTS)
    failed = visit.app.jobs.list("failed", limit=MOST_FAILURES)
    rows, tasks_per_slot = [], [0.0] * axis.slots
    for task in listing.tasks:
        spans = list(_coming(task, axis, now))
        if task.name in listing.totals:
            spans += _runs(history, task.name, axis, now, failed)
        if job := listing.running.get(task.name):
            spans.append(Span(now, now, "busy", f"Job {job.id} is running", job.id))
        for slot in {slot for span in spans for slot in range(axis.slot(span.start), axis.slot(span.end) + 1)}:
            tasks_per_slot[slot] += 1
        # Failures come last, so that they are drawn on top.
        spans = sorted([*spans, *_skips(history, task.name, axis)], key=lambda span: span.tone == "bad")
        rows.append((task, [_mark(span, axis) for span in spans]))
    return visit.page(
        "timeline",
        listing=listing,
        window=window,
        windows=WINDOWS,
        axis=axis,
        now_x=axis.x(now),
        rows=rows,
        crowd=bars(axis, tasks_per_slot, "wait", "Tasks"),
    )


def _runs(history: HistoryQueries, task: str, axis: Axis, now: Instant, failed: list[Job]) -> Iterator[Span]:
    runs = history.executions(task, MOST_RUNS + 1, axis.start)
    if len(runs) <= MOST_RUNS:
        for run in runs:
            start, end = to_instant(run.started_at), to_instant(run.finished_at)
            yield Span(start, end, wording.tone(run.status), describe_run(run), run.job_id)
        return
    tones = {
        axis.slot(start): "good"
        for hour in history.hours([task], axis.start, now + 1)
        for minute in range(60)
        if hour.success_minutes >> minute & 1 and (start := hour.hour + minute * 60_000_000) >= axis.start
    }
    failures = [run.finished_at for run in runs if wording.tone(run.status) == "bad"]
    failures += (job.finished_at for job in failed if job.task == task and job.finished_at)
    tones.update((axis.slot(end), "bad") for end in map(to_instant, failures) if end >= axis.start)
    yield from _bands(axis, tones, axis.start, now)


def _coming(task: TaskInfo, axis: Axis, now: Instant) -> Iterator[Span]:
    if task.next_run is None:
        return
    schedule, ticks = Schedule(task.name, task.options), []

    def first_from(instant: Instant) -> Instant | None:
        return schedule.due_at(schedule.next(instant - 1 - schedule.offset))

    due: Instant | None = to_instant(task.next_run)
    while due is not None and due < axis.end:
        ticks.append(due)
        due = first_from(max(axis.start_of(axis.slot(due) + 1), due + 1))
    if len(ticks) > 1 and (first_from(ticks[1] + 1) or axis.end) < ticks[1] + axis.step:
        yield from _bands(axis, dict.fromkeys(map(axis.slot, ticks), "due"), ticks[0], axis.end)
    else:
        yield from (Span(tick, tick, "due", f"Due {utc(to_datetime(tick))}") for tick in ticks if tick >= now)


def _skips(history: HistoryQueries, task: str, axis: Axis) -> Iterator[Span]:
    for skip in history.skips(task, MOST_SKIPS):
        if (last := to_instant(skip.last_tick)) >= axis.start:
            title = f"{counted(skip.count, 'tick')} skipped ({skip.reason}) from {utc(skip.first_tick)}"
            yield Span(to_instant(skip.first_tick), last, "skip", title)


def _bands(axis: Axis, tones: dict[int, str], earliest: Instant, latest: Instant) -> Iterator[Span]:
    """Join neighbouring slots that have the same tone."""
    for tone, neighbours in groupby(range(axis.slots), tones.get):
        if tone:
            slots = list(neighbours)
            start, end = max(axis.start_of(slots[0]), earliest), min(axis.start_of(slots[-1] + 1) - 1, latest)
            what = {"due": "Many ticks", "bad": "Runs with failures"}.get(tone, "Many runs")
            yield Span(start, end, tone, f"{what}, {utc(to_datetime(start))} to {utc(to_datetime(end))}")


def _mark(span: Span, axis: Axis) -> Mark:
    x = axis.x(span.start)
    return Mark(x, round(max(axis.x(span.end) - x, 0.25), 2), span.tone, span.title, job_id=span.job_id)
