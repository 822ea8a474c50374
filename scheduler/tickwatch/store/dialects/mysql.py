"""MySQL 8 and MariaDB 10.6 or later."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Double,
    Engine,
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
    Dialect,
    JsonParameter,
    Merge,
    param,
)
from tickwatch.store.dialects.watchers import Poller

_TYPES = {BigInteger: "BIGINT", Double: "DOUBLE", Text: "LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"}
_LOCK_WAIT_TIMEOUT, _DEADLOCK = 1205, 1213
_FOR_UPGRADE = (
    f"SET lock_wait_timeout=1, innodb_lock_wait_timeout=1, wait_timeout={UPGRADE_IDLE_TIMEOUT}"
    f" /*M! , idle_transaction_timeout={UPGRADE_IDLE_TIMEOUT}, max_statement_time=0 */"
)


class MySQL(Dialect):
    extra = "mysql"
    driver = "mysql+pymysql"
    # The default level also locks the gaps between rows, which makes producers and workers deadlock.
    begin_write = ("SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "START TRANSACTION")
    partial_indexes = False
    returning = False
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

    def _on_conflict(self, statement: Any, table: Table, merge: Merge | None) -> Any:
        if merge is None:
            return statement.prefix_with("IGNORE")
        return statement.on_duplicate_key_update(merge(statement.inserted))

    def _rows_sql(self, name: str, types: Mapping[str, Any]) -> str:
        columns = ", ".join(f"`{key}` {_TYPES[kind]} PATH '$.{key}'" for key, kind in types.items())
        return f"SELECT * FROM JSON_TABLE({name}, '$[*]' COLUMNS ({columns})) AS r"

    def _insert(self, table: Table) -> Any:
        return insert(table)
