"""MySQL 8 and MariaDB 10.6 or later."""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    CursorResult,
    Double,
    Engine,
    Executable,
    Insert,
    Table,
    Text,
    bindparam,
    create_engine,
    event,
    func,
    literal_column,
    select,
    text,
)
from sqlalchemy.dialects.mysql import insert
from sqlalchemy.types import UserDefinedType

from tickwatch.errors import StorageError
from tickwatch.store.dialects.base import (
    CONNECT_TIMEOUT,
    LOCK_TIMEOUT,
    NETWORK_TIMEOUT,
    UPGRADE_IDLE_TIMEOUT,
    JsonParameter,
    Line,
    Merge,
    Query,
    T,
    param,
    transaction,
)
from tickwatch.store.dialects.mysql_tls import tls_arguments
from tickwatch.store.dialects.queue import InLine, Inserter, QueueDialect, Values
from tickwatch.store.dialects.tx import Row, Tx
from tickwatch.store.dialects.watchers import Poller
from tickwatch.store.schema import AFTER_SEPARATOR, READY, SEPARATOR, phase

_TEXT = "LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
_TYPES = {BigInteger: "BIGINT", Double: "DOUBLE", Text: _TEXT, Line: _TEXT}
_LOCK_WAIT_TIMEOUT, _DEADLOCK, _LOCK_NOWAIT = 1205, 1213, 3572
# A packet that is too large, a trigger's SIGNAL, and a failed CHECK on MySQL and on MariaDB.
_ABOUT_VALUES = (1153, 1644, 3819, 4025)
# Only MariaDB reads the comment. Its first setting frees the row locks of a process that froze in mid-transaction.
# The second keeps it from turning a long list of ids into a table, which it may then join by scanning the jobs.
_FOR_SESSION = (
    f"SET autocommit=1, lock_wait_timeout={LOCK_TIMEOUT}, innodb_lock_wait_timeout={LOCK_TIMEOUT}"
    " /*M! , idle_transaction_timeout=5, in_predicate_conversion_threshold=0 */"
)
_FOR_UPGRADE = (
    f"SET lock_wait_timeout=1, innodb_lock_wait_timeout=1, wait_timeout={UPGRADE_IDLE_TIMEOUT}"
    f" /*M! , idle_transaction_timeout={UPGRADE_IDLE_TIMEOUT}, max_statement_time=0 */"
)


class _IntegerList(UserDefinedType[Iterable[int]]):
    """Written into the statement in one go. An expanding parameter costs several Python calls for each item."""

    cache_ok = True

    def literal_processor(self, dialect: object) -> Callable[[Any], str]:
        return lambda numbers: f"({','.join(map(str, map(int, numbers))) or 'NULL'})"


