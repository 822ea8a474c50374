"""PostgreSQL, directly or behind a pooler in transaction mode."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    Connection,
    Double,
    Engine,
    Executable,
    Table,
    Text,
    any_,
    bindparam,
    cast,
    create_engine,
    event,
    func,
    literal_column,
    select,
    text,
)
from sqlalchemy.dialects.postgresql import REGCLASS, insert

from tickwatch.store.dialects.arrays import integers, texts
from tickwatch.store.dialects.base import (
    CONNECT_TIMEOUT,
    LOCK_TIMEOUT,
    NETWORK_TIMEOUT,
    UPGRADE_IDLE_TIMEOUT,
    Line,
    Mode,
    Query,
    may_notify,
    transaction,
)
from tickwatch.store.dialects.direct import DirectRunner, using_driver
from tickwatch.store.dialects.postgres_connection import bounded_connection_class, is_pooled
from tickwatch.store.dialects.postgres_queue import PostgresQueue
from tickwatch.store.dialects.tx import RUN_DIRECTLY
from tickwatch.store.dialects.watchers import Listener, Poller

_TYPES = {BigInteger: "bigint", Double: "float8", Text: 'text COLLATE "C"', Line: 'text COLLATE "C"'}
_DEADLOCK, _SERIALIZATION_FAILURE, _LOCK_NOT_AVAILABLE = "40P01", "40001", "55P03"
# The classes of a value that is over a limit, and of an exception that a trigger raised.
_ABOUT_VALUES = ("54", "P0")

# A queue goes from empty to huge faster than statistics follow, and a plan that suits an empty table is quadratic on
# a full one. These settings leave the planner only ordered index scans and hash joins.
_ALWAYS = {
    "jit": "off",
    "enable_seqscan": "off",
    # A count of the backlog must not take the cores that jobs need.
    "max_parallel_workers_per_gather": "0",
    # Frees the row locks of a process that froze in mid-transaction.
    "idle_in_transaction_session_timeout": "5s",
    "lock_timeout": f"{LOCK_TIMEOUT}s",
}
_METHODS = ("enable_bitmapscan", "enable_sort", "enable_nestloop", "enable_mergejoin")
# The queue's statements keep one plan: planning a small batch anew would take longer than running it.
_FOR_QUEUE = _ALWAYS | dict.fromkeys(_METHODS, "off") | {"plan_cache_mode": "force_generic_plan"}
# Other reads are rare enough to be planned each time, for the tables as they are then.
_FOR_READS = _ALWAYS | dict.fromkeys(_METHODS, "on") | {"plan_cache_mode": "force_custom_plan"}
_FOR_UPGRADE = _FOR_READS | {
    "enable_seqscan": "on",
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": f"{UPGRADE_IDLE_TIMEOUT}s",
    # Just over the second after which the server cancels an autovacuum that is in the way.
    "lock_timeout": "1200ms",
}


def _setting(values: Mapping[str, str], local: bool) -> str:
    return "SELECT " + ", ".join(f"set_config('{name}', '{value}', {local})" for name, value in values.items())


_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_BEGIN_READ, _BEGIN_QUEUE = (f"{_BEGIN}; {_setting(values, True)}" for values in (_FOR_READS, _FOR_QUEUE))
_FOR_SESSION = _setting(_FOR_QUEUE | {"default_transaction_isolation": "read committed"}, False)
# The errors are ignored because PostgreSQL has lz4 only from version 14, and only if it was built with it.
_PREFER_LZ4 = """DO $$ BEGIN
    EXECUTE 'ALTER TABLE {table} ALTER args SET COMPRESSION lz4, ALTER log SET COMPRESSION lz4';
