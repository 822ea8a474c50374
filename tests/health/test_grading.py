import json
import sys
import threading
from contextlib import closing

import pytest

from tests.support.staging import beat, break_schedule, claim, failing_task, idle_task, store_outcomes
from tests.support.waiting import wait_until
from tickwatch import ConfigurationError, Scheduler
from tickwatch.models import Options
from tickwatch.repository.records import Outcome
from tickwatch.testing import EventRecorder, run_jobs
from tickwatch.worker.claiming.planner import request_for
from tickwatch_health import SchedulerHealthCheck, Thresholds


def checker(app, **thresholds):
    return SchedulerHealthCheck(app, Thresholds(**{"recovery": 0, "timeout": 30} | thresholds))


def faults(app, **thresholds):
    checks = checker(app, **thresholds).check(fresh=True)["checks"]
    return {name: check["status"] for name, check in checks.items() if check["status"] != "healthy"}


def reasons(app):
    return " ".join(SchedulerHealthCheck(app).check(fresh=True)["reasons"])


def test_more_than_ten_locks_of_a_silent_worker_are_degraded(app):
    for number in range(11):
        assert faults(app) == {}
        idle_task(app, f"task{number}")
        app.tasks.run_now(f"task{number}")
        claim(app)
    assert faults(app) == {"locks": "degraded"}
    assert faults(app, max_locks=11) == {}


def test_more_than_a_hundred_due_tasks_warn_unless_a_scheduler_is_just_getting_to_them(app, clock):
    idle_task(app)
    for number in range(101):
        app.tasks.add(f"customer{number}", "report", every=60)
    clock.advance(60)
    assert faults(app) == {"due_tasks": "warning"}
    assert faults(app, max_due_tasks=101) == {}
    beat(app)
    assert faults(app) == {}
    clock.advance(6)
    assert faults(app) == {"due_tasks": "warning"}


def test_a_dead_scheduler_is_seen_by_a_process_with_no_history_and_recovers(database_url, clock):
    app, probe = Scheduler(database_url), Scheduler(database_url)
    for each in (app, probe):
        each.configure(clock=clock)
    idle_task(app, every=60)
    failing_task(app, max_attempts=1).enqueue()
    clock.advance(75)
    assert faults(probe) == {"ticks": "degraded", "workers": "degraded"}
    assert "'report' are up to 15 s overdue. No scheduler is running. Start" in reasons(probe)
    run_jobs(app)
    assert faults(probe) == {}
    assert SchedulerHealthCheck(probe).detailed_report()["summary"]["with_errors"] == 1
    for each in (app, probe):
        each.close()


def test_disabled_and_jittered_tasks_are_not_overdue(app, clock):
    idle_task(app, "off", every=60)
    app.tasks.disable("off")
    idle_task(app, "spread", every=3600, jitter=3000)
    offset = app.tasks.row("spread").jitter_offset / 1e6
    assert offset > 60
    clock.advance(3600 + offset)
    assert faults(app) == {}


def test_maintenance_raises_no_alarm_during_it_or_at_its_end(app, clock):
    idle_task(app, every=60).enqueue()
    app.maintenance(True)
    clock.advance("2h")
    assert faults(app, max_due_tasks=0) == {}
    app.run_due()
    clock.advance("2h")
    app.maintenance(False)
    assert faults(app) == {}
    clock.advance(20)
    assert faults(app) == {"ticks": "degraded", "workers": "degraded"}


def test_a_task_that_runs_in_maintenance_is_overdue_in_it(app, clock):
    idle_task(app, every=60, run_in_maintenance_mode=True)
    app.maintenance(True)
    clock.advance(100)
    assert faults(app) == {"ticks": "degraded"}


@pytest.mark.parametrize("profile", [{"handlers": ["older"]}, {"queues": ["other"]}])
def test_jobs_that_no_worker_takes_are_named(app, clock, profile):
    idle_task(app).enqueue()
    clock.advance(20)
    beat(app, **profile)
    assert faults(app) == {"workers": "degraded"}
    assert "'report' in queue 'scheduler'" in reasons(app)


def test_a_dated_job_that_no_worker_has_noticed_is_degraded(app, clock):
    idle_task(app).using(delay=100).enqueue()
    clock.advance(99)
    assert faults(app) == {}
    clock.advance(20)
    assert faults(app) == {"workers": "degraded"}


