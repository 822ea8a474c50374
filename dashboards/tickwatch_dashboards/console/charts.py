"""The geometry of charts. Positions are percentages, so that a chart fills any width without stretching its text."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, time, timedelta, tzinfo

from msgspec import Struct

from tickwatch.clock import SECOND, Instant, to_datetime, to_instant
from tickwatch.models import Activity, Execution
from tickwatch_dashboards.console import wording
from tickwatch_health.wording import utc

WINDOWS = {"1h": 3600, "6h": 6 * 3600, "24h": 86400, "7d": 7 * 86400}

_STEPS = (1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800, 604800, 2592000, 31536000)
_A_MONDAY = datetime.fromisoformat("2001-01-01")
_ROUND_SECONDS = (60, 120, 240, 600, 1200, 1800, 3600, 7200, 14400, 43200, 86400)


class Axis(Struct, frozen=True):
    """A stretch of time, cut into equal slots."""

    start: Instant
    step: int
    slots: int

    @classmethod
    def around(cls, now: Instant, seconds: int, before: int, after: int = 0) -> "Axis":
        """Cut `seconds` into `before` slots that end with the present one. Slots stay put between refreshes."""
        step = seconds * SECOND // before
        return cls(now - now % step - (before - 1) * step, step, before + after)

    @property
    def end(self) -> Instant:
        return self.start_of(self.slots)

    def slot(self, instant: Instant) -> int:
        return min(max((instant - self.start) // self.step, 0), self.slots - 1)

    def start_of(self, slot: int) -> Instant:
        return self.start + slot * self.step

    def x(self, instant: Instant) -> float:
        return round(min(max(100 * (instant - self.start) / (self.end - self.start), 0), 100), 2)

    def labels(self, most: int, zone: tzinfo) -> list[tuple[float, datetime, str]]:
        """Return moments that are round in a zone, with their positions and how much of each to spell out."""
        seconds = next((step for step in _STEPS if step * most * SECOND >= self.end - self.start), _STEPS[-1])
        first, last = (to_datetime(at).astimezone(zone).replace(tzinfo=None) for at in (self.start, self.end))
        step, labels = timedelta(seconds=seconds), {}
        wall = first - (first - _A_MONDAY) % step
        while (wall := wall + step) < last:
            moment = wall.replace(tzinfo=zone).astimezone(UTC)
            detail = "second" if seconds < 60 else "date" if wall.time() == time() else "minute"
            # A label at the very edge would be cut in half.
            if 3 < (x := self.x(to_instant(moment))) < 97:
                labels[x] = (x, moment, detail)
        return list(labels.values())


class Mark(Struct, frozen=True):
    x: float
    width: float
    tone: str
    title: str
    height: float = 100
    job_id: int | None = None
    # Where a closer view of the mark would start.
    zoom: str | None = None


class Chart(Struct, frozen=True):
    """`levels` label the top, the middle and the bottom."""

    axis: Axis
    levels: list[str]
    marks: list[Mark]


def bars(axis: Axis, values: Sequence[float], tone: str, unit: str, seconds: bool = False) -> Chart:
    say: Callable[[float], str] = wording.duration if seconds else wording.number
    top, width = _round_up(max(values), seconds), 100 / axis.slots
    marks = [
        Mark(
            round((slot + 0.1) * width, 2),
            round(0.8 * width, 2),
            tone,
            f"{unit}: {say(value)}, from {utc(to_datetime(axis.start_of(slot)))}",
            max(round(100 * value / top, 1), 2),
        )
        for slot, value in enumerate(values)
        if value
    ]
    return Chart(axis, [say(top), say(top / 2), say(0)], marks)


def activity_charts(axis: Axis, minutes: Sequence[Activity]) -> tuple[Chart, Chart, Chart]:
    """Return throughput, failures and the longest lag in each slot."""
    runs, failures, lags = ([0.0] * axis.slots for _ in range(3))
    for minute in minutes:
        slot = axis.slot(to_instant(minute.minute))
        runs[slot] += minute.executions
        failures[slot] += minute.failures
        lags[slot] = max(lags[slot], minute.max_lag)
    return (
        bars(axis, runs, "busy", "Runs"),
        bars(axis, failures, "bad", "Failures"),
        bars(axis, lags, "wait", "Longest lag", seconds=True),
    )


def duration_chart(executions: Sequence[Execution]) -> Chart:
    starts = [to_instant(execution.started_at) for execution in executions]
    span = max(max(starts) - min(starts), 60 * SECOND)
    axis = Axis((min(starts) + max(starts)) // 2 - span * 52 // 100, span * 104 // 100, 1)
    top = _round_up(max(execution.duration for execution in executions), seconds=True)
    marks = [
        Mark(axis.x(at), 0, wording.tone(run.status), describe_run(run), round(100 * run.duration / top, 1), run.job_id)
        for at, run in zip(starts, executions, strict=True)
    ]
    return Chart(axis, [wording.duration(level) for level in (top, top / 2, 0)], marks)


def describe_run(run: Execution) -> str:
    return f"{wording.label(run.status)} after {wording.duration(run.duration)}, started {utc(run.started_at)}"


def _round_up(value: float, seconds: bool) -> float:
    """Return a top for the scale whose half is also a round number."""
    if seconds and 40 < value <= _ROUND_SECONDS[-1]:
        return next(top for top in _ROUND_SECONDS if top >= value)
    value = max(value, 0.002 if seconds else 2)
    power = 10.0 ** math.floor(math.log10(value))
    return next((factor * power for factor in (1, 2, 4, 6, 8) if factor * power >= value), 10 * power)
