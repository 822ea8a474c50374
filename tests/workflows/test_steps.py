"""Saved steps, sleeps and messages."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tickwatch import ConflictError, Fail, ReceiveTimeout, Snooze, StepFailed, flow
from tickwatch.testing import run_jobs


def outcome(app, handler, **options):
    job = app.task(name="workflow", **options)(handler).enqueue()
    run_jobs(app)
    return app.jobs.get(job.id)


def test_a_result_is_converted_the_same_on_the_first_run_and_on_a_replay(app):
    seen = []

    def price() -> tuple[Decimal, datetime]:
        return Decimal("1.10"), datetime(2030, 1, 1, tzinfo=UTC)

    def workflow():
        seen.append((flow.step("price", price), flow.step("bare", lambda: (1, 2))))
        flow.sleep(0)

    assert outcome(app, workflow).state == "completed"
    assert seen == [(price(), [1, 2])] * 2


def test_a_deploy_may_add_drop_and_reorder_steps(app):
    names, ran = ["a", "b", "b", "c"], []

    def workflow():
        results = [flow.step(name, lambda name=name: ran.append(name) or len(ran)) for name in names]
        flow.receive("go")
        return results

    job = outcome(app, workflow)
    names[:] = ["new", "b", "a", "b"]
    app.jobs.send(job.id, "go")
    run_jobs(app)
    assert app.jobs.get(job.id).result == [5, 2, 1, 3]


def test_an_uncaught_failure_runs_its_step_again_and_a_caught_one_is_saved(app):
    ran = []

    def attempt(name, failures):
        ran.append(name)
        if ran.count(name) <= failures:
            raise ConnectionError(name)

    def workflow():
        try:
            flow.step("optional", attempt, "optional", 1)
        except StepFailed as error:
            caught = error.cause.type
        try:
            flow.step("needed", attempt, "needed", 2)
        finally:
            flow.step("tidy", attempt, "tidy", 0)
        return caught

    job = outcome(app, workflow, retry_delay=0, retry_on=ConnectionError)
    assert (job.result, job.attempts) == ("ConnectionError", 3)
    assert ran == ["optional", "needed", "tidy", "needed", "needed"]
    shown = [(step.name, step.state, step.caught) for step in app.jobs.steps(job.id)]
    assert shown == [("optional", "failed", True), ("needed", "completed", False), ("tidy", "completed", False)]


@pytest.mark.parametrize(
    ("error", "state", "attempts"), [(Fail(), "failed", 1), (KeyError(), "failed", 1), (Snooze(9), "pending", 0)]
)
def test_the_cause_of_a_failed_step_decides_what_follows(app, error, state, attempts):
    def fail():
        raise error

    job = outcome(app, lambda: flow.step("fails", fail), no_retry_on=KeyError)
    assert (job.state, job.attempts) == (state, attempts)


def test_no_handler_can_swallow_a_wait(app, clock):
    ran = []

    @app.middleware
    def guard(job):
        with suppress(BaseException):
            yield

    def workflow():
        try:
            flow.sleep("1h")
        except Exception:
            ran.append("except")
        finally:
            with suppress(BaseException):
                flow.step("tidy", ran.append, "tidy")

    job = outcome(app, workflow, max_attempts=1)
    assert (job.state, job.attempts, job.wait.kind, ran) == ("pending", 0, "sleep", [])
    assert "the end of its sleep" in app.jobs.explain(job.id).summary
    clock.advance(3599)
    assert run_jobs(app) == []
    clock.advance(1)
    assert ([job.state for job in run_jobs(app)], ran) == (["completed"], ["tidy"])


def test_messages_are_kept_and_received_in_order_and_a_late_one_is_for_the_next_wait(app, clock):
    def workflow():
        got = [flow.receive("n"), flow.receive("n")]
        try:
            got.append(flow.receive("n", timeout="1m"))
        except ReceiveTimeout:
            got.append("none")
        return [*got, flow.receive("n")]

    job = app.task(workflow).enqueue()
    app.jobs.send(job.id, "n", 1)
    app.jobs.send(job.id, "other", 0)
    run_jobs(app)
    assert app.jobs.explain(job.id).waiting_for == "message"
    app.jobs.send(job.id, "n", 2)
    run_jobs(app)
    clock.advance(61)
    app.jobs.send(job.id, "n", 3)
    run_jobs(app)
    assert app.jobs.get(job.id).result == [1, 2, "none", 3]
    shown = [(step.kind, step.result) for step in app.jobs.steps(job.id)]
    assert shown == [("receive", 1), ("receive", 2), ("receive", None), ("receive", 3), ("message", 0)]
    with pytest.raises(ConflictError, match="completed"):
        app.jobs.send(job.id, "n")


def test_an_uncaught_timeout_fails_the_job_and_a_retry_waits_anew(app, clock):
    job = outcome(app, lambda: flow.receive("go", timeout=60))
    clock.advance(60)
    assert [(each.state, each.error.type) for each in run_jobs(app)] == [("failed", "ReceiveTimeout")]
    app.jobs.retry(job.id)
    [waiting] = run_jobs(app)
    assert (waiting.wait.until - clock.now).total_seconds() == 60


async def echo(n: int, turns: int = 0) -> int:
    for _ in range(turns):
        await asyncio.sleep(0)
    return n


def test_steps_side_by_side_keep_their_own_results_on_a_replay(app):
    async def workflow():
        results = await asyncio.gather(*(flow.astep("echo", echo, n, 9 - n) for n in range(5)))
        async with asyncio.TaskGroup() as group:
            task = group.create_task(flow.astep("thread", abs, -7))
        await flow.asleep(0)
        return [*results, task.result()]

    assert outcome(app, workflow).result == [0, 1, 2, 3, 4, 7]


async def _shared_name():
    async def one(n):
        return await flow.astep("echo", echo, n)

    await asyncio.gather(one(1), one(2), return_exceptions=True)


async def _wait_in_a_task():
    await asyncio.gather(flow.asleep(1), return_exceptions=True)


async def _blocking_step():
    flow.step("plain", int)


@pytest.mark.parametrize(
    ("handler", "why"),
    [
        (_shared_name, "a name of its own"),
        (_wait_in_a_task, "use flow.gather"),
        (_blocking_step, "astep"),
        (lambda: flow.step("async", echo, 1), "astep"),
        (lambda: flow.step("outer", flow.sleep, 1), "between steps"),
        (lambda: flow.step("nan", float, "nan"), "cannot express"),
    ],
)
def test_what_could_not_be_replayed_fails_the_job_and_says_why(app, handler, why):
    job = outcome(app, handler)
    assert (job.state, why in job.error.message) == ("failed", True)
