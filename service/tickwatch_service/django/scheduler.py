"""The app object for a Django project."""

import os
import sys
import threading
from typing import Any
from urllib.parse import quote

import django
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE, settings
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.signals import connection_created

from tickwatch import ConfigurationError, Scheduler
from tickwatch.runtime.engine_urls import url_text
from tickwatch.tasks.sources import module_source
from tickwatch_service.django import attempts, databases, project, testing
from tickwatch_service.django.transactions import AtomicBlocks, share_sqlite_file


class DjangoScheduler(Scheduler):
    """Takes the arguments of `Scheduler`. Call `setup` on the line after it.

    Unless it is given others, its database is `DATABASES[using]` and its time zone is `TIME_ZONE`.
    """

    def __init__(self, *args: Any, using: str = DEFAULT_DB_ALIAS, **options: Any) -> None:
        super().__init__(*args, **options)
        caller = sys._getframe(1).f_globals
        self.modules[:] = [caller.get("__name__", "__main__")]
        self.registry.source = module_source(caller)
        self._using = using
        self._aliases: dict[str, bool] = {}
        self._for_tests = _TestDatabases(self)
        self.hooks.transactions = AtomicBlocks(self._holds_jobs)
        self.hooks.add_middleware(attempts.attempt, __name__)
        self.hooks.before_worker.append(testing.refuse_worker)
        self.hooks.before_fork.append(attempts.close_connections)
        connection_created.connect(self._connected)
        if settings.configured or os.environ.get(ENVIRONMENT_VARIABLE):
            self._follow_settings()
        project.add_app(self)

    def setup(self, settings_module: str | None = None) -> None:
        """Load Django, and each installed app's `tasks` module. DJANGO_SETTINGS_MODULE wins over the argument.

        The constructor cannot do this: those modules import the app, so it must already be assigned to its variable.
        """
        # In the web process Django is already loaded or loading, and the site imports the tasks that it uses.
        if not apps.loading:
            if settings_module:
                os.environ.setdefault(ENVIRONMENT_VARIABLE, settings_module)
            self._follow_settings()
            django.setup()
            project.import_tasks()

    def configure(self, **settings: Any) -> None:
        self._aliases = {}
        super().configure(**settings)
        if "database" in settings:
            self._for_tests.choose(settings["database"])

    def _follow_settings(self) -> None:
        scheduled = any(each.options.cron or each.options.every for each in self.registry.handlers.values())
        if scheduled and "timezone" not in self.defaults:
            raise ConfigurationError("Call app.setup() before defining a schedule, whose zone comes from TIME_ZONE.")
        self.defaults.setdefault("timezone", settings.TIME_ZONE or "UTC")
        for connection in connections.all(initialized_only=True) if apps.loading else ():
            if connection.connection is not None:
                self._connected(connection)

    def _connected(self, connection: Any, **_: object) -> None:
        if connection.vendor == "sqlite" and not testing.tests_are_running() and self._holds_jobs(connection.alias):
            share_sqlite_file(connection)

    def _holds_jobs(self, alias: str) -> bool:
        if alias not in self._aliases:
            if self._own_repository or not isinstance(self.database, str | None):
                self._aliases[alias] = False
            elif url := self.database or self.config.named_database():
                self._aliases[alias] = databases.is_same_database(alias, url)
            else:
                self._aliases[alias] = alias == self._using
        return self._aliases[alias]

    def _opened(self) -> Any:
        if testing.tests_are_running():
            self._for_tests.before_use()
        return super()._opened()

    def _open(self) -> Any:
        named = self.database is not None or self.config.named_database()
        if not named and databases.is_configured(self._using):
            url = databases.url_of(self._using)
            databases.refuse_leaving_jobs_behind(self.config, url)
            self.database = url
        return super()._open()

    def _redis_url(self) -> str | None:
        return None if testing.tests_are_running() else super()._redis_url()


class _TestDatabases:
    """Points an app at a file of this process's own, or at the database that a test gives to `configure`."""

    def __init__(self, app: DjangoScheduler) -> None:
        self._app = app
        self._real = {None, url_text(app.database)}
        self._chosen: Any = None
        self._own: tuple[int, str, testing.TestFile | None] | None = None
        self._file: testing.TestFile | None = None
        self._pointed_in: int | None = None
        self._lock = threading.RLock()

    def choose(self, database: Any) -> None:
        text = url_text(database)
        if not testing.tests_are_running():
            self._real.add(text)
        # A fixture that puts back the app's earlier database has not chosen it.
        earlier = text in self._real or text == self._app.config.named_database() or testing.FOLDER_PREFIX in str(text)
        self._chosen = None if earlier else database
        self._pointed_in = self._file = None

    def before_use(self) -> None:
        with self._lock:
            if self._pointed_in != os.getpid():
                self._pointed_in, self._file = os.getpid(), None
                self._point()
            if self._file:
                self._file.before_use()

    def _point(self) -> None:
        app = self._app
        if self._chosen is not None:
            if str(url_text(self._chosen)).startswith("sqlite"):
                self._file = self._followed(empties=False)
            return
        if self._own is None or self._own[0] != os.getpid():
            self._real.add(url_text(app.database))
            self._own = os.getpid(), f"sqlite:///{quote(testing.new_path())}", None
        pid, url, file = self._own
        app._move_to(url)
        self._forget()
        self._file = file or self._followed(empties=True)
        self._own = pid, url, self._file

    def _followed(self, empties: bool) -> testing.TestFile:
        self._app.storage.migrate()
        return testing.TestFile(self._app.storage.location, empties, self._forget)

    def _forget(self) -> None:
        """Drop what the app remembers of tables that have been replaced."""
        self._app.cache.close()
        self._app.tasks = self._app._task_manager()
