import asyncio
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import pytest

from tests.api.serving import BEARER, TOKEN, serve
from tests.api.shop import make_app
from tickwatch.testing import EventRecorder
from tickwatch_health.tracing import trace_id
from tickwatch_service import create_app


def receipt(order_id, **fields):
    return {"task": "receipt", "args": {"order_id": order_id}, **fields}


def submit_together(app, bodies, headers=None):
    """Submit in one turn of the event loop, so that all fall in one group."""

    async def submit():
        transport = httpx2.ASGITransport(create_app(app, TOKEN))
        async with httpx2.AsyncClient(transport=transport, base_url="http://testserver", headers=BEARER) as client:
            pairs = zip(bodies, headers or [None] * len(bodies), strict=True)
            return await asyncio.gather(*(client.post("/api/jobs", json=body, headers=own) for body, own in pairs))

    return asyncio.run(submit())


@pytest.fixture
def any_app(database_url):
    with closing(make_app(database_url)) as app:
        yield app


def test_fifty_concurrent_submissions_of_one_key_make_one_job(any_app, database_url):
    with (
        closing(make_app(database_url)) as other_app,
        serve(create_app(any_app, TOKEN)) as one,
        serve(create_app(other_app, TOKEN)) as other,
        ThreadPoolExecutor(50) as pool,
    ):
        answers = list(pool.map(lambda node: node.post("/api/jobs", json=receipt(1, key="once")), [one, other] * 25))
    assert Counter(answer.status_code for answer in answers) == {201: 1, 200: 49}
    [job] = any_app.jobs.list()
    assert {answer.json()["id"] for answer in answers} == {job.id}


def test_a_group_shares_one_commit_and_each_gets_its_own_answer(any_app):
    old = any_app.enqueue("receipt", {"order_id": 0}, key="old")
    cases = [
        (201, receipt(1)),
        (201, receipt(2, key="é'\"", run_at="2099-01-01T00:00:00Z", metadata={"a": "\0😀"})),
        (422, receipt("three")),
        (200, receipt(0, key="old")),
        (201, receipt(4, key="OLD", delay=60)),
        (409, receipt(5, key="old")),
        (201, receipt(6, key="twice")),
        (200, receipt(6, key="twice")),
        (201, {"task": "anything", "args": {"text": '\0\\"😀' * 20_000}}),
    ]
    with EventRecorder(any_app) as recorder:
        answers = submit_together(any_app, [body for _, body in cases])
    assert [answer.status_code for answer in answers] == [status for status, _ in cases]
    created = [answer.json() for answer in answers if answer.status_code == 201]
    for job, body in zip(created, [body for status, body in cases if status == 201], strict=True):
        stored = any_app.jobs.get(job["id"])
        assert (stored.args, stored.key, stored.metadata) == (body["args"], body.get("key"), body.get("metadata", {}))
    ids = sorted(job["id"] for job in created)
    assert sorted(job.id for job in any_app.jobs.list()) == [old.id, *ids]
    assert sorted(each.job_id for each in recorder.named("task.dispatched")) == ids
    assert len({job["enqueued_at"] for job in created[:-1]}) == 1


def test_a_job_that_the_database_refuses_fails_alone(app):
    app.repository.migrate()
    with closing(sqlite3.connect(app.repository.location)) as database:
        database.execute(
            "CREATE TRIGGER picky BEFORE INSERT ON tickwatch_jobs WHEN new.queue = 'closed' "
            "BEGIN SELECT RAISE(ABORT, 'closed'); END"
        )
    answers = submit_together(app, [receipt(1), receipt(2, queue="closed"), receipt(3, key="k")])
    assert [answer.status_code for answer in answers] == [201, 503, 201]
    assert sorted(job.args["order_id"] for job in app.jobs.list()) == [1, 3]


def test_each_job_of_a_group_joins_the_trace_of_its_own_request(app, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    # A trace that is not sampled is still passed on, and prints nothing.
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    sent = ["1" * 32, "2" * 32, "nonsense"]
    headers = [*({"traceparent": f"00-{each}-{'a' * 16}-00"} for each in sent), {}]
    answers = submit_together(app, [receipt(1)] * 4, headers)
    traces = [trace_id(app, app.jobs.get(answer.json()["id"])) for answer in answers]
    assert traces[:2] == sent[:2]
    assert len(set(traces)) == 4
