from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tickwatch import ConfigurationError, ConflictError, InvalidArgumentError, Scheduler, current_job
from tickwatch.repository.records import Outcome
from tickwatch.store import SqlRepository
from tickwatch.testing import run_jobs
from tickwatch.testing.conformance.rig import START, Rig

DAY, MINUTE = timedelta(days=1), timedelta(minutes=1)


def daily(app, **options):
    app.task(name="report", **{"cron": "0 8 * * *"} | options)(lambda: f"{current_job().tick:%d %H:%M}")
    app.tasks.sync()


def eight(day):
    return datetime(2030, 1, day, 8, tzinfo=UTC)


def test_a_missed_week_is_made_up_for_once(app, clock):
    daily(app, timezone="Europe/Berlin")
    clock.advance("8d")
    run_jobs(app)
    assert len(app.tasks.ticks_to_backfill("report", START, clock.now + 9 * DAY)) == 7
    app.tasks.backfill("report", eight(2) - DAY / 24, eight(3) - DAY / 24)
    assert "was made up for by job 2, which is waiting" in app.tasks.explain("report", eight(2)).summary
    assert [job.result for job in run_jobs(app)] == ["02 08:00", "03 08:00"]
    found = [app.tasks.explain("report", eight(day) - DAY / 24) for day in (1, 2, 3, 4)]
    assert [(each.verdict, "made up for" in each.summary) for each in found] == [
        ("missed", False),
        ("ran", True),
        ("ran", True),
        ("missed", False),
    ]
    assert len(app.tasks.backfill("report", START, clock.now)) == 5
    assert app.tasks.backfill("report", START, clock.now) == []


@pytest.mark.parametrize("misfire", ["latest", "all", "skip"])
def test_a_scheduler_that_starts_after_a_backfill_repeats_no_tick(app, clock, misfire):
    daily(app, misfire=misfire)
    clock.advance("5d")
    assert len(app.tasks.backfill("report", eight(2), clock.now)) == 4
    assert [job.tick.day for job in run_jobs(app)] == [1] * (misfire == "all") + [2, 3, 4, 5]


def test_a_disabled_task_is_backfilled_only_by_force(app, clock):
    daily(app)
    app.tasks.disable("report")
    clock.advance("2d")
    with pytest.raises(ConflictError, match="disabled"):
        app.tasks.backfill("report", START, clock.now)
    app.tasks.backfill("report", START, clock.now, force=True)
    assert len(run_jobs(app)) == 2
    assert "made up for" in app.tasks.explain("report", eight(2)).summary
    app.tasks.enable("report")
    assert run_jobs(app) == []


def test_one_tick_runs_again_and_why_names_the_newest_job(app, clock):
    daily(app)
    clock.set(eight(1))
    run_jobs(app)
    again = app.tasks.run_now("report", tick=eight(1))
    assert app.tasks.run_now("report", tick=eight(1)).id == again.id
    assert [job.result for job in run_jobs(app)] == ["01 08:00"]
    assert app.tasks.explain("report", eight(1)).job_id == again.id
    with pytest.raises(InvalidArgumentError, match=r"nearest: 2029-12-31 08:00:00 UTC and 2030-01-01 08:00"):
        app.tasks.run_now("report", tick=START)
    with pytest.raises(ConflictError, match="past tick"):
        app.tasks.run_now("report", tick=eight(2))


def test_bad_ranges_are_refused_with_nothing_stored(app):
    daily(app, cron="* * * * * *")
    app.task(name="plain")(lambda: None)
    for start, end, cause in [
        (START - timedelta(seconds=100_000), START, "100,001 ticks"),
        (datetime(1971, 1, 1, tzinfo=UTC), START, "at most 100,000"),
        (START, START - DAY, "before its start"),
        (START.replace(tzinfo=None), START, "time zone"),
    ]:
        with pytest.raises(InvalidArgumentError, match=cause):
            app.tasks.backfill("report", start, end)
    with pytest.raises(ConflictError, match="no schedule"):
        app.tasks.backfill("plain", START, START)
    assert app.jobs.list() == []


def test_where_runs_may_overlap_a_live_tick_still_goes_first(app, clock):
    daily(app, without_overlapping=False)
    app.tasks.backfill("report", START - 2 * DAY, START)
    clock.set(eight(1))
    assert [job.tick.day for job in run_jobs(app)] == [1, 30, 31]


