"""Find out what is due, at a cost that depends on the number of lanes and not on the number of jobs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Executable,
    Select,
    Text,
    any_,
    case,
    exists,
    func,
    literal_column,
    select,
    true,
    update,
)

from tickwatch.repository.records import Lane, Outlook
from tickwatch.store.database import Database, Part, Tx
from tickwatch.store.dialects.base import Query, param
from tickwatch.store.intake import SqlIntake
from tickwatch.store.schema import AFTER_SEPARATOR, BLOCKED, READY, RUNNING, SEPARATOR, WAITING, phase

# Enough to keep ahead of a worker at full speed, and few enough not to hold SQLite's writer for long.
PROMOTE_BATCH = 5_000


def _next_in(line: Sequence[Any]) -> int | None:
    """Return the blocked job that should go next among a task's exclusive jobs. It may pass one that awaits a retry."""
    if not line or any(job.phase in (READY, RUNNING) for job in line):
        return None
    first = min(line)
    return first.id if first.phase == BLOCKED else None


class SqlLanes(Part):
    def __init__(self, db: Database, intake: SqlIntake) -> None:
        super().__init__(db)
        self._intake = intake

    def outlook(self) -> Outlook:
        def work(tx: Tx) -> Outlook:
            if self.dialect.partial_indexes:
                rows = tx(self._select_outlook).all()
                summary, heads = rows[0][:4], [row[4:] for row in rows if row.handler is not None]
            else:
                summary = tuple(tx(self._select_summary).one())
                lanes = tx(self._select_lanes).scalars().all()
                heads = [tuple(head) for lane in lanes for head in tx(self._select_head, lane=lane)]
            now, next_run_at, blocked, maintenance = summary
            return Outlook(now, [Lane(*head) for head in heads], next_run_at, bool(blocked), bool(maintenance))

        return self.db.read(work, "peek")

    def promote(self) -> int:
        def look(tx: Tx) -> tuple[bool, list[str]]:
            now, next_run_at, blocked, _ = tx(self._select_summary).one()
            return next_run_at is not None and next_run_at <= now, self._stuck(tx) if blocked else []

        # Looking first keeps the many calls that find nothing from taking SQLite's write lock.
        due, stuck = self.db.read(look, "peek")
        return self.db.write(lambda tx: self._promote(tx, stuck)) if due or stuck else 0

    def _promote(self, tx: Tx, stuck: list[str]) -> int:
        j = self.t.jobs.c
        for task in stuck:
            self._intake.lock_task(tx, task)
            line = tx(self._select_line.with_for_update(), task=task).all()
            if (first := _next_in(line)) is not None:
                turn = case((j.id == first, phase(WAITING)), else_=phase(BLOCKED))
                ids = [job.id for job in line if job.id == first or job.phase == WAITING]
                tx(update(self.t.jobs).where(self.dialect.among(j.id)).values(phase=turn), ids=ids)
        ids = list(tx(self._select_due).scalars().all())
        if ids:
            tx(self._make_ready, ids=ids)
            self.db.notify(tx)
        return len(ids)

    def _stuck(self, tx: Tx) -> list[str]:
        """Return the tasks where a blocked job's turn has come."""
        j = self.t.jobs.c
        blocked = tx(select(j.task).where(j.phase == phase(BLOCKED), j.app == self.db.app).distinct()).scalars().all()
        return [task for task in sorted(blocked) if _next_in(tx(self._select_line, task=task).all()) is not None]

    @cached_property
    def _select_line(self) -> Select[int, int, int]:
        j = self.t.jobs.c
        own = select(j.run_at, j.id, j.phase).where(j.exclusive == true(), j.app == self.db.app)
        return own.where(j.task == param("task", Text))

    @cached_property
    def _select_due(self) -> Executable:
        j = self.t.jobs.c
        due = select(j.id).where(j.phase == phase(WAITING), j.app == self.db.app, j.run_at <= self.db.now)
        return due.order_by(j.run_at).limit(PROMOTE_BATCH).with_for_update(skip_locked=True)

    @cached_property
    def _make_ready(self) -> Executable:
        return update(self.t.jobs).where(self.dialect.among(self.t.jobs.c.id)).values(phase=READY)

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
        return select(
            self.db.now,
            waiting.scalar_subquery(),
            exists().where(j.phase == phase(BLOCKED), j.app == app),
            self.in_maintenance,
        )

    @cached_property
    def _select_outlook(self) -> Executable:
        """Hop along the index from each lane to the next. Each row, of which there is always one, has the summary."""
        jobs, first = self.t.jobs, self.t.jobs.alias("first")
        lanes = select(self._lane_after(self.db.app + SEPARATOR).label("lane")).cte("lanes", recursive=True)
        lanes = lanes.union_all(select(self._lane_after(lanes.c.lane)).where(lanes.c.lane.is_not(None)))
        ids = select(in_line(select(first.c.id), first, lanes.c.lane).limit(1).scalar_subquery()).select_from(lanes)
        match = jobs.c.id == any_(func.array(ids.scalar_subquery())) if self.dialect.compound else jobs.c.id.in_(ids)
        one = select(literal_column("1")).subquery("one")
        heads = self._select_summary.add_columns(*self._head_columns().selected_columns)
        return heads.select_from(one.outerjoin(jobs, match))

    def _lane_after(self, previous: Any) -> ColumnElement[str]:
        j = self.t.jobs.alias().c
        return (
            select(j.lane)
            .where(j.phase == phase(READY), j.lane > previous, j.lane < self.db.app + AFTER_SEPARATOR)
            .order_by(j.lane)
            .limit(1)
            .scalar_subquery()
        )

    @cached_property
    def _select_lanes(self) -> Executable:
        """MySQL hops by itself when it groups by the start of an index."""
        j = self.t.jobs.c
        return select(j.lane).where(j.phase == phase(READY), self.db.lanes(j.lane)).group_by(j.phase, j.lane)

    @cached_property
    def _select_head(self) -> Executable:
        return in_line(self._head_columns(), self.t.jobs, param("lane", Text)).limit(1)

    def _head_columns(self) -> Query:
        j = self.t.jobs.c
        return select(j.handler, j.queue, j.priority, j.run_at, j.attempts, j.max_attempts, j.lost.is_(true()))


def in_line(statement: Query, jobs: Any, lane: Any) -> Query:
    """Restrict a statement to one lane, in the order of claiming."""
    j = jobs.c
    return statement.where(j.phase == phase(READY), j.lane == lane).order_by(j.priority, j.run_at, j.id)
