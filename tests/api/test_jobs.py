import json

import pytest

from tests.api.serving import refusal
from tests.api.shop import make_app
from tickwatch.jobs.codec import MAX_BYTES
from tickwatch.testing import run_jobs

RECEIPT = {"task": "receipt", "args": {"order_id": 7}}
LATER = "2099-01-31T08:00:00Z"


def submit(client, **fields):
    return client.post("/api/jobs", json=RECEIPT | fields)


def test_a_submitted_job_runs_and_can_be_read(app, client):
    response = submit(client, metadata={"by": "shop"}, queue="mail", priority=-1)
    assert response.status_code == 201
    assert response.json().items() >= {"state": "pending", "queue": "mail", "priority": -1}.items()
    run_jobs(app)
    address = response.headers["location"]
    assert client.get(address).json().items() >= {"state": "completed", "result": 7, "metadata": {"by": "shop"}}.items()
    assert [each["status"] for each in client.get(f"{address}/executions").json()["items"]] == ["success"]


def test_a_key_in_the_body_or_the_header_names_one_job(client):
    first = submit(client, key="k")
    for header in ("k", '"k"'):
        again = client.post("/api/jobs", json=RECEIPT, headers={"Idempotency-Key": header})
        assert (again.status_code, again.json()) == (200, first.json())
    assert refusal(submit(client, key="k", args={"order_id": 8})) == (409, "key")
    assert refusal(client.post("/api/jobs", json=RECEIPT | {"key": "k"}, headers={"Idempotency-Key": "j"}))[0] == 422
    for header in (b"", b"\xff"):
        response = client.post("/api/jobs", json=RECEIPT, headers={"Idempotency-Key": header})
        assert refusal(response) == (422, "Idempotency-Key")
    assert client.get("/api/jobs?key=k").json()["items"] == client.get("/api/jobs").json()["items"] == [first.json()]
    assert client.get("/api/jobs?key=j").json()["items"] == []


@pytest.mark.parametrize("task", ["exact", "stored"])
def test_numbers_reach_the_handler_with_all_their_digits(app, client, task):
    count, price = 2**80 + 1, "0.10000000000000000000010"
    args = f'{{"count": {count}, "price": {price}, "day": "2030-01-31"}}'
    client.post("/api/tasks", content=f'{{"name": "stored", "handler": "exact", "args": {args}}}')
    sent = args if task == "exact" else '{"day": "2030-01-31"}'
    assert client.post("/api/jobs", content=f'{{"task": "{task}", "args": {sent}}}').json()["args"]["count"] == count
    assert [job.result for job in run_jobs(app)] == [[str(count), price, "2030-01-31"]]


def test_bad_input_names_its_field_and_stores_nothing(app, client):
    for field, fields in [
        ("task", {"task": "reciept"}),
        ("task", {"task": "os:system"}),
        ("task", {"task": "broken:on_failure"}),
        ("task", {"task": "a\0"}),
        ("task", {"task": 7}),
        ("command", {"command": ["true"]}),
        ("args", {"args": [7]}),
        ("args.order_id", {"args": {}}),
        ("args.order_id", {"args": {"order_id": "7"}}),
        ("args.order", {"args": {"order": 7}}),
        ("run_at", {"run_at": "2099-01-31T08:00:00"}),
        ("run_at", {"run_at": "9999-01-31T08:00:00Z"}),
        ("delay", {"run_at": LATER, "delay": 5}),
        ("key", {"key": "k" * 256}),
        ("key", {"key": "a\nb"}),
        ("metadata", {"metadata": []}),
        ("priority", {"priority": 2**31}),
    ]:
        assert refusal(submit(client, **fields)) == (422, field), fields
    assert refusal(client.post("/api/jobs")) == (422, "task")
    for value in (b"NaN", b"1e999", b'"\xff"', b'"\\ud800"', b"9" * 5000, b"{"):
        response = client.post("/api/jobs", content=b'{"task": "anything", "args": {"x": %b}}' % value)
        assert refusal(response) == (422, "body"), value
    assert "Did you mean 'receipt'?" in submit(client, task="reciept").text
    assert app.jobs.list() == []


def test_a_body_saved_by_a_windows_editor_is_read(client):
    text = json.dumps(RECEIPT, indent="\t").replace("\n", "\r\n")
    assert client.post("/api/jobs", content=text.encode("utf-8-sig")).status_code == 201


