from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import text

from tests.support.schemas import restore
from tickwatch import Scheduler
from tickwatch.clock import to_datetime, to_instant
from tickwatch.models import Options
from tickwatch.scheduling.schedule import Schedule
from tickwatch.store import SqlRepository
from tickwatch.testing import Clock, run_jobs

BERLIN = ZoneInfo("Europe/Berlin")


def local_ticks(start, every, count, zone="Europe/Berlin"):
    schedule = Schedule("report", Options(every=every * 86400, timezone=zone, start_at=start))
    ticks = schedule.between(to_instant(start), to_instant(start + timedelta(days=every * count - 0.5)))
    return [f"{to_datetime(tick).astimezone(ZoneInfo(zone)):%m-%d %H:%M %Z}" for tick in ticks]


def test_every_two_weeks_stays_at_nine(app, clock):
    start = datetime(2030, 3, 11, 9, tzinfo=BERLIN)
    app.task(name="report", every="14d", timezone="Europe/Berlin", start_at=start, misfire="all")(lambda: None)
    app.tasks.sync()
    clock.advance("365d")
    assert [job.tick for job in run_jobs(app)] == [start + timedelta(weeks=2 * n) for n in range(22)]


def test_a_skipped_time_runs_at_the_jump_and_a_repeated_one_once():
    spring, autumn = datetime(2030, 3, 30, 2, 30, tzinfo=BERLIN), datetime(2030, 10, 26, 2, 30, tzinfo=BERLIN)
    assert local_ticks(spring, 1, 3) == ["03-30 02:30 CET", "03-31 03:00 CEST", "04-01 02:30 CEST"]
    assert local_ticks(autumn, 1, 3) == ["10-26 02:30 CEST", "10-27 02:30 CEST", "10-28 02:30 CET"]
    assert local_ticks(autumn.replace(day=27, fold=1), 1, 2) == ["10-27 02:30 CET", "10-28 02:30 CET"]


def test_other_intervals_count_elapsed_time():
    assert local_ticks(datetime(2030, 3, 30, 9, tzinfo=BERLIN), 1.5, 2) == ["03-30 09:00 CET", "03-31 22:00 CEST"]


@settings(max_examples=80)
@given(
    st.sampled_from(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Pacific/Auckland", "Asia/Beirut"]),
    st.sampled_from([(0, 0), (0, 30), (2, 0), (2, 15), (2, 59), (3, 0), (23, 30)]),
    st.integers(0, 400 * 48),
)
def test_every_day_has_the_ticks_of_the_same_time_in_cron(zone, time, half_hours):
    start = datetime(2029, 1, 1, *time, tzinfo=ZoneInfo(zone))
    every = Schedule("a", Options(every=86400, timezone=zone, start_at=start if any(time) else None))
    cron = Schedule("a", Options(cron=f"{time[1]} {time[0]} * * *", timezone=zone))
    first, at = (to_instant(datetime(2030, 1, 1, tzinfo=UTC) + timedelta(minutes=30 * n)) for n in (0, half_hours))
    assert list(every.between(first, at)) == list(cron.between(first, at))
    assert (every.previous(at), every.count(first, at)) == (cron.previous(at), cron.count(first, at))


@pytest.mark.parametrize(
    ("zone", "start_at", "cursor", "moved"),
    [
        ("Europe/Berlin", "2027-01-04T09:00:00+01:00", "2027-07-05T08:00Z", "2027-07-05T07:00Z"),
        ("Pacific/Auckland", None, "2027-01-06T00:00Z", "2027-01-05T11:00Z"),
    ],
)
def test_a_released_cursor_moves_to_the_local_time_of_its_tick(database_url, zone, start_at, cursor, moved):
    url, cursor, moved = restore(database_url, "1"), datetime.fromisoformat(cursor), datetime.fromisoformat(moved)
    engine, named = SqlRepository(url).db.engine, " WHERE name = 'customer-7'"
    with engine.begin() as connection:
        options = msgspec.json.decode(connection.scalar(text("SELECT options FROM tickwatch_tasks" + named)))
        values = "options = :options, timezone = :zone, next_tick = :tick, due_at = :tick, disabled_at = NULL"
        options = msgspec.json.encode(options | {"every": 86400, "start_at": start_at}).decode()
        connection.execute(
            text(f"UPDATE tickwatch_tasks SET {values}{named}"),
            {"options": options, "zone": zone, "tick": to_instant(cursor)},
        )
    engine.dispose()
    app = Scheduler(url)
    app.configure(clock=Clock(moved))
    app.run_due()
    assert [job.tick for job in app.jobs.list(task="customer-7") if job.tick] == [moved]
    assert app.tasks.skips("customer-7") == []
    app.close()
