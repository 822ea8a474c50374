"""An app for a Django project: it loads the project, and gives each job database connections that work."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import django  # type: ignore[import-untyped]
from asgiref.sync import SyncToAsync
from django.apps import apps  # type: ignore[import-untyped]
from django.db import close_old_connections, connections, reset_queries  # type: ignore[import-untyped]
from django.utils.module_loading import autodiscover_modules  # type: ignore[import-untyped]

from tickwatch import Scheduler
from tickwatch.runtime.hooks import Claim

_running: set[int] = set()


class DjangoScheduler(Scheduler):
    """Takes the arguments of `Scheduler`. Call `setup` on the line after it."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.modules[:] = [sys._getframe(1).f_globals.get("__name__", "__main__")]
        self.hooks.around_attempt.append(f"{__name__}:attempt")

    def setup(self, settings_module: str) -> None:
        """Load Django, and each installed app's `tasks` module. DJANGO_SETTINGS_MODULE wins over the argument.

        It is apart from the constructor because those modules import the app, which must have its name by then.
        """
        # In the web app, Django is loaded or loading, and imports the tasks that it uses.
        if not apps.loading:
            os.environ.setdefault("DJANGO_SETTINGS_MODULE", settings_module)
            django.setup()
            autodiscover_modules("tasks")


@contextmanager
def attempt(claim: Claim) -> Iterator[None]:
    """Treat a job as Django treats a request. Async jobs share a connection, which stays open while any runs."""
    if not _running:
        _where_the_orm_runs(_close_expired)
    _where_the_orm_runs(_close_broken)
    _running.add(id(claim))
    try:
        yield
    finally:
        _running.discard(id(claim))
        if not _running:
            _where_the_orm_runs(_close_expired)


def _close_expired() -> None:
    reset_queries()
    close_old_connections()


def _close_broken() -> None:
    """Whatever CONN_HEALTH_CHECKS says: a child may have been idle for hours, and a job may have only one attempt."""
    for connection in connections.all(initialized_only=True):
        if connection.connection is not None and not connection.is_usable():
            connection.close()


def _where_the_orm_runs(work: Callable[[], None]) -> None:
    """Connections belong to threads. Async queries take turns on one thread, so they come after this work."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        SyncToAsync.single_thread_executor.submit(work)
        return
    work()
