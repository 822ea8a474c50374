import os
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tickwatch import (
    ConfigurationError,
    InvalidCronError,
    ScheduledTask,
    Scheduler,
    TaskSchedulerError,
    current_job,
)
from tickwatch.tasks.options import build_options
from tickwatch.testing import run_jobs


def test_creating_an_app_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = Scheduler()
    app.task(cron="@daily", name="report")(lambda: None)
    assert os.listdir() == []
    app.enqueue("report")
    app.close()
    assert os.stat("tickwatch.db").st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "61 * * * *"}, "61"),
        ({"timezone": "Europe/Berln"}, "Europe/Berlin"),
        ({"max_retries": 5}, "Use max_attempts"),
        ({"timezone": ZoneInfo("Asia/Tokyo"), "cron": "0 0 30 2 *"}, "never"),
        ({"timout": 5}, "Did you mean 'timeout'"),
        ({"cron": "@daily", "every": 5}, "either cron or every"),
        ({"timeout": 0}, "timeout cannot be"),
        ({"timeout": float("nan")}, "must be a duration"),
        ({"max_attempts": 0}, "max_attempts cannot be"),
        ({"retry_strategy": "random"}, "exponential"),
        ({"rate_limit": "often"}, "100/m"),
        ({"queue": "a\nb"}, "printable"),
        ({"start_at": datetime(2030, 1, 1)}, "time zone"),  # noqa: DTZ001
        ({"start_at": datetime(2031, 1, 1, tzinfo=UTC), "end_at": datetime(2030, 1, 1, tzinfo=UTC)}, "before"),
        ({"on_failure": "shout"}, "on_failure"),
    ],
)
def test_a_bad_option_is_refused_with_the_task_and_the_cause(app, options, message):
    with pytest.raises(ConfigurationError, match=f"(?s)Task 'report'.*{message}"):
        app.task(name="report", **options)(lambda: None)
    assert not app.registry.handlers


def test_a_bad_cron_expression_is_a_value_error_under_the_root_error(app):
    with pytest.raises(InvalidCronError) as caught:
        app.task(cron="0 0 30 2 *")(lambda: None)
    assert isinstance(caught.value, ValueError)
    assert isinstance(caught.value, TaskSchedulerError)


def test_handlers_that_could_never_run_are_refused(app):
    def generator():
        yield

    app.task(name="taken")(lambda: None)
    for define, message in [
        (lambda: app.task(generator), "generator"),
        (lambda: app.task(every=5)(lambda order: None), "'order' needs a default"),
        (lambda: app.task(name="taken")(lambda: None), "Two tasks"),
        (lambda: app.task("* * * * *")(lambda: None), "cron="),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            define()


@pytest.mark.parametrize(
    ("options", "delays"),
    [
        ({}, [60, 120, 240, 86400]),
        ({"retry_strategy": "linear", "retry_delay": timedelta(seconds=10)}, [10, 20, 30, 20_000]),
        ({"retry_strategy": "fixed", "retry_delay": "2d"}, [172_800] * 4),
        ({"max_retry_delay": 100}, [60, 100, 100, 100]),
    ],
)
def test_retry_delays_follow_the_strategy(options, delays):
    assert [build_options("task", options).delay_after(attempt) for attempt in (1, 2, 3, 2000)] == delays


def test_a_decorated_function_can_still_be_called(app):
    @app.task
    def double(n: int) -> int:
        """Doubles."""
        return 2 * n

    assert (double(4), double.__name__, double.__doc__) == (8, "double", "Doubles.")
    with pytest.raises(TaskSchedulerError, match="outside a job"):
        current_job()


def test_a_class_makes_the_same_definition_as_the_decorator(sqlite_url):
    app = Scheduler(sqlite_url, defaults={"timeout": 5, "group": "ops"})

    @app.register
    class Report(ScheduledTask):
        """Sends the report."""

        cron_expression = "@daily"
        priority = 3
        options = {"max_attempts": 2}  # noqa: RUF012

        def handle(self):
            pass

    @app.task(cron="@daily", priority=3, max_attempts=2)
    def report():
        """Sends the report."""

    from_class, from_function = app.tasks.list(group="ops")
    app.close()
    assert (from_class.name, from_class.options.timeout) == ("Report", 5)
    assert (from_class.options, from_class.description) == (from_function.options, from_function.description)


def test_a_class_is_initialized_for_each_job_and_told_once_of_the_final_failure(app):
    calls = []

    @app.register
    class Flaky(ScheduledTask):
        options = {"retry_delay": 0, "max_attempts": 2}  # noqa: RUF012

        def initialize(self):
            self.tool = "ready"

        def handle(self, n: int):
            calls.append((self.tool, n))
            raise OSError(28, "full")

        def failed(self, error):
            calls.append((error.task, error.attempt, error.cause.type, error.cause.code))

    app.enqueue("Flaky", {"n": 1})
    run_jobs(app)
    assert calls == [("ready", 1), ("ready", 1), ("Flaky", 2, "OSError", 28)]
    assert Flaky().tool == "ready"
