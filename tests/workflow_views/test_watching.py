"""Health, alerts, metrics and statistics of workflows."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.health.test_evidence import execute
from tests.health.test_grading import faults, reasons
from tests.health.test_metrics import scrape
from tests.support.nightly import everywhere
from tests.support.staging import beat, claim
from tests.support.waiting import wait_until
from tickwatch import Worker, flow
from tickwatch.clock import SECOND, to_instant
from tickwatch.jobs.outcomes import record
from tickwatch.repository.hours import HOUR
from tickwatch.testing import run_jobs
from tickwatch_health import instrument
from tickwatch_health.alerts import Alerts, findings
from tickwatch_health.alerts.journal import JOURNAL, Journal


def alerts_of(app):
    """Evaluate, and return all that targets have been or will be told."""
    Alerts(app).run_once()
    return [entry.alert for entry in app.notes.read(JOURNAL, Journal)[0].log]


@pytest.fixture
def stretches_take(monkeypatch):
    """Return a function that sets for how many seconds each of the next runs of `nightly` is recorded to last."""
    seconds = []

    def timed(outcome):
        return (
            replace(outcome, duration=seconds.pop(0) if seconds else 0) if outcome.claim.task == "nightly" else outcome
        )

    monkeypatch.setattr(
        "tickwatch.testing.attempt.record", lambda *given: record(*given[:3], list(map(timed, given[3])))
    )
    return lambda *given: seconds.extend(given)


@everywhere
def test_a_parent_counts_once_from_its_first_start_and_without_its_waits(
    app, nightly, clock, stretches_take, monkeypatch
):
    monkeypatch.setattr("tickwatch_health.backlog.WAIT", 30)
    instrument(app)
    stretches_take(10, 2, 1, 0.5)
    job, nap = nightly.task.enqueue(), app.enqueue("nap")
    clock.advance(3)
    run_jobs(app)
    series = scrape(app)
    assert (series["queue_jobs", "scheduler", "parked"], series["queue_jobs", "scheduler", "scheduled"]) == (2, 0)
    assert series["executions_total", "parked", "nightly"] == 2
    assert app.queues.list()[0].parked == 2
    app.jobs.cancel(nap.id)
    clock.advance(7 * 3600)
    app.jobs.send(job.id, "approved", True)
    run_jobs(app)

    [run] = app.tasks.history("nightly")
    assert (run.duration, run.lag, run.started_at) == (13.5, 3, job.run_at + timedelta(seconds=3))
    assert run.finished_at - run.started_at == timedelta(hours=7, seconds=0.5)
    stats, series = app.tasks.stats("nightly", fresh=True), scrape(app)
    assert (stats.total_executions, stats.average_duration, stats.median_duration) == (1, 13.5, 13.5)
    assert (
        series["execution_duration_seconds_count", "nightly"],
        series["execution_duration_seconds_sum", "nightly"],
    ) == (1, 13.5)
    assert series["execution_lag_seconds_sum", "nightly"] == 3
    start = to_instant(job.run_at)
    [hour] = app.queries.history.hours(["nightly"], start, start + 8 * HOUR)
    assert (hour.hour, hour.success_minutes, hour.ended_at) == (start, 1, to_instant(run.finished_at))


def test_the_duration_alert_goes_by_a_workflows_work_and_not_by_its_waits_or_retries(
    app, nightly, clock, stretches_take
):
    nightly.customers = 1

    def run(*seconds, wait=60):
        stretches_take(*seconds)
        job = nightly.task.enqueue()
        run_jobs(app)
        clock.advance(wait)
        if app.jobs.get(job.id).state == "failed":
            nightly.broken = set()
            app.jobs.retry(job.id)
            run_jobs(app)
        app.jobs.send(job.id, "approved", True)
        run_jobs(app)
        return list(findings.unusual_runs(app.queries, app.queries.now() - SECOND))

    for _ in range(12):
        assert run(30) == []
    assert run(30, wait=80_000) == []
    nightly.broken = {0}
    assert run(30) == []
    assert "succeeded in 10 min, and usually takes 30 s" in run(600)[0].detail


@everywhere
@pytest.mark.parametrize("top", ["nightly", "month_end"])
def test_a_childs_failure_is_one_alert_that_names_the_workflow_and_the_child(app, nightly, clock, top):
    nightly.customers, nightly.broken = 3, {1}
    job = app.enqueue(top)
    run_jobs(app)
    [child] = app.jobs.list("failed", "extract")
    [alert] = alerts_of(app)
    assert (alert.task, alert.job_id) == (top, job.id)
    assert f"In workflow {top} (job {job.id}), child extract failed after 1 attempt (job {child.id})" in alert.summary

    # The same task, failing outside a workflow, is another matter.
    clock.advance(1)
    app.enqueue("extract", {"customer": 1})
    run_jobs(app)
    assert [each.task for each in alerts_of(app)] == [top, "extract"]


def test_the_series_behind_the_rules_count_a_childs_failure_as_its_workflows_alone(app, nightly, clock):
    def failed():
        series = scrape(app)
        roots = [series["root_jobs_failed_total", task] for task in ("nightly", "extract")]
        return roots, [key[1] for key in series if key[0] == "task_failing_as_child"]

    instrument(app)
    nightly.customers, nightly.broken = 2, {0, 1}
    nightly.task.enqueue()
    run_jobs(app)
    assert failed() == ([1, 0], ["extract"])
    clock.advance(1)
    app.enqueue("extract", {"customer": 1})
    run_jobs(app)
    assert failed() == ([1, 1], [])


def test_a_parent_that_fails_long_after_its_child_pages_nobody_again(app, nightly, clock):
    @app.task
    def both():
        flow.gather(nightly.extract.bind(1), nightly.nap.bind())

    nightly.broken = {1}
    job = both.enqueue()
    run_jobs(app)
    assert [alert.task for alert in alerts_of(app)] == ["both"]
    clock.advance(7200)
    run_jobs(app)
    assert app.jobs.get(job.id).state == "failed"
    assert len(alerts_of(app)) == 1


def test_jobs_that_sleep_or_wait_for_a_message_are_healthy_with_or_without_a_worker(app, nightly, clock):
    nightly.task.enqueue(), app.enqueue("nap")
    run_jobs(app)
    clock.advance(7000)
    assert faults(app) == {}
    beat(app)
    assert faults(app) == {}


@everywhere
def test_a_parent_whose_children_have_ended_is_named_until_it_resumes(app, nightly, clock):
    app.queues.pause("slow")
    nightly.customers = 0
    parent = app.task(name="parent")(lambda: nightly.extract.using(queue="slow").call(1)).enqueue()
    run_jobs(app)
    clock.advance(60)
    assert faults(app) == {}
    execute(app, "DELETE FROM tickwatch_jobs WHERE task = 'extract'")
    clock.advance(5)
    assert faults(app) == {"workflows": "degraded"}
    assert f"All children of job {parent.id} of 'parent' have ended" in reasons(app)
    app.repository.steps.resume_stalled(0)
    assert faults(app) == {}


@pytest.mark.parametrize("waiter", ["blocking", "awaiting"])
def test_a_handler_that_waits_for_a_job_which_its_own_slot_keeps_out_is_named(define, waiter):
    module = define("""
        @app.task
        def part(): ...

        @app.task
        async def apart(): ...

        @app.task
        def blocking():
            app.jobs.result(part.enqueue().id)

        @app.task
        async def awaiting():
            await app.jobs.aresult((await apart.aenqueue()).id)
    """)
    app = module.app
    job = app.enqueue(waiter)
    with Worker(app, concurrency=1, async_concurrency=1):
        wait_until(lambda: faults(app) == {"workflows": "degraded"})
        assert f"Job {job.id} of {waiter!r} waits for job {job.id + 1}" in reasons(app)
        assert "`task.call(…)`" in reasons(app)
        app.jobs.cancel(job.id)
        wait_until(lambda: faults(app) == {})


def test_handlers_that_wait_for_jobs_running_elsewhere_raise_nothing(app, nightly, clock):
    waiter, awaited = app.enqueue("nap"), app.enqueue("nap")
    claim(app)
    app.enqueue("nap")
    clock.advance(5)
    beat(app, slots=1, busy=1, job_waits=[(waiter.id, awaited.id)])
    assert faults(app) == {}
