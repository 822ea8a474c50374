"""PostgreSQL, directly or behind a pooler in transaction mode."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import msgspec
from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    Connection,
    Double,
    Engine,
    Executable,
    Table,
    Text,
    TypeDecorator,
    any_,
    cast,
    create_engine,
    event,
    func,
    literal_column,
    select,
    text,
)
from sqlalchemy.dialects.postgresql import insert

from tickwatch.errors import StorageError
from tickwatch.store.dialect import CONNECT_TIMEOUT, NETWORK_TIMEOUT, Dialect, param

_TYPES = {BigInteger: "bigint", Double: "float8", Text: 'text COLLATE "C"'}
# JSON cannot hold this character unescaped.
_BETWEEN_LINES = "\x1e"
_DEADLOCK, _SERIALIZATION_FAILURE = "40P01", "40001"

# A queue goes from empty to huge faster than statistics follow, and a plan that suits an empty table is quadratic on
# a full one. These settings leave the planner only ordered index scans and hash joins. They are per transaction, so
# they suit a pooler. The timeout frees the row locks of a process that froze in mid-transaction.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL jit=off; SET LOCAL enable_seqscan=off"
_BEGIN_HOT = (
    f"{_BEGIN}; SET LOCAL enable_bitmapscan=off; SET LOCAL enable_sort=off; SET LOCAL enable_nestloop=off; "
    "SET LOCAL enable_mergejoin=off; SET LOCAL idle_in_transaction_session_timeout='5s'"
)


class _ArrayText(TypeDecorator[Sequence[int | None]]):
    """psycopg adapts a list item by item, which is many times slower than this."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Sequence[int | None] | None, dialect: object) -> str:
        return "{" + msgspec.json.encode(value)[1:-1].decode() + "}"


def integers(name: str) -> ColumnElement[Any]:
    """Read a parameter that is a list of integers and Nones as an array."""
    return cast(param(name, _ArrayText), ARRAY(BigInteger))


def texts(name: str) -> ColumnElement[Any]:
    """Read a parameter that `as_lines` made as an array, with NULL for each empty text."""
    return func.string_to_array(param(name, Text), func.chr(ord(_BETWEEN_LINES)), "")


class Postgres(Dialect):
    extra = "postgres"
    driver = "postgresql+psycopg"
    begin_read = (_BEGIN,)
    begin_hot_read = begin_write = (_BEGIN_HOT,)
    compound = True
    now = literal_column("(date_part('epoch', statement_timestamp()) * 1000000)::bigint", BigInteger)

    def create_engine(self, **options: Any) -> Engine:
        engine = create_engine(self.url, use_native_hstore=False, **options)
        event.listen(engine, "do_connect", lambda dialect, record, args, settings: _connect(args, settings))
        return engine

    def is_contention(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) in (_DEADLOCK, _SERIALIZATION_FAILURE)

    def watch(self, engine: Engine, app: str) -> "Listener":
        return Listener(engine, self._channel(app))

    def notification(self, app: str) -> ColumnElement[Any]:
        # As a subquery it runs once, however many rows the statement returns.
        return literal_column(f"(SELECT pg_notify('{self._channel(app)}', '')::text)", Text)

    def among(self, target: ColumnElement[int], name: str = "ids") -> ColumnElement[bool]:
        return target == any_(integers(name))

    def lines(self) -> ColumnElement[str]:
        return func.unnest(texts("lines")).column_valued("line")

    def as_lines(self, lines: Sequence[str]) -> object:
        return _BETWEEN_LINES.join(lines)

    def after_create(self) -> Sequence[Executable]:
        return [
            # Every job leaves dead rows at the head of the index that claims read, however large the table is.
            text(f"ALTER TABLE {self.prefix}jobs SET (autovacuum_vacuum_scale_factor = 0.01)"),
            # A claim adds a second entry for each job, which would otherwise split every page.
            text(f"ALTER INDEX {self.prefix}jobs_pkey SET (fillfactor = 45)"),
        ]

    @contextmanager
    def schema_lock(self, connection: Connection) -> Iterator[None]:
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(self.prefix.encode()))))
        yield

    def _channel(self, app: str) -> str:
        return f"{self.prefix}{zlib.crc32(app.encode()):08x}"

    def _rows_sql(self, name: str, types: Mapping[str, Any]) -> str:
        columns = ", ".join(f'"{key}" {_TYPES[kind]}' for key, kind in types.items())
        return f"SELECT * FROM json_to_recordset(CAST({name} AS json)) AS r({columns})"

    def _insert(self, table: Table) -> Any:
        return insert(table)


def _connect(args: Sequence[Any], settings: dict[str, Any]) -> Any:
    defaults = {"connect_timeout": CONNECT_TIMEOUT, "fallback_application_name": "tickwatch", "client_encoding": "utf8"}
    connection = _connection_class().connect(*args, **defaults | settings, autocommit=True)
    # A pooler makes up the process id that it announces, and may not carry prepared statements between transactions.
    if connection.execute("SELECT pg_backend_pid()").fetchone()[0] != connection.info.backend_pid:
        connection.prepare_threshold = None
    return connection


@cache
def _connection_class() -> Any:
    import psycopg

    class BoundedConnection(psycopg.Connection[Any]):
        """Gives up on a server that has gone silent, which libpq alone would wait on for ever."""

        def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
            if timeout is not None:
                return super().wait(gen, interval, timeout)
            try:
                return super().wait(gen, interval, NETWORK_TIMEOUT)
            except psycopg.errors._WaitTimeout:
                self.pgconn.finish()
                raise psycopg.OperationalError(f"the server did not answer within {NETWORK_TIMEOUT} s") from None

    return BoundedConnection


class Listener:
    """LISTEN, on a connection that never returns to the pool."""

    def __init__(self, engine: Engine, channel: str) -> None:
        self._connection = engine.raw_connection()
        self._driver: Any = self._connection.driver_connection
        self._connection.detach()
        self._listen = f"LISTEN {channel}"
        self._quiet = float("inf")

    def wait(self, seconds: float) -> bool:
        import psycopg

        try:
            if self._quiet > NETWORK_TIMEOUT:
                # Repeating it shows whether a quiet connection is still alive.
                self._quiet = 0.0
                self._driver.autocommit = True
                self._driver.execute(self._listen, prepare=False)
                return True
            self._quiet += seconds
            return bool(list(self._driver.notifies(timeout=seconds, stop_after=1)))
        except psycopg.Error as error:
            raise StorageError(f"The connection that listens for new jobs failed: {error}") from error

    def close(self) -> None:
        self._driver.close()
        self._connection.invalidate()
