"""Which workers are alive, and the state of the app as a whole."""

from collections.abc import Sequence
from functools import cached_property

import msgspec
from sqlalchemy import Boolean, Executable, Text, case, delete, exists, func, literal, select, true

from tickwatch.clock import SECOND, Instant, optional_datetime, to_datetime
from tickwatch.models import FAILURES, Overview, WorkerInfo, WorkerProfile
from tickwatch.repository.records import LEASE, Maintenance
from tickwatch.repository.reporting import RunningJob
from tickwatch.store.database import Part, peeking, reading, writing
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

    @peeking
    def running(self, tx: Tx, tasks: Sequence[str]) -> dict[str, RunningJob]:
        j = self.t.jobs.c
        jobs = select(j.task, j.id, j.claimed_at).where(j.phase == phase(RUNNING), j.app == self.db.app)
        # Concatenating hides the indexes on `task`, which also hold all the jobs that wait.
        rows = tx(jobs.where(self.dialect.among_names(j.task.concat(""))), names=list(tasks)).all()
        return {task: RunningJob(job, since) for task, job, since in sorted(rows, key=lambda row: -row[2])}

    @reading
    def failing(self, tx: Tx, since: Instant, limit: int) -> list[str]:
        t, c = self.t.tasks.c, self.t.totals.c
        failed = select(c.task).where(c.app == self.db.app, c.last_status.in_(sorted(FAILURES)), c.last_at >= since)
        current = exists().where(t.app == self.db.app, t.name == c.task, t.retired_at.is_(None))
        return list(tx(failed.where(current).order_by(c.last_at.desc(), c.task).limit(limit)).scalars())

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
