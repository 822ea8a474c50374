import pytest

from tests.console.shop import find, live, words
from tickwatch.testing import run_jobs
from tickwatch_dashboards.console import timeline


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
    monkeypatch.setattr(timeline, "MOST_RUNS", 5)
    task = app.tasks.add("pulse", "echo", every=1, misfire="skip", without_overlapping=False)
    for seconds in (3, 1800, 3):
        clock.advance(seconds)
        run_jobs(app)
    page = client.get("/timeline?window=1h")
    assert sorted(marks(page, task)) == ["due", "good", "good", "skip"]
    assert "Many runs" in words(page)
    assert len(marks(client.get("/timeline?window=7d"), task)) <= 4
