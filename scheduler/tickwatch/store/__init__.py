"""The repository on SQLite, PostgreSQL and MySQL."""

from typing import Any

from tickwatch.clock import Clock, Instant
from tickwatch.repository import Watcher
from tickwatch.store.claims import SqlClaims
from tickwatch.store.database import Database
from tickwatch.store.fleet import SqlFleet
from tickwatch.store.history import SqlHistory
from tickwatch.store.intake import SqlIntake
from tickwatch.store.jobs import SqlJobs
from tickwatch.store.leases import SqlLeases
from tickwatch.store.notes import SqlNotes
from tickwatch.store.tasks import SqlTasks
from tickwatch.store.ticks import SqlTicks


class SqlRepository:
    """A `ScheduleRepository` on a URL or an SQLAlchemy engine. `clock` replaces the database's own, for tests."""

    def __init__(
        self, database: Any, app: str = "default", table_prefix: str = "tickwatch_", clock: Clock | None = None
    ) -> None:
        self.db = db = Database(database, app, table_prefix, clock)
        self.location = db.location
        self.intake = SqlIntake(db)
        self.jobs = SqlJobs(db, self.intake)
        self.claims = SqlClaims(db, self.intake)
        self.leases = SqlLeases(db)
        self.fleet = SqlFleet(db)
        self.tasks = SqlTasks(db, self.fleet)
        self.ticks = SqlTicks(db, self.tasks, self.intake)
        self.history = SqlHistory(db, self.jobs)
        self.notes = SqlNotes(db)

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

    def close(self) -> None:
        self.db.close()
