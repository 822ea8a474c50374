from datetime import UTC, datetime
from urllib.parse import quote

from tests.api.serving import TOKEN, refusal, serve
from tests.api.shop import ODD_NAME
from tickwatch.testing import Clock, run_jobs
from tickwatch_service import create_app

STORED = {"name": "customer-7", "handler": "receipt", "args": {"order_id": 7}, "cron": "0 8 * * *"}


def names(client, query):
    return [task["name"] for task in client.get(f"/api/tasks?{query}").json()["items"]]


def test_tasks_are_listed_in_pages_and_filtered(client):
    client.post("/api/tasks/receipt/disable")
    assert names(client, "limit=2") == names(client, "limit=2&enabled=true") == ["anything", "broken"]
    assert names(client, f"limit=1&after={client.get('/api/tasks?limit=2').json()['next']}") == ["chatty"]
    assert names(client, "limit=1&enabled=false") == ["receipt"]
    assert names(client, "group=books") == names(client, "search=NIGHT") == ["nightly"]


def test_a_stored_task_is_added_updated_run_and_removed(app, client):
    added = client.post("/api/tasks", json=STORED)
    assert (added.status_code, added.json()["options"]["timeout"]) == (201, 60)
    updated = client.post("/api/tasks", json=STORED | {"timeout": None})
    assert (updated.status_code, updated.json()["options"]["timeout"]) == (200, None)
    task = added.headers["location"]
    assert client.post(f"{task}/run").status_code == 201
    assert [job.result for job in run_jobs(app)] == [7]
    assert client.delete(task).status_code == 204
    assert refusal(client.get(task)) == (404, "task")
    assert client.delete("/api/tasks/nightly").status_code == 409
    assert client.post("/api/tasks", json=STORED | {"name": "nightly"}).status_code == 409


def test_a_bad_task_names_its_field_and_never_takes_a_command(client):
    for field, value in [
        ("name", " x"),
        ("handler", "os:system"),
        ("handler", "a\0"),
        ("command", ["true"]),
        ("runner", "shell"),
        ("cron", "0 0 31 2 *"),
        ("every", 5),
        ("timezone", "Mars/Olympus"),
        ("timeout", -1),
        ("misfire", "never"),
        ("max_concurrency", 1),
        ("start_at", "2030-01-01T00:00:00"),
    ]:
        assert refusal(client.post("/api/tasks", json=STORED | {field: value})) == (422, field)
    assert names(client, "search=customer") == []


def test_a_disabled_task_runs_only_by_force_and_stays_disabled(client):
    assert client.post("/api/tasks/nightly/disable").json()["enabled"] is False
    assert client.post("/api/tasks/nightly/run").status_code == 409
    assert client.post("/api/tasks/nightly/run", json={"force": True}).status_code == 201
    assert client.get("/api/tasks/nightly").json()["enabled"] is False
    assert client.post("/api/tasks/nightly/enable").json()["enabled"] is True


def test_any_printable_name_can_be_addressed(app):
    app.tasks.add("reports/50% off?#é", "nightly")
    app.tasks.add("a%2Fb", "nightly")
    # uvicorn's root_path stands for a proxy that strips this prefix.
    with serve(create_app(app, TOKEN), root_path="/cron") as client:
        for name in (ODD_NAME, "reports/50% off?#é", "a%2Fb"):
            address = f"/api/tasks/{quote(name, safe='')}"
            assert client.get(address).json()["name"] == name
            assert client.post(f"{address}/run").json()["task"] == name
        assert refusal(client.get("/api/tasks/%ff%00")) == (404, "task")


def test_history_stats_skips_and_explain_account_for_ticks(app, client):
    clock = Clock(datetime(2030, 1, 1, tzinfo=UTC))
    app.configure(clock=clock)
    assert client.get("/api/tasks/nightly/stats").json()["success_rate"] is None
    clock.advance("52h")
    [job] = run_jobs(app)
    assert [each["job_id"] for each in client.get("/api/tasks/nightly/history").json()["items"]] == [job.id]
    [skip] = client.get("/api/tasks/nightly/skips").json()["items"]
    assert (skip["reason"], skip["count"]) == ("missed", 2)
    stats = client.get("/api/tasks/nightly/stats").json()
    assert stats["success_rate"] == 1
    assert stats in client.get("/api/stats").json()["items"]
    assert client.get("/api/tasks/nightly/explain").json()["job_id"] == job.id
    earlier = client.get("/api/tasks/nightly/explain", params={"at": "2030-01-01T05:00:00+01:00"}).json()
    assert (earlier["tick"], earlier["job_id"]) == ("2030-01-01T03:00:00Z", None)
    assert "%2B" in client.get("/api/tasks/nightly/explain?at=2030-01-01T05:00:00+01:00").json()["error"]


def test_maintenance_is_switched_and_shows_in_the_status(client):
    assert client.put("/api/maintenance", json={"on": True}).json()["since"]
    assert client.get("/api/status").json()["maintenance"] is True
    assert refusal(client.put("/api/maintenance", json={"on": "off"})) == (422, "on")
    client.put("/api/maintenance", json={"on": False})
    assert client.get("/api/maintenance").json() == {"on": False, "since": None}


def test_the_detailed_health_report_has_a_row_for_each_task(client):
    report = client.get("/health/scheduler/details?limit=2").json()
    assert [row["name"] for row in report["tasks"]] == ["anything", "broken"]
    assert report["summary"]["total"] == 7


def test_digits_are_a_name_in_a_body_and_a_name_or_else_an_id_in_a_path(app, client):
    digits = str(app.tasks.get("nightly").id)
    for path, body in (("/api/jobs", {"task": digits}), ("/api/tasks", {"name": "copy", "handler": digits})):
        refused = client.post(path, json=body)
        assert refused.is_client_error
        assert f"named '{digits}'" in refused.json()["error"]
    assert app.jobs.list() == []
    assert client.get(f"/api/tasks/{digits}").json()["name"] == "nightly"

    stored = STORED | {"name": digits}
    assert [client.post("/api/tasks", json=stored).status_code for _ in range(2)] == [201, 200]
    job = client.post("/api/jobs", json={"task": digits}).json()
    assert (job["task"], job["args"]["order_id"]) == (digits, 7)
    assert app.tasks.get("nightly").cron == "0 3 * * *"
