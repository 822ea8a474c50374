"""MySQL 8 and MariaDB 10.6 or later."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Double,
    Engine,
    Insert,
    Table,
    Text,
    bindparam,
    create_engine,
    func,
    literal_column,
    select,
    text,
)
from sqlalchemy.dialects.mysql import insert

from tickwatch.errors import StorageError
from tickwatch.store.dialects.base import (
    CONNECT_TIMEOUT,
    NETWORK_TIMEOUT,
    UPGRADE_IDLE_TIMEOUT,
    JsonParameter,
    Line,
    Merge,
    Query,
    param,
)
from tickwatch.store.dialects.queue import InLine, Inserter, QueueDialect, Values
from tickwatch.store.dialects.tx import Row, Tx
from tickwatch.store.dialects.watchers import Poller
from tickwatch.store.schema import AFTER_SEPARATOR, READY, SEPARATOR, phase

_TEXT = "LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
_TYPES = {BigInteger: "BIGINT", Double: "DOUBLE", Text: _TEXT, Line: _TEXT}
_LOCK_WAIT_TIMEOUT, _DEADLOCK = 1205, 1213
_FOR_UPGRADE = (
    f"SET lock_wait_timeout=1, innodb_lock_wait_timeout=1, wait_timeout={UPGRADE_IDLE_TIMEOUT}"
    f" /*M! , idle_transaction_timeout={UPGRADE_IDLE_TIMEOUT}, max_statement_time=0 */"
)


class MySQL(QueueDialect):
    extra = "mysql"
    driver = "mysql+pymysql"
    # The default level also locks the gaps between rows, which makes producers and workers deadlock.
    begin_write = ("SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "START TRANSACTION")
    partial_indexes = False
    insert_mode = "write"
    now = literal_column("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))", BigInteger)

    def create_engine(self, network_timeout: int | None = None, **options: Any) -> Engine:
        settings = {
            "connect_timeout": CONNECT_TIMEOUT,
            "read_timeout": network_timeout or NETWORK_TIMEOUT,
            "write_timeout": NETWORK_TIMEOUT,
            "charset": "utf8mb4",
            # Frees the row locks of a process that froze in mid-transaction. Only MariaDB reads the comment.
            "init_command": "SET autocommit=1 /*M! , idle_transaction_timeout=5 */",
        }
        return create_engine(self.url, connect_args=settings, **options)

    def is_contention(self, error: BaseException) -> bool:
        return error.args[:1] in ((_LOCK_WAIT_TIMEOUT,), (_DEADLOCK,))

    def watch(self, engine: Engine, app: str) -> Poller:
        return Poller()

    def among(self, target: ColumnElement[int], name: str = "ids") -> ColumnElement[bool]:
        return target.in_(bindparam(name + "_", expanding=True))

    def lines(self) -> ColumnElement[str]:
        table = text(f"SELECT * FROM JSON_TABLE(:lines_, '$[*]' COLUMNS (line {_TYPES[Text]} PATH '$')) AS r")
        return table.bindparams(param("lines", JsonParameter)).columns(line=Text).subquery().c.line

    @contextmanager
    def schema_lock(self, connection: Connection) -> Iterator[None]:
        name = func.md5(func.concat(func.database(), self.prefix))
        if not connection.scalar(select(func.get_lock(name, NETWORK_TIMEOUT - 5))):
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
