"""The `tickwatch` fixture. pytest imports this module for every suite, so only the fixtures import Tickwatch."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from tickwatch import Scheduler
    from tickwatch.testing import Clock, Harness


@pytest.fixture
def tickwatch(
    tickwatch_app: "Scheduler", tickwatch_database: Any, tickwatch_clock: "Clock", monkeypatch: pytest.MonkeyPatch
) -> Iterator["Harness"]:
    """The app on a database of this test's own, with `clock`, `run_jobs`, `enqueued` and `assert_enqueued`."""
    from tickwatch.config import variable_of
    from tickwatch.runtime.engine_urls import url_text
    from tickwatch.testing import isolated

    with isolated(tickwatch_app, tickwatch_database, tickwatch_clock) as harness:
        # For the apps that the test makes, and the programs that it starts.
        monkeypatch.setenv(variable_of("database_url"), str(url_text(tickwatch_database)))
        monkeypatch.setenv(variable_of("name"), tickwatch_app.name)
        yield harness


@pytest.fixture
def tickwatch_app() -> "Scheduler":
    """The app that the config file names, or else the only one that has been imported. Override it to choose."""
    import gc

    from tickwatch import ConfigurationError, scheduler
    from tickwatch.config import Config
    from tickwatch_service.importing import import_app, search_first

    config = Config()
    if reference := config.text("app"):
        search_first(config.folder)
        return import_app(reference)
    if len(scheduler.instances) > 1:
        # Apps that earlier tests made may only be waiting to be collected.
        gc.collect()
    if len(apps := list(scheduler.instances)) != 1:
        raise ConfigurationError(
            f"The tickwatch fixture needs one app, and {len(apps)} have been imported. Name it as `app` in "
            "tickwatch.toml, or return it from a fixture called tickwatch_app."
        )
    return apps[0]


@pytest.fixture
def tickwatch_database(tmp_path_factory: pytest.TempPathFactory) -> Any:
    """A new SQLite file. Override it to give a URL or an engine."""
    from urllib.parse import quote

    return f"sqlite:///{quote(str(tmp_path_factory.mktemp('tickwatch') / 'jobs.db'))}"


@pytest.fixture
def tickwatch_clock() -> "Clock":
    """A clock that stands at the present. Override it to start at another time."""
    from tickwatch.testing import Clock

    return Clock()
