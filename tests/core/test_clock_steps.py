"""A clock that is fast for a while, and is then put right."""

from datetime import timedelta

import pytest

from tests.support.apps import successes
from tests.support.staging import beat, claim, failing_task, idle_task
from tests.support.waiting import wait_until
from tickwatch import Scheduler, Worker
from tickwatch.clock import SECOND, system_clock
from tickwatch.testing import run_jobs
from tickwatch.worker.services.pruner import Pruner

HOUR = timedelta(hours=1)


@pytest.fixture
def anywhere(database_url, clock):
    app = Scheduler(database_url)
    app.configure(clock=clock)
    yield app
    app.close()


def put_right(clock):
    clock.set(clock.now - HOUR)


def ticks_of(app, task):
    return sorted(job.tick for job in app.jobs.list(task=task, limit=1000) if job.tick)


@pytest.mark.parametrize("misfire", ["latest", "all", "skip"])
def test_ticks_resume_and_each_real_tick_gets_one_job(app, clock, misfire):
    start = clock.now
    idle_task(app, every=60, misfire=misfire)
    clock.advance(119)
    run_jobs(app)
    clock.advance(HOUR)
    run_jobs(app)
    clock.advance(5)
    put_right(clock)
    for _ in range(2):
        run_jobs(app)
        clock.advance(60)
    run_jobs(app)
    assert ticks_of(app, "report") == [start + timedelta(minutes=n) for n in (1, 2, 3, 4)]
    assert app.tasks.skips("report") == []
    assert max(job.finished_at for job in app.jobs.list(limit=1000)) <= clock.now
    assert app.tasks.explain("report", start + HOUR).verdict == "upcoming"


def test_what_was_written_while_the_clock_was_fast_follows_the_right_time(anywhere, clock):
    app = anywhere
    limited, broken = idle_task(app, "limited", rate_limit="1/10s"), failing_task(app, retry_delay=30)
    plain = idle_task(app, "plain")
    idle_task(app, every=600, misfire="all")
    date = clock.now + 2 * HOUR + timedelta(microseconds=1)
    clock.advance(HOUR)
    limited.enqueue()
    retried, delayed = broken.enqueue(), plain.using(delay=20).enqueue()
    dated = plain.using(run_at=date).enqueue()
    app.tasks.disable("report")
    run_jobs(app)
    app.tasks.enable("report")
    app.tasks.add("late", plain, every=600)
    plain.enqueue()
    assert len(claim(app)) == 1
    beat(app, "dead")
    put_right(clock)
    began = clock.now
    app.run_due()
    assert [app.jobs.get(job.id).run_at for job in (retried, delayed, dated)] == [
        began + timedelta(seconds=30),
        began + timedelta(seconds=20),
        date,
    ]
    assert (app.tasks.skips("report"), app.tasks.stats("limited", fresh=True).last_success) == ([], began)
    clock.advance(11)
    assert (app.status().workers, app.queries.overview().expired_leases) == ([], 1)
    limited.enqueue()
    assert [job.task for job in run_jobs(app)] == ["limited"]
    clock.advance(590)
    assert sorted(app.jobs.get(job).task for job in app.run_due()) == ["late", "report"]


def test_jobs_of_ticks_that_had_not_come_are_cancelled_if_they_have_not_started(anywhere, clock):
    idle_task(anywhere, every=600, misfire="all")
    clock.advance(HOUR)
    early = anywhere.run_due()
    put_right(clock)
    assert anywhere.run_due() == []
    assert [(job.state, job.tick) for job in map(anywhere.jobs.get, early)] == [("cancelled", None)] * 6
    clock.advance(600)
    assert [job.tick for job in run_jobs(anywhere)] == [clock.now]


def test_a_clock_that_was_fast_from_the_start_is_believed_once_it_has_stayed_right(app, clock):
    idle_task(app, every=5)
    put_right(clock)
    assert run_jobs(app) == []
    clock.advance(10)
    assert [job.tick for job in run_jobs(app)] == [clock.now]


@pytest.mark.parametrize(("back", "lasts"), [(HOUR, 5), (timedelta(days=3650), 600)])
def test_a_clock_that_is_slow_for_a_while_repeats_no_tick_and_rewrites_nothing(app, clock, back, lasts):
    idle_task(app, every=60)
    clock.advance(60)
    before, right = run_jobs(app), clock.now
    clock.set(right - back)
    for _ in range(2):
        assert run_jobs(app) == []
        clock.advance(lasts)
    clock.set(right)
    assert (run_jobs(app), app.jobs.list()) == ([], before)


def test_a_step_forward_prunes_no_history_until_it_has_lasted(app, clock):
    idle_task(app).enqueue()
    run_jobs(app)
    clock.advance("400d")
    for _ in range(32):
        kept = len(app.tasks.history("report"))
        Pruner(app.repository, 30).step()
        app.run_due()
        clock.advance(120)
    assert (kept, app.tasks.history("report")) == (1, [])


def test_a_worker_keeps_its_running_job_through_a_jump_and_ticks_again_after_it(define):
    m = define(
        """
        @app.task(every=0.2)
        def pulse(): ...

        @app.task(max_attempts=1)
        def long():
            mark("started")
            until("go")
        """
    )
    ahead = [0]
    m.app.configure(clock=lambda: system_clock() + ahead[0] * SECOND)
    with Worker(m.app, concurrency=2) as worker:
        job = m.long.enqueue()
        wait_until(lambda: m.marks("started") and worker._supervisor._heartbeat.may_judge())
        ahead[0] = 3600
        # The reaper looks at once, before the lease can have been renewed.
        worker._supervisor._reaper.step()
        for offset in (3600, 0):
            ahead[0], before = offset, successes(m.app, "pulse")
            wait_until(lambda before=before: successes(m.app, "pulse") >= before + 3)
        (m.HERE / "go").touch()
        assert m.app.jobs.wait(job.id, timeout=30).state == "completed"
