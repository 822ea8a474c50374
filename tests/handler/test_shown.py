"""Snoozes and progress show wherever a job does."""

import pytest
from starlette.testclient import TestClient

from tests.support.commands import Terminal
from tests.support.nodes import Node
from tickwatch import Snooze, current_job
from tickwatch.testing import run_jobs
from tickwatch_health import SchedulerHealthCheck, Thresholds, instrument
from tickwatch_service import create_app

TOKEN = "a-token-that-is-long-enough-for-tests"


def test_the_api_console_metrics_and_health_show_a_snoozing_job_as_no_failure(app, clock):
    @app.task(cron="* * * * *", max_attempts=1)
    def export():
        current_job().progress(1_500, 6_000, "<b>rows</b>")
        raise Snooze(after=5)

    metrics = instrument(app)
    app.run_due()
    clock.advance(55)
    for _ in range(5):
        clock.advance(5)
        [job] = run_jobs(app)
    with TestClient(create_app(app, TOKEN), headers={"Authorization": f"Bearer {TOKEN}"}) as client:
        shown, page = client.get(f"/api/jobs/{job.id}").json(), client.get(f"/jobs/{job.id}").text
        assert (shown["attempts"], shown["progress"]) == (0, {"done": 1500, "total": 6000, "note": "<b>rows</b>"})
        assert client.get(f"/api/jobs/{job.id}/executions").text.count('"snoozed"') == 5
        for expected in ('<progress value="0.25"', "1,500 of 6,000: &lt;b&gt;rows", "Snoozed"):
            assert expected in page
        for path in ("/", "/jobs", "/tasks", "/task?name=export", "/timeline"):
            assert client.get(path).status_code == 200
    scraped = metrics.render()[0].decode().splitlines()
    assert 'tickwatch_executions_total{status="snoozed",task="export"} 5.0' in scraped
    assert 'tickwatch_execution_duration_seconds_count{task="export"} 0.0' in scraped
    assert 'tickwatch_retries_total{task="export"} 0.0' in scraped
    checks = SchedulerHealthCheck(app, Thresholds(timeout=30)).check(fresh=True)["checks"]
    assert checks["success_rate"]["status"] == "healthy"
    assert "snoozed" in str(app.tasks.explain("export"))


def test_jobs_show_follows_progress_as_a_bar(tmp_path):
    terminal = Terminal(tmp_path)
    terminal.write("tickwatch.toml", 'app = "shop"\n')
    source = """
        import os, time
        from tickwatch import Scheduler, current_job
        app = Scheduler()

        @app.task
        def export():
            current_job().progress(50, 200, "rows\\n\\x1b[2J")
            while not os.path.exists("go"):
                time.sleep(0.01)
            current_job().progress(200, 200)
    """
    terminal.write("shop.py", source)
    job_id = terminal.json("enqueue", "export")["id"]
    with Node(tmp_path, "worker"), Node(tmp_path, "jobs", "show", job_id, "--follow") as follower:
        follower.wait_for(r"\[#####-{15}\]  25%  50 of 200: rows")
        terminal.write("go", "")
        assert follower.wait() == 0
        assert "[####################] 100%  200 of 200" in follower.output()
        assert "\x1b" not in follower.output()


@pytest.mark.parametrize("table", ['tasks.ping.command = ["true"]\n[defaults]', '[tasks.ping]\ncommand = ["true"]'])
def test_a_config_file_cannot_name_exception_classes(tmp_path, table):
    terminal = Terminal(tmp_path)
    terminal.write("tickwatch.toml", f'{table}\nretry_on = ["ConnectionError"]\n')
    assert "set it in Python" in terminal.refused("jobs", "list")
