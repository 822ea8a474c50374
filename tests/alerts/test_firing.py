import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.staging import claim, store_outcomes
from tickwatch.repository.records import ClaimRequest, Outcome
from tickwatch.testing import run_jobs
from tickwatch_health.alerts import Alerts, findings
from tickwatch_health.alerts.durations import is_unusual
from tickwatch_health.alerts.evaluation import Evaluation, Unhealthy
from tickwatch_health.alerts.journal import NAMED_PER_HANDLER, NAMED_PER_KIND


def finish(fleet, handler, duration=0.0, status="success", state="completed"):
    """Record an outcome for every waiting job of a handler, as a worker would."""
    request = ClaimRequest(handler=handler, queue="scheduler", limit=10_000, max_attempts=1, max_priority=0)
    claims, started = fleet.app.repository.claims.claim("test", [request]), fleet.clock()
    fleet.clock.advance(duration + 1)
    store_outcomes(fleet.app, [Outcome(claim, status, state, started, duration) for claim in claims])


def took(fleet, *durations):
    for duration in durations:
        fleet.app.enqueue("backup")
        finish(fleet, "backup", duration)


def test_failures_and_missed_ticks_fire_and_resolve_once_for_a_whole_fleet(fleet_on, database_url):
    fleet = fleet_on(database_url)
    watchers = [fleet.watcher() for _ in range(3)]

    def all_look():
        with ThreadPoolExecutor() as pool:
            list(pool.map(Alerts.run_once, watchers))
        return sorted(fleet.news())

    fleet.app.tasks.add("hourly", handler="backup", every=3600, misfire="skip")
    fleet.clock.advance("3.5h")
    jobs = fleet.run(count=5)
    assert all_look() == [("firing", "failure", "backup"), ("firing", "missed", "hourly")]
    failure, missed = watchers[0].firing()
    assert failure.summary == f"backup failed after 1 attempt (job {jobs[-1].id}): OSError: the disk is full"
    assert missed.summary.startswith("hourly missed 3 ticks")

    fleet.run()
    assert all_look() == []

    fleet.clock.advance("30m")
    fleet.run(broken=False)
    assert all_look() == [("resolved", "failure", "backup"), ("resolved", "missed", "hourly")]
    assert all_look() == watchers[1].firing() == []


def test_an_attempt_that_will_be_retried_and_a_cancelled_job_raise_no_alert(fleet):
    @fleet.app.task(max_attempts=2)
    def flaky():
        raise OSError

    alerts = fleet.watcher()
    [job] = fleet.run(task="flaky")
    fleet.app.jobs.cancel(job.id)
    alerts.run_once()
    assert fleet.news() == []


def test_a_failure_from_before_any_watcher_is_tracked_with_no_target_and_told_to_a_later_one(fleet):
    fleet.run()
    fleet.clock.advance("10m")
    Alerts(fleet.app).run_once()
    assert [alert.task for alert in Alerts(fleet.app).firing()] == ["backup"]
    fleet.watcher()
    assert fleet.news() == [("firing", "failure", "backup")]


def test_a_new_target_is_not_told_of_what_is_over(fleet):
    for broken in (True, False):
        fleet.run(broken)
        Alerts(fleet.app).run_once()
    fleet.watcher()
    assert fleet.news() == []


def test_a_task_that_keeps_relapsing_stays_firing_until_it_has_been_calm(fleet):
    alerts = fleet.watcher()
    for broken in [True, False] * 10:
        fleet.run(broken)
        alerts.run_once()
    assert [status for status, *_ in fleet.news()] == ["firing", "resolved", "firing"]
    fleet.clock.advance("10m")
    alerts.run_once()
    assert fleet.news() == [("resolved", "failure", "backup")]


@pytest.mark.parametrize("ending", ["disabled", "removed", "forgotten"])
def test_an_alert_resolves_when_its_task_is_not_going_to_run_again(fleet, ending):
    alerts = fleet.watcher()
    fleet.app.tasks.add("once", handler="backup")
    fleet.run(task="once")
    alerts.run_once()
    fleet.clock.advance("25h" if ending == "forgotten" else 1)
    {"disabled": fleet.app.tasks.disable, "removed": fleet.app.tasks.remove, "forgotten": str}[ending]("once")
    alerts.run_once()
    assert fleet.news() == [("firing", "failure", "once"), ("resolved", "failure", "once")]


def test_a_flood_of_stored_tasks_makes_a_few_alerts_and_hides_no_other_task(fleet):
    fleet.app.task(name="sync", max_attempts=1)(lambda: None)
    alerts = fleet.watcher()
    for number in range(100):
        fleet.app.tasks.add(f"customer-{number}", handler="sync", every=60)
    for _ in range(3):
        fleet.clock.advance(59)
        fleet.app.enqueue("backup")
        finish(fleet, "backup", status="failed", state="failed")
        fleet.app.run_due()
        finish(fleet, "sync", status="failed", state="failed")
        alerts.run_once()
    assert len(fleet.told) == NAMED_PER_HANDLER + 2
    assert "backup" in [alert.task for alert in fleet.told]
    [flood] = [alert for alert in fleet.told if alert.task is None]
    assert flood.title == "[default] Many tasks of sync failed"
    assert "95 so far" in flood.summary

    for _ in range(2):
        fleet.clock.advance(60)
        fleet.run(broken=False)
    fleet.clock.advance("10m")
    alerts.run_once()
    assert [alert for alert in alerts.firing() if alert.kind == "failure"] == []


