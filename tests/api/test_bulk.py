from tests.api.serving import refusal
from tickwatch.testing import run_jobs


def test_the_jobs_of_a_dry_run_can_be_changed_and_no_others(app, client):
    first = app.enqueue("nightly")
    seen = client.post("/api/jobs/cancel", json={"state": "pending", "dry_run": True}).json()
    assert (seen["ids"], seen["changed"], seen["more"]) == ([first.id], 0, False)
    later = app.enqueue("nightly")
    body = {"state": "pending", "ids": seen["ids"], "at": seen["at"]}
    assert [client.post("/api/jobs/cancel", json=body).json()["changed"] for _ in range(2)] == [1, 1]
    assert [job.id for job in run_jobs(app)] == [later.id]
    assert client.post("/api/jobs/retry", json={"state": "cancelled", "task": "nightly"}).json()["changed"] == 1
    assert app.jobs.get(first.id).state == "pending"


def test_a_bulk_change_that_is_unclear_is_refused(client):
    for body, field in (({}, "state"), ({"state": "failed"}, "state"), ({"state": "pending", "ids": [1]}, "ids")):
        assert refusal(client.post("/api/jobs/cancel", json=body)) == (422, field)
