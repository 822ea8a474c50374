"""Time zones by name, and the moments at which their clocks change."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from tickwatch.cron.wall import DAY
from tickwatch.errors import InvalidCronError, did_you_mean

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECOND = timedelta(seconds=1)

# Instants are whole seconds since the epoch. These stay clear of the ends of datetime's range in every zone.
EARLIEST = (datetime(1, 1, 4, tzinfo=UTC) - EPOCH) // SECOND
LATEST = (datetime(9999, 12, 28, tzinfo=UTC) - EPOCH) // SECOND

_BLOCK = 256 * DAY


class Span(NamedTuple):
    """The instants from `start` up to `stop`, which share one offset from UTC."""

    start: int
    stop: int
    offset: int
    changed_at: int  # The clocks last changed at this instant, at or before `start`,
    jump: int  # by this many seconds. It is 0 when no change is near enough to matter.


def find_zone(name: str) -> ZoneInfo:
    """Return the IANA time zone of this name, in any letter case."""
    if not isinstance(name, str):
        raise InvalidCronError(f"A time zone is a name such as 'Europe/Berlin', not a {type(name).__name__}.")
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError, RecursionError):
        wanted = name.strip().lower().replace(" ", "_")[:100]
    known = _names()
    if wanted in known:
        return ZoneInfo(known[wanted])
    cities = (proper for lower, proper in known.items() if lower.endswith(f"/{wanted}"))
    hint = did_you_mean(next(cities, wanted.title()), known.values())
    raise InvalidCronError(f"Unknown time zone {name[:100]!r}. Use an IANA name such as 'America/New_York'.{hint}")


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in sorted(available_timezones())}


def spans(zone: ZoneInfo, start: int, stop: int, *, backwards: bool = False) -> Iterator[Span]:
    """Cut the instants from `start` up to `stop` wherever the zone's clocks change."""
    start, stop = max(start, EARLIEST), min(stop, LATEST)
    order = -1 if backwards else 1
    for block in range(start // _BLOCK, stop // _BLOCK + 1)[::order]:
        for span in _block(zone, block)[::order]:
            first, end = max(start, span.start), min(stop, span.stop)
            if first < end:
                yield Span(first, end, span.offset, span.changed_at, span.jump)


@lru_cache(maxsize=4096)
def _block(zone: ZoneInfo, block: int) -> tuple[Span, ...]:
    def offset(instant: int) -> int:
        moment = EPOCH + min(max(instant, EARLIEST), LATEST) * SECOND
        return (moment.astimezone(zone).utcoffset() or timedelta()) // SECOND

    def change_in(day: int) -> int:
        before = offset(day)
        return day + bisect_left(range(day, day + DAY + 1), True, key=lambda instant: offset(instant) != before)

    # zoneinfo does not list its changes, so look once a day: no zone has had two within one. Looking starts early
    # because a repeated hour may reach into this block from the one before.
    start, stop = block * _BLOCK, (block + 1) * _BLOCK
    days = range(start - 2 * DAY, stop + 1, DAY)
    offsets = pairwise(map(offset, days))
    changes = [change_in(day) for day, (before, after) in zip(days, offsets, strict=False) if before != after]
    return tuple(
        Span(max(at, start), min(end, stop), offset(at), at, offset(at) - offset(at - 1))
        for at, end in pairwise([days.start, *changes, stop])
    )
