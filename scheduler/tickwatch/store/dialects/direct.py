"""Run statements on psycopg's own cursor. Going through SQLAlchemy makes a small one take a third longer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection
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
        if from_driver:
            raise DBAPIError(None, None, error) from error
        raise


class DirectStatement:
    def __init__(self, statement: Any, connection: Connection) -> None:
        compiled = statement.compile(connection)
        self._sql = compiled.string
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        self._fixed = {name: bind.value for name, bind in binds.items()}
        self._computed = {name: bind.callable for name, bind in binds.items() if bind.callable}
        encoders = {name: bind.type.bind_processor(connection.dialect) for name, bind in binds.items()}
        self._encoders = {name: encode for name, encode in encoders.items() if encode}

    def run(self, connection: Connection, values: dict[str, Any]) -> list[Row]:
        """Take the values of the parameters that `param` made."""
        given = self._fixed | {name + "_": value for name, value in values.items()}
        for name, compute in self._computed.items():
            given[name] = compute()
        for name, encode in self._encoders.items():
            given[name] = encode(given[name])
        try:
            # Each statement has a cursor of its own, because psycopg reuses its adapters while the SQL stays the same.
            cursor: Any = connection.info.get(self)
            if cursor is None:
                cursor = connection.info[self] = connection.connection.cursor()
            cursor.execute(self._sql, given, prepare=True)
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
            direct = self._compiled[statement] = DirectStatement(statement, connection)
        return direct.run(connection, values)
