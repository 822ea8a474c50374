from datetime import UTC, datetime, timedelta

import pytest

from tests.support.staging import beat, break_schedule, claim, failing_task, idle_task
from tickwatch import InvalidArgumentError
from tickwatch.testing import run_jobs

HOURLY = "0 * * * *"


def at(hour, minute=0):
    return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(hours=hour, minutes=minute)


def why(app, moment=None):
    return app.tasks.explain("report", moment)


def test_a_tick_that_ran_says_where_how_late_and_with_what_result(app, clock):
    idle_task(app, cron=HOURLY)
    clock.set(at(1, 5))
    (job,) = run_jobs(app)
    clock.set(at(2))
    run_jobs(app)
    found = why(app, at(1, 30))
    assert (found.verdict, found.tick, found.job_id, found.status) == ("ran", at(1), job.id, "success")
    assert (found.worker, found.lag, found.next_run) == ("inline", 300, at(3))
    assert "on inline, starting 5 min late. It succeeded" in found.summary
    assert why(app).tick == at(2)
    app.tasks.disable("report")
    assert why(app).summary.endswith("The task has been disabled since 2030-01-01 02:00:00 UTC.")


def test_a_failed_tick_waits_for_its_retry_and_then_names_the_error(app, clock):
    failing_task(app, "report", cron=HOURLY, max_attempts=2)
    clock.set(at(1))
    run_jobs(app)
    assert why(app).waiting_for == "retry"
    assert "01:01:00 UTC, in 60 s" in why(app).summary
    clock.advance(60)
    run_jobs(app)
    assert (why(app).verdict, why(app).status) == ("ran", "failed")
    assert "Attempt 2 failed" in why(app).summary
    assert "ValueError: secret words" in why(app).summary


def test_an_overlap_names_the_job_that_was_running(app, clock):
    idle_task(app, cron=HOURLY)
    clock.set(at(1))
    (job,) = app.run_due()
    claim(app)
    assert (why(app).verdict, why(app).worker) == ("running", "w1")
    clock.set(at(2))
    app.run_due()
    assert (why(app).verdict, why(app).job_id, why(app).tick) == ("overlap", job, at(2))


def test_a_tick_in_maintenance_is_explained_during_it_and_after(app, clock):
    idle_task(app, cron=HOURLY)
    app.maintenance(True)
    for hour in (1, 2, 3):
        clock.set(at(hour))
        app.run_due()
    assert [why(app, at(hour)).verdict for hour in (1, 2, 3)] == ["maintenance"] * 3
    app.maintenance(False)
    run_jobs(app)
    assert [why(app, at(hour)).verdict for hour in (1, 2, 3)] == ["maintenance", "maintenance", "ran"]


def test_a_disabled_task_says_since_when(app, clock):
    idle_task(app, cron=HOURLY)
    clock.set(at(1, 20))
    app.tasks.disable("report")
    clock.set(at(4))
    assert "disabled since 2030-01-01 01:20:00 UTC" in why(app).summary
    assert why(app).next_run is None
    for _ in range(2):
        assert [why(app, at(hour)).verdict for hour in (1, 2, 4)] == ["missed", "disabled", "disabled"]
        app.tasks.enable("report")


def test_ticks_with_no_scheduler_wait_and_are_then_missed(app, clock):
    idle_task(app, cron=HOURLY)
    clock.set(at(5, 10))
    assert (why(app).verdict, why(app).waiting_for) == ("waiting", "scheduler")
    assert "behind others since 2030-01-01 01:00:00 UTC, and no scheduler is running" in why(app).summary
    run_jobs(app)
    found = why(app, at(2, 30))
    assert (found.verdict, found.tick) == ("missed", at(2))
    assert "all 4 ticks" in found.summary


def test_a_pending_job_says_what_it_waits_for(app, clock):
    idle_task(app, cron=HOURLY)
    clock.set(at(1))
    (job,) = app.run_due()
    assert why(app).waiting_for == "worker"
    beat(app, queues=["other"])
    assert why(app).waiting_for == "worker"
    beat(app, busy=2)
    assert why(app).waiting_for == "slot"
    app.maintenance(True)
    assert why(app).waiting_for == "maintenance"
    app.jobs.reschedule(job, run_at=at(9))
    assert why(app).waiting_for == "time"
    app.jobs.cancel(job)
    assert why(app).verdict == "cancelled"


