import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tickwatch import Scheduler
from tickwatch.scheduling.plan import CATCH_UP
from tickwatch.testing import Clock, EventRecorder, run_jobs


def schedule(app, name="report", **options):
    app.task(name=name, **options)(lambda: None)
    app.tasks.sync()


def skips(app, name="report"):
    return [(skip.reason, skip.count) for skip in reversed(app.tasks.skips(name, 1000))]


@pytest.mark.parametrize(
    ("misfire", "minutes", "missed"), [("latest", [50], 4), ("all", [10, 20, 30, 40, 50], 0), ("skip", [], 5)]
)
def test_misfire_decides_which_ticks_run_after_downtime(app, clock, misfire, minutes, missed):
    schedule(app, cron="*/10 * * * *", misfire=misfire)
    clock.advance("55m")
    assert [job.tick.minute for job in run_jobs(app)] == minutes
    assert skips(app) == [("missed", missed)] * bool(missed)


@pytest.mark.parametrize("misfire", ["latest", "all", "skip"])
def test_a_slightly_late_pass_drops_nothing(app, clock, misfire):
    schedule(app, every=1, misfire=misfire)
    clock.advance(3.5)
    assert ([job.tick.second for job in run_jobs(app)], skips(app)) == ([1, 2, 3], [])


@pytest.mark.parametrize(("misfire", "kept"), [("latest", 1), ("all", CATCH_UP)])
def test_ten_years_of_seconds_become_one_record(app, clock, misfire, kept):
    schedule(app, cron="* * * * * *", timezone="Europe/Berlin", misfire=misfire)
    clock.advance("3650d")
    assert len(app.run_due()) == kept
    assert skips(app) == [("missed", 3650 * 86400 - kept)]


def test_a_week_disabled_is_recorded_and_not_replayed(app, clock):
    schedule(app, cron="@hourly", misfire="all")
    app.tasks.disable("report")
    clock.advance("7d")
    with EventRecorder(app) as recorder:
        assert app.tasks.enable("report").next_run == clock.now + timedelta(hours=1)
    assert (run_jobs(app), skips(app)) == ([], [("disabled", 168)])
    assert [(event.reason, event.count) for event in recorder.named("task.skipped")] == [("disabled", 168)]


def test_ticks_stay_between_start_at_and_end_at(app, clock):
    start = clock.now + timedelta(seconds=90)
    schedule(app, every=60, start_at=start, end_at=start + timedelta(minutes=2), misfire="all")
    clock.advance("1h")
    assert [job.tick - start for job in run_jobs(app)] == [timedelta(minutes=n) for n in range(3)]
    assert app.tasks.get("report").next_run is None


def test_jitter_delays_each_task_by_its_own_stable_offset(app, clock):
    for name in ("a", "b"):
        schedule(app, name, cron="@hourly", jitter=600, misfire="all")
    clock.advance("130m")
    offsets = {(job.task, job.run_at - job.tick) for job in run_jobs(app)}
    assert len(offsets) == len({offset for _, offset in offsets}) == 2
    assert all(timedelta(0) < offset < timedelta(seconds=600) for _, offset in offsets)


def test_a_clock_that_steps_back_repeats_no_tick(app, clock):
    schedule(app, every=60)
    clock.advance(60)
    assert len(run_jobs(app)) == 1
    clock.set(clock.now - timedelta(minutes=2))
    for _ in range(2):
        clock.advance(60)
        assert run_jobs(app) == []
    clock.advance(60)
    assert [job.tick.minute for job in run_jobs(app)] == [2]


@pytest.mark.parametrize("damage", ["cron = '0 0 31 2 *'", "timezone = 'Mars/Olympus'", "options = '{'"])
def test_one_unusable_row_stops_no_other_task(app, clock, damage):
    for name in ("bad", "good"):
        schedule(app, name, cron="* * * * *")
    with closing(sqlite3.connect(app.repository.location)) as connection, connection:
        connection.execute(f"UPDATE tickwatch_tasks SET {damage} WHERE name = 'bad'")
    clock.advance(60)
    with EventRecorder(app) as recorder:
        assert [job.task for job in run_jobs(app)] == ["good"]
    assert [event.task_name for event in recorder.named("task.error")] == ["bad"]
    assert [task.name for task in app.tasks.list() if task.error] == ["bad"]


STEPS = st.one_of(st.integers(1, 400), st.sampled_from(["pass", "run", "disable", "enable", "on", "off"]))


@settings(max_examples=25)
@given(st.lists(STEPS, max_size=25), st.sampled_from(["latest", "all", "skip"]), st.sampled_from([0, 45]))
def test_every_tick_is_one_job_or_one_skip(tmp_path_factory, steps, misfire, jitter):
    clock, app = Clock(), Scheduler(f"sqlite:///{tmp_path_factory.mktemp('ticks') / 'db'}")
    clock.set(clock.now.replace(second=1, microsecond=0))
    app.configure(clock=clock)
    schedule(app, every=60, misfire=misfire, jitter=jitter)
    first = clock.now + timedelta(seconds=59)
    actions = {
        "pass": app.run_due,
        "run": lambda: run_jobs(app),
        "disable": lambda: app.tasks.disable("report"),
        "enable": lambda: app.tasks.enable("report"),
        "on": lambda: app.maintenance(True),
        "off": lambda: app.maintenance(False),
    }
    for step in [*steps, "off", "enable", 120, "pass"]:
        clock.advance(step) if isinstance(step, int) else actions[step]()
    minute = timedelta(minutes=1)
    ticks = [job.tick for job in app.jobs.list(limit=1000)]
    ticks += [skip.first_tick + n * minute for skip in app.tasks.skips("report", 1000) for n in range(skip.count)]
    upcoming = app.tasks.get("report").next_run
    app.close()
    assert sorted(ticks) == [first + n * minute for n in range((upcoming - first) // minute)]
