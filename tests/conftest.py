import gc
import os
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, settings

from tests.support.apps import imported_app
from tests.support.servers import MariaDB, MissingServer, Postgres, Redis
from tickwatch import Scheduler
from tickwatch.testing import Clock

pytest.register_assert_rewrite("tickwatch.testing.conformance")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(MissingServer):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), (item.location[1] or 0) + 1, str(call.excinfo.value))
    return _refuse_skip_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip_in_ci((yield))


def _refuse_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped when CI is set. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    """Keep the tokens that servers make out of the developer's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


def _clear_settings():
    for name in [name for name in os.environ if name.startswith(("TICKWATCH_", "OTEL_"))]:
        del os.environ[name]


def pytest_configure():
    # Modules and wider-scoped fixtures are set up before the fixture below.
    _clear_settings()
    # On its defaults the collector takes half of this process's time, walking the many modules that tests import.
    gc.set_threshold(50_000, 10, 10)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def clean_environment():
    _clear_settings()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with Redis() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def mariadb_url(mariadb):
    url = mariadb.create_database()
    yield url
    mariadb.drop_database(url)


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'tickwatch.db'}"


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def database_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def clock():
    return Clock(datetime(2030, 1, 1, tzinfo=UTC))


@pytest.fixture
def app(sqlite_url, clock):
    """An app on a clock that stands still, for tests that run jobs inline."""
    app = Scheduler(sqlite_url)
    app.configure(clock=clock)
    yield app
    app.close()


@pytest.fixture
def define(tmp_path, sqlite_url):
    """Write an app's tasks into a module that real workers can import, and return the module."""
    with ExitStack() as stack:
        yield lambda source, url=sqlite_url: stack.enter_context(imported_app(tmp_path, url, source))