def test_a_job_behind_a_limit_names_it(app, clock):
    idle_task(app, cron=HOURLY, rate_limit="1/d")
    for hour in (1, 2):
        clock.set(at(hour))
        run_jobs(app)
    beat(app)
    assert why(app).waiting_for == "limit"
    assert "rate_limit=1/d" in why(app).summary


def test_a_job_behind_an_earlier_one_names_it(app, clock):
    idle_task(app, cron=HOURLY, misfire="all")
    clock.set(at(2))
    first, _ = app.run_due()
    beat(app)
    assert why(app).waiting_for == "earlier_job"
    assert f"for job {first} " in why(app).summary


def test_jitter_is_a_wait_and_not_a_fault(app, clock):
    idle_task(app, cron=HOURLY, jitter=600)
    clock.set(at(1))
    assert why(app).waiting_for == "jitter"


def test_the_future_and_the_time_before_the_task_are_told_apart(app, clock):
    clock.set(at(0, 30))
    idle_task(app, cron=HOURLY)
    assert (why(app).verdict, why(app).tick) == ("upcoming", at(1))
    assert (why(app, at(7, 30)).verdict, why(app, at(7, 30)).tick) == ("upcoming", at(7))
    assert why(app, at(-5)).verdict == "unknown"
    assert "has had this schedule only since" in why(app, at(-5)).summary


def test_pruned_history_is_not_passed_off_as_a_miss(app, clock):
    idle_task(app, cron="0 1 1 1 *")
    clock.set(at(1))
    run_jobs(app)
    clock.advance("40d")
    app.clean_history()
    assert why(app).verdict == "unknown"
    assert "pruned" in why(app).summary


@pytest.mark.parametrize("cron", ["10 * * * *", "50 * * * *"])
def test_a_tick_of_an_earlier_schedule_is_still_explained(app, clock, cron):
    idle_task(app, "handler")
    app.tasks.add("report", "handler", cron=HOURLY)
    clock.set(at(1))
    run_jobs(app)
    clock.set(at(1, 40))
    app.tasks.add("report", "handler", cron=cron)
    found = why(app, at(1, 30))
    assert (found.verdict, found.tick) == ("ran", at(1))
    assert found.summary.endswith("The schedule was changed at 2030-01-01 01:40:00 UTC.")
    assert "pruned" not in found.summary


def test_a_time_before_the_schedule_was_given_is_no_tick_even_if_the_task_has_run(app, clock):
    clock.set(at(0, 30))
    idle_task(app, cron=HOURLY).enqueue()
    run_jobs(app)
    assert (why(app).verdict, why(app).tick) == ("upcoming", at(1))
    found = why(app, at(0, 10))
    assert (found.verdict, found.tick) == ("unknown", None)
    assert "only since 2030-01-01 00:30:00 UTC" in found.summary


def test_a_job_in_the_way_says_how_old_it_is_and_whether_its_worker_lives(app, clock):
    idle_task(app, cron=HOURLY)
    clock.set(at(1))
    app.run_due()
    claim(app)
    clock.set(at(2))
    app.run_due()
    assert "That worker is not reporting" in why(app).summary
    beat(app)
    assert why(app).summary.endswith("That job is running on w1 (attempt 1, due 60 min ago).")


@pytest.mark.parametrize(
    ("day", "moved_from", "words"),
    [((3, 31), "2030-03-31T02:30:00", "skipped 02:30"), ((10, 27), None, "02:30 came twice")],
)
def test_daylight_saving_is_named(app, clock, day, moved_from, words):
    clock.set(datetime(2030, *day, tzinfo=UTC))
    idle_task(app, cron="30 2 * * *", timezone="Europe/Berlin")
    clock.advance("2h")
    run_jobs(app)
    assert (why(app).verdict, why(app).moved_from) == ("ran", moved_from)
    assert words in why(app).summary