def test_the_ticks_that_many_tasks_missed_during_downtime_make_one_alert(fleet):
    alerts = fleet.watcher()
    for number in range(8):
        fleet.app.tasks.add(f"customer-{number}", handler="backup", every=60)
    fleet.clock.advance("1h")
    for _ in range(3):
        fleet.run(broken=False)
        alerts.run_once()
    assert "8 so far" in fleet.told[0].summary
    fleet.clock.advance("10m")
    alerts.run_once()
    assert fleet.news() == [("firing", "missed", None), ("resolved", "missed", None)]


def test_a_hundred_thousand_failing_tasks_leave_the_notes_small(fleet, monkeypatch):
    alerts, now = fleet.watcher(), fleet.clock()
    flood = [findings.Finding(f"task-{n}", f"handler-{n % 1000}", now, n + 1) for n in range(100_000)]
    monkeypatch.setattr(findings, "failures", lambda *_: flood)
    alerts.run_once()
    assert len(fleet.told) == NAMED_PER_KIND + 1
    assert sum(len(note.value) for note in fleet.app.repository.notes.read("")) < 20_000


@pytest.mark.parametrize(("odd", "words"), [(1, "in 1 s, and usually takes 10 min"), (7200, "in 2 h")])
def test_a_run_far_from_its_history_fires_until_a_usual_one(fleet, odd, words):
    alerts = fleet.watcher()
    took(fleet, *[580, 600, 620] * 4)
    alerts.run_once()
    for _ in range(2):
        took(fleet, odd)
        alerts.run_once()
    assert words in fleet.told[0].summary
    assert fleet.news() == [("firing", "duration", "backup")]
    took(fleet, 590)
    alerts.run_once()
    assert fleet.news() == [("resolved", "duration", "backup")]


def watch(fleet, watchers, seconds, step=10):
    for _ in range(seconds // step):
        fleet.clock.advance(step)
        for alerts in watchers:
            alerts.run_once()
    return fleet.news()


def test_a_stuck_run_alerts_once_while_it_is_still_going(fleet):
    watchers = [fleet.watcher(), fleet.watcher()]
    took(fleet, *[1] * 10)
    job = fleet.app.enqueue("backup")
    assert watch(fleet, watchers, 60) == []
    [stuck] = claim(fleet.app)
    assert watch(fleet, watchers, 30) == []
    assert watch(fleet, watchers, 60) == [("firing", "duration", "backup")]
    [alert] = watchers[0].firing()
    assert alert.summary.startswith(f"backup has been running for over 30 s, and usually takes 1 s (job {job.id}).")
    took(fleet, 1)
    assert watch(fleet, watchers, 10) == []
    store_outcomes(fleet.app, [Outcome(stuck, "success", "completed", stuck.claimed_at, 102)])
    assert watch(fleet, watchers, 10) == []
    took(fleet, 1)
    assert watch(fleet, watchers, 10) == [("resolved", "duration", "backup")]


@pytest.mark.parametrize(("usual", "step"), [(600, 10), (1, 40)], ids=["a slow task", "gaps between looks"])
def test_a_run_is_not_called_stuck_without_evidence(fleet, usual, step):
    watchers = [fleet.watcher()]
    took(fleet, *[usual] * 10)
    fleet.app.enqueue("backup")
    assert claim(fleet.app)
    assert watch(fleet, watchers, 120, step) == []


def test_an_odd_scheduled_run_is_found_among_many_other_jobs(fleet):
    fleet.app.task(name="nightly", cron="@daily")(lambda: None)
    other = fleet.app.task(name="other")(lambda: None)
    run_jobs(fleet.app)
    for duration in [600] * 12 + [1]:
        fleet.app.enqueue("nightly")
        finish(fleet, "nightly", duration)
    other.enqueue_many({} for _ in range(findings.LATEST_RUNS))
    finish(fleet, "other")
    Alerts(fleet.app).run_once()
    assert [(alert.kind, alert.task) for alert in Alerts(fleet.app).firing()] == [("duration", "nightly")]


@pytest.mark.parametrize(
    ("duration", "earlier", "unusual"),
    [
        (1, [600] * 10, True),
        (1, [600] * 9, False),
        (3, [0.002] * 50, False),
        (1500, [600] * 50, False),
        (3600, [60] * 46 + [3500] * 4, False),
        (1, [600] * 49 + [1], True),
        (1, [600, 1] * 25, False),
    ],
)
def test_only_what_history_cannot_explain_is_unusual(duration, earlier, unusual):
    assert is_unusual(duration, earlier) is unusual


@pytest.mark.parametrize("noise", [0.1, 0.5, 1.0, 2.0])
def test_noisy_durations_hardly_ever_look_unusual(noise):
    draw = random.Random(1)
    runs = [60 * draw.lognormvariate(0, noise) for _ in range(3_000)]
    assert sum(is_unusual(run, runs[max(0, n - 99) : n]) for n, run in enumerate(runs)) <= 1


def test_nodes_that_disagree_on_health_make_one_alert_which_only_escalates(fleet):
    alerts = fleet.watcher()
    warning, critical = Unhealthy("warning", "Redis is down."), Unhealthy("critical", "No worker is live.")
    for condition in [warning, "healthy", warning, critical, "healthy", warning, critical, *["unknown"] * 5]:
        fleet.clock.advance(5)
        assert Evaluation(fleet.app).run(condition)
    assert [alert.summary for alert in alerts.firing()] == ["No worker is live."]
    assert Evaluation(fleet.app).run("healthy")
    alerts.run_once()
    assert [(alert.status, alert.severity) for alert in fleet.told] == [
        ("firing", "warning"),
        ("firing", "critical"),
        ("resolved", "critical"),
    ]
