"""Run statements on a connection."""

from typing import Any

from sqlalchemy import Connection, CursorResult, Executable

Row = tuple[Any, ...]

# A dialect may leave a function under this key in a connection's `info`, which `Tx.rows` then runs statements with.
RUN_DIRECTLY = "tickwatch_run_directly"


class Tx:
    """Runs statements whose parameters were made by `param`."""

    def __init__(self, connection: Connection, borrowed: bool = False) -> None:
        self.connection = connection
        # At MySQL's default isolation level, which only a caller's transaction has, INSERT ... SELECT locks the rows
        # that it reads until the commit.
        self.inserts_lock_reads = borrowed and connection.dialect.name in ("mysql", "mariadb")

    def __call__(self, statement: Executable, /, **values: Any) -> CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, {name + "_": value for name, value in values.items()})

    def rows(self, statement: Executable, /, **values: Any) -> list[Row]:
        """Run a statement in the quickest way, and return its rows, if any, as plain tuples.

        The statement may be kept for as long as the repository lives, so it must be one that is built only once.
        """
        if run := self.connection.info.get(RUN_DIRECTLY):
            found: list[Row] = run(self.connection, statement, values)
            return found
        result = self(statement, **values)
        return list(map(tuple, result.all())) if result.returns_rows else []
