"""`why`, health and the console take their reason from one decision."""

from datetime import UTC, datetime

import pytest

from tests.support.staging import beat, claim, failing_task, idle_task
from tickwatch.models import Options, WorkerInfo, WorkerProfile
from tickwatch.monitoring import holds
from tickwatch.monitoring.holds import Candidate, FleetState, decide
from tickwatch.repository.records import Maintenance
from tickwatch.testing import run_jobs

NOW = 1_000_000_000
LIMITED = Options(max_concurrency=2)


def worker(**profile):
    usual = {"host": "h", "pid": 1, "queues": [], "handlers": ["mail"], "slots": 2, "async_slots": 9}
    moment = datetime(2030, 1, 1, tzinfo=UTC)
    return WorkerInfo(id="w", started_at=moment, seen_at=moment, profile=WorkerProfile(**usual | profile))


FREE, FULL = worker(), worker(busy=2)


@pytest.mark.parametrize(
    ("job", "since", "workers", "expected"),
    [
        ({"run_at": NOW + 1}, 5, [], holds.NotDue(NOW + 1)),
        ({"run_at": NOW + 1, "attempted": True}, 5, [], holds.RetryDelay(NOW + 1)),
        ({}, 5, [], holds.InMaintenance(5)),
        ({"options": Options(run_in_maintenance_mode=True)}, 5, [FREE], holds.Slot([FREE], 0, False)),
        ({"earlier_job": 7}, None, [worker(queues=["other"]), worker(handlers=[])], holds.NoWorker("mail", "q")),
        ({"earlier_job": 7, "options": LIMITED}, None, [FULL], holds.EarlierJob(7)),
        ({"options": LIMITED}, None, [FULL, FREE], holds.Limit({"max_concurrency": 2})),
        ({"options": LIMITED}, None, [FULL], holds.Slot([FULL], 1, True)),
        ({}, None, [FULL, FREE], holds.Slot([FULL, FREE], 1, False)),
    ],
)
def test_the_hold_is_the_first_thing_that_has_to_change(job, since, workers, expected):
    candidate = Candidate(**{"handler": "mail", "queue": "q", "options": Options(), "run_at": NOW} | job)
    assert decide(candidate, FleetState(NOW, Maintenance(since), workers)) == expected


def test_a_job_its_lane_and_why_have_the_same_reason(app, clock):
    job = idle_task(app, max_concurrency=1).enqueue()
    clock.advance(1)

    def reasons():
        [lane] = app.queries.jobs.overdue().lanes
        return {app.queries.jobs.hold(job).reason, lane.hold.reason, app.tasks.explain("report").waiting_for}

    assert reasons() == {"worker"}
    beat(app)
    assert reasons() == {"slot"}
    app.tasks.add("other", "report")
    app.tasks.run_now("other", priority=-1)
    claim(app)
    assert reasons() == {"limit"}
    clock.advance(3)
    beat(app, busy=2)
    assert reasons() == {"slot"}
    app.maintenance(True)
    assert (app.queries.jobs.hold(job).reason, app.queries.jobs.overdue().lanes) == ("maintenance", [])


def test_only_a_pending_job_is_held(app):
    job = failing_task(app, max_attempts=2).enqueue()
    run_jobs(app)
    assert app.queries.jobs.hold(app.jobs.get(job.id)).reason == "retry"
    other = idle_task(app).enqueue()
    claim(app)
    assert app.queries.jobs.hold(app.jobs.get(other.id)) is None
