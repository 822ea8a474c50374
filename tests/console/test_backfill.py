import html

import pytest

from tests.console.shop import find, words
from tickwatch.testing import run_jobs


@pytest.mark.parametrize("url", ["sqlite", "postgres", "mariadb"], indirect=True)
def test_missed_ticks_are_offered_backfilled_and_shown_as_made_up_for(app, client, clock):
    app.tasks.sync()
    clock.advance(1200)
    run_jobs(app)
    [offer] = find(r'href="([^"]*/task/backfill[^"]*)"', client.get("/task?name=report"))
    confirmation = client.get(html.unescape(offer))
    assert ("Backfill 3 ticks of report" in words(confirmation), app.jobs.list("pending")) == (True, [])
    [action] = find(r'action="([^"]*/task/backfill[^"]*)"', confirmation)
    for _ in range(2):
        page = client.post(html.unescape(action))
    assert (len(run_jobs(app)), "Backfilled." in words(page), "/task/backfill" in page.text) == (3, True, False)
    assert words(client.get("/timeline?window=1h")).count("was made up for by job") == 3
    assert "Nothing to backfill" in words(client.get(html.unescape(offer)))
    assert client.get("/task/backfill?name=report").status_code == 400
