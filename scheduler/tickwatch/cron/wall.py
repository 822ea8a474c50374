"""The wall-clock times that an expression matches, with no regard to time zones.

A wall time is a whole number of seconds since 1970-01-01 00:00 on that clock.
"""

from bisect import bisect_left
from calendar import monthrange
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache

from tickwatch.cron.fields import Field, Fields, SpecialDay

DAY = 86_400
_EPOCH_DAY = date(1970, 1, 1).toordinal()


class WallTimes:
    """Finds and counts matches a day at a time, so the cost does not grow with how often they occur."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._hours, self._minutes, self._seconds = fields.hour.values, fields.minute.values, fields.second.values
        self._per_hour = len(self._minutes) * len(self._seconds)
        self._per_day = len(self._hours) * self._per_hour
        self._days_by_shape: dict[tuple[int, int], bytes] = {}

    def find(self, start: int, stop: int, *, last: bool = False) -> int | None:
        """Return the first or last match from `start` up to but not including `stop`."""
        for midnight, ranks in self._by_day(start, stop, backwards=last):
            if ranks:
                return midnight + self._time_of(ranks[-1 if last else 0])
        return None

    def count(self, start: int, stop: int) -> int:
        return sum(len(ranks) for _, ranks in self._by_day(start, stop))

    def _by_day(self, start: int, stop: int, *, backwards: bool = False) -> Iterator[tuple[int, range]]:
        """Yield each matching day's midnight, with the ranks of its times that lie in the interval."""
        order = -1 if backwards else 1
        for index in range(_month_index(start), _month_index(stop) + 1)[::order]:
            year, month = index // 12, index % 12 + 1
            if month not in self._fields.month.values:
                continue
            day_zero = date(year, month, 1).toordinal() - 1 - _EPOCH_DAY
            for day in self._days(year, month)[::order]:
                midnight = (day_zero + day) * DAY
                if start - DAY < midnight < stop:
                    yield midnight, range(self._rank(start - midnight), self._rank(stop - midnight))

    def _rank(self, seconds: int) -> int:
        """Return how many of a day's times lie less than `seconds` after midnight."""
        if seconds <= 0:
            return 0
        if seconds >= DAY:
            return self._per_day
        hour, minute, second = seconds // 3600, seconds // 60 % 60, seconds % 60
        rank = bisect_left(self._hours, hour) * self._per_hour
        if hour in self._hours:
            rank += bisect_left(self._minutes, minute) * len(self._seconds)
            if minute in self._minutes:
                rank += bisect_left(self._seconds, second)
        return rank

    def _time_of(self, rank: int) -> int:
        hour, rest = divmod(rank, self._per_hour)
        minute, second = divmod(rest, len(self._seconds))
        return self._hours[hour] * 3600 + self._minutes[minute] * 60 + self._seconds[second]

    def _days(self, year: int, month: int) -> bytes:
        # A month's first weekday and length decide which days match, so there are only 28 answers.
        shape = weekday, length = monthrange(year, month)
        if shape not in self._days_by_shape:
            fields, days = self._fields, range(1, length + 1)
            by_date = {day for day in days if day in fields.day.values}
            by_weekday = {day for day in days if (weekday + day) % 7 in fields.weekday.values}
            by_date |= _special_days(fields.day, year, month)
            by_weekday |= _special_days(fields.weekday, year, month)
            self._days_by_shape[shape] = bytes(
                sorted(by_date | by_weekday if fields.either_day else by_date & by_weekday)
            )
        return self._days_by_shape[shape]


def _month_index(wall: int) -> int:
    day = date.fromordinal(wall // DAY + _EPOCH_DAY)
    return day.year * 12 + day.month - 1


def _special_days(field: Field, year: int, month: int) -> set[int]:
    return {day for term in field.special if (day := _special_day(term, *monthrange(year, month)))}


@lru_cache(maxsize=4096)
def _special_day(term: SpecialDay, weekday: int, length: int) -> int | None:
    from croniter import croniter

    if length < term.shortest_month:
        return None
    # Any month of this shape gives the answer, and these 28 years hold every shape.
    months = (date(year, month, 1) for year in range(2000, 2028) for month in range(1, 13))
    first = next(day for day in months if monthrange(day.year, day.month) == (weekday, length))
    found = croniter(term.expr, datetime.combine(first, time()) - timedelta(seconds=1)).get_next(datetime)
    return found.day if found.month == first.month else None
