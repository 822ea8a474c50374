"""The ticks of `every`, by number. Tick 0 is at `start_at`, or else at the start of 1970."""

from zoneinfo import ZoneInfo

from tickwatch.clock import SECOND, Instant, to_instant
from tickwatch.cron.wall import DAY
from tickwatch.cron.zones import find_zone, spans
from tickwatch.models import Options


class Interval:
    """Ticks that are a fixed time apart."""

    def __init__(self, start: Instant, every: int) -> None:
        self._start = start
        self._every = every

    def tick(self, number: int) -> Instant:
        return self._start + number * self._every

    def number(self, until: Instant) -> int:
        """Return the number of the latest tick at or before `until`."""
        return (until - self._start) // self._every


class LocalDays(Interval):
    """Ticks that are whole days apart on a zone's clocks, by the daylight-saving rules of a fixed time in cron."""

    def __init__(self, start: Instant | None, every: int, zone: ZoneInfo) -> None:
        self._zone = zone
        self._first = start
        super().__init__(0 if start is None else self._wall(start), every)

    def tick(self, number: int) -> Instant:
        # A start may be the second pass of a repeated hour.
        if number == 0 and self._first is not None:
            return self._first
        wall = super().tick(number)
        for span in spans(self._zone, wall // SECOND - DAY, wall // SECOND + DAY):
            if (instant := wall - span.offset * SECOND) < span.stop * SECOND:
                return max(instant, span.start * SECOND)
        return wall

    def number(self, until: Instant) -> int:
        number = super().number(self._wall(until)) + 1
        while self.tick(number) > until:
            number -= 1
        return number

    def _wall(self, instant: Instant) -> int:
        span = next(spans(self._zone, instant // SECOND, instant // SECOND + 1), None)
        return instant + span.offset * SECOND if span else instant


def follows_local_time(options: Options) -> bool:
    return options.every is not None and options.every % DAY == 0 and options.timezone != "UTC"


def interval_of(options: Options) -> Interval | None:
    if options.every is None:
        return None
    start, every = to_instant(options.start_at) if options.start_at else None, round(options.every * SECOND)
    if follows_local_time(options):
        return LocalDays(start, every, find_zone(options.timezone))
    return Interval(start or 0, every)