EXCEPTION WHEN syntax_error OR feature_not_supported THEN NULL; END $$"""


class Postgres(PostgresQueue):
    extra = "postgres"
    driver = "postgresql+psycopg"
    writes_ahead = True
    now = literal_column("(date_part('epoch', statement_timestamp()) * 1000000)::bigint", BigInteger)

    def create_engine(self, network_timeout: int | None = None, **options: Any) -> Engine:
        engine = create_engine(self.url, use_native_hstore=False, **options)
        runner = DirectRunner()

        @event.listens_for(engine, "do_connect")
        def connect(_: object, record: Any, args: Sequence[Any], settings: dict[str, Any]) -> Any:
            connection = _connect(args, settings, record.info, network_timeout)
            record.info[RUN_DIRECTLY] = runner
            return connection

        return engine

    def begin(self, connection: Connection, mode: Mode) -> Sequence[str]:
        if mode == "read":
            return (_BEGIN_READ,)
        # A session that is not ours alone gets the settings with each transaction.
        if mode != "plain" and "own_session" not in connection.info:
            return (_BEGIN_QUEUE,)
        return (_BEGIN,) if mode == "write" else ()

    def start(self, connection: Connection, statements: Sequence[str]) -> None:
        if RUN_DIRECTLY not in connection.info:
            super().start(connection, statements)
            return
        # SQLAlchemy commits only a transaction that it knows of.
        connection.begin()
        with using_driver(connection):
            for statement in statements:
                connection.connection.execute(statement, prepare=False)

    def is_contention(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) in (_DEADLOCK, _SERIALIZATION_FAILURE)

    def is_about_values(self, error: BaseException) -> bool:
        return (getattr(error, "sqlstate", None) or "").startswith(_ABOUT_VALUES)

    def last_id(self, connection: Connection, table: Table) -> int:
        return connection.scalar(select(func.pg_sequence_last_value(_sequence(table)))) or 0

    def skip_ids(self, connection: Connection, table: Table, highest: int) -> None:
        sequence = _sequence(table)
        connection.execute(select(func.setval(sequence, func.greatest(func.nextval(sequence), highest))))

    @contextmanager
    def without_waiting(self, connection: Connection, wanted: Query) -> Iterator[None]:
        connection.exec_driver_sql("SET LOCAL lock_timeout = '10ms'")
        yield
        # The commit waits its turn to notify.
        connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}s'")

    def watch(self, engine: Engine, app: str) -> Poller:
        with engine.connect() as connection, using_driver(connection):
            pooled = is_pooled(connection.connection.driver_connection)
        # Behind a pooler LISTEN would stay with the backend, and send its notifications to whoever uses that next.
        return Poller() if pooled else Listener(engine, self._channel(app))

    def notification(self, app: str, lane: ColumnElement[str] | None = None) -> ColumnElement[Any]:
        # As a subquery it runs once, however many rows the statement returns.
        channel = literal_column(f"'{self._channel(app)}'", Text)
        notify = cast(func.pg_notify(channel, literal_column("''") if lane is None else lane), Text)
        return select(notify).where(bindparam("notify_", type_=Boolean, callable_=may_notify.get)).scalar_subquery()

    def among_names(self, target: ColumnElement[str]) -> ColumnElement[bool]:
        return target == any_(texts("names"))

    def among(self, target: ColumnElement[int], name: str = "ids") -> ColumnElement[bool]:
        return target == any_(integers(name))

    def lines(self) -> ColumnElement[str]:
        return func.unnest(texts("lines")).column_valued("line")

    def after_create(self) -> Sequence[Executable]:
        return [
            # Every job leaves dead rows at the head of the index that claims read, however large the table is.
            text(f"ALTER TABLE {self.prefix}jobs SET (autovacuum_vacuum_scale_factor = 0.01)"),
            # A claim adds a second entry for each job, which would otherwise split every page.
            text(f"ALTER INDEX {self.prefix}jobs_pkey SET (fillfactor = 45)"),
            # The default method takes ten times as long as all else that a job with large arguments costs.
            *(text(_PREFER_LZ4.format(table=self.prefix + table)) for table in ("jobs", "history")),
        ]

    @contextmanager
    def schema_lock(self, connection: Connection) -> Iterator[None]:
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(self.prefix.encode()))))
        yield

    @contextmanager
    def upgrade_lock(self, connection: Connection) -> Iterator[bool]:
        # The lock and the settings belong to a transaction, because a pooler keeps nothing from one to the next.
        with transaction(connection, _BEGIN, _setting(_FOR_UPGRADE, True)):
            key = zlib.crc32(f"{self.prefix} upgrade".encode())
            yield bool(connection.scalar(select(func.pg_try_advisory_xact_lock(key))))

    def upgrade_step(self, connection: Connection) -> AbstractContextManager[None]:
        return transaction(connection, "SAVEPOINT step", commit="RELEASE step", rollback="ROLLBACK TO step")

    def is_lock_timeout(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) in (_DEADLOCK, _LOCK_NOT_AVAILABLE)

    def _channel(self, app: str) -> str:
        return f"{self.prefix}{zlib.crc32(app.encode()):08x}"

    def _rows_sql(self, name: str, types: Mapping[str, Any]) -> str:
        columns = ", ".join(f'"{key}" {_TYPES[kind]}' for key, kind in types.items())
        return f"SELECT * FROM json_to_recordset(CAST({name} AS json)) AS r({columns})"

    def _insert(self, table: Table) -> Any:
        return insert(table)


def _sequence(table: Table) -> ColumnElement[Any]:
    return cast(func.pg_get_serial_sequence(table.name, "id"), REGCLASS)


def _connect(args: Sequence[Any], settings: dict[str, Any], info: dict[str, Any], network_timeout: int | None) -> Any:
    defaults = {"connect_timeout": CONNECT_TIMEOUT, "fallback_application_name": "tickwatch", "client_encoding": "utf8"}
    kind = bounded_connection_class(network_timeout or NETWORK_TIMEOUT)
    connection = kind.connect(*args, **defaults | settings, autocommit=True)
    # A pooler may not carry prepared statements between transactions.
    if is_pooled(connection):
        connection.prepare_threshold = None
    else:
        connection.execute(_FOR_SESSION)
        connection.prepare_threshold = 1
        info["own_session"] = True
    return connection
