from datetime import timedelta

import pytest

from tickwatch import ConfigurationError, ConflictError, InvalidArgumentError, UnknownTaskError
from tickwatch.testing import run_jobs


@pytest.fixture
def report(app):
    @app.task(cron="@hourly", retry_delay=0, max_attempts=2)
    def report(customer: int = 0):
        assert customer >= 0
        return customer

    return report


def test_a_task_is_found_by_name_or_id_and_a_typo_gets_a_suggestion(app, report):
    task = app.tasks.get("report")
    assert app.tasks.get(task.id) == app.tasks.get(str(task.id)) == task
    with pytest.raises(UnknownTaskError, match="Did you mean 'report'"):
        app.tasks.history("reprot")


def test_a_forced_run_leaves_the_task_disabled(app, report):
    app.tasks.disable("report")
    with pytest.raises(ConflictError, match="disabled"):
        app.tasks.run_now("report")
    job = app.tasks.run_now("report", force=True)
    assert [each.id for each in run_jobs(app)] == [job.id]
    assert [task.name for task in app.tasks.list(enabled=False)] == ["report"]


def test_stats_have_no_rate_before_the_first_run(app, report):
    assert app.tasks.stats("report").success_rate is None
    report.enqueue_many([{"customer": 1}, {"customer": 2}, {"customer": -1}])
    run_jobs(app)
    [stats] = app.tasks.all_stats()
    assert (stats.total_executions, stats.successes, stats.failures, stats.success_rate) == (4, 2, 2, 0.5)
    assert stats.median_duration <= stats.p95_duration == max(each.duration for each in app.tasks.history("report"))


def test_a_stored_task_runs_its_handler_with_its_own_arguments_and_options(app, report, clock):
    app.tasks.add("good", handler=report, every=60, args={"customer": 7})
    app.tasks.add("bad", handler="report", every=60, args={"customer": -1}, max_attempts=5)
    clock.advance(60)
    assert {(job.task, job.result, job.attempts) for job in run_jobs(app)} == {("good", 7, 1), ("bad", None, 5)}
    app.tasks.remove("bad")
    app.tasks.add("good", handler=report, every=60, args={"customer": 8})
    clock.advance(60)
    assert [job.result for job in run_jobs(app)] == [8]


def test_a_stored_task_is_checked_before_it_is_stored(app, report):
    for error, name, options in [
        (InvalidArgumentError, "a", {"handler": "os.system"}),
        (InvalidArgumentError, "a", {"handler": "report", "args": {"customer": "x"}}),
        (ConfigurationError, "a", {"handler": "report", "cron": "nonsense"}),
        (ConfigurationError, "a", {"handler": "report", "max_concurrency": 1}),
        (ConflictError, "report", {"handler": "report"}),
    ]:
        with pytest.raises(error):
            app.tasks.add(name, **options)
    with pytest.raises(ConflictError, match="defined in code"):
        app.tasks.remove("report")
    assert [task.name for task in app.tasks.list()] == ["report"]


def test_maintenance_holds_enqueued_jobs_too(app, report):
    app.maintenance(True)
    report.enqueue()
    assert (run_jobs(app), app.status().maintenance) == ([], True)
    app.maintenance(False)
    assert len(run_jobs(app)) == 1


def test_status_counts_tasks_and_says_when_the_last_pass_was(app, report, clock):
    app.run_due()
    clock.advance("1h")
    status = app.status()
    assert (status.running, status.total_tasks, status.enabled_tasks, status.due_tasks) == (False, 1, 1, 1)
    assert (status.last_run, status.cache_driver) == (clock.now - timedelta(hours=1), "memory")


def test_cleaning_deletes_only_old_history(app, report, clock):
    report.enqueue_many([{}] * 3)
    run_jobs(app)
    clock.advance("31d")
    run_jobs(app)
    assert app.clean_history() == 3
    assert (len(app.tasks.history("report")), app.tasks.stats("report").total_executions) == (1, 4)
