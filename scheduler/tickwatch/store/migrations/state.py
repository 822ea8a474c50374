"""The one row that says which schema version the tables have."""

from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import sqlalchemy
from sqlalchemy import Connection, Executable, Table, select, update

from tickwatch.errors import SchemaError
from tickwatch.store import schema
from tickwatch.store.schema import Tables


class Progress(NamedTuple):
    """The next step of an unfinished migration and, in a backfill, the last key that is done."""

    step: int
    after: Any = None


class State(NamedTuple):
    # A migration raises this with its first step, so that older processes stop before the other steps run.
    version: int
    # A random name, which tells these tables from those of any other database.
    identity: str
    progress: Progress | None = None

    @property
    def complete_version(self) -> int:
        return self.version - 1 if self.progress else self.version

    @property
    def is_current(self) -> bool:
        return self.complete_version == schema.VERSION


def read_state(connection: Connection, tables: Tables) -> State | None:
    """Return None if the tables have not been made, and refuse those of a newer Tickwatch."""
    if not sqlalchemy.inspect(connection).has_table(tables.version.name):
        return None
    state = read_version(connection, tables)
    # Version 1 has no column for progress.
    if state and state.version > 1 and (progress := connection.scalar(_select(tables.version, "progress"))):
        return state._replace(progress=Progress(*msgspec.json.decode(progress)))
    return state


def read_version(connection: Connection, tables: Tables) -> State | None:
    """Read only the columns that every version has, and refuse a version that is newer than ours."""
    row = connection.execute(_select(tables.version, "version", "identity")).first()
    if row and row.version > schema.VERSION:
        raise SchemaError(
            f"The database has schema version {row.version}, and this Tickwatch knows only {schema.VERSION}. "
            "Upgrade Tickwatch and restart this process. Nothing was changed."
        )
    return State(*row) if row else None


def write_state(connection: Connection, tables: Tables, state: State) -> None:
    progress = state.progress and msgspec.json.encode(state.progress).decode()
    connection.execute(update(tables.version).values(version=state.version, progress=progress))


@lru_cache(64)
def _select(table: Table, *columns: str) -> Executable:
    return select(*(table.c[name] for name in columns))