def test_a_broken_schedule_gives_its_error(app):
    idle_task(app, cron=HOURLY)
    break_schedule(app, "report")
    assert why(app).verdict == "error"
    assert "can never fire" in why(app).summary


def test_a_retired_task_says_so(app, clock):
    idle_task(app, cron=HOURLY)
    app.registry.replace(lambda handler: True, [])
    idle_task(app, "successor")
    clock.set(at(3))
    assert why(app).verdict == "retired"


def test_a_task_with_no_schedule_tells_of_its_latest_job(app):
    task = idle_task(app)
    assert (why(app).verdict, why(app).job_id) == ("unscheduled", None)
    job = task.enqueue()
    assert (why(app).job_id, why(app).waiting_for) == (job.id, "worker")


def test_times_outside_the_schedule_are_answered_and_naive_ones_refused(app):
    idle_task(app, cron=HOURLY, start_at=at(48))
    assert why(app).tick == at(48)
    assert "start_at" in why(app, at(3)).summary
    assert why(app, datetime(1970, 1, 1, tzinfo=UTC)).verdict == "unknown"
    assert why(app, datetime(8999, 1, 1, tzinfo=UTC)).verdict == "upcoming"
    with pytest.raises(InvalidArgumentError, match="time zone"):
        why(app, at(1).replace(tzinfo=None))


def reasons(app):
    return [(skip.reason, skip.count) for skip in reversed(app.tasks.skips("report"))]


def retire(app):
    handlers = list(app.registry.handlers.values())
    app.registry.replace(lambda handler: True, [])
    idle_task(app, "successor")
    return lambda: (app.registry.replace(lambda handler: True, handlers), app.tasks.sync())


def disable(app):
    app.tasks.disable("report")
    return lambda: app.tasks.enable("report")


def redeploy(app):
    app.registry.replace(lambda handler: True, [])
    idle_task(app, cron="0 0 1 1 *")
    return lambda: None


@pytest.mark.parametrize("change", [disable, redeploy, retire])
def test_ticks_in_maintenance_keep_that_reason_whatever_becomes_of_the_task(app, clock, change):
    idle_task(app, cron=HOURLY, misfire="all")
    app.maintenance(True)
    clock.set(at(2, 10))
    app.run_due()
    undo = change(app)
    for on in (False, True, False):
        clock.advance(60)
        app.maintenance(on)
    undo()
    assert (app.run_due(), reasons(app)) == ([], [("maintenance", 2)])
    assert [why(app, at(hour)).verdict for hour in (1, 2)] == ["maintenance"] * 2


def test_ticks_while_a_task_was_not_defined_are_neither_missed_nor_made_up_for(app, clock):
    idle_task(app, cron=HOURLY)
    restore = retire(app)
    clock.set(at(3, 10))
    restore()
    assert (app.run_due(), reasons(app)) == ([], [("retired", 3)])
    assert (why(app, at(2)).verdict, why(app).next_run) == ("retired", at(4))


def test_a_tick_that_was_due_a_moment_before_a_disable_is_not_blamed_on_the_scheduler(app, clock):
    idle_task(app, cron=HOURLY)
    clock.set(at(1) + timedelta(milliseconds=20))
    app.tasks.disable("report")
    assert reasons(app) == [("disabled", 1)]


def test_a_time_without_a_tick_is_named_as_such_first(app, clock):
    idle_task(app, cron="0 8 * * 1-5")
    friday, saturday = at(3 * 24 + 8), at(4 * 24 + 8)
    clock.set(friday)
    run_jobs(app)
    assert why(app, saturday).summary.startswith("Nothing is scheduled at 2030-01-05 08:00:00 UTC.")
    clock.set(saturday)
    assert why(app, saturday).summary.startswith(
        "Nothing was scheduled at 2030-01-05 08:00:00 UTC. The tick at 2030-01-04 08:00:00 UTC ran"
    )
    for moment in (None, friday, friday + timedelta(seconds=30)):
        assert why(app, moment).summary.startswith("The tick at")
