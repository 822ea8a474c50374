"""Instants and durations. Inside Tickwatch an instant is whole microseconds since the Unix epoch."""

import math
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from tickwatch.errors import InvalidArgumentError

Instant = int
Clock = Callable[[], Instant]
# Seconds, a timedelta, or text such as "15m".
Duration = float | timedelta | str

SECOND = 1_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_CENTURY = 100 * 365 * 86400
_LAST = datetime(9000, 1, 1, tzinfo=UTC)


def system_clock() -> Instant:
    return time.time_ns() // 1000


def to_datetime(instant: Instant) -> datetime:
    return _EPOCH + _MICROSECOND * instant


def optional_datetime(instant: Instant | None) -> datetime | None:
    return None if instant is None else to_datetime(instant)


def to_instant(moment: datetime, field: str = "run_at") -> Instant:
    if not isinstance(moment, datetime):
        raise InvalidArgumentError(f"{field} must be a datetime, not {type(moment).__name__}.", field)
    if moment.utcoffset() is None:
        raise InvalidArgumentError(f"{field} has no time zone. Give it one, as in 2030-01-31T08:00:00+00:00.", field)
    if not _EPOCH <= moment < _LAST:
        raise InvalidArgumentError(f"{field} must lie between the years 1970 and 9000.", field)
    return (moment - _EPOCH) // _MICROSECOND


def to_seconds(duration: Duration, field: str) -> float:
    """Read seconds, a timedelta, or text such as `90`, `15m` or `2h`."""
    seconds = math.nan
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str):
        if match := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(ms|[smhd]?)\s*", duration.lower()):
            seconds = float(match[1]) * _UNITS[match[2]]
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = duration
    if not 0 <= seconds <= _CENTURY:
        raise InvalidArgumentError(
            f"{field} must be a duration from 0 to 100 years: seconds, a timedelta, or text such as '15m'. "
            f"Got {duration!r}.",
            field,
        )
    return float(seconds)


def format_duration(seconds: float) -> str:
    """Say a duration in one rounded unit, for people."""
    for least, size, unit in ((172800, 86400, "d"), (7200, 3600, "h"), (120, 60, "min"), (0.9995, 1, "s")):
        if seconds >= least:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.2g} ms"
