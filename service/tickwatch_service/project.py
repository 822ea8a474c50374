"""From settings to an app with all its tasks, pointed at the right database."""

import importlib
import logging
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tickwatch import Scheduler
from tickwatch.config import exported, read_variable
from tickwatch.config.default_database import DEFAULT_DATABASE, DefaultDatabase
from tickwatch.errors import ConfigurationError
from tickwatch.tasks.options import build_options
from tickwatch_service.declared import add_declared_tasks
from tickwatch_service.importing import import_app, search_first
from tickwatch_service.settings import Settings, flags_of

if TYPE_CHECKING:
    from tickwatch_service.crontab.tasks import CrontabTasks

logger = logging.getLogger("tickwatch")

HOW_TO_START = "Name an app with -A MODULE, give --crontab FILE, or make a task with `tickwatch create-task`."

# The settings that code can also give, by the name of the app's attribute.
_STORAGE = {"database": "database_url", "redis_url": "redis_url", "table_prefix": "table_prefix"}


class Project(ExitStack):
    """What a command works on. Nothing is loaded until it is asked for, and leaving the block releases it all."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.crontabs: CrontabTasks | None = None
        self._runs_tasks = self._runs_jobs = False

    @property
    def defines_tasks(self) -> bool:
        given = self.settings
        return any((given.app, given.registered_tasks, given.tasks, given.crontab, given.system_crontab))

    @cached_property
    def app(self) -> Scheduler:
        settings = self.settings
        if not (self.defines_tasks or settings.database_url or self._has_default_database()):
            raise ConfigurationError(f"There are no tasks and no database in {settings.folder}. {HOW_TO_START}")
        build_options("defaults", settings.defaults)
        # Each Scheduler reads the variables and the file itself, here and in children, so flags are set as variables.
        for name in {"config"} | (settings.flagged & {"name", "defaults", *_STORAGE.values()}):
            if value := getattr(settings, name):
                self.enter_context(exported(name, value))
        if self._runs_jobs:
            from tickwatch.worker.booting import import_for_children

            app = import_for_children(self._load_with_tasks)
        else:
            app = self._load_with_tasks()
        # Crontabs change while a worker runs, so they are added after the fork. Children are sent their commands.
        if settings.crontab or settings.system_crontab:
            from tickwatch_service.crontab.tasks import CrontabTasks

            self.crontabs = CrontabTasks(app, settings.crontab, settings.system_crontab, settings.crontab_env)
        return app

    def app_to_run(self, runs_jobs: bool) -> Scheduler:
        """Return the app for a command that runs its tasks. With `runs_jobs`, its children share the import."""
        # A worker with no tasks could run nothing, and would still count as live.
        if not self.defines_tasks:
            raise ConfigurationError(f"There are no tasks to run in {self.settings.folder}. {HOW_TO_START}")
        self._runs_tasks, self._runs_jobs = True, runs_jobs
        app = self.app
        if self.crontabs:
            self.crontabs.load(to_run=True)
        return app

    def _has_default_database(self) -> bool:
        folder = self.settings.folder
        if self.settings.config:
            return (folder / DEFAULT_DATABASE).exists()
        return bool(DefaultDatabase(folder, None).existing())

    def _load_with_tasks(self) -> Scheduler:
        app = self._load()
        self.callback(app.close)
        app.config.default_database.announces = False
        app.config.default_database.for_worker |= self._runs_tasks
        self._apply_storage_settings(app)
        add_declared_tasks(app, self.settings)
        if self._runs_jobs:
            # It comes after the app, which may set the OTEL_* variables.
            importlib.import_module("tickwatch_health.tracing.preload")
        return app

    def _load(self) -> Scheduler:
        settings = self.settings
        if settings.app or settings.registered_tasks or any("call" in task for task in settings.tasks.values()):
            from_file = settings.config and "app" not in settings.flagged and not read_variable("app")
            search_first(*([settings.folder] if from_file else [Path.cwd(), settings.folder]))
        if not settings.app:
            app = Scheduler()
            app.modules.clear()
            return app
        app = import_app(settings.app)
        if settings.name not in (None, app.name):
            raise ConfigurationError(
                f"The name setting is {settings.name!r}, but {settings.app} names its app {app.name!r}. "
                "Remove one of the two."
            )
        return app

    def _apply_storage_settings(self, app: Scheduler) -> None:
        """Let a flag override the storage that the app's code names, but not a variable or the config file.

        The user's other programs use what the code names, and a worker must use the same database as they do.
        """
        for attribute, name in _STORAGE.items():
            wanted, in_code = getattr(self.settings, name), getattr(app, attribute)
            if not wanted or in_code in (None, wanted):
                continue
            if name in self.settings.flagged:
                app.configure(**{attribute: wanted})
            elif isinstance(in_code, str):
                message = "The %s setting is ignored, since the app's code gives its own. %s overrides both."
                logger.warning(message, name, flags_of(name)[0])
