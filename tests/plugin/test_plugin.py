"""The pytest plugin, in users' suites that run as programs of their own."""

import sys
from datetime import date

import pytest

from tests.support.commands import Terminal
from tests.support.nodes import run_cli
from tickwatch import ConfigurationError, Scheduler, UnknownTaskError
from tickwatch.testing import Harness, isolated

JOBS = """
    from tickwatch import Scheduler

    app = Scheduler()

    @app.task
    def greet(name: str):
        return f"Hello, {name}"

    @app.task(cron="0 8 * * *")
    def report(): ...
"""


@pytest.fixture
def project(tmp_path):
    return Terminal(tmp_path)


def run_suite(project, status=0):
    options = ("-q", "-p", "tickwatch_service.pytest_plugin", "--basetemp", project.folder / "temp")
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    done = run_cli(project.folder, *options, env=env, command=[sys.executable, "-m", "pytest"])
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_each_test_has_its_own_database_and_clock_and_the_real_one_is_never_opened(project):
    project.write("tickwatch.toml", 'app = "jobs"\ndatabase_url = "sqlite:///real.db"')
    project.write("jobs.py", JOBS)
    project.write(
        "test_shop.py",
        """
        import os
        import pytest

        @pytest.mark.parametrize("name", ["Ann", "Bo"])
        def test_greeting(tickwatch, name):
            # The app is imported only now, and a second one is made, as by a factory.
            from jobs import Scheduler, greet

            greet.enqueue(name)
            Scheduler().enqueue("greet", {"name": "Cy"}, run_at=tickwatch.clock.now)
            assert tickwatch.assert_enqueued(greet, name).id == 1
            assert [job.result for job in tickwatch.run_jobs()] == [f"Hello, {name}", "Hello, Cy"]

        def test_schedule(tickwatch):
            tickwatch.clock.advance("1d")
            assert [job.task for job in tickwatch.run_jobs()] == ["report"]

        def test_afterwards():
            from jobs import app

            assert (app.database, app.clock, os.environ.get("TICKWATCH_DATABASE_URL")) == (None, None, None)
        """,
    )
    assert "4 passed" in run_suite(project)
    assert [name for name in project.databases() if not name.startswith("temp")] == []


def test_with_no_config_file_the_only_app_is_used_and_two_are_refused(project):
    project.write("jobs.py", JOBS)
    project.write(
        "test_shop.py",
        """
        import jobs

        def test_one(tickwatch):
            assert tickwatch.app is jobs.app
            jobs.other = jobs.Scheduler(name="other")

        def test_two(tickwatch): ...
        """,
    )
    output = run_suite(project, status=1)
    assert "1 passed, 1 error" in output
    assert "2 have been imported. Name it as `app` in tickwatch.toml" in output


def test_a_suite_that_does_not_use_the_fixture_imports_nothing_of_the_core(project):
    project.write(
        "test_other.py",
        """
        import sys

        def test_modules():
            loaded = {name for name in sys.modules if name.startswith(("tickwatch", "sqlalchemy", "msgspec"))}
            assert loaded == {"tickwatch_service", "tickwatch_service.pytest_plugin"}
        """,
    )
    assert "1 passed" in run_suite(project)


def test_assert_enqueued_compares_the_call_and_lists_what_is_waiting(app, clock):
    @app.task
    def remind(user: int, day: date, channel: str = "mail"): ...

    tickwatch, day = Harness(app, clock), date(2030, 1, 2)
    with pytest.raises(AssertionError, match=r"found 0\. Waiting: nothing"):
        tickwatch.assert_enqueued(remind, 1, day)
    job = remind.using(delay=60).enqueue(1, day)
    assert tickwatch.assert_enqueued(remind, day=day, user=1, channel="mail").id == job.id
    with pytest.raises(AssertionError, match=r"channel='sms'\), and found 0\. Waiting:\n  remind\(user=1, day='2030"):
        tickwatch.assert_enqueued(remind, 1, day, "sms")
    remind.enqueue(1, day, "mail")
    with pytest.raises(AssertionError, match="found 2"):
        tickwatch.assert_enqueued(remind, 1, day)

    remind.enqueue_many({"user": user, "day": day} for user in range(2, 252))
    assert [job.args["user"] for job in tickwatch.enqueued("remind")] == [1, *range(1, 252)]
    with pytest.raises(UnknownTaskError, match="remind"):
        tickwatch.enqueued("remnid")
    with pytest.raises(UnknownTaskError, match="Give the decorated function"):
        tickwatch.assert_enqueued("remind", 1, day)


def test_an_app_with_a_repository_of_its_own_is_refused(app, sqlite_url):
    with (
        pytest.raises(ConfigurationError, match="was given a repository"),
        isolated(Scheduler(repository=app.repository), sqlite_url),
    ):
        pass


def test_tests_that_share_a_servers_database_share_no_jobs_or_keys(app, postgres_url):
    @app.task
    def greet(name: str): ...

    for name in ("Ann", "Bo"):
        with isolated(app, postgres_url) as tickwatch:
            greet.using(key="first").enqueue(name)
            assert [job.args for job in tickwatch.enqueued()] == [{"name": name}]
    assert app.name == "default"
