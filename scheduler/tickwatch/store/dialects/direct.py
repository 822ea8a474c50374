"""Run statements on psycopg's own cursor. Going through SQLAlchemy makes a small one take a third longer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.exc import DBAPIError

from tickwatch.store.dialects.tx import Row


@contextmanager
def using_driver(connection: Connection) -> Iterator[None]:
    """Wrap the driver's errors as SQLAlchemy would, and drop the connection unless the server only refused."""
    try:
        yield
    except BaseException as error:
        driver: Any = connection.connection.driver_connection
        from_driver = isinstance(error, connection.dialect.loaded_dbapi.Error)
        if not from_driver or driver.info.transaction_status.name not in ("IDLE", "INERROR"):
            connection.invalidate()
        if from_driver and isinstance(error, Exception):
            raise DBAPIError.instance(None, None, error, connection.dialect.loaded_dbapi.Error) from error
        raise


class DirectStatement:
    def __init__(self, statement: Any) -> None:
        from psycopg import RawCursor

        self._cursor_class = RawCursor
        # With the server's own placeholders ($1, $2), psycopg need not parse a long statement again for each run.
        dialect = PGDialect_psycopg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
        compiled = statement.compile(dialect=dialect)
        self._sql = compiled.string
        binds = [compiled.binds[name] for name in compiled.positiontup]
        self._defaults = [(bind.key.removesuffix("_"), bind.value) for bind in binds]
        self._computed = [(at, bind.callable) for at, bind in enumerate(binds) if bind.callable]
        encoders = enumerate(bind.type.bind_processor(dialect) for bind in binds)
        self._encoders = [(at, encode) for at, encode in encoders if encode]

    def run(self, connection: Connection, values: dict[str, Any]) -> list[Row]:
        """Take the values of the parameters that `param` made."""
        given = [values.get(name, default) for name, default in self._defaults]
        for at, compute in self._computed:
            given[at] = compute()
        for at, encode in self._encoders:
            given[at] = encode(given[at])
        try:
            # Each statement has a cursor of its own, because psycopg reuses its adapters while the SQL stays the same.
            cursor: Any = connection.info.get(self)
            if cursor is None:
                driver: Any = connection.connection.driver_connection
                cursor = connection.info[self] = self._cursor_class(driver)
            cursor.execute(self._sql, given, prepare=True, binary=True)
            return [] if cursor.rownumber is None else cursor.fetchall()
        except BaseException:
            with using_driver(connection):
                raise


class DirectRunner:
    """Compiles each statement once for all the connections of an engine."""

    def __init__(self) -> None:
        self._compiled: dict[object, DirectStatement] = {}

    def __call__(self, connection: Connection, statement: object, values: dict[str, Any]) -> list[Row]:
        if (direct := self._compiled.get(statement)) is None:
            direct = self._compiled[statement] = DirectStatement(statement)
        return direct.run(connection, values)
