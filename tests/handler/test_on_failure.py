import pytest

from tickwatch import Fail
from tickwatch.testing import run_jobs


def test_on_failure_is_tried_as_often_and_as_late_as_its_task(app, clock):
    calls = []

    def tell(error):
        calls.append(error.cause.type)
        raise OSError("The pager is down.")

    @app.task(on_failure=tell, max_attempts=3, retry_delay=10, retry_strategy="linear", retry_on=KeyError)
    def report():
        raise Fail

    report.enqueue()
    for wait, expected in ((0, 1), (9, 1), (1, 2), (19, 2), (1, 3), (86400, 3)):
        clock.advance(wait)
        run_jobs(app)
        assert calls == ["Fail"] * expected
    assert [(job.state, job.attempts) for job in app.jobs.list(task="report:on_failure")] == [("failed", 3)]


@pytest.mark.parametrize("attempts", [1, 4])
def test_on_failure_follows_a_stored_tasks_own_retries(app, clock, attempts):
    @app.task(on_failure=lambda error: 1 / 0, max_attempts=2)
    def report():
        raise Fail

    app.tasks.add("report-emea", handler=report, max_attempts=attempts, retry_delay=0)
    app.enqueue("report-emea")
    assert [(job.state, job.attempts) for job in run_jobs(app)] == [("failed", 1), ("failed", attempts)]
