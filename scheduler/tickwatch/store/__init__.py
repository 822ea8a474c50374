"""The repository on SQLite, PostgreSQL and MySQL."""

from functools import cached_property
from typing import Any

from tickwatch.clock import Clock, Instant
from tickwatch.repository import (
    ClaimStore,
    FleetStore,
    HistoryStore,
    Intake,
    JobStore,
    LeaseStore,
    NoteStore,
    StepStore,
    TaskStore,
    TickStore,
    Watcher,
)
from tickwatch.repository.diagnostics import Diagnostics
from tickwatch.runtime.transactions import Transactions
from tickwatch.store import borrowed
from tickwatch.store.claims import SqlClaims
from tickwatch.store.closing import Closing
from tickwatch.store.database import Database
from tickwatch.store.diagnostics import SqlDiagnostics
from tickwatch.store.fleet import SqlFleet
from tickwatch.store.history import SqlHistory
from tickwatch.store.intake import SqlIntake
from tickwatch.store.jobs import SqlJobs
from tickwatch.store.leases import SqlLeases
from tickwatch.store.notes import SqlNotes
from tickwatch.store.router import IntakeRouter
from tickwatch.store.steps import SqlSteps
from tickwatch.store.tasks import SqlTasks
from tickwatch.store.ticks import SqlTicks


class SqlRepository:
    """A `ScheduleRepository` on a URL or an SQLAlchemy engine. `clock` replaces the database's own, for tests."""

    def __init__(
        self,
        database: Any,
        app: str = "default",
        table_prefix: str = "tickwatch_",
        clock: Clock | None = None,
        transactions: Transactions | None = None,
    ) -> None:
        self.db = db = Database(database, app, table_prefix, clock)
        self.location = db.location
        if transactions and not db.dialect.is_server:
            db.lock_holder = lambda: borrowed.lock_holder(db, transactions)
        # The built-in parts look each other up on each use, so that a part that is replaced later is honoured.
        self._intake, self._fleet = SqlIntake(db), SqlFleet(db)
        self._router = IntakeRouter(self._intake, lambda: self.intake)
        self._closing = Closing(db, self._router)
        self._tasks = SqlTasks(db)

    @cached_property
    def intake(self) -> Intake:
        return self._intake

    @cached_property
    def jobs(self) -> JobStore:
        return SqlJobs(self.db, self._closing)

    @cached_property
    def claims(self) -> ClaimStore:
        return SqlClaims(self.db, self._closing)

    @cached_property
    def leases(self) -> LeaseStore:
        return SqlLeases(self.db, self._closing)

    @cached_property
    def fleet(self) -> FleetStore:
        return self._fleet

    @cached_property
    def tasks(self) -> TaskStore:
        return self._tasks

    @cached_property
    def ticks(self) -> TickStore:
        return SqlTicks(self.db, self._tasks, self._router, self._closing)

    @cached_property
    def history(self) -> HistoryStore:
        return SqlHistory(self.db, lambda: self.jobs)

    @cached_property
    def notes(self) -> NoteStore:
        return SqlNotes(self.db)

    @cached_property
    def steps(self) -> StepStore:
        return SqlSteps(self.db)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return SqlDiagnostics(self.db)

    def migrate(self) -> int:
        return self.db.migrate().version

    def stored_version(self) -> int | None:
        """Return the schema version that the tables have reached, or None if there are none. Changes nothing."""
        state = self.db.stored_state()
        return state.complete_version if state else None

    def identity(self) -> str:
        return f"{self.db.identity()}:{self.db.app}"

    def now(self) -> Instant:
        return self.db.read(self.db.time, "plain")

    def watch(self) -> Watcher:
        with self.db.reporting():
            return self.db.dialect.watch(self.db.engine, self.db.app)

    def tidy(self) -> None:
        if tidy := self.db.dialect.tidier(self.db.tables.jobs):
            self.db.read(tidy, "plain")

    def close(self) -> None:
        self.db.close()