@pytest.mark.parametrize(
    ("options", "profile", "wait", "expected"),
    [
        ({}, {}, "10m", {"queue": "degraded"}),
        ({}, {"busy": 2}, "10m", {}),
        ({}, {"async_busy": 9}, "10m", {}),
        ({}, {"busy": 2}, "2h", {"queue": "warning"}),
        ({"max_concurrency": 1}, {}, "2h", {"queue": "degraded"}),
        ({"rate_limit": "1/d"}, {}, "2h", {"queue": "degraded"}),
    ],
)
def test_an_old_job_is_a_fault_only_if_nothing_explains_it(app, clock, options, profile, wait, expected):
    idle_task(app, **options).enqueue()
    beat(app)
    clock.advance(wait)
    beat(app, **profile)
    assert faults(app) == expected


@pytest.mark.parametrize("limit", [{"max_concurrency": 1}, {"rate_limit": "1/d"}])
def test_a_job_that_waits_under_a_limit_that_is_reached_is_no_fault(app, clock, limit):
    idle_task(app, **limit).enqueue_many([{}, {}])
    beat(app)
    assert len(claim(app)) == 1
    clock.advance(50)
    beat(app)
    assert faults(app) == ({} if "max_concurrency" in limit else {"leases": "warning"})


def test_a_lane_that_is_passed_over_is_named_although_other_jobs_run(app, clock):
    idle_task(app, "passed_over", queue="mail").enqueue()
    beat(app, "inline")
    clock.advance(50)
    idle_task(app, "quick", priority=-1).enqueue()
    [job] = app.repository.claims.claim("inline", [request_for(lane, Options(), 1) for lane in lanes_of(app, "quick")])
    store_outcomes(app, [Outcome(job, "success", "completed", job.claimed_at, 0.0)])
    beat(app, "inline")
    assert faults(app) == {"queue": "degraded"}
    assert "'passed_over' in queue 'mail' have waited up to 50 s, and workers with room" in reasons(app)
    beat(app, "inline", slots=3, busy=2)
    assert faults(app) == {}


def lanes_of(app, handler):
    return [lane for lane in app.repository.claims.outlook().lanes if lane.handler == handler]


def test_locks_count_only_once_they_make_ticks_skip(database_url, clock):
    with closing(Scheduler(database_url)) as app:
        app.configure(clock=clock)
        for number in range(11):
            idle_task(app, f"task{number}", every=10)

        def tick():
            clock.advance(10)
            app.run_due()
            beat(app, slots=16)

        tick()
        assert len(claim(app)) == 11
        assert faults(app) == {}
        tick()
        assert faults(app) == {"locks": "degraded"}
        assert "11 overlap locks are making ticks skip" in reasons(app)


def test_a_task_that_no_live_worker_has_is_named_unless_it_is_disabled_or_its_worker_restarts(app, clock):
    idle_task(app, "mail"), idle_task(app, "backup")
    beat(app)
    assert faults(app) == {}
    for expected in ({}, {}, {"workers": "warning"}):
        clock.advance(6)
        beat(app, handlers=["mail"])
        assert faults(app) == expected
    assert "No live worker has 'backup'" in reasons(app)
    app.tasks.disable("backup")
    assert faults(app) == {}


def test_a_long_backlog_that_is_being_worked_off_is_healthy(app, clock):
    task = idle_task(app)
    beat(app, "inline")
    clock.advance("2h")
    task.enqueue()
    run_jobs(app)
    task.using(run_at=clock.now.replace(hour=0)).enqueue()
    beat(app, "inline")
    assert faults(app) == {}
    clock.advance(60)
    beat(app, "inline")
    assert faults(app) == {"queue": "degraded"}


def test_expired_leases_are_worse_with_nobody_to_recover_them(app, clock):
    idle_task(app).enqueue()
    claim(app)
    clock.advance(11)
    assert faults(app) == {"leases": "degraded"}
    beat(app, "w2")
    assert faults(app) == {"leases": "warning"}


def test_a_dead_worker_is_named_before_the_long_lease_of_its_locked_job_runs_out(app, clock):
    idle_task(app)
    app.tasks.run_now("report")
    claim(app)
    clock.advance(5)
    beat(app)
    clock.advance(6)
    assert faults(app) == {}
    clock.advance(6)
    beat(app, "w2")
    assert faults(app) == {"leases": "warning"}
    assert "Worker w1 has stopped reporting and holds 1 running job" in reasons(app)


def test_another_workers_stalled_loop_is_named(app):
    beat(app, stalled=["claims"])
    assert faults(app) == {"loops": "degraded"}
    assert "the claims loop of worker w1" in reasons(app)


def test_a_broken_schedule_warns(app, clock):
    idle_task(app, cron="* * * * *")
    assert faults(app) == {}
    break_schedule(app, "report")
    clock.advance(60)
    app.run_due()
    assert faults(app) == {"schedules": "warning"}


