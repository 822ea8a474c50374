"""Compares Cron with a clock that is watched minute by minute."""

from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

from hypothesis import given, settings
from hypothesis import strategies as st

from tickwatch.cron import Cron

MINUTE = timedelta(minutes=1)
CHANGES = [
    ("America/New_York", "2025-03-09T07:00Z"),
    ("America/New_York", "2025-11-02T06:00Z"),
    ("Australia/Lord_Howe", "2025-04-05T15:00Z"),
    ("Australia/Lord_Howe", "2025-10-04T15:30Z"),
    ("America/Santiago", "2025-04-06T03:00Z"),
    ("America/Santiago", "2025-09-07T04:00Z"),
    ("Antarctica/Troll", "2025-03-30T01:00Z"),
    ("Antarctica/Troll", "2025-10-26T01:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),
]


def field(size, likely):
    steps = st.integers(1, size).map(lambda step: (f"*/{step}", set(range(0, size, step))))
    lists = st.sets(st.sampled_from(likely), min_size=1).map(lambda values: (",".join(map(str, values)), values))
    return steps | lists


@cache
def readings(zone, change):
    """Return each minute near the change, what the clock shows, and the wall times it reaches for the first time."""
    rows, reached = [], None
    for minutes in range(-36 * 60, 36 * 60):
        instant = change + minutes * MINUTE
        shown = instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
        reached = reached or shown
        rows.append((instant, [shown], [reached + (n + 1) * MINUTE for n in range((shown - reached) // MINUTE)]))
        reached = max(reached, shown)
    return rows


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    place=st.sampled_from(CHANGES),
    minute=field(60, [0, 1, 15, 30, 45, 59]),
    hour=field(24, [0, 1, 2, 3, 4, 23]),
    seconds=st.lists(st.integers(-2, 2) | st.integers(-180, 180).map(lambda n: n * 60), min_size=2, max_size=6),
)
def test_ticks_around_a_clock_change_match_a_scan(place, minute, hour, seconds):
    zone, change = place[0], datetime.fromisoformat(place[1])
    cron = Cron(f"{minute[0]} {hour[0]} * * *", zone)
    wildcard = "*" in minute[0] + hour[0]
    ticks = [
        instant
        for instant, shown, new in readings(zone, change)
        if any(wall.minute in minute[1] and wall.hour in hour[1] for wall in (shown if wildcard else new))
    ]
    moments = [change + timedelta(seconds=offset) for offset in seconds]
    for moment in moments:
        if later := [tick for tick in ticks if tick > moment]:
            assert cron.next(moment) == later[0]
        if earlier := [tick for tick in ticks if tick <= moment]:
            assert cron.previous(moment) == earlier[-1]
        assert cron.count(moments[0], moment) == sum(moments[0] < tick <= moment for tick in ticks)
