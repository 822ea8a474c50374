"""The overview names trouble at once, and no page promises a run that is held."""

from tests.console.shop import fail, find, live, start, words
from tests.support.staging import beat, idle_task
from tickwatch.testing import run_jobs
from tickwatch_dashboards.console.overview import _headline


def test_a_task_that_fails_takes_the_headline_while_it_still_retries(app, client, clock):
    app.task(name="charge", max_attempts=5, retry_delay=60)(fail)
    app.tasks.sync()
    job = app.enqueue("charge")
    run_jobs(app)
    live(app, 1)
    beat(app)
    page = client.get("/")
    assert find(r"<(?:title|h1)>(1 task failing)", page) == ["1 task failing"] * 2
    assert f"charge #{job.id} , attempt 2: RuntimeError: card declined" in words(page)
    [address] = find(r'<a href="([^"]*)">2 failed runs</a>', page)
    assert find(rf"Job {job.id}, attempt (\d)", client.get(address)) == ["2", "1"]


def test_the_headline_is_the_worst_of_health_alerts_and_failing_tasks():
    assert _headline("healthy", [], 0) == ("healthy", "Healthy")
    assert _headline("healthy", ["warning"], 0) == ("warning", "1 alert firing")
    assert _headline("warning", ["critical", "warning"], 3) == ("critical", "1 critical alert firing")
    assert _headline("critical", ["critical"], 3) == ("critical", "Critical")


def test_a_node_without_slots_is_no_worker(app, client):
    beat(app, "web", handlers=[], slots=0, async_slots=0)
    assert "No worker is running" in words(client.get("/tasks"))
    beat(app)
    assert "No worker is running" not in words(client.get("/tasks"))


def test_a_first_run_is_not_called_never(app, client):
    start(app, "echo")
    assert "Last run ended Not yet" in words(client.get("/task?name=echo"))


def test_held_tasks_do_not_count_down(app, client):
    idle_task(app, "exempt", cron="*/10 * * * *", run_in_maintenance_mode=True)
    app.maintenance(True)
    for path in ("/", "/tasks", "/task?name=report"):
        assert "Held" in words(client.get(path))
        assert "12:05:00 UTC</time>" not in client.get(path).text.partition('id="why"')[0]
    assert "Held" not in words(client.get("/task?name=exempt"))