def test_a_low_success_rate_warns_without_flapping_and_ages_out(app, clock):
    good, bad = idle_task(app), failing_task(app, max_attempts=1)

    def after(task, count):
        task.enqueue_many({} for _ in range(count))
        run_jobs(app)
        return faults(app)

    assert after(bad, 2) == {}
    assert after(bad, 1) == {"success_rate": "warning"}
    assert "secret" not in reasons(app)
    assert after(good, 28) == {"success_rate": "warning"}
    assert after(good, 10) == {}
    assert after(bad, 5) == {"success_rate": "warning"}
    clock.advance("7m")
    assert faults(app) == {}


def test_a_check_that_comes_and_goes_changes_the_grade_once(app):
    health, answers, events = checker(app, recovery=600), iter([False, True] * 3), EventRecorder(app)
    health.add_check("disk", lambda: next(answers))
    assert [health.check(fresh=True)["status"] for _ in range(6)] == ["warning"] * 6
    assert [(event.old, event.new) for event in events.named("health.changed")] == [("healthy", "warning")]


def test_the_grade_recovers_by_itself_and_says_so(app):
    health, events = checker(app, recovery=0.1), EventRecorder(app)
    health.add_check("disk", lambda: "The disk is full.", "degraded")
    assert health.check()["reasons"] == ["The disk is full."]
    health.add_check("disk", lambda: True)
    wait_until(lambda: health.check(fresh=True)["status"] == "healthy")
    assert [event.new for event in events.named("health.changed")] == ["degraded", "healthy"]


def test_added_checks_are_shared_and_their_errors_stay_in_the_log(app, caplog):
    async def raises():
        raise OSError("secret words")

    checker(app).add_check("mail", raises, "critical")
    SchedulerHealthCheck(app).add_check("exits", lambda: sys.exit(3))
    SchedulerHealthCheck(app).add_check("odd", lambda: {"status": "critical"})
    report = SchedulerHealthCheck(app).check()
    assert (report["status"], report["checks"]["exits"]["status"]) == ("critical", "warning")
    assert "must return" in report["checks"]["odd"]["reason"]
    assert "secret" not in json.dumps(report)
    assert "secret words" in caplog.text


def test_a_hung_check_fails_and_is_not_called_again_meanwhile(app):
    health, release, calls = checker(app, timeout=0.05), threading.Event(), []
    health.add_check("slow", lambda: calls.append(1) or release.wait())
    for _ in range(5):
        assert "did not answer" in health.check(fresh=True)["checks"]["slow"]["reason"]
    release.set()
    assert wait_until(lambda: calls) == [1]


def test_probes_share_a_recent_answer_but_cannot_change_it(app, monkeypatch):
    monkeypatch.setattr("tickwatch_health.monitor.CACHE_FOR", 600)
    health, calls = checker(app), []
    health.add_check("counted", lambda: calls.append(1))
    health.check()["reasons"].append("scribble")
    assert (health.check()["reasons"], calls) == ([], [1])


@pytest.mark.parametrize("bad", [{"max_locks": -1}, {"tick_delay": "5"}, {"min_success_rate": 90}, {"timeout": 0}])
def test_a_bad_threshold_is_named(bad):
    with pytest.raises(ConfigurationError, match=next(iter(bad))):
        Thresholds(**bad)


@pytest.mark.parametrize("arguments", [("queue", print), ("disk", None), ("disk", print, "bad")])
def test_a_bad_check_is_refused(app, arguments):
    with pytest.raises(ConfigurationError):
        checker(app).add_check(*arguments)


def test_the_detailed_report_has_a_row_for_each_task_a_page_at_a_time(app, clock):
    idle_task(app, cron="* * * * *")
    failing_task(app, max_attempts=1).enqueue()
    app.tasks.disable("broken")
    clock.advance(60)
    run_jobs(app)
    first = checker(app).detailed_report(limit=1)
    second = json.loads(json.dumps(checker(app).detailed_report(after=first["next"])))
    assert first["summary"] == {"total": 2, "enabled": 1, "disabled": 1, "with_errors": 1}
    assert [(row["name"], row["success_rate"]) for row in first["tasks"]] == [("broken", 0)]
    (row,) = second["tasks"]
    assert (row["name"], row["cron"], row["total_executions"], row["success_rate"]) == ("report", "* * * * *", 1, 1)
    assert (row["last_execution"], row["next_run"]) == ("2030-01-01T00:01:00+00:00", "2030-01-01T00:02:00+00:00")
    assert (second["next"], second["overall"]["status"]) == (None, "healthy")
