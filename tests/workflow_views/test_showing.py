"""A workflow in the console, the REST API and the command line."""

import pytest

from tests.console.shop import find, pages, words
from tests.support.commands import Terminal
from tests.support.nightly import everywhere
from tickwatch import flow
from tickwatch.jobs import tree, workflows
from tickwatch.store import child_reads
from tickwatch.testing import run_jobs


@everywhere
@pytest.mark.parametrize("large", [5, 1_000], ids=["counted by the database", "read one by one"])
def test_a_page_counts_a_maps_children_and_lists_the_failed_ones_first(app, nightly, client, large, monkeypatch):
    monkeypatch.setattr(workflows, "_LARGE_MAP", large)
    monkeypatch.setattr(child_reads, "LONG_RUN", large)
    nightly.broken = {17, 12}
    job = nightly.task.enqueue()
    run_jobs(app)
    rows = app.jobs.tree(job.id)
    assert [(row.kind, row.state) for row in rows[:2]] == [("step", "completed"), ("map", "failed")]
    assert [row.args["customer"] for row in rows[2:-1]] == [12, 17, 0, 1, 2]
    assert all(row.started_at and row.duration is not None for row in rows[:-1])
    page = client.get(f"/jobs/{job.id}")
    text = words(page)
    assert "18 of 20 completed, 2 failed" in text
    assert "ValueError: customer 12 has no <b>ledger</b>" in text
    assert "15 more children" in text
    assert f'href="/jobs/{job.id}"' in client.get(f"/jobs/{rows[2].job_id}").text

    app.jobs.retry(rows[2].job_id), app.jobs.retry(rows[3].job_id)
    assert "18 of 20 completed, 2 pending" in words(client.get(f"/jobs/{job.id}"))
    listed, after = [], None
    while not listed or after:
        page = app.jobs.list(parent=job.id, limit=3, after=after)
        listed, after = listed + [child.args["customer"] for child in page], page.next
    assert listed == [12, 17, *(each for each in range(20) if each not in (12, 17))]


def test_the_page_of_children_leaves_none_out(app, nightly, client):
    nightly.customers, nightly.broken = 60, {59}
    job = nightly.task.enqueue()
    run_jobs(app)
    [address] = find(r'href="([^"]*)">56 more children', client.get(f"/jobs/{job.id}"))
    shown = [int(n) for page in pages(client, address) for n in find(r"customer&#34;: ?(\d+)", page)]
    assert shown == [59, *range(59)]
    assert "No child matches" in words(client.get(f"/jobs/{job.id}/children?state=running"))
    assert "after must be" in words(client.get(f"/jobs/{job.id}/children?after=9-x"), 400)


def test_a_page_says_what_a_job_waits_for_and_sends_the_message(app, nightly, client):
    job = nightly.task.enqueue()
    run_jobs(app)
    page = client.get(f"/jobs/{job.id}")
    assert "is waiting for the message 'approved', until" in words(page)
    assert "has not started yet" not in words(page)
    assert find(r'name="name" value="([^"]*)"', page) == ["approved"]
    assert "The message is sent" in words(
        client.post(f"/jobs/{job.id}/send", data={"name": "approved", "value": "true"})
    )
    run_jobs(app)
    assert app.jobs.get(job.id).result == "mailed 190"
    assert "Send a message" not in words(client.get(f"/jobs/{job.id}"))
    assert "is completed" in words(client.post(f"/jobs/{job.id}/send", data={"name": "approved", "value": "1"}), 409)


def test_a_tree_goes_down_into_workflows_that_are_children(app, nightly):
    nightly.customers, nightly.broken = 2, {1}
    job = app.enqueue("month_end")
    run_jobs(app)
    assert [(row.depth, row.kind, row.name, row.state) for row in app.jobs.tree(job.id)] == [
        (0, "call", "nightly", "failed"),
        (1, "step", "customers", "completed"),
        (1, "map", "extract", "failed"),
        (2, "child", "extract", "failed"),
        (2, "child", "extract", "completed"),
    ]


def test_a_tree_of_many_steps_keeps_the_latest_and_says_how_many_it_leaves_out(app, monkeypatch):
    monkeypatch.setattr(tree, "STEPS_SHOWN", 3)

    @app.task
    def many():
        for number in range(10):
            flow.step(f"row {number}", int)

    job = many.enqueue()
    run_jobs(app)
    assert [row.name for row in app.jobs.tree(job.id)] == ["7 more steps", "row 7", "row 8", "row 9"]


def test_the_api_has_steps_children_and_messages(app, nightly, client):
    job = nightly.task.enqueue()
    run_jobs(app)
    path = f"/api/jobs/{job.id}"
    assert client.get(path).json()["wait"]["name"] == "approved"
    steps = client.get(f"{path}/steps").json()["items"]
    assert [(step["kind"], step["state"]) for step in steps] == [
        ("step", "completed"),
        ("map", "completed"),
        ("receive", "waiting"),
    ]
    assert steps[1]["children"]["completed"] == 20
    children = client.get("/api/jobs", params={"parent": job.id, "step": 2}).json()["items"]
    assert [child["parent_id"] for child in children] == [job.id] * 20
    assert client.get("/api/jobs", params={"parent": 999}).status_code == 404
    assert client.post(f"{path}/send", json={"value": 1}).json()["field"] == "name"
    assert client.post(f"{path}/send", json={"name": "approved", "value": False}).json()["wait"] is None
    run_jobs(app)
    assert client.get(path).json()["result"] == "declined"
    assert client.post(f"{path}/send", json={"name": "approved"}).status_code == 409


def test_jobs_show_prints_the_tree_and_jobs_send_resumes_the_job(app, nightly, url, tmp_path):
    terminal, env = Terminal(tmp_path), {"TICKWATCH_DATABASE_URL": url, "COLUMNS": "200"}
    nightly.broken = {17}
    job = nightly.task.enqueue()
    run_jobs(app)
    child = app.jobs.list(parent=job.id)[0]
    text = " ".join(terminal.out("jobs", "show", job.id, env=env).split())
    assert f"19 of 20 completed, 1 failed extract #{child.id} failed" in text
    assert f"16 more children: jobs list --parent {job.id} --step 2" in text
    assert terminal.json("jobs", "list", "--parent", job.id, "--step", 2, env=env)["jobs"][0]["id"] == child.id
    assert f"Parent {job.id}" in " ".join(terminal.out("jobs", "show", child.id, env=env).split())

    nightly.broken = set()
    app.jobs.retry(child.id)
    run_jobs(app)
    assert "is waiting for the message 'approved'" in terminal.out("jobs", "show", job.id, env=env)
    assert "waiting for 'approved'" in terminal.run("jobs", "send", job.id, "aproved", "true", env=env).stderr
    terminal.run("jobs", "send", job.id, "approved", "true", env=env)
    app.clock.advance(1)
    run_jobs(app)
    assert app.jobs.get(job.id).result == "mailed 190"
    assert "is completed" in terminal.refused("jobs", "send", job.id, "approved", "true", env=env, status=1)
