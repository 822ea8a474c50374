"""Transactions: beginning them, repeating those that lost a race, and reporting those that failed."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    NullPool,
    and_,
    bindparam,
    select,
)
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, SQLAlchemyError

from tickwatch.clock import Clock, Instant, system_clock
from tickwatch.errors import SchemaError, StorageError
from tickwatch.repository.diagnostics import Cause
from tickwatch.repository.refusals import RowRefusedError
from tickwatch.runtime.redaction import redact
from tickwatch.store import migrations
from tickwatch.store.dialects.base import UPGRADE_NETWORK_TIMEOUT, Mode
from tickwatch.store.dialects.causes import cause_of
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.engines import open_engine
from tickwatch.store.ids import Ids
from tickwatch.store.migrations.guard import VersionGuard
from tickwatch.store.migrations.state import State, read_state, read_version
from tickwatch.store.schema import AFTER_SEPARATOR, SEPARATOR, Tables

P = ParamSpec("P")
T = TypeVar("T")

# How long a transaction is repeated while it keeps losing to others.
PATIENCE = 60.0

logger = logging.getLogger("tickwatch")


class Database:
    def __init__(self, source: Any, app: str, prefix: str, clock: Clock | None) -> None:
        self.app = app
        self.dialect, self.engine, self._owned = open_engine(source, prefix)
        self.tables = Tables(prefix, self.dialect.partial_indexes)
        self.now: ColumnElement[int] = (
            bindparam("now", type_=BigInteger, callable_=clock or system_clock)
            if clock or self.dialect.now is None
            else self.dialect.now
        )
        self._read_now = select(self.now)
        notification = self.dialect.notification(app)
        self._notify = None if notification is None else select(notification)
        self._identity: str | None = None
        # Raised to have every connection made anew.
        self._generation = 0
        self.guard = VersionGuard()
        # When a statement was last refused for each cause, on the monotonic clock.
        self.refused_at: dict[Cause | None, float] = {}
        self.location = self.dialect.location
        # Gives a way to run work in a transaction of this thread's that has SQLite's only write lock, if there is one.
        self.lock_holder: Callable[[], Callable[[Callable[[Tx], Any]], Any] | None] = lambda: None
        # What has been checked about the connections that a framework lends, which all lead to the same place.
        self.lent_info: dict[Any, Any] = {}

    def lane(self, handler: str, queue: str) -> str:
        return SEPARATOR.join((self.app, handler, queue))

    def lanes(self, column: Any, *handler: str) -> ColumnElement[bool]:
        """Match the lanes of this app, or of one of its handlers."""
        start = SEPARATOR.join((self.app, *handler))
        return and_(column > start + SEPARATOR, column < start + AFTER_SEPARATOR)

    def time(self, tx: Tx) -> Instant:
        return int(tx(self._read_now).scalar_one())

    def notify(self, tx: Tx) -> None:
        if self._notify is not None:
            tx.rows(self._notify)

    def identity(self) -> str:
        """Return the random name that the tables were given, creating or upgrading them if need be."""
        return self._identity or self.migrate().identity

    def stored_state(self) -> State | None:
        return self._run(lambda tx: read_state(tx.connection, self.tables), "read", False)

    def migrate(self) -> State:
        """Make the tables and this app's row current, on connections of our own."""
        try:
            state = self.stored_state()
        except SchemaError:
            self.guard.distrust()
            raise
        while not (state and state.is_current and self._run(self._has_app, "read", False)):
            if state and not state.is_current:
                self._upgrade()
                state = self.stored_state()
            else:
                state = self._run(self._create, "write", True)
        self._mend_ids()
        self._identity = state.identity
        self.guard.trust()
        return state

    def _mend_ids(self, also_history: bool = False) -> bool:
        """Say whether anything was mended. A role that may not do so can still do its other work."""
        ids = Ids(self.tables, self.dialect)
        try:
            mended = bool(self._run(ids.behind, "peek", False)) and self._run(ids.mend, "write", True)
            return (also_history and self._run(ids.separate, "write", True)) or mended
        except StorageError as error:
            logger.warning("The counters that give out ids could not be checked or mended. %s", error)
            return False

    def _has_app(self, tx: Tx) -> bool:
        return migrations.has_app(tx.connection, self.tables, self.app)

    def _create(self, tx: Tx) -> State:
        return migrations.create(tx.connection, self.tables, self.dialect, self.app)

    def _upgrade(self) -> None:
        from tickwatch.store.migrations.upgrade import upgrade

        engine = self.engine
        if self._owned:
            engine = self.dialect.create_engine(
                UPGRADE_NETWORK_TIMEOUT, isolation_level="AUTOCOMMIT", poolclass=NullPool, hide_parameters=True
            )
        with self.reporting(), engine.connect() as connection:
            try:
                upgrade(connection, self.tables, self.dialect)
            finally:
                # The session's settings were changed, so it must not go back to a caller's pool.
                connection.invalidate()

    def _before_writing(self) -> None:
        self.identity()
        self.guard.check(self._read_version)

    def _read_version(self) -> None:
        self._run(lambda tx: read_version(tx.connection, self.tables), "plain", False)

    def read(self, work: Callable[[Tx], T], mode: Mode = "read") -> T:
        if run := self.lock_holder():
            return cast(T, run(work))
        self.identity()
        return self._run(work, mode, False)

    def write(self, work: Callable[[Tx], T], mode: Mode = "write") -> T:
        if run := self.lock_holder():
            return cast(T, run(work))
        self._before_writing()
        try:
            return self._run(work, mode, True)
        except StorageError as error:
            if not self._remove_cause(error):
                raise
        return self._run(work, mode, True)

    def _remove_cause(self, error: StorageError) -> bool:
        """Say whether a write that the database refused, and so did not store, is worth one more try."""
        if isinstance(error, RowRefusedError):
            return self._mend_ids(also_history=True)
        if self.dialect.is_server and cause_of(error.__cause__) == "read_only":
            # After a switchover the old writer keeps its connections, while its name leads to the new one.
            self._generation += 1
            return True
        return False

    def close(self) -> None:
        if self._owned:
            self.engine.dispose()
            self.dialect.closed()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn the driver's errors into ours, without statements, arguments or passwords."""
        try:
            yield
        except SQLAlchemyError as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            reason = redact(str(cause).strip().partition("\n")[0])
            refused = isinstance(error, IntegrityError | DataError) or (cause and self.dialect.is_about_values(cause))
            kind = RowRefusedError if refused else StorageError
            raise kind(f"The database at {self.location} failed: {reason}") from cause

    def _run(self, work: Callable[[Tx], T], mode: Mode, writing: bool) -> T:
        def attempt() -> T:
            with self.dialect.writing() if writing else nullcontext(), self.engine.connect() as connection:
                result = self._transact(connection, work, mode)
                if writing:
                    self.dialect.after_write(connection)
                return result

        return self._patiently(attempt)

    def _patiently(self, attempt: Callable[[], T]) -> T:
        deadline = time.monotonic() + PATIENCE
        with self.reporting():
            while True:
                try:
                    return attempt()
                except DBAPIError as error:
                    self.refused_at[cause_of(error.orig)] = time.monotonic()
                    if not (error.orig and self.dialect.is_contention(error.orig)) or time.monotonic() > deadline:
                        raise
                time.sleep(random.uniform(0, 0.003))

    def _transact(self, connection: Connection, work: Callable[[Tx], T], mode: Mode) -> T:
        if connection.info.setdefault("tickwatch_generation", self._generation) != self._generation:
            connection.invalidate()
            connection.info["tickwatch_generation"] = self._generation
        self.dialect.prepare(connection)
        if not (begin := self.dialect.begin(connection, mode)):
            return work(Tx(connection))
        try:
            self.dialect.start(connection, begin)
            result = work(Tx(connection))
            connection.commit()
        except BaseException:
            # A failed commit leaves SQLAlchemy believing that there is nothing to roll back.
            if not connection.invalidated:
                with suppress(Exception):
                    connection.connection.rollback()
            raise
        return result


class Part:
    """One subject of the store."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self.t = db.tables
        self.dialect = db.dialect


S = TypeVar("S", bound=Part)


def _in_transaction(mode: Mode) -> Callable[[Callable[Concatenate[S, Tx, P], T]], Callable[Concatenate[S, P], T]]:
    def decorate(method: Callable[Concatenate[S, Tx, P], T]) -> Callable[Concatenate[S, P], T]:
        @wraps(method)
        def run(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
            transact = self.db.write if mode == "write" else self.db.read
            return transact(lambda tx: method(self, tx, *args, **kwargs), mode)

        return run

    return decorate


# A method that writes may be run again from the start, so it must change nothing outside the database.
writing = _in_transaction("write")
reading = _in_transaction("read")
peeking = _in_transaction("peek")