def test_bodies_are_limited_in_depth_and_size(client):
    def nested(depth):
        lists = b"[" * (depth - 2) + b"]" * (depth - 2)
        return client.post("/api/jobs", content=b'{"task": "anything", "args": {"x": %b}}' % lists)

    assert nested(64).status_code == 201
    assert refusal(nested(65)) == refusal(nested(400_000)) == (422, "body")
    largest = json.dumps(RECEIPT).encode().ljust(MAX_BYTES)
    assert client.post("/api/jobs", content=largest).status_code == 201
    assert refusal(client.post("/api/jobs", content=largest + b" ")) == (413, "body")
    assert refusal(client.post("/sign-in", content=largest + b" ")) == (413, "body")


def test_a_task_that_only_the_database_knows_can_be_started_until_it_retires(app, client, sqlite_url):
    deployed = make_app(sqlite_url)
    deployed.task(name="elsewhere")(lambda: None)
    app.tasks.sync()
    deployed.tasks.sync()
    assert submit(client, task="elsewhere", args={}).status_code == 201
    app.tasks.sync()
    assert refusal(submit(client, task="elsewhere", args={})) == (422, "task")
    deployed.close()


def test_jobs_are_listed_in_pages_and_filtered(app, client):
    ids = [submit(client).json()["id"] for _ in range(3)]
    submit(client, task="broken", args={})
    first = client.get("/api/jobs?task=receipt&limit=2").json()
    second = client.get("/api/jobs", params={"task": "receipt", "after": first["next"]}).json()
    assert [job["id"] for job in first["items"] + second["items"]] == ids[::-1]
    assert second["next"] is None
    run_jobs(app)
    [failed] = client.get("/api/jobs?state=failed").json()["items"]
    assert failed["error"]["message"] == "out of paper"
    for query in ("state=done", "limit=0", "limit=1001", "after=x", "status=failed", "task=%00"):
        assert refusal(client.get(f"/api/jobs?{query}")) == (422, query.partition("=")[0])


def test_a_job_is_rescheduled_cancelled_and_retried(client):
    job = submit(client, delay=600, metadata={"a": 1}).headers["location"]
    moved = client.post(f"{job}/reschedule", json={"run_at": LATER, "metadata": {"b": 2}}).json()
    assert (moved["run_at"], moved["metadata"]) == (LATER, {"a": 1, "b": 2})
    assert client.post(f"{job}/retry").status_code == 409
    assert client.post(f"{job}/cancel").json()["state"] == "cancelled"
    assert client.post(f"{job}/reschedule", json={"run_at": LATER}).status_code == 409
    assert client.post(f"{job}/retry").json()["state"] == "pending"


def test_wrong_addresses_and_methods_get_json(client):
    assert refusal(client.get("/api/jobs/9")) == refusal(client.get("/api/jobs/9/log?follow=true")) == (404, "id")
    assert refusal(client.get("/api/jobs/nine")) == refusal(client.get(f"/api/jobs/{2**63}")) == (422, "id")
    assert refusal(client.get("/api/nothing")) == (404, None)
    response = client.delete("/api/jobs")
    assert (refusal(response), response.headers["allow"]) == ((405, None), "GET, HEAD, POST")


def test_flow_control_options_and_pauses_work_over_http(app, client):
    rules = {"concurrency_key": "secret-tenant", "unique": "secret-doc", "expires": 600, "queue": "mail/eu"}
    first = submit(client, **rules)
    again = submit(client, args={"order_id": 8}, debounce=0.001, **rules)
    assert (again.status_code, again.json()["id"], again.json()["args"]) == (200, first.json()["id"], {"order_id": 8})
    assert refusal(submit(client, debounce=1)) == (422, "debounce")
    assert refusal(submit(client, unique="x" * 256)) == (422, "unique")

    job = submit(client, concurrency_key="secret-tenant", queue="mail/eu", run_at="2020-01-01T00:00:00Z").json()
    assert client.post("/api/queues/mail%2Feu/pause").json() == {"name": "mail/eu", "paused": True}
    assert run_jobs(app) == []
    assert client.get(f"/api/jobs/{job['id']}/explain").json()["waiting_for"] == "paused"
    assert [queue["name"] for queue in client.get("/api/queues").json()["items"] if queue["paused"]] == ["mail/eu"]
    for path in ("/metrics", "/health/scheduler"):
        assert "secret" not in client.get(path).text
    client.post("/api/queues/mail%2Feu/resume")
    assert run_jobs(app)[0].id == job["id"]
