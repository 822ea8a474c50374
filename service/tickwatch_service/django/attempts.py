"""Treat a job as Django treats a request: it gets working connections, and the default language and zone."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from asgiref.sync import SyncToAsync
from django.core.cache import close_caches
from django.db import close_old_connections, connections, reset_queries
from django.utils import timezone, translation

from tickwatch import CurrentJob
from tickwatch_service.django.testing import connections_in_transactions, tests_are_running

_running: set[int] = set()


def attempt(job: CurrentJob) -> Iterator[None]:
    with (
        _test_connections() if tests_are_running() else _working_connections(job),
        translation.override(None),
        timezone.override(None),
    ):
        # `override(None)` turns translation off, and this turns it to LANGUAGE_CODE.
        translation.deactivate()
        yield


def close_connections() -> None:
    """Close what importing the project opened. Django connects again on first use."""
    close_caches()
    for connection in connections.all(initialized_only=True):
        if connection.connection is None or (connection.autocommit and not connection.in_atomic_block):
            connection.close()
            # Asking for `pool` would make one.
            if connection.alias in getattr(connection, "_connection_pools", ()):
                connection.close_pool()


@contextmanager
def _working_connections(job: CurrentJob) -> Iterator[None]:
    """Async jobs share a connection, which stays open while any runs."""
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


@contextmanager
def _test_connections() -> Iterator[None]:
    """Lend the connections of the test's transaction to the job's ORM thread, or it would not see the test's rows."""
    lent, replaced = connections_in_transactions(), list[Any]()

    def adopt() -> None:
        for connection in lent:
            replaced.append(connections[connection.alias])
            connection.inc_thread_sharing()
            connections[connection.alias] = connection

    def give_back() -> None:
        for connection, own in zip(lent, replaced, strict=True):
            connections[own.alias] = own
            connection.dec_thread_sharing()
        # Django cannot drop its test database while another thread is connected to it.
        for own in connections.all(initialized_only=True):
            if threading.current_thread() is not threading.main_thread() and not own.in_atomic_block:
                own.close()

    _on_orm_thread(adopt)
    try:
        yield
    finally:
        _on_orm_thread(give_back)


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
