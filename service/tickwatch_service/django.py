"""An app for a Django project: it loads the project, and gives each job database connections that work."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import django  # type: ignore[import-untyped]
from asgiref.sync import SyncToAsync
from django.apps import apps  # type: ignore[import-untyped]
from django.db import close_old_connections, connections, reset_queries  # type: ignore[import-untyped]
from django.utils.module_loading import autodiscover_modules  # type: ignore[import-untyped]

from tickwatch import CurrentJob, Scheduler

_running: set[int] = set()


class DjangoScheduler(Scheduler):
    """Takes the arguments of `Scheduler`. Call `setup` on the line after it."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.modules[:] = [sys._getframe(1).f_globals.get("__name__", "__main__")]
        self.hooks.around_attempt.append(f"{__name__}:attempt")

    def setup(self, settings_module: str) -> None:
        """Load Django, and each installed app's `tasks` module. DJANGO_SETTINGS_MODULE wins over the argument.

        The constructor cannot do this: those modules import the app, so it must already be assigned to its variable.
        """
        # In the web process Django is already loaded or loading, and the site imports the tasks that it uses.
        if not apps.loading:
            os.environ.setdefault("DJANGO_SETTINGS_MODULE", settings_module)
            django.setup()
            autodiscover_modules("tasks")


def attempt(job: CurrentJob) -> Iterator[None]:
    """Treat a job as Django treats a request. Async jobs share a connection, which stays open while any runs."""
    if not _running:
        _on_orm_thread(_close_expired)
    _on_orm_thread(_close_broken)
    _running.add(id(job))
    try:
        yield
    finally:
        _running.discard(id(job))
        if not _running:
            _on_orm_thread(_close_expired)


def _close_expired() -> None:
    reset_queries()
    close_old_connections()


def _close_broken() -> None:
    """Close dead connections, even with CONN_HEALTH_CHECKS off.

    A child may have been idle for hours, and a job that met a dead connection may have no second attempt.
    """
    for connection in connections.all(initialized_only=True):
        if connection.connection is not None and not connection.is_usable():
            connection.close()


def _on_orm_thread(work: Callable[[], None]) -> None:
    """Run `work` on the thread that owns this job's Django connections.

    For async jobs that is asgiref's one thread. It works in order, so the job's queries run after `work`.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        SyncToAsync.single_thread_executor.submit(work)
        return
    work()
