"""Which task a child is: the same one after a rename, and never one of another app."""

from contextlib import closing

import pytest

from tickwatch import Scheduler, flow
from tickwatch.testing import run_jobs


@pytest.fixture
def deploy(sqlite_url, clock):
    apps, ran = [], []

    def release(name, aliases=(), step=None):
        apps.append(app := Scheduler(sqlite_url))
        app.configure(clock=clock)

        @app.task(name=name, aliases=aliases)
        def charge(amount: int) -> int:
            ran.append(amount)
            return amount

        @app.task
        def order() -> int:
            child = charge.using(step=step)
            total = child.call(1) + sum(child.map([{"amount": 2}, {"amount": 3}]))
            flow.sleep(60)
            total += child.call(4)
            flow.sleep(60)
            return total

        return app, order

    yield release, ran
    for app in apps:
        app.close()


@pytest.mark.parametrize("step", [None, "pay", "charge", "bill"])
def test_a_child_that_is_renamed_with_aliases_does_not_run_again(deploy, clock, step):
    release, ran = deploy
    app, order = release("charge", step=step)
    job = order.enqueue()
    run_jobs(app)
    for name, aliases in [("bill", ["charge"]), ("collect", ["bill", "charge"])]:
        clock.advance(60)
        app, _ = release(name, aliases, step)
        run_jobs(app)
    job = app.jobs.get(job.id)
    assert (job.state, job.result, ran) == ("completed", 10, [1, 2, 3, 4])


def test_a_named_step_that_is_given_another_task_fails_its_job(deploy, clock):
    release, ran = deploy
    app, order = release("charge", step="pay")
    job = order.enqueue()
    run_jobs(app)
    clock.advance(60)
    app, _ = release("refund", ["repay"], "pay")
    run_jobs(app)
    assert (app.jobs.get(job.id).state, ran) == ("failed", [1, 2, 3])


def test_a_task_of_another_app_is_refused_as_a_child(app, sqlite_url):
    with closing(Scheduler(sqlite_url, name="billing")) as other:
        charge = other.task(name="charge")(lambda: 1)
        app.task(name="order")(lambda: charge.call()).enqueue()
        [job] = run_jobs(app)
        assert (job.state, job.attempts) == ("failed", 1)
        assert "Child charge belongs to the app 'billing', and its parent to 'default'" in job.error.message
        assert (app.jobs.list(parent=job.id), other.jobs.list()) == ([], [])
