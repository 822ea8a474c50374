import pytest

from tests.console.shop import find, live, start, words
from tests.support.staging import claim, idle_task
from tickwatch.repository.records import Outcome
from tickwatch.testing import run_jobs
from tickwatch_dashboards.console import lanes, timeline


def marks(page, task):
    [lane] = find(rf'<div class="lane" id="task-{task.id}">(.*?)</div>', page)
    return [part.partition('"')[0] for part in lane.split('<rect class="')[2:]]


def test_a_row_has_a_mark_for_each_run_skip_and_coming_tick(app, client, clock):
    app.enqueue("fail")
    live(app, 5)
    clock.advance(600)
    run_jobs(app)
    page = client.get("/timeline?window=1h")
    assert sorted(marks(page, app.tasks.get("report"))) == ["due"] * 6 + ["good"] * 2 + ["skip"]
    assert marks(page, app.tasks.get("fail")) == ["bad"]
    assert "1 tick skipped (missed) from 2030-01-07 12:10:00 UTC" in words(page)


@pytest.mark.parametrize("url", ["sqlite", "postgres", "mariadb"], indirect=True)
def test_frequent_runs_become_bands_that_still_show_a_gap(app, client, clock, monkeypatch):
    monkeypatch.setattr(lanes, "MOST_RUNS", 5)
    task = app.tasks.add("pulse", "echo", every=1, misfire="skip", without_overlapping=False)
    for seconds in (3, 1800, 3):
        clock.advance(seconds)
        run_jobs(app)
    page = client.get("/timeline?window=1h")
    assert sorted(marks(page, task)) == ["due", "good", "good", "skip"]
    assert "Successful runs" in words(page)
    assert len(marks(client.get("/timeline?window=7d"), task)) <= 4


def test_a_running_job_is_a_bar_from_its_start(app, client, clock):
    start(app, "echo")
    clock.advance(1800)
    [width] = find(r'<rect class="busy"[^>]* width="([0-9.]+)%"[^>]*><title>Job', client.get("/timeline?window=1h"))
    assert float(width) == pytest.approx(100 / 3, abs=0.1)


def test_a_disabled_task_shows_its_skips_before_it_is_enabled(app, client, clock):
    app.tasks.disable("report")
    clock.advance(3600)
    for _ in range(2):
        assert "12 ticks skipped (disabled) from 2030-01-07 12:05:00 UTC" in words(client.get("/timeline"))
        assert "12 ticks made no job: the task was disabled" in words(client.get("/task?name=report"))
        app.tasks.enable("report")


@pytest.mark.parametrize("window", ["1h", "6h", "24h", "7d"])
def test_the_top_row_counts_the_tasks_of_every_page_and_invents_no_dip(app, client, window):
    app.tasks.disable("report")
    app.tasks.add("pulse", "echo", cron="* * * * *")
    app.tasks.add_many({"name": f"t{n}", "handler": "echo", "cron": "15 12 * * *"} for n in range(28))
    page = client.get(f"/timeline?window={window}")
    counts = [int(count) for count in find(r"<title>Tasks: (\d+)", page)]
    assert (set(counts), len(counts)) == ({1, 29}, timeline.SLOTS[window] // 2 + 1)
    assert "Of all 32 tasks 40 0" in words(page)


def test_the_top_row_says_when_it_leaves_tasks_out(app, client, monkeypatch):
    monkeypatch.setitem(timeline.MOST_COUNTED, "6h", 26)
    app.tasks.add_many({"name": f"t{n}", "handler": "echo"} for n in range(28))
    assert "Only the first 26 tasks" in words(client.get("/timeline"))


def test_a_past_day_shows_a_run_that_outlasted_it(app, client, clock):
    idle_task(app, "slow").enqueue()
    [held], started = claim(app), clock()
    clock.advance("2d")
    app.repository.claims.finish([Outcome(held, "success", "completed", started, 2 * 86400.0)])
    assert marks(client.get("/timeline?day=2030-01-08"), app.tasks.get("slow")) == ["good"]
    assert marks(client.get("/timeline?day=2030-01-06"), app.tasks.get("slow")) == []


@pytest.mark.parametrize("query", ["day=soon", "day=9999-12-31", "start=0001-01-01", "start=2030-01-01&zone=Mars"])
def test_a_time_that_cannot_be_shown_is_refused(client, query):
    words(client.get(f"/timeline?{query}"), 400)