class MySQL(QueueDialect):
    extra = "mysql"
    driver = "mysql+pymysql"
    # The default level also locks the gaps between rows, which makes producers and workers deadlock.
    begin_write = ("SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "START TRANSACTION")
    partial_indexes = False
    insert_mode = "write"
    locks_past_range = True
    now = literal_column("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))", BigInteger)

    def create_engine(self, network_timeout: int | None = None, **options: Any) -> Engine:
        settings = {
            "connect_timeout": CONNECT_TIMEOUT,
            "read_timeout": network_timeout or NETWORK_TIMEOUT,
            "write_timeout": NETWORK_TIMEOUT,
            "charset": "utf8mb4",
        }
        url = self.url.difference_update_query([name for name in self.url.query if name.startswith("ssl")])
        engine = create_engine(url, connect_args=settings | tls_arguments(self.url.query), **options)
        # PyMySQL's `init_command` is left to the URL.
        event.listen(engine, "connect", lambda connection, _: connection.query(_FOR_SESSION))
        return engine

    def is_contention(self, error: BaseException) -> bool:
        return _code(error) in (_LOCK_WAIT_TIMEOUT, _DEADLOCK)

    def is_lock_timeout(self, error: BaseException) -> bool:
        return self.is_contention(error) or _code(error) == _LOCK_NOWAIT

    def is_about_values(self, error: BaseException) -> bool:
        return _code(error) in _ABOUT_VALUES

    def last_id(self, connection: Connection, table: Table) -> int:
        # MySQL answers from a day-old cache if information_schema is asked.
        definition = connection.exec_driver_sql(f"SHOW CREATE TABLE {table.name}").one()[1]
        return int(found[1]) - 1 if (found := re.search(r" AUTO_INCREMENT=(\d+)", definition)) else 0

    def skip_ids(self, connection: Connection, table: Table, highest: int) -> None:
        # The counter outlasts a rollback. Unlike ALTER TABLE, this waits for no other transaction.
        with transaction(connection, "SAVEPOINT ids", commit="ROLLBACK TO ids", rollback="ROLLBACK TO ids"):
            connection.exec_driver_sql(f"INSERT IGNORE INTO {table.name} (id) VALUES ({highest:d})")

    @contextmanager
    def without_waiting(self, connection: Connection, wanted: Query) -> Iterator[None]:
        # An insert waits for at least a second. A locking read meets uncommitted rows too, and need not wait.
        connection.execute(wanted.with_for_update(read=True, nowait=True)).close()
        yield

    def watch(self, engine: Engine, app: str) -> Poller:
        return Poller()

    def among(self, target: ColumnElement[int], name: str = "ids") -> ColumnElement[bool]:
        return target.bool_op("IN")(bindparam(name + "_", type_=_IntegerList, literal_execute=True))

    def packed(self, query: Query) -> Executable:
        # Each row comes as one JSON value, because PyMySQL parses every field in Python.
        return query.with_only_columns(func.json_array(*query.selected_columns), maintain_column_froms=True)

    def unpack(self, result: CursorResult[*tuple[Any, ...]], kind: type[T]) -> T:
        with result:
            rows = ",".join([row for (row,) in result.cursor.fetchall()])
        return msgspec.json.decode(f"[{rows}]", type=kind, strict=False)

    def lines(self) -> ColumnElement[str]:
        table = text(f"SELECT * FROM JSON_TABLE(:lines_, '$[*]' COLUMNS (line {_TYPES[Text]} PATH '$')) AS r")
        return table.bindparams(param("lines", JsonParameter)).columns(line=Text).subquery().c.line

    @contextmanager
    def schema_lock(self, connection: Connection) -> Iterator[None]:
        name = func.sha2(func.concat(func.database(), self.prefix), 224)
        if not connection.scalar(select(func.get_lock(name, LOCK_TIMEOUT))):
            raise StorageError("Another process has been creating Tickwatch's tables for too long.")
        try:
            yield
        finally:
            connection.execute(select(func.release_lock(name)))

    @contextmanager
    def upgrade_lock(self, connection: Connection) -> Iterator[bool]:
        # The server keeps a killed process's lock until its statement has ended, so no step ever runs twice at once.
        connection.exec_driver_sql(_FOR_UPGRADE)
        name = func.sha2(func.concat(func.database(), " ", self.prefix), 224)
        locked = bool(connection.scalar(select(func.get_lock(name, 0))))
        try:
            yield locked
        finally:
            if locked and not connection.invalidated:
                connection.execute(select(func.release_lock(name)))

    def inserter(self, statement: Insert, columns: Sequence[Any], notification: ColumnElement[Any] | None) -> Inserter:
        j = statement.table.c
        select_new = select(*columns).where(j.id >= param("first"), j.token == param("token")).order_by(j.id)

        def run(tx: Tx, values: Values) -> list[Row]:
            # MySQL has no RETURNING. A first token may be any number, so a random one serves to find the new rows.
            token = secrets.randbits(52)
            return tx.rows(select_new, token=token, first=tx(statement, token=token, **values).lastrowid)

        return run

    def lane_reader(
        self, jobs: Table, app: str, summary: Query, head: Query, in_line: InLine
    ) -> Callable[[Tx], tuple[Row, list[Row]]]:
        j = jobs.c
        ours = (j.phase == phase(READY), j.lane > app + SEPARATOR, j.lane < app + AFTER_SEPARATOR)
        # MySQL skips from one lane to the next by itself when it groups by the start of an index.
        lanes = select(j.lane).where(*ours).group_by(j.phase, j.lane)
        first = in_line(head, jobs, param("lane", Text)).limit(1)
        return lambda tx: (
            tx.rows(summary)[0],
            [row for (lane,) in tx.rows(lanes) for row in tx.rows(first, lane=lane)],
        )

    def _on_conflict(self, statement: Any, table: Table, merge: Merge | None) -> Any:
        if merge is None:
            return statement.prefix_with("IGNORE")
        return statement.on_duplicate_key_update(merge(statement.inserted))

    def _rows_sql(self, name: str, types: Mapping[str, Any]) -> str:
        columns = ", ".join(f"`{key}` {_TYPES[kind]} PATH '$.{key}'" for key, kind in types.items())
        return f"SELECT * FROM JSON_TABLE({name}, '$[*]' COLUMNS ({columns})) AS r"

    def _insert(self, table: Table) -> Any:
        return insert(table)


def _code(error: BaseException) -> object:
    return error.args[0] if error.args else None
