"""Which workers are alive, and the state of the app as a whole."""

from functools import cached_property

import msgspec
from sqlalchemy import Boolean, Executable, Text, case, delete, func, literal, select, true

from tickwatch.clock import SECOND, optional_datetime, to_datetime
from tickwatch.models import Overview, WorkerInfo, WorkerProfile
from tickwatch.repository.records import LEASE, Maintenance
from tickwatch.store.database import Part, peeking, writing
from tickwatch.store.dialects.base import Query, param
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.migrations.guard import despite_newer_schema
from tickwatch.store.migrations.state import read_version
from tickwatch.store.schema import RUNNING, phase


class SqlFleet(Part):
    @writing
    def heartbeat(self, tx: Tx, worker: str, profile: WorkerProfile, daemon: bool) -> None:
        tx(self._upsert_worker, id=worker, daemon=daemon, profile=msgspec.json.encode(profile).decode())

    @despite_newer_schema()
    @writing
    def leave(self, tx: Tx, worker: str) -> None:
        tx(delete(self.t.workers).where(self.t.workers.c.id == worker))

    @peeking
    def workers(self, tx: Tx) -> list[WorkerInfo]:
        return [
            WorkerInfo(
                id=row.id,
                started_at=to_datetime(row.started_at),
                seen_at=to_datetime(row.seen_at),
                profile=msgspec.json.decode(row.profile, type=WorkerProfile),
            )
            for row in tx(self._select_live)
        ]

    @peeking
    def overview(self, tx: Tx) -> Overview:
        # Health rests on this read, and must not pass a process whose writes are refused for a newer schema.
        self.db.guard.check(lambda: read_version(tx.connection, self.t))
        now, since, until, last_pass_at, due, locks, expired = tx(self._select_overview).one()
        return Overview(
            now=to_datetime(now),
            maintenance_since=optional_datetime(since if Maintenance(since, until).on else None),
            last_run=optional_datetime(last_pass_at),
            due_tasks=due,
            active_locks=locks,
            expired_leases=expired,
        )

    @cached_property
    def _select_live(self) -> Query:
        w = self.t.workers.c
        live = select(*w).where(w.app == self.db.app, w.seen_at > self.db.now - int(LEASE * SECOND))
        return live.order_by(w.started_at, w.id)

    @cached_property
    def _select_overview(self) -> Executable:
        apps, t, j, app, now = self.t.apps.c, self.t.tasks.c, self.t.jobs.c, self.db.app, self.db.now
        # Both are counted in one scan, because during a drain the index of running jobs is full of dead entries.
        locks, expired = func.count(case((j.exclusive == true(), 1))), func.count(case((j.lease_until < now, 1)))
        running = select(locks, expired).where(j.phase == phase(RUNNING), j.app == app).subquery()
        # The order keeps the planner to the index of due times, whatever its statistics say.
        due = select(t.due_at).where(t.app == app, t.due_at <= now).order_by(t.due_at)
        own = select(now, apps.maintenance_since, apps.maintenance_until, apps.last_pass_at).where(apps.app == app)
        due_count = select(func.count()).select_from(due.subquery()).scalar_subquery()
        return own.add_columns(due_count, *running.c).join_from(self.t.apps, running, true())

    @cached_property
    def _upsert_worker(self) -> Executable:
        row = select(
            param("id", Text).label("id"),
            literal(self.db.app).label("app"),
            param("daemon", Boolean).label("daemon"),
            self.db.now.label("started_at"),
            self.db.now.label("seen_at"),
            param("profile", Text).label("profile"),
        )
        return self.dialect.upsert(self.t.workers, row, lambda new: {"seen_at": new.seen_at, "profile": new.profile})
