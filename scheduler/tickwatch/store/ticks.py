"""Find due tasks, and move their cursors by compare-and-set together with the jobs and skips that account for it."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace
from sqlalchemy import BigInteger, Executable, Select, Text, func, select, update

from tickwatch.clock import SECOND, Instant, to_datetime
from tickwatch.models import Skip
from tickwatch.repository import Applied
from tickwatch.repository.records import Advance, ClockRecord, DueTasks, Maintenance, NewJob, Receipt, TaskRow
from tickwatch.store.backfills import Backfills
from tickwatch.store.cancelling import Cancelling
from tickwatch.store.clock import SqlClock
from tickwatch.store.clock_repair import ClockRepair
from tickwatch.store.closing import Closing
from tickwatch.store.database import Database, Part, peeking, writing
from tickwatch.store.dialects.base import Query, param
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.exclusive import ExclusiveJobs
from tickwatch.store.router import IntakeRouter
from tickwatch.store.tasks import SqlTasks, read_task

# The most seconds to wait for a tick with the transaction open. The server ends one that idles for five.
LONGEST_HOLD = 1.0


class _CalledOff(Exception):
    """Ticks that were written ahead must not be committed."""


def _as_stored(advance: Advance, receipts: Sequence[Receipt]) -> tuple[Advance, list[int]]:
    """Account for a tick that joined a waiting `unique` job as a skip, with that job as what was in the way."""
    if all(receipt.created for receipt in receipts):
        return advance, [receipt.ids[0] for receipt in receipts]
    jobs, skips = [], list(advance.skips)
    for job, receipt in zip(advance.jobs, receipts, strict=True):
        if receipt.created:
            jobs.append(job)
        else:
            tick, twin = to_datetime(job.tick or 0), receipt.ids[0]
            skips.append(Skip(task=job.task, reason="overlap", first_tick=tick, last_tick=tick, count=1, job_id=twin))
    return replace(advance, jobs=jobs, skips=skips), [receipt.ids[0] for receipt in receipts if receipt.created]


class SqlTicks(Part):
    def __init__(self, db: Database, tasks: SqlTasks, intake: IntakeRouter, closing: Closing) -> None:
        super().__init__(db)
        self._tasks = tasks
        self._intake = intake
        self._exclusive = ExclusiveJobs(db)
        self._backfills = Backfills(db, intake)
        self._cancelling = Cancelling(db, closing)
        self._clock = SqlClock(db)
        self._repair = ClockRepair(db, tasks, closing)
        self._app = self.t.apps.c.app == db.app

    def due(self, limit: int) -> DueTasks:
        def work(tx: Tx) -> DueTasks:
            since, until, now, next_due_at, *clock = tx(self._select_summary).one()
            due = next_due_at is not None and next_due_at <= now
            tasks = self._due_by(tx, now, limit) if due else []
            live_jobs = self._exclusive.lines(tx, [task.name for task in tasks])
            return DueTasks(
                now=now,
                maintenance=Maintenance(since, until),
                tasks=tasks,
                live_jobs=live_jobs,
                next_due_at=next_due_at,
                clock=ClockRecord(*clock),
            )

        return self.db.read(work, "peek")

    @writing
    def advance(self, tx: Tx, advances: Sequence[Advance], in_maintenance: bool) -> Applied:
        if in_maintenance and not Maintenance(*tx(self._select_window.with_for_update(read=True)).one()).on:
            return []
        return self._apply(tx, self._compare(tx, advances))

    @peeking
    def covered(self, tx: Tx, task: str, first: Instant, last: Instant, rerun: bool) -> set[Instant]:
        return self._backfills.covered(tx, task, first, last, rerun)

    @writing
    def backfill(self, tx: Tx, jobs: Sequence[NewJob], rerun: bool) -> list[tuple[NewJob, Receipt]]:
        return self._backfills.add(tx, jobs, rerun)

    def crowd(self, at: Instant, limit: int) -> int:
        # A replaced intake takes the jobs one by one, which is too slow to finish ahead of the tick.
        if not self.dialect.writes_ahead or self._intake.replaced:
            return 0
        return int(self.db.read(lambda tx: tx(self._count_due, at=at, size=limit).scalar_one(), "peek"))

    def advance_at(self, at: Instant, limit: int, plan: Callable[[TaskRow], Advance]) -> Applied:
        tasks = self.db.read(lambda tx: self._due_by(tx, at, limit), "peek")
        advances = [each for each in map(plan, tasks) if each.error is None and each.task.error is None]

        def work(tx: Tx) -> Applied:
            won = self._compare(tx, advances)
            # A task with an unfinished exclusive job is left for `advance`, since the job may end before the tick.
            live = self._exclusive.oldest(tx, [advance.task.name for advance in won])
            applied = self._apply(tx, [advance for advance in won if advance.task.name not in live], at)
            if applied:
                time.sleep(min(max(0, at - self.db.time(tx)) / SECOND, LONGEST_HOLD))
                since, until, now, *_ = tx(self._select_summary).one()
                if now < at or Maintenance(since, until).on:
                    raise _CalledOff
            return applied

        with suppress(_CalledOff):
            return self.db.write(work)
        return []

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
        tx(update(self.t.apps).where(self._app).values(last_pass_at=self._clock.note(tx)))

    def repair_clock(self) -> bool:
        return self._repair.run()

    def _due_by(self, tx: Tx, at: Instant, limit: int) -> list[TaskRow]:
        return [read_task(row) for row in tx(self._select_due, at=at, size=limit).all()]

    def _apply(self, tx: Tx, won: Sequence[Advance], at: Instant | None = None) -> Applied:
        if not won:
            return []
        cursors = [{"task": a.task.id, "tick": a.next_tick, "due": a.due_at, "problem": a.error} for a in won]
        tx(self._move_cursors, rows=cursors, ids=[advance.task.id for advance in won])
        for advance in won:
            if advance.replaces:
                ids = self._exclusive.live_jobs(tx, advance.task.name)
                self._cancelling.cancel(tx, ids, running_too=True, reason=advance.replaces)
        jobs = [job if at is None else replace(job, enqueued_at=at) for advance in won for job in advance.jobs]
        receipts = iter(self._intake.add(tx, jobs))
        applied = [_as_stored(advance, [next(receipts) for _ in advance.jobs]) for advance in won]
        self._tasks.add_skips(tx, [skip for advance, _ in applied for skip in advance.skips])
        if any(advance.error != advance.task.error for advance in won):
            self._tasks.touch(tx)
        return applied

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
        return self._select_window.add_columns(self.db.now, soonest.scalar_subquery(), *self._clock.columns)

    @cached_property
    def _select_due(self) -> Query:
        due_at = self.t.tasks.c.due_at
        return self._tasks.select.where(due_at <= param("at")).order_by(due_at).limit(param("size"))

    @cached_property
    def _count_due(self) -> Executable:
        return select(func.count()).select_from(self._select_due.with_only_columns(self.t.tasks.c.due_at).subquery())

    @cached_property
    def _lock_tasks(self) -> Executable:
        t = self.t.tasks.c
        return select(t.id, t.revision).where(self.dialect.among(t.id)).with_for_update(skip_locked=True)

    @cached_property
    def _move_cursors(self) -> Executable:
        t, given = self.t.tasks.c, self.dialect.rows(task=BigInteger, tick=BigInteger, due=BigInteger, problem=Text).c
        moved = update(self.t.tasks).where(self.dialect.joined(t.id, given.task))
        return moved.values(next_tick=given.tick, due_at=given.due, error=given.problem, revision=t.revision + 1)
