"""The few things that the three databases do differently."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, ClassVar, Literal, TypeVar

import msgspec
from sqlalchemy import (
    URL,
    BigInteger,
    BindParameter,
    ColumnElement,
    Connection,
    CursorResult,
    Engine,
    Executable,
    Insert,
    Select,
    Subquery,
    Table,
    Text,
    TypeDecorator,
    bindparam,
    column,
    func,
    text,
    true,
)
from sqlalchemy.types import TypeEngine

from tickwatch.repository import Watcher

# What a piece of work needs from its connection:
#   "write"  a transaction
#   "read"   a report, planned for the tables as they are now
#   "peek"   reads that must follow an index, whatever the statistics say
#   "step"   one statement that writes, and must follow an index
#   "plain"  one statement that has only one possible plan
Mode = Literal["read", "write", "peek", "step", "plain"]
T = TypeVar("T")
Query = Select[*tuple[Any, ...]]
Merge = Callable[[Any], Mapping[str, Any]]

# False inside a caller's two-phase transaction, which PostgreSQL cannot prepare once it has sent a notification.
may_notify = ContextVar("tickwatch_may_notify", default=True)

# A server that says nothing for this long is taken to be gone, and the connection is dropped.
NETWORK_TIMEOUT = 30
CONNECT_TIMEOUT = 5
# The server ends a wait for a lock before the client gives up, so that the cause is named and no session stays behind.
LOCK_TIMEOUT = NETWORK_TIMEOUT - 5
# One statement of a migration may work through a whole table.
UPGRADE_NETWORK_TIMEOUT = 6 * 3600
# A migration that says nothing for this long has frozen, and the server frees its locks.
UPGRADE_IDLE_TIMEOUT = 60


def param(name: str, kind: Any = BigInteger) -> BindParameter[Any]:
    """Name a parameter. The suffix keeps SQLAlchemy from taking it for a column to set."""
    return bindparam(name + "_", type_=kind)


@contextmanager
def transaction(
    connection: Connection, *begin: str, commit: str = "COMMIT", rollback: str = "ROLLBACK"
) -> Iterator[None]:
    """Spell out a transaction on a connection that begins none itself."""
    try:
        for statement in begin:
            connection.exec_driver_sql(statement)
        yield
        connection.exec_driver_sql(commit)
    except BaseException:
        # The first error is the one to report, and it may have ended the transaction or the connection.
        with suppress(Exception):
            connection.exec_driver_sql(rollback)
        raise


class Line(Text):
    """The type of a name or a JSON text. It is never empty and has no control separators, so it needs no escaping."""


class JsonParameter(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: object) -> str:
        return msgspec.json.encode(value).decode()


class Dialect(ABC):
    extra: ClassVar[str]
    driver: ClassVar[str]
    begin_write: ClassVar[Sequence[str]]
    partial_indexes: ClassVar[bool] = True
    # Whether ticks may be written before they are due. That needs an open transaction to hold up only those who want
    # its rows, and to be ended by the server if its process freezes.
    writes_ahead: ClassVar[bool] = False
    # Whether the database is a server, whose connections can go stale and can be borrowed from the caller's engine.
    is_server: ClassVar[bool] = True
    # None where the database shares this machine's clock.
    now: ClassVar[ColumnElement[int] | None] = None

    def __init__(self, url: URL, prefix: str) -> None:
        self.url = url
        self.prefix = prefix

    @property
    def location(self) -> str:
        """Say where the database is, without its password."""
        url = self.url.set(drivername=self.url.get_backend_name(), host=self.url.host or self._listed_hosts, query={})
        return url.render_as_string(hide_password=True)

    @property
    def _listed_hosts(self) -> str | None:
        return ",".join(self.url.normalized_query.get("host", ())) or None

    @abstractmethod
    def create_engine(self, network_timeout: int | None = None, **options: Any) -> Engine: ...

    @abstractmethod
    def is_contention(self, error: BaseException) -> bool:
        """Say whether the transaction lost to another and should simply be run again."""

    def is_about_values(self, error: BaseException) -> bool:
        """Say whether a trigger, a check or a size limit refused a row, in a way that the driver has no class for."""
        return False

    @abstractmethod
    def last_id(self, connection: Connection, table: Table) -> int:
        """Return the last id that the table's counter gave out."""

    @abstractmethod
    def skip_ids(self, connection: Connection, table: Table, highest: int) -> None:
        """Make the table's counter go on after this id."""

    @contextmanager
    def without_waiting(self, connection: Connection, wanted: Query) -> Iterator[None]:
        """Fail with a lock timeout where the block would wait for another transaction that has the `wanted` rows."""
        yield

    @abstractmethod
    def watch(self, engine: Engine, app: str) -> Watcher: ...

    @abstractmethod
    def among(self, target: ColumnElement[int], name: str = "ids") -> ColumnElement[bool]:
        """Match a column against a parameter that is a list of integers."""

    @abstractmethod
    def _rows_sql(self, name: str, types: Mapping[str, type[TypeEngine[Any]]]) -> str: ...

    @abstractmethod
    def _insert(self, table: Table) -> Any: ...

    def rows(self, name: str = "rows", /, **types: type[TypeEngine[Any]]) -> Subquery:
        """Read a parameter that is a list of objects as a table. It is sent as one JSON value."""
        statement = text(self._rows_sql(f":{name}_", types)).bindparams(param(name, JsonParameter))
        return statement.columns(*(column(key, kind) for key, kind in types.items())).subquery(f"given_{name}")

    def joined(self, target: ColumnElement[int], given: ColumnElement[int]) -> ColumnElement[bool]:
        """Join a table to `rows` by its key. The parameter `ids` repeats the keys, so that no plan scans the table."""
        return (target == given) & self.among(target)

    def upsert(self, table: Table, source: Query, merge: Merge | None = None) -> Insert:
        """Insert rows. One whose key exists is passed over, or merged: `merge` gets the columns of the new row."""
        # SQLite cannot parse ON CONFLICT after a SELECT that has no WHERE.
        statement = self._insert(table).from_select(source.selected_columns.keys(), source.where(true()))
        merged: Insert = self._on_conflict(statement, table, merge)
        return merged.execution_options(preserve_rowcount=True)

    def _on_conflict(self, statement: Any, table: Table, merge: Merge | None) -> Any:
        if merge is None:
            return statement.on_conflict_do_nothing()
        return statement.on_conflict_do_update(index_elements=table.primary_key, set_=merge(statement.excluded))

    def packed(self, query: Query) -> Executable:
        """Shape a query of many rows for `unpack`."""
        return query

    def unpack(self, result: CursorResult[*tuple[Any, ...]], kind: type[T]) -> T:
        """Read rows into a list of structs or tuples. Making SQLAlchemy's own rows first would take longer."""
        with result:
            return msgspec.convert(result.cursor.fetchall(), kind, strict=False)

    @abstractmethod
    def lines(self) -> ColumnElement[str]:
        """Read the parameter `lines`, a list of JSON texts, as the only column of a table."""

    def among_names(self, target: ColumnElement[str]) -> ColumnElement[bool]:
        """Match a column against the parameter `names`, a list of at most a few thousand strings."""
        return target.in_(bindparam("names_", expanding=True))

    def greatest(self, *values: ColumnElement[Any]) -> ColumnElement[Any]:
        return func.greatest(*values)

    def notification(self, app: str, lane: ColumnElement[str] | None = None) -> ColumnElement[Any] | None:
        """Return an expression that wakes this app's watchers when the transaction commits."""
        return None

    def after_create(self) -> Sequence[Executable]:
        return ()

    def begin(self, connection: Connection, mode: Mode) -> Sequence[str]:
        """Return the statements that begin a transaction, or none if each statement may stand alone."""
        return self.begin_write if mode == "write" else ()

    def start(self, connection: Connection, statements: Sequence[str]) -> None:
        """Run the statements that `begin` returned."""
        for statement in statements:
            connection.exec_driver_sql(statement)

    def prepare(self, connection: Connection) -> None:
        """Make a connection fit for use. Called before each transaction."""
        return

    def after_write(self, connection: Connection) -> None:
        """Called after each commit. Raises if the commit will not last."""
        return

    def closed(self) -> None:
        """Called when all connections have been released."""
        return

    def writing(self) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def schema_lock(self, connection: Connection) -> Iterator[None]:
        """Keep other processes from creating the tables at the same time. Entered inside a write transaction."""
        yield

    @abstractmethod
    def upgrade_lock(self, connection: Connection) -> AbstractContextManager[bool]:
        """Try for the right to run a migration's next step, without waiting. The lock ends if its process dies."""

    def upgrade_step(self, connection: Connection) -> AbstractContextManager[None]:
        """Inside `upgrade_lock`, make a transaction that waits only a moment for other locks."""
        self.prepare(connection)
        return transaction(connection, *self.begin_write)

    def is_lock_timeout(self, error: BaseException) -> bool:
        return self.is_contention(error)

    def blocks_upgrade(self, connection: Connection) -> bool:
        """Say whether a caller's connection is known to be in the way of a migration on another."""
        return False

    def has_same_file(self, connection: Connection) -> bool:
        """For a database that is not a server, say whether a connection of the caller's is to its file."""
        return False

    def before_fork(self, engine: Engine) -> None:
        return

    def after_fork(self) -> None:
        return
