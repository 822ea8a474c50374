"""Create the tables, upgrade those of an older Tickwatch, and refuse those of a newer one.

`upgrade`, `steps` and `versions` import Alembic, which is slow, so they are imported only when there is work for them.
"""

import uuid

import sqlalchemy
from sqlalchemy import Connection, insert, literal, select

from tickwatch.errors import SchemaError
from tickwatch.store import schema
from tickwatch.store.dialects.base import Dialect
from tickwatch.store.migrations.state import State, read_state
from tickwatch.store.schema import Tables


def has_app(connection: Connection, tables: Tables, app: str) -> bool:
    return connection.scalar(select(tables.apps.c.app).where(tables.apps.c.app == app)) is not None


def create(connection: Connection, tables: Tables, dialect: Dialect, app: str) -> State:
    """Create the tables and the app's row, where they are missing."""
    with dialect.schema_lock(connection):
        state = read_state(connection, tables) or _create_tables(connection, tables, dialect)
        if state.is_current:
            row = select(literal(app).label("app"), literal(0).label("revision"))
            connection.execute(dialect.upsert(tables.apps, row))
    return state


def _create_tables(connection: Connection, tables: Tables, dialect: Dialect) -> State:
    # MySQL commits each of these alone, so an earlier try may have got part of the way.
    _refuse_other_tables(connection, tables)
    tables.metadata.create_all(connection)
    for table in tables.metadata.tables.values():
        for index in table.indexes:
            index.create(connection, checkfirst=True)
    for statement in dialect.after_create():
        connection.execute(statement)
    state = State(schema.VERSION, uuid.uuid4().hex)
    connection.execute(insert(tables.version).values(version=state.version, identity=state.identity))
    return state


def _refuse_other_tables(connection: Connection, tables: Tables) -> None:
    """Keep tables that another version left half made from being marked as current."""
    inspector = sqlalchemy.inspect(connection)
    for name in sorted(tables.metadata.tables.keys() & inspector.get_table_names()):
        found = {column["name"] for column in inspector.get_columns(name)}
        if found != {column.name for column in tables.metadata.tables[name].c}:
            raise SchemaError(
                f"The table {name} was not made by this Tickwatch, and {tables.version.name} gives no version. "
                f"Drop the {tables.prefix}* tables if they are empty, or choose another table_prefix."
            )