def test_backfilled_jobs_do_not_expire(app, clock):
    daily(app, without_overlapping=False, expires=30)
    app.tasks.backfill("report", START - 2 * DAY, START)
    clock.advance(60)
    assert [job.state for job in run_jobs(app)] == ["completed"] * 2


@pytest.mark.parametrize("rule", [{"expires": 30}, {"unique": "all"}])
@pytest.mark.parametrize("order", [{}, {"without_overlapping": False, "concurrency_key": "all"}])
def test_ticks_that_wait_for_a_backfilled_job_neither_expire_nor_join_a_twin(tmp_path, order, rule):
    rig, app = minutely(tmp_path, **order, **rule)
    app.tasks.backfill("work", START - MINUTE, START - MINUTE)
    [backfilled] = rig.claim()
    for _ in range(3):
        rig.clock.advance(60)
        assert run_jobs(app) == []
    rig.finish(backfilled)
    assert [(job.tick.minute, job.state) for job in run_jobs(app)] == [(minute, "completed") for minute in (1, 2, 3)]
    rig.store.close()


def test_on_overlap_is_checked(app):
    with pytest.raises(ConfigurationError, match="Choose from skip, queue, replace"):
        daily(app, on_overlap="wait")
    with pytest.raises(ConfigurationError, match="no effect"):
        daily(app, on_overlap="queue", without_overlapping=False)
    Scheduler("sqlite:///unused", defaults={"on_overlap": "queue"}).task(without_overlapping=False, name="a")(lambda: 1)


def minutely(folder, **options):
    rig = Rig(lambda name, clock: SqlRepository(f"sqlite:///{folder / 'db'}", name, clock=clock))
    app = rig.deploy(work={"every": 60, "queue": "main", **options})
    app.tasks.sync()
    return rig, app


@pytest.mark.parametrize(("live", "backfilled", "skips"), [(50, 50, False), (20, 190, False), (70, 70, True)])
def test_a_backfill_ends_and_causes_no_skip_however_long_its_jobs_take(tmp_path, live, backfilled, skips):
    rig, app = minutely(tmp_path)
    jobs = app.tasks.backfill("work", START - 5 * MINUTE, START - MINUTE)
    claim, left = None, 0
    for _ in range(240):
        if claim and (left := left - 10) == 0:
            took = (rig.clock() - claim.claimed_at) / 1e6
            rig.store.claims.finish([Outcome(claim, "success", "completed", claim.claimed_at, took)])
            claim = None
        app.run_due()
        if claim is None and (claim := next(iter(rig.claim()), None)):
            left = backfilled if claim.id <= jobs[-1].id else live
        rig.clock.advance(10)
    assert (rig.state(jobs[-1].id), bool(app.tasks.skips("work"))) == ("completed", skips)
    assert len(app.jobs.list("pending")) <= 1
    rig.store.close()


STEPS = st.one_of(st.sampled_from([20, 60, 200]), st.sampled_from(["pass", "claim", "finish", "fail", "backfill"]))


@settings(max_examples=25)
@given(st.lists(STEPS, max_size=30), st.sampled_from(["skip", "queue", "replace"]), st.sampled_from(["latest", "all"]))
def test_every_tick_is_accounted_for_and_no_two_jobs_overlap(tmp_path_factory, steps, on_overlap, misfire):
    rig, app = minutely(tmp_path_factory.mktemp("overlap"), on_overlap=on_overlap, misfire=misfire)
    held = []
    for step in [*steps, "pass"]:
        if isinstance(step, int):
            rig.clock.advance(step)
        elif step == "pass":
            app.run_due()
        elif step == "claim":
            held += rig.claim()
        elif step == "backfill":
            app.tasks.backfill("work", START - 2 * MINUTE, rig.clock.now)
        elif held:
            rig.finish(held.pop(), *(("failed", "pending") if step == "fail" else ()), retry_in=30)
        assert len(held) <= 1
    jobs = app.jobs.list(limit=1000)
    ticks = [job.tick for job in jobs if not job.backfill]
    ticks += [skip.first_tick + n * MINUTE for skip in app.tasks.skips("work", 1000) for n in range(skip.count)]
    assert sorted(ticks) == [START + n * MINUTE for n in range(1, (rig.clock.now - START) // MINUTE + 1)]
    assert all(a != b for a, b in pairwise(sorted(job.tick for job in jobs if job.state != "cancelled")))
    rig.clock.advance(30)
    while held := held or rig.claim():
        rig.finish(held.pop())
    assert app.jobs.list("pending") == []
    rig.store.close()
