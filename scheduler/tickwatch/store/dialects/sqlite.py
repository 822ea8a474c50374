"""SQLite: one writer at a time, in WAL mode, with every commit synced."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    CursorResult,
    Engine,
    Executable,
    Insert,
    Table,
    create_engine,
    func,
    select,
)
from sqlalchemy.dialects.sqlite import insert

from tickwatch.errors import ConfigurationError, StorageError
from tickwatch.store.chunks import in_chunks
from tickwatch.store.dialects.base import JsonParameter, Query, T, param
from tickwatch.store.dialects.queue import Copier, QueueDialect, Values
from tickwatch.store.dialects.sqlite_files import LOG_BYTES, Files, checkpoint
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.dialects.watchers import CommitWatcher

OLDEST_VERSION = (3, 35)
# SQLite's own wait backs off to 100 ms, which lets busy writers starve a patient one. A short wait, repeated, is fair.
BUSY_MILLISECONDS = 20


class SQLite(QueueDialect):
    extra = "all"
    driver = "sqlite+pysqlite"
    # A transaction that reads first cannot wait for the write lock later.
    begin_write = ("BEGIN IMMEDIATE",)
    is_server = False
    copy_from = 50

    def __init__(self, url: URL, prefix: str) -> None:
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            raise ConfigurationError(f"SQLite 3.35 or later is needed, and this Python has {sqlite3.sqlite_version}.")
        self.path = Path(str(url.database)).expanduser().resolve()
        super().__init__(url.set(database=str(self.path)), prefix)
        self._files = Files(self.path)
        self.after_fork()

    @property
    def location(self) -> str:
        return str(self.path)

    def create_engine(self, network_timeout: int | None = None, **options: Any) -> Engine:
        return create_engine(self.url, creator=self._connect, **options)

    def _connect(self) -> sqlite3.Connection:
        return self._files.open(BUSY_MILLISECONDS / 1000)

    def prepare(self, connection: Connection) -> None:
        if "tickwatch" not in connection.info:
            # fullfsync is what makes a sync reach the disk on macOS; elsewhere it does nothing.
            for pragma in (
                "journal_mode=WAL",
                "synchronous=FULL",
                "fullfsync=ON",
                # `after_write` makes the checkpoints.
                "wal_autocheckpoint=0",
                f"journal_size_limit={LOG_BYTES}",
                # A read opens the log.
                "schema_version",
            ):
                connection.exec_driver_sql(f"PRAGMA {pragma}").close()
            connection.info["tickwatch"] = True
        self._files.check_lately(connection.info)

    def after_write(self, connection: Connection) -> None:
        if self._files.check_after_write(connection.info) > LOG_BYTES:
            checkpoint(connection.connection.driver_connection, self._connect)

    def closed(self) -> None:
        self._files.forget()

    def writing(self) -> AbstractContextManager[object]:
        return self._writer

    @contextmanager
    def upgrade_lock(self, connection: Connection) -> Iterator[bool]:
        # The write lock alone keeps steps apart. This file tells a long step from a transaction that may never end.
        path = Path(f"{self.path}-upgrade")
        try:
            descriptor = os.open(path, os.O_CREAT | os.O_RDONLY, 0o644)
        except OSError as error:
            raise StorageError(f"Cannot create {path}, which an upgrade needs: {error.strerror}.") from None
        locked = False
        try:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have removed the file since it was opened.
                with suppress(FileNotFoundError):
                    locked = os.path.samestat(os.fstat(descriptor), path.stat())
            yield locked
        finally:
            if locked:
                path.unlink(missing_ok=True)
            os.close(descriptor)

    @contextmanager
    def upgrade_step(self, connection: Connection) -> Iterator[None]:
        with super().upgrade_step(connection):
            yield
        self.after_write(connection)

    def last_id(self, connection: Connection, table: Table) -> int:
        if not table.dialect_options["sqlite"]["autoincrement"]:
            # Such a table has no counter: its next id follows its highest.
            return connection.scalar(select(func.max(table.autoincrement_column))) or 0
        last = connection.exec_driver_sql("SELECT max(seq) FROM sqlite_sequence WHERE name = ?", (table.name,))
        return int(last.scalar() or 0)

    def skip_ids(self, connection: Connection, table: Table, highest: int) -> None:
        connection.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
        connection.exec_driver_sql("INSERT INTO sqlite_sequence VALUES (?, ?)", (table.name, highest))

    def blocks_upgrade(self, connection: Connection) -> bool:
        # A transaction either has the only write lock, or has read and could not write after another's commit.
        return bool(getattr(connection.connection.driver_connection, "in_transaction", False))

    def has_same_file(self, connection: Connection) -> bool:
        if connection.dialect.name != "sqlite":
            return False
        if "tickwatch_file" not in connection.info:
            connection.info["tickwatch_file"] = Path(connection.exec_driver_sql("PRAGMA database_list").all()[0][2])
        if same := connection.info["tickwatch_file"].resolve() == self.path:
            self._files.check_database()
        return bool(same)

    def before_fork(self, engine: Engine) -> None:
        # A child would inherit SQLite's record of the file's locks without the locks themselves.
        engine.dispose()

    def after_fork(self) -> None:
        # Threads queue here, and so are woken at once instead of polling the file.
        self._writer = threading.RLock()

    def is_contention(self, error: BaseException) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL"))

    def watch(self, engine: Engine, app: str) -> CommitWatcher:
        return CommitWatcher(self._connect(), self.path, self.prefix + "jobs")

    def among(self, target: ColumnElement[int], name: str = "ids") -> ColumnElement[bool]:
        return target.in_(select(func.json_each(param(name, JsonParameter)).table_valued("value").c.value))

    def lines(self) -> ColumnElement[str]:
        return func.json_each(param("lines", JsonParameter)).table_valued("value").c.value

    def joined(self, target: ColumnElement[int], given: ColumnElement[int]) -> ColumnElement[bool]:
        return target == given

    def packed(self, query: Query) -> Executable:
        # All rows come as one JSON value, because sqlite3 gives up the GIL for each row and waits to get it back.
        return select(func.json_group_array(func.json_array(*query.subquery().c)))

    def unpack(self, result: CursorResult[*tuple[Any, ...]], kind: type[T]) -> T:
        return msgspec.json.decode(result.scalar_one(), type=kind, strict=False)

    def copier(self, statement: Insert) -> Copier:
        def copy(tx: Tx, first: int, values: Values, args: Sequence[str], _: object) -> list[int]:
            ids = [first]
            for lines in in_chunks(args, len):
                # With one writer at a time a statement's ids are consecutive. Reading them back would be slower.
                last = tx(statement, token=0, **{**values, "lines": lines}).lastrowid
                ids += range(last - len(lines) + 1, last + 1)
            return ids

        return copy

    def greatest(self, *values: ColumnElement[Any]) -> ColumnElement[Any]:
        return func.max(*values)

    def _rows_sql(self, name: str, types: Mapping[str, object]) -> str:
        columns = ", ".join(f"json_extract(value, '$.{key}') AS \"{key}\"" for key in types)
        return f"SELECT {columns} FROM json_each({name})"

    def _insert(self, table: Table) -> Any:
        return insert(table)
