"""What one task's row of the timeline shows.

A row costs a bounded number of reads and marks however often its task runs. Few runs and skips are read one by one.
Many are drawn as bands, from the task's counts by the hour.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from msgspec import Struct

from tickwatch.clock import Instant, to_datetime, to_instant
from tickwatch.models import Skip, TaskInfo
from tickwatch.monitoring.queries import HOUR, MINUTE, Queries, TaskHour
from tickwatch.scheduling.schedule import Schedule
from tickwatch_dashboards.console import wording
from tickwatch_dashboards.console.charts import Axis, describe_run
from tickwatch_health.wording import counted, utc

MOST_RUNS = 72
MOST_SKIPS = 40
# How long before the axis a run may have started, and still be found if it also ends after the axis.
LONG_RUN = 48 * HOUR

_BANDS = {"good": "Successful runs", "bad": "Runs with failures", "stop": "Stopped runs", "skip": "Skipped ticks"}


class Span(Struct, frozen=True):
    """A band stands for all that happened in some slots, and anything else for one run, skip or tick."""

    start: Instant
    end: Instant
    tone: str
    title: str
    job_id: int | None = None
    band: bool = False


class Lanes:
    def __init__(self, queries: Queries, tasks: Sequence[TaskInfo], axis: Axis, now: Instant) -> None:
        self._queries, self._history, self._axis, self._now = queries, queries.history, axis, now
        self._hours = defaultdict[str, list[TaskHour]](list)
        earliest = axis.start if axis.end > now else axis.start - LONG_RUN
        for hour in self._history.hours([task.name for task in tasks], earliest, axis.end):
            self._hours[hour.task].append(hour)
        scheduled = [task.name for task in tasks if task.cron or task.options.every]
        self._made_up = self._history.made_up(scheduled, axis.start, min(axis.end, now), axis.step)

    def runs(self, task: str) -> list[Span]:
        axis, hours = self._axis, self._hours[task]
        if sum(hour.executions for hour in hours if axis.start <= hour.hour <= axis.end - HOUR) > MOST_RUNS:
            return self._run_bands(hours)
        runs = self._history.executions(task, MOST_RUNS + 1, axis.start, axis.end)
        if len(runs) > MOST_RUNS:
            return self._run_bands(hours)
        # A past window also shows the runs that outlasted it. They are found by when they were stored, a little
        # after they ended.
        until = max((hour.ended_at for hour in hours), default=0) + MINUTE
        if axis.end <= self._now and axis.end < until:
            runs += self._history.executions(task, MOST_RUNS, axis.end, until)
        return [
            Span(start, to_instant(run.finished_at), wording.tone(run.status), describe_run(run), run.job_id)
            for run in runs
            if (start := to_instant(run.started_at)) < axis.end
        ]

    def skips(self, task: TaskInfo) -> list[Span]:
        axis, bands = self._axis, []
        skips = self._history.skips(task.name, MOST_SKIPS + 1, axis.end - 1)
        if len(skips) > MOST_SKIPS and to_instant(skips[-1].last_tick) >= axis.start:
            skips, bands = self._history.skips(task.name, 1, axis.start - 1), self._skip_bands(self._hours[task.name])
        if task.retired or not task.enabled:
            skips += self._queries.tasks.unrecorded_skips(task.name, self._now)
        return bands + [span for span in map(_skip_span, skips) if span.end >= axis.start and span.start < axis.end]

    def made_up(self, task: str) -> list[Span]:
        return [
            Span(tick, tick, "made-up", f"The tick at {utc(to_datetime(tick))} was made up for by job {job_id}", job_id)
            for name, tick, job_id in self._made_up
            if name == task
        ]

    def coming(self, task: TaskInfo, held: bool) -> list[Span]:
        if task.next_run is None:
            return []
        axis, schedule = self._axis, Schedule(task.name, task.options)
        ticks = first_ticks(schedule, axis, self._now + 1)
        tone, note = ("held", ", unless maintenance is still on") if held else ("due", "")
        # Ticks that come at least once a slot are drawn as bands.
        if len(ticks) > 1 and (_first_due(schedule, ticks[1] + 1) or axis.end) <= ticks[1] + axis.step:
            tones = dict.fromkeys(map(axis.slot, ticks), tone)
            return list(self._bands(tones, lambda *_: f"Many ticks{note}", ticks[0], axis.end))
        return [Span(tick, tick, tone, f"Due {utc(to_datetime(tick))}{note}") for tick in ticks]

    def _run_bands(self, hours: Sequence[TaskHour]) -> list[Span]:
        axis, tones = self._axis, dict[int, str]()
        for hour in hours:
            for tone, minutes in (
                ("stop", hour.run_minutes),
                ("good", hour.success_minutes),
                ("bad", hour.failure_minutes),
            ):
                tones.update(dict.fromkeys(slots_of(axis, hour.hour, minutes), tone))
        by_start = {hour.hour: hour for hour in hours}

        def describe(tone: str, slots: list[int]) -> str:
            # Counts are kept by the hour, so shorter slots have none.
            if axis.step != HOUR:
                return _BANDS[tone]
            own = [by_start[axis.start_of(slot)] for slot in slots]
            return f"{counted(sum(h.executions for h in own), 'run')}, {sum(h.failures for h in own):,} failed"

        return list(self._bands(tones, describe, axis.start, self._now))

    def _skip_bands(self, hours: Sequence[TaskHour]) -> list[Span]:
        axis, slots = self._axis, list[int]()
        for hour in hours:
            slots += slots_of(axis, hour.hour, hour.skip_minutes)
            if hour.skipped_until >= (after := max(hour.hour + HOUR, axis.start)) and after < axis.end:
                slots += range(axis.slot(after), axis.slot(hour.skipped_until) + 1)
        return list(self._bands(dict.fromkeys(slots, "skip"), lambda *_: _BANDS["skip"], axis.start, self._now))

    def _bands(
        self, tones: dict[int, str], describe: Callable[[str, list[int]], str], earliest: Instant, latest: Instant
    ) -> Iterator[Span]:
        """Join neighbouring slots that have the same tone."""
        axis = self._axis
        for tone, neighbours in groupby(range(axis.slots), tones.get):
            if tone:
                slots = list(neighbours)
                start, end = max(axis.start_of(slots[0]), earliest), min(axis.start_of(slots[-1] + 1) - 1, latest)
                title = f"{describe(tone, slots)}, {utc(to_datetime(start))} to {utc(to_datetime(end))}"
                yield Span(start, end, tone, title, band=True)


def slots_of(axis: Axis, hour: Instant, minutes: int) -> list[int]:
    """Return the slots that hold any of these minutes, given as a bit each. The axis's step must divide an hour."""
    if not minutes:
        return []
    first, width = (hour - axis.start) // axis.step, axis.step // MINUTE
    parts = range(max(0, -first), min(60 // width, axis.slots - first))
    return [first + part for part in parts if minutes >> part * width & (1 << width) - 1]


def first_ticks(schedule: Schedule, axis: Axis, since: Instant) -> list[Instant]:
    """Return when the first tick of each slot is due, from `since` on."""
    ticks, due = [], _first_due(schedule, max(since, axis.start))
    while due is not None and due < axis.end:
        ticks.append(due)
        due = _first_due(schedule, axis.start_of(axis.slot(due) + 1))
    return ticks


def _first_due(schedule: Schedule, since: Instant) -> Instant | None:
    return schedule.due_at(schedule.next(since - 1 - schedule.offset))


def _skip_span(skip: Skip) -> Span:
    title = f"{counted(skip.count, 'tick')} skipped ({skip.reason}) from {utc(skip.first_tick)}"
    title += f" to {utc(skip.last_tick)}" if skip.count > 1 else ""
    return Span(to_instant(skip.first_tick), to_instant(skip.last_tick), "skip", title)
