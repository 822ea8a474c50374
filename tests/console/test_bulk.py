"""Bulk changes touch the confirmed jobs only, and report how many they changed."""

import pytest

from tests.console.shop import press, words
from tests.support.staging import claim, failing_task
from tickwatch import InvalidArgumentError, StorageError, flow
from tickwatch.testing import run_jobs
from tickwatch_dashboards.console import bulk

everywhere = pytest.mark.parametrize("url", ["sqlite", "postgres", "mariadb"], indirect=True)


def ids(app, state):
    return sorted(job.id for job in app.jobs.list(state))


@everywhere
def test_jobs_that_start_after_the_question_are_not_cancelled_with_the_running_one(app, client):
    first, *_ = (app.enqueue("echo") for _ in range(6))
    claim(app, 1)
    running, pending = (client.get(f"/jobs/all?state={state}") for state in ("running", "pending"))
    claim(app, 2)
    late = app.enqueue("echo")
    for _ in range(2):
        assert "Cancelled 1 job That is all" in words(press(client, running, "Cancel 1 running job"))
        text = words(press(client, pending, "Cancel 5 pending jobs"))
        assert "Cancelled 3 jobs Of the 5 that you confirmed, 2 had started or ended" in text
    assert [job for (job, _), stop in app.repository.leases.held_by("w1").items() if stop] == [first.id]
    assert ids(app, "pending") == [late.id]


@everywhere
def test_a_retry_that_is_sent_twice_runs_each_confirmed_job_once(app, client, clock):
    app.tasks.add("other", "fail")
    matching = [app.enqueue("fail").id for _ in range(3)]
    app.enqueue("other")
    run_jobs(app)
    question = client.get("/jobs/all?state=failed&task=fail")
    clock.advance(1)
    app.enqueue("fail")
    run_jobs(app)
    for rerun in (matching, []):
        assert "Retried 3 jobs That is all" in words(press(client, question, "Retry 3 failed jobs"))
        assert sorted(job.id for job in run_jobs(app)) == rerun


def test_a_commit_whose_answer_is_lost_is_counted_once(app, client, monkeypatch):
    monkeypatch.setattr("tickwatch.jobs.bulk.BULK_BATCH", 10)
    for _ in range(30):
        app.enqueue("echo")
    cancel_many, calls = app.repository.jobs.cancel_many, []

    def lose_the_second_answer(*args, **named):
        calls.append(cancel_many(*args, **named))
        if len(calls) == 2:
            raise StorageError("The connection was lost.")
        return calls[-1]

    monkeypatch.setattr(app.repository.jobs, "cancel_many", lose_the_second_answer)
    page = press(client, client.get("/jobs/all?state=pending"), "Cancel 30 pending jobs")
    assert "Cancelled at least 10 jobs so far The database stopped answering" in words(page, 503)
    assert "Cancelled 30 jobs That is all" in words(press(client, page, "Continue"))


def test_a_question_says_when_more_jobs_match_than_it_covers(app, client, monkeypatch):
    monkeypatch.setattr(bulk, "MOST", 2)
    oldest, *_ = (app.enqueue("echo") for _ in range(3))
    question = client.get("/jobs/all?state=pending")
    assert "More jobs match" in words(question)
    assert "Other jobs are pending" in words(press(client, question, "Cancel 2 pending jobs"))
    assert ids(app, "pending") == [oldest.id]


@pytest.mark.parametrize(
    ("query", "form"),
    [
        ("state=pending", {}),
        ("state=pending&at=2031-01-01", {}),
        ("state=pending&at=2031-01-01", {"ids": "dämaged"}),
        ("state=pending&at=2031-01-01", {"ids": bulk._pack([-1, 1])}),
        ("state=completed&at=2031-01-01", {"ids": bulk._pack([1])}),
    ],
)
def test_a_bulk_change_needs_a_state_and_a_confirmation(app, client, query, form):
    job = app.enqueue("echo")
    words(client.post(f"/jobs/all?{query}", data=form), 400)
    assert app.jobs.get(job.id).state == "pending"


@everywhere
def test_bulk_changes_keep_to_overlap_rules_and_concurrency_keys(app):
    failing_task(app, "nightly", every=86400, max_attempts=1)
    for _ in range(3):
        app.tasks.run_now("nightly")
        run_jobs(app)
    assert app.jobs.retry_all(app.jobs.select("failed")) == 3
    assert len(claim(app)) == 1

    app.enqueue("fail", concurrency_key="k")
    behind = app.enqueue("echo", concurrency_key="k")
    assert app.jobs.cancel_all(app.jobs.select("pending", "fail")) == 1
    assert [each.id for each in claim(app)] == [behind.id]
    with pytest.raises(InvalidArgumentError, match="failed or cancelled"):
        app.jobs.retry_all(app.jobs.select("pending"))


@everywhere
@pytest.mark.parametrize("task", ["part", None])
def test_retrying_all_failed_children_revives_their_workflow(app, task):
    broken = {1, 2}

    @app.task(max_attempts=1)
    def part(n: int) -> int:
        assert n not in broken
        return n

    @app.task
    def whole() -> int:
        return sum(flow.gather(*(part.bind(n) for n in range(4))))

    job = whole.enqueue()
    run_jobs(app)
    broken.clear()
    assert app.jobs.retry_all(app.jobs.select("failed", task)) == (2 if task else 3)
    run_jobs(app)
    assert app.jobs.get(job.id).result == 6
