"""Run the statements that a few jobs wait for on psycopg's own cursor, which spares each a third of its time."""

from typing import Any

from sqlalchemy import ClauseElement, Engine, PoolProxiedConnection


class DirectStatement:
    def __init__(self, statement: ClauseElement, engine: Engine) -> None:
        compiled: Any = statement.compile(engine)
        self._sql = compiled.string
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        self._fixed = {name: bind.value for name, bind in binds.items()}
        self._computed = {name: bind.callable for name, bind in binds.items() if bind.callable}
        encoders = {name: bind.type.bind_processor(engine.dialect) for name, bind in binds.items()}
        self._encoders = {name: encode for name, encode in encoders.items() if encode}

    def run(self, connection: PoolProxiedConnection, values: dict[str, Any]) -> list[tuple[Any, ...]]:
        """Take the values of the parameters that `param` made."""
        given = self._fixed | {name + "_": value for name, value in values.items()}
        for name, compute in self._computed.items():
            given[name] = compute()
        for name, encode in self._encoders.items():
            given[name] = encode(given[name])
        # A cursor that repeats its statement keeps its adapters.
        if self not in connection.info:
            connection.info[self] = connection.cursor()
        rows: list[tuple[Any, ...]] = connection.info[self].execute(self._sql, given, prepare=True).fetchall()
        return rows
