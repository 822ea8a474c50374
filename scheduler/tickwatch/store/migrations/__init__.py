"""Create the tables, and refuse those of a newer Tickwatch."""

import uuid

import sqlalchemy
from sqlalchemy import Connection, insert, literal, select

from tickwatch.errors import SchemaError
from tickwatch.store.dialects.base import Dialect
from tickwatch.store.schema import VERSION, Tables


def read_identity(connection: Connection, tables: Tables) -> str | None:
    """Return the random name of these tables, or None if they have not been made."""
    if not sqlalchemy.inspect(connection).has_table(tables.version.name):
        return None
    row = connection.execute(select(tables.version)).first()
    if row and row.version > VERSION:
        raise SchemaError(
            f"The database has schema version {row.version}, and this Tickwatch knows only {VERSION}. "
            "Upgrade Tickwatch. Nothing was changed."
        )
    return row.identity if row else None


def inspect(connection: Connection, tables: Tables, app: str) -> str | None:
    """Return the identity if there is nothing to create for this app."""
    identity = read_identity(connection, tables)
    known = identity and connection.scalar(select(tables.apps.c.app).where(tables.apps.c.app == app))
    return identity if known else None


def create(connection: Connection, tables: Tables, dialect: Dialect, app: str) -> str:
    with dialect.schema_lock(connection):
        identity = read_identity(connection, tables)
        if identity is None:
            # MySQL commits each of these alone, so an earlier try may have got part of the way.
            tables.metadata.create_all(connection)
            for table in tables.metadata.tables.values():
                for index in table.indexes:
                    index.create(connection, checkfirst=True)
            for statement in dialect.after_create():
                connection.execute(statement)
            identity = uuid.uuid4().hex
            connection.execute(insert(tables.version).values(version=VERSION, identity=identity))
        connection.execute(dialect.upsert(tables.apps, select(literal(app).label("app"), literal(0).label("revision"))))
    return identity
