"""The overview, and what all pages share."""

import subprocess
import sys

import pytest
from starlette.testclient import TestClient

from tests.console.shop import TOKEN, find, live, press, words
from tests.support.ports import HOST, free_port
from tests.support.waiting import wait_until
from tickwatch import Scheduler
from tickwatch.models import WorkerProfile
from tickwatch_health import SchedulerHealthCheck
from tickwatch_health.alerts import Alerts
from tickwatch_service import create_app

PAGES = ["/", "/tasks", "/task?name=report", "/timeline", "/jobs", "/jobs/1", "/jobs/all?state=failed"]


def test_the_overview_shows_health_activity_queues_workers_and_what_is_next(app, client):
    SchedulerHealthCheck(app).add_check("disk", lambda: "The disk is full.", "critical")
    app.enqueue("fail")
    live(app, 10)
    app.enqueue("fail")
    app.enqueue("fail", delay=60)
    profile = WorkerProfile(host="oak", pid=7, queues=[], handlers=["fail"], slots=16, async_slots=500, busy=2)
    app.repository.fleet.heartbeat("oak-7", profile, False)
    text = wait_until(lambda: "Counting" not in (text := words(client.get("/"))) and text)
    for expected in (
        "Critical",
        "The disk is full.",
        "Throughput 3 runs",
        "Failures 1 failed run",
        "payments Pause 0 1 1",
        "oak pid 7",
        "2 of 16 busy",
        "Runs next Timeline report Every 5 minutes in 4 min 2030-01-07 12:15:00 UTC",
        "fail RuntimeError: card declined",
    ):
        assert expected in text
    assert "No worker is running." not in text


def test_the_overview_shows_firing_alerts(app, client):
    alerts = Alerts(app)
    app.tasks.add("charge", "fail", every=60)
    live(app, 1)
    alerts.start()
    try:
        wait_until(lambda: any(alert.task == "charge" for alert in alerts.firing()))
    finally:
        alerts.stop()
    [section] = find(r'<section id="alerts".*?</section>', client.get("/"))
    assert 'href="/task?name=charge"' in section


def test_maintenance_has_a_switch_and_a_banner_on_every_page(app, client):
    app.enqueue("echo")
    press(client, client.get("/"), "Start maintenance")
    assert app.status().maintenance
    for path in PAGES:
        assert "Maintenance is on" in words(page := client.get(path))
    assert "Maintenance is on" not in words(press(client, page, "End maintenance"))
    assert not app.status().maintenance


def test_an_empty_app_says_what_to_do_next(app, client, url):
    empty = Scheduler(url, name="empty")
    with TestClient(create_app(empty, TOKEN), headers=client.headers) as other:
        assert "No worker is running." in words(other.get("/"))
        assert "tickwatch enqueue TASK" in words(other.get("/jobs"))
        for path in ("/tasks", "/timeline"):
            assert "Define one in your app" in words(other.get(path))
    empty.close()


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/task?name=reprot", 404, "Did you mean 'report'?"),
        ("/task", 400, "names no task"),
        ("/task?name=report&until=soon", 400, "until must be a whole number"),
        ("/jobs/12345", 404, "No job has the id 12345"),
        ("/jobs/" + "9" * 19, 404, "No job has the id"),
        ("/jobs/first", 404, "whole number"),
        ("/jobs?state=done", 400, "Choose from pending"),
        ("/jobs?after=x", 400, "earlier page"),
        ("/tasks?search=%00", 400, "printable"),
        ("/timeline?window=1y", 400, "Choose from 1h"),
        ("/nowhere", 404, "No such page"),
    ],
)
def test_a_bad_address_gets_a_page_that_names_the_cause(client, path, status, cause):
    assert cause in words(client.get(path), status)


def test_with_the_database_down_pages_say_so_and_keep_its_password(client):
    app = Scheduler(f"postgresql://shop:hunter2@{HOST}:{free_port()}/shop")
    with TestClient(create_app(app, TOKEN), headers=client.headers) as other:
        for path in PAGES:
            assert "The database is not answering" in words(page := other.get(path), 503)
            assert "hunter2" not in page.text
    app.close()


def test_pages_need_the_token_and_load_only_our_own_files(app, client):
    app.enqueue("echo")
    for path in PAGES:
        assert "Sign in" in words(client.get(path, headers={"Authorization": ""}), 401)
        page = client.get(path)
        policy = page.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        assert all(address.startswith(("/", "#")) for address in find(r'(?:href|src|action)="([^"]*)"', page))


def test_jinja_is_imported_only_when_a_page_is_shown():
    check = "import sys, tickwatch_dashboards.console; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
