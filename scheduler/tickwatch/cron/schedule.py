"""The public face of a cron schedule."""

from datetime import UTC, datetime
from functools import lru_cache

from tickwatch.cron.fields import parse
from tickwatch.cron.notices import notices
from tickwatch.cron.timeline import Timeline
from tickwatch.cron.words import describe
from tickwatch.cron.zones import EPOCH, SECOND, find_zone
from tickwatch.errors import InvalidArgumentError, InvalidCronError

# Room for 10,000 tasks that each have a schedule of their own.
_CACHE_SIZE = 16_384

_next = lru_cache(_CACHE_SIZE)(Timeline.next)
_previous = lru_cache(_CACHE_SIZE)(Timeline.previous)
_count = lru_cache(_CACHE_SIZE)(Timeline.count)
_describe = lru_cache(_CACHE_SIZE)(describe)


class NeverFiresError(InvalidCronError):
    """The expression is well formed, but no moment matches it."""


class Cron:
    """A cron expression in a time zone. It is immutable, and cheap to make again.

    There are five fields, or six with seconds first. A bad expression or zone raises `InvalidCronError`.
    """

    __slots__ = ("_expr", "_timeline")

    def __init__(self, expr: str, timezone: str = "UTC") -> None:
        if not isinstance(expr, str) or not isinstance(timezone, str):
            raise InvalidCronError(
                "A cron expression and its time zone are strings, such as '0 8 * * *' and 'Europe/Berlin', "
                f"not {type(expr).__name__} and {type(timezone).__name__}."
            )
        self._expr = expr
        self._timeline = _compile(expr, timezone)

    @property
    def expr(self) -> str:
        return self._expr

    @property
    def timezone(self) -> str:
        return self._timeline.zone.key

    def next(self, after: datetime) -> datetime:
        """Return the first tick strictly later than `after`, in UTC."""
        return self._found(_next(self._timeline, _instant(after, "after")), "after", after)

    def previous(self, until: datetime) -> datetime:
        """Return the latest tick at or before `until`, in UTC."""
        return self._found(_previous(self._timeline, _instant(until, "until")), "before", until)

    def count(self, after: datetime, until: datetime) -> int:
        """Return the number of ticks later than `after`, up to and including `until`."""
        return _count(self._timeline, _instant(after, "after"), _instant(until, "until"))

    def moved_from(self, tick: datetime) -> datetime | None:
        """Return the naive wall time that `tick` stands for, if the clocks jumped over that time."""
        wall = self._timeline.moved_from(_instant(tick, "tick"))
        return None if wall is None else (EPOCH + wall * SECOND).replace(tzinfo=None)

    def describe(self) -> str:
        """Return the schedule in plain words, without its zone."""
        return _describe(self._timeline.fields)

    def notices(self) -> list[str]:
        """Say how the parts that are easily mistaken were read, such as `*/90`. Most expressions have none."""
        return notices(self._expr, self._timeline.fields)

    def _found(self, instant: int | None, side: str, moment: datetime) -> datetime:
        if instant is None:
            raise InvalidCronError(f"{self!r} has no tick {side} {moment.isoformat()}. Use a nearer date.")
        return EPOCH + instant * SECOND

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cron) and (self.expr, self.timezone) == (other.expr, other.timezone)

    def __hash__(self) -> int:
        return hash((self.expr, self.timezone))

    def __reduce__(self) -> tuple[type["Cron"], tuple[str, str]]:
        return Cron, (self.expr, self.timezone)

    def __repr__(self) -> str:
        return f"Cron({self.expr!r}, timezone={self.timezone!r})"


@lru_cache(_CACHE_SIZE)
def _compile(expr: str, timezone: str) -> Timeline:
    timeline = Timeline(parse(expr), find_zone(timezone))
    now = _instant(datetime.now(UTC), "now")
    if timeline.next(now) is None:
        if Timeline(timeline.fields, find_zone("UTC")).next(now) is None:
            cause = "none of its months has such a day. Change the day or the month; L means a month's last day."
        else:
            cause = f"the clocks in {timezone} always skip that time. Choose another hour."
        raise NeverFiresError(f"The cron expression {expr!r} can never fire: {cause}")
    return timeline


def _instant(moment: datetime, name: str) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidArgumentError(
            f"{name} must be a datetime with a time zone, such as datetime.now(UTC), not {moment!r}.", field=name
        )
    return (moment - EPOCH) // SECOND
