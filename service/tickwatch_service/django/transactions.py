"""Let `enqueue` follow `atomic()`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connections

from tickwatch.errors import StorageError, TaskSchedulerError
from tickwatch.runtime.redaction import redact
from tickwatch.runtime.transactions import OpenTransaction, Transactions
from tickwatch_service.django.testing import tests_are_running

T = TypeVar("T")


def in_atomic_blocks() -> list[Any]:
    """Return this thread's connections that have an `atomic()` block open."""
    if not settings.configured:
        return []
    return [each for each in connections.all(initialized_only=True) if each.in_atomic_block]


class AtomicBlocks(Transactions):
    """`holds_jobs` says whether the app's tables are in the database with a given alias."""

    follows_coroutines = True

    def __init__(self, holds_jobs: Callable[[str], bool]) -> None:
        self._holds_jobs = holds_jobs

    def current(self) -> OpenTransaction | None:
        # A test's own transaction never commits. Its jobs are stored at once, and `testing` undoes them at a rollback.
        if not (found := in_atomic_blocks()) or tests_are_running():
            return None
        joined = next((each for each in found if self._holds_jobs(each.alias)), None)
        return _Atomic(joined or found[0], joins=joined is not None)

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await sync_to_async(work)()


class _Atomic(OpenTransaction):
    def __init__(self, connection: Any, joins: bool) -> None:
        self._connection = connection
        self.joins = joins

    @contextmanager
    def lend(self) -> Iterator[Any]:
        connection = self._connection
        connection.validate_no_broken_transaction()
        try:
            yield connection.connection
        except BaseException as error:
            if isinstance(error, TaskSchedulerError) and not isinstance(error, StorageError):
                raise
            # As after a failed save(): some statements may have run, so the block must not commit.
            connection.needs_rollback = connection.errors_occurred = True
            if isinstance(error, connection.Database.Error):
                reason = redact(str(error).strip().partition("\n")[0])
                raise StorageError(f"Django's database {connection.alias!r} failed: {reason}") from error
            raise

    def on_commit(self, callback: Callable[[], object]) -> None:
        self._connection.on_commit(callback)


def share_sqlite_file(connection: Any) -> None:
    """Fit a Django connection to a file that workers write to all the time."""
    # A transaction that begins by reading fails at once with "database is locked" if a worker writes meanwhile.
    connection.transaction_mode = connection.transaction_mode or "IMMEDIATE"
    if not connection.connection.in_transaction:
        # The mode cannot change while another connection has a lock. The next one, or a worker, tries again.
        with suppress(connection.Database.OperationalError):
            connection.connection.execute("PRAGMA journal_mode=WAL").close()
