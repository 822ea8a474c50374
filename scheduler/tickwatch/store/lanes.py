"""Find out what is due, at a cost that depends on the number of lanes and not on the number of jobs."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Executable,
    Exists,
    exists,
    or_,
    select,
    true,
    update,
)

from tickwatch.repository.records import Lane, Maintenance, Outlook
from tickwatch.store.admission import Admission, limits_of
from tickwatch.store.database import Database, Part
from tickwatch.store.dialects.base import Query
from tickwatch.store.dialects.tx import Row, Tx
from tickwatch.store.exclusive import ExclusiveJobs
from tickwatch.store.pauses import Pauses
from tickwatch.store.schema import BLOCKED, DEFERRED, HELD, READY, RUNNING, UNPLACED, WAITING, phase

# Enough to keep ahead of a worker at full speed, and few enough not to hold SQLite's writer for long.
PROMOTE_BATCH = 5_000


class SqlLanes(Part):
    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self._admission = Admission(db)
        self._exclusive = ExclusiveJobs(db)
        self._pauses = Pauses(db)
        self._swept_to = ""

    def outlook(self) -> Outlook:
        summary, heads = self.db.read(self._lane_reader, "peek")
        now, next_run_at, blocked, maintenance, held, next_expiry, any_paused = summary
        paused = frozenset(queue for queue, pause in self.pauses().items() if pause.on) if any_paused else frozenset()
        lanes = [Lane(*head) for head in heads]
        return Outlook(now, lanes, next_run_at, bool(blocked), bool(maintenance), bool(held), next_expiry, paused)

    def pauses(self) -> dict[str, Maintenance]:
        return self.db.read(self._pauses.read, "peek")

    def set_paused(self, queue: str, paused: bool) -> None:
        self.db.write(lambda tx: (self._pauses.pause if paused else self._pauses.resume)(tx, queue))

    def sweep(self) -> int:
        keys, self._swept_to = self.db.read(lambda tx: self._admission.stuck(tx, self._swept_to), "peek")
        return self.db.write(lambda tx: self._admission.admit(tx, keys)) if keys else 0

    def promote(self) -> int:
        def look(tx: Tx) -> tuple[bool, list[str]]:
            [(now, next_run_at, blocked, *_)] = tx.rows(self._select_summary)
            return next_run_at is not None and next_run_at <= now, self._exclusive.stuck(tx) if blocked else []

        # Looking first keeps the many calls that find nothing from taking SQLite's write lock.
        due, stuck = self.db.read(look, "peek")
        return self.db.write(lambda tx: self._promote(tx, stuck)) if due or stuck else 0

    def _promote(self, tx: Tx, stuck: list[str]) -> int:
        self._exclusive.move_on(tx, stuck)
        due = tx(self._select_due).all()
        if ready := [job.id for job in due if job.place != UNPLACED]:
            tx(self._make_ready, ids=ready)
            self.db.notify(tx)
        if keyed := [job for job in due if job.place == UNPLACED]:
            ids = [job.id for job in keyed]
            self._admission.admit(tx, limits_of(keyed), arrived=ids)
            tx(self._hold, ids=ids)
        return len(due)

    @cached_property
    def _select_due(self) -> Executable:
        j = self.t.jobs.c
        jobs = select(j.id, j.place, j.concurrency_key, j.key_limit)
        due = jobs.where(j.phase == phase(WAITING), j.app == self.db.app, j.run_at <= self.db.now)
        return due.order_by(j.run_at).limit(PROMOTE_BATCH).with_for_update(skip_locked=True)

    @cached_property
    def _make_ready(self) -> Executable:
        return update(self.t.jobs).where(self.dialect.among(self.t.jobs.c.id)).values(phase=READY)

    @cached_property
    def _hold(self) -> Executable:
        j = self.t.jobs.c
        return update(self.t.jobs).where(self.dialect.among(j.id), j.place == UNPLACED).values(phase=HELD)

    @property
    def any_paused(self) -> Exists:
        p = self.t.pauses.c
        return exists().where(p.app == self.db.app, p.until.is_(None))

    @property
    def in_maintenance(self) -> ColumnElement[bool]:
        apps = self.t.apps.c
        return exists().where(
            apps.app == self.db.app, apps.maintenance_since.is_not(None), apps.maintenance_until.is_(None)
        )

    @cached_property
    def _select_summary(self) -> Query:
        j, app = self.t.jobs.alias("other").c, self.db.app
        waiting = select(j.run_at).where(j.phase == phase(WAITING), j.app == app).order_by(j.run_at).limit(1)
        expiring = select(j.expires_at).where(j.expires_at.is_not(None), j.app == app, j.phase != phase(RUNNING))
        return select(
            self.db.now,
            waiting.scalar_subquery(),
            or_(*(exists().where(j.phase == phase(number), j.app == app) for number in (BLOCKED, DEFERRED))),
            self.in_maintenance,
            exists().where(j.phase == phase(HELD), j.app == app),
            expiring.order_by(j.expires_at).limit(1).scalar_subquery(),
            self.any_paused,
        )

    @cached_property
    def _lane_reader(self) -> Callable[[Tx], tuple[Row, list[Row]]]:
        j = self.t.jobs.c
        head = select(j.handler, j.queue, j.priority, j.run_at, j.attempts, j.max_attempts, j.lost.is_(true()))
        return self.dialect.lane_reader(self.t.jobs, self.db.app, self._select_summary, head, in_line)


def in_line(statement: Query, jobs: Any, lane: Any) -> Query:
    """Restrict a statement to one lane, in the order of claiming."""
    j = jobs.c
    return statement.where(j.phase == phase(READY), j.lane == lane).order_by(j.priority, j.run_at, j.id)
