"""Work inside a transaction that belongs to the caller."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection, TwoPhaseTransaction

from tickwatch.errors import InvalidArgumentError, SchemaError
from tickwatch.runtime.transactions import OpenTransaction, Transactions
from tickwatch.store import migrations
from tickwatch.store.database import Database
from tickwatch.store.dialects.base import may_notify, transaction
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.lent import lent_connection
from tickwatch.store.migrations.state import read_state, read_version

T = TypeVar("T")


def connection_of(given: Any) -> Connection:
    """Return the connection itself, or the one that a session is using."""
    if hasattr(given, "run_sync"):
        raise InvalidArgumentError("An async connection or session needs `await ….aenqueue(…)`.", "connection")
    connection = given.connection() if hasattr(given, "get_bind") else given
    if not isinstance(connection, Connection):
        raise InvalidArgumentError(
            f"connection must be an SQLAlchemy Connection or Session, not a {type(given).__name__}.", "connection"
        )
    return connection


def read(db: Database, given: object, work: Callable[[Tx], T]) -> T:
    """Read through the caller's connection, or with None through one of our own."""
    return db.read(work) if given is None else within(db, given, work)


def within(db: Database, given: object, work: Callable[[Tx], T]) -> T:
    if not isinstance(given, OpenTransaction):
        return _within(db, connection_of(given), work)
    with given.lend() as driver:
        return _within(db, lent_connection(db.engine, driver, db.lent_info), work)


def lock_holder(db: Database, transactions: Transactions) -> Callable[[Callable[[Tx], Any]], Any] | None:
    """On SQLite a connection of our own would wait for the caller's transaction, which is waiting for us."""
    given = transactions.current()
    if given is None or not given.joins:
        return None
    return lambda work: within(db, given, partial(_in_savepoint, work))


def _in_savepoint(work: Callable[[Tx], T], tx: Tx) -> T:
    with transaction(
        tx.connection, "SAVEPOINT tickwatch", commit="RELEASE tickwatch", rollback="ROLLBACK TO tickwatch"
    ):
        return work(tx)


def _within(db: Database, connection: Connection, work: Callable[[Tx], T]) -> T:
    with db.reporting():
        if not _reaches(db, connection):
            raise InvalidArgumentError(
                f"This connection is not to the scheduler's database, {db.location}, so no worker would see the job.",
                "connection",
            )
        before = may_notify.set(not isinstance(connection.get_transaction(), TwoPhaseTransaction))
        try:
            return work(Tx(connection, borrowed=True))
        finally:
            may_notify.reset(before)


def _reaches(db: Database, connection: Connection) -> bool:
    return _reaches_server(db, connection) if db.dialect.is_server else _reaches_file(db, connection)


def _reaches_server(db: Database, connection: Connection) -> bool:
    """Many addresses can lead to one server, so the random name that the tables were given is compared."""
    identity = db.identity()
    if identity not in connection.info:
        state = read_state(connection, db.tables)
        # A lent connection has the same settings as ours. Its snapshot may just be older than the tables.
        if state is None and connection.info is db.lent_info:
            return True
        if state is None or state.identity != identity:
            return False
        connection.info[identity] = True
    db.guard.check(lambda: read_version(connection, db.tables))
    return True


def _reaches_file(db: Database, connection: Connection) -> bool:
    if not db.dialect.has_same_file(connection):
        return False
    # The caller may hold SQLite's only write lock, so missing tables are made through the caller's connection.
    state = read_state(connection, db.tables) or migrations.create(connection, db.tables, db.dialect, db.app)
    if not state.is_current:
        if db.dialect.blocks_upgrade(connection):
            raise SchemaError(
                f"The tables in {db.location} need an upgrade from schema version {state.complete_version}, which "
                "cannot run while this connection's transaction is open. Run `tickwatch migrate`, or call "
                "`app.repository.migrate()` when the program starts. Nothing was stored."
            )
        db.migrate()
    return True
