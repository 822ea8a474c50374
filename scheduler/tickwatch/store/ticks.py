"""Find due tasks, and move their cursors by compare-and-set together with the jobs and skips that account for it."""

from collections.abc import Sequence
from functools import cached_property

from sqlalchemy import BigInteger, Executable, Select, Text, select, update

from tickwatch.records import Advance, DueTasks, Maintenance
from tickwatch.store.database import Database, Part, Tx, writing
from tickwatch.store.dialect import param
from tickwatch.store.intake import SqlIntake
from tickwatch.store.tasks import SqlTasks, read_task


class SqlTicks(Part):
    def __init__(self, db: Database, tasks: SqlTasks, intake: SqlIntake) -> None:
        super().__init__(db)
        self._tasks = tasks
        self._intake = intake
        self._app = self.t.apps.c.app == db.app

    def due(self, limit: int) -> DueTasks:
        def work(tx: Tx) -> DueTasks:
            since, until, now, next_due_at = tx(self._select_summary).one()
            due = next_due_at is not None and next_due_at <= now
            tasks = [read_task(row) for row in tx(self._select_due, at=now, size=limit).all()] if due else []
            live_jobs = self._intake.live_exclusive(tx, [task.name for task in tasks])
            return DueTasks(
                now=now,
                maintenance=Maintenance(since, until),
                tasks=tasks,
                live_jobs=live_jobs,
                next_due_at=next_due_at,
            )

        return self.db.read(work, "peek")

    @writing
    def advance(self, tx: Tx, advances: Sequence[Advance], in_maintenance: bool) -> list[tuple[Advance, list[int]]]:
        if in_maintenance and not Maintenance(*tx(self._select_window.with_for_update(read=True)).one()).on:
            return []
        won = self._compare(tx, advances)
        if not won:
            return []
        cursors = [{"task": a.task.id, "tick": a.next_tick, "due": a.due_at, "problem": a.error} for a in won]
        tx(self._move_cursors, rows=cursors, ids=[advance.task.id for advance in won])
        ids = iter([row[0] for row in self._intake.insert(tx, [job for advance in won for job in advance.jobs])])
        self._tasks.add_skips(tx, [skip for advance in won for skip in advance.skips])
        if any(advance.error != advance.task.error for advance in won):
            self._tasks.touch(tx)
        return [(advance, [next(ids) for _ in advance.jobs]) for advance in won]

    @writing
    def set_maintenance(self, tx: Tx, on: bool) -> None:
        t, window = self.t.tasks.c, update(self.t.apps).where(self._app)
        if Maintenance(*tx(self._select_window.with_for_update()).one()).on == on:
            return
        if on:
            tx(window.values(maintenance_since=self.db.now, maintenance_until=None))
            return
        tx(window.values(maintenance_until=self.db.now))
        due_at = t.next_tick + t.jitter_offset
        active = update(self.t.tasks).where(t.app == self.db.app, t.disabled_at.is_(None), t.retired_at.is_(None))
        tx(active.where(t.due_at.is_distinct_from(due_at)).values(due_at=due_at, revision=t.revision + 1))
        self.db.notify(tx)

    @writing
    def note_pass(self, tx: Tx) -> None:
        tx(update(self.t.apps).where(self._app).values(last_pass_at=self.db.now))

    def _compare(self, tx: Tx, advances: Sequence[Advance]) -> list[Advance]:
        """Lock the tasks, and keep the advances of those that nobody has changed since they were read."""
        revisions = {row[0]: row[1] for row in tx(self._lock_tasks, ids=[a.task.id for a in advances]).all()}
        return [advance for advance in advances if revisions.get(advance.task.id) == advance.task.revision]

    @cached_property
    def _select_window(self) -> Select[int, int]:
        return select(self.t.apps.c.maintenance_since, self.t.apps.c.maintenance_until).where(self._app)

    @cached_property
    def _select_summary(self) -> Executable:
        t = self.t.tasks.c
        soonest = select(t.due_at).where(t.app == self.db.app, t.due_at.is_not(None)).order_by(t.due_at).limit(1)
        return self._select_window.add_columns(self.db.now, soonest.scalar_subquery())

    @cached_property
    def _select_due(self) -> Executable:
        due_at = self.t.tasks.c.due_at
        return self._tasks.select.where(due_at <= param("at")).order_by(due_at).limit(param("size"))

    @cached_property
    def _lock_tasks(self) -> Executable:
        t = self.t.tasks.c
        return select(t.id, t.revision).where(self.dialect.among(t.id)).with_for_update(skip_locked=True)

    @cached_property
    def _move_cursors(self) -> Executable:
        t, given = self.t.tasks.c, self.dialect.rows(task=BigInteger, tick=BigInteger, due=BigInteger, problem=Text).c
        moved = update(self.t.tasks).where(self.dialect.joined(t.id, given.task))
        return moved.values(next_tick=given.tick, due_at=given.due, error=given.problem, revision=t.revision + 1)
