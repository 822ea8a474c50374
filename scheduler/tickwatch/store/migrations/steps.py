"""The kinds of step that a migration is made of.

Steps name tables and indexes without the prefix, and take new definitions from `schema.Tables`. MySQL commits a change
to the schema before the progress can be recorded, so each such step first looks whether its work is done.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy
from alembic.migration import MigrationContext
from alembic.operations import Operations, ops
from sqlalchemy import ColumnElement, Connection, Table, func, select, true

from tickwatch.store.dialects.base import Dialect
from tickwatch.store.schema import Tables


class Target:
    """The database that a step changes."""

    def __init__(self, connection: Connection, tables: Tables, dialect: Dialect) -> None:
        self.connection = connection
        self.tables = tables
        self.dialect = dialect
        self.operations = Operations(MigrationContext.configure(connection))

    def name(self, name: str) -> str:
        return self.tables.prefix + name

    def definition(self, table: str) -> Table:
        return self.tables.metadata.tables[self.name(table)]

    def has_table(self, table: str) -> bool:
        return sqlalchemy.inspect(self.connection).has_table(self.name(table))

    def has_index(self, table: str, index: str) -> bool:
        return sqlalchemy.inspect(self.connection).has_index(self.name(table), self.name(index))

    def columns(self, table: str) -> dict[str, Any]:
        return {column["name"]: column for column in sqlalchemy.inspect(self.connection).get_columns(self.name(table))}


class Step(ABC):
    @abstractmethod
    def apply(self, target: Target, after: Any) -> Any:
        """Do the work and return None, or do a part and return the JSON value that the next call gets as `after`."""


@dataclass
class AddColumn(Step):
    """The column must allow NULL or have a `server_default`, since older producers leave it out."""

    table: str
    column: str

    def apply(self, target: Target, after: None) -> None:
        if self.column not in target.columns(self.table):
            target.operations.add_column(target.name(self.table), target.definition(self.table).c[self.column])


@dataclass
class RenameColumn(Step):
    table: str
    old: str
    new: str

    def apply(self, target: Target, after: None) -> None:
        if column := target.columns(self.table).get(self.old):
            target.operations.alter_column(
                target.name(self.table),
                self.old,
                new_column_name=self.new,
                # MySQL defines the column anew.
                existing_type=column["type"],
                existing_nullable=column["nullable"],
                existing_server_default=column["default"] and sqlalchemy.text(column["default"]),
            )


@dataclass
class DropColumn(Step):
    table: str
    column: str

    def apply(self, target: Target, after: None) -> None:
        if self.column in target.columns(self.table):
            target.operations.drop_column(target.name(self.table), self.column)


@dataclass
class CreateIndex(Step):
    """Does nothing on a database for which the schema leaves this index out."""

    table: str
    index: str

    def apply(self, target: Target, after: None) -> None:
        for index in target.definition(self.table).indexes:
            if index.name == target.name(self.index) and not target.has_index(self.table, self.index):
                target.operations.invoke(ops.CreateIndexOp.from_index(index))


@dataclass
class DropIndex(Step):
    table: str
    index: str

    def apply(self, target: Target, after: None) -> None:
        if target.has_index(self.table, self.index):
            target.operations.drop_index(target.name(self.index), target.name(self.table))


@dataclass
class CreateTable(Step):
    """Creates the table's indexes too."""

    table: str

    def apply(self, target: Target, after: None) -> None:
        table = target.definition(self.table)
        if not target.has_table(self.table):
            target.operations.invoke(ops.CreateTableOp.from_table(table))
        for index in table.indexes:
            CreateIndex(self.table, str(index.name).removeprefix(target.tables.prefix)).apply(target, None)


@dataclass
class SetStorageOptions(Step):
    """Applies the dialect's `after_create` statements again, for when they have changed."""

    def apply(self, target: Target, after: None) -> None:
        for statement in target.dialect.after_create():
            target.operations.execute(statement)


@dataclass
class Backfill(Step):
    """Calls `work` for each batch of the table's rows, with the condition that selects the batch.

    A batch commits together with the progress, so no row is handled twice. Rows that older processes write behind the
    batches are not handled at all. Batches are ranges of the first column of the primary key.
    """

    table: str
    work: Callable[[Target, ColumnElement[bool]], object]
    # Small enough that SQLite's only writer is never held for long.
    size: int = 20_000

    def apply(self, target: Target, after: Any) -> Any:
        key = next(iter(target.definition(self.table).primary_key))
        remaining = true() if after is None else key > after
        batch = select(key).where(remaining).order_by(key).limit(self.size).subquery()
        last = target.connection.scalar(select(func.max(batch.c[0])))
        if last is not None:
            self.work(target, remaining & (key <= last))
        return last
