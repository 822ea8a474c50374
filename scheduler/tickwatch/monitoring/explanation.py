"""What `why` answers with, and how it writes times."""

from datetime import datetime, tzinfo
from typing import Literal

from msgspec import Struct

from tickwatch.clock import SECOND, Instant, format_duration, to_datetime
from tickwatch.models import Status
from tickwatch.monitoring.holds import HoldReason

Verdict = Literal[
    "ran",
    "running",
    "waiting",
    "cancelled",
    "overlap",
    "maintenance",
    "disabled",
    "missed",
    "upcoming",
    "retired",
    "error",
    "unscheduled",
    "unknown",
]
WaitingFor = Literal["scheduler", "jitter", HoldReason]


class Explanation(Struct, frozen=True, kw_only=True):
    """`job_id` is the tick's own job or, for an overlap, the job that was in the way.

    `moved_from` is the local time that the tick stands for, if daylight saving skipped that time.
    """

    task: str
    tick: datetime | None = None
    verdict: Verdict
    summary: str
    job_id: int | None = None
    waiting_for: WaitingFor | None = None
    status: Status | None = None
    worker: str | None = None
    lag: float | None = None
    moved_from: str | None = None
    next_run: datetime | None = None


def local_time(instant: Instant, zone: tzinfo) -> str:
    return f"{to_datetime(instant).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def span(start: Instant, end: Instant) -> str:
    return format_duration((end - start) / SECOND)
