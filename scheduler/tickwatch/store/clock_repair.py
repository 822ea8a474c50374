"""Put right what was written while the clock was fast.

Each step is a bounded transaction that may be repeated. No ticks are made until the last one has committed, and any
scheduler takes up a repair that another left unfinished.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Table, case, delete, func, select, update

from tickwatch.clock import SECOND, Instant
from tickwatch.repository.records import LEASE, ClockRecord, TaskChanges
from tickwatch.scheduling.clock_steps import SpanningSkip, rewind, was_fast
from tickwatch.store.archive import Entry
from tickwatch.store.clock import SqlClock
from tickwatch.store.closing import Closing
from tickwatch.store.database import Database, Part
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.hours import SqlHours
from tickwatch.store.limits import Starts
from tickwatch.store.schema import READY, RUNNING, WAITING
from tickwatch.store.tasks import SqlTasks

BATCH = 1_000


@dataclass(frozen=True)
class _Error:
    """The clock was found right again at `real`, and had been fast by `amount`."""

    real: Instant
    now: Instant
    amount: int

    def corrected(self, table: Table, *names: str) -> dict[str, ColumnElement[int]]:
        """Move back those of these times of past events that lie in the future."""
        return {name: self._corrected(table.c[name]) for name in names}

    def _corrected(self, time: ColumnElement[int]) -> ColumnElement[int]:
        return case((time > self.now + self.amount, self.now), (time > self.now, time - self.amount), else_=time)


# Does one batch of work, given what the last batch returned. Returns None when there is no more to do.
_Step = Callable[[Tx, _Error, Any], Any]


class ClockRepair(Part):
    def __init__(self, db: Database, tasks: SqlTasks, closing: Closing) -> None:
        super().__init__(db)
        self._tasks = tasks
        self._closing = closing
        self._clock = SqlClock(db)

    def run(self) -> bool:
        """Return whether this call finished the repair."""
        steps: list[_Step] = [self._fleet, self._false_ticks, self._jobs, self._history, self._cursors]
        for step in steps:
            after = self._take(step, None)
            while after is not None:
                after = self._take(step, after)
        return bool(self._take(self._finish, None))

    def _take(self, step: _Step, after: Any) -> Any:
        def work(tx: Tx) -> Any:
            record, now = self._clock.lock(tx)
            if record.seen_at is None or record.behind_since is None or not was_fast(record, now):
                return None
            return step(tx, _Error(record.behind_since, now, record.seen_at - record.behind_since), after)

        return self.db.write(work)

    def _fleet(self, tx: Tx, error: _Error, _: None) -> None:
        t, app = self.t, self.db.app
        for table, names in (
            (t.workers, ("started_at", "seen_at")),
            (t.apps, ("maintenance_since", "maintenance_until", "last_pass_at")),
        ):
            tx(update(table).where(table.c.app == app).values(error.corrected(table, *names)))
        tx(delete(t.activity).where(t.activity.c.app == app, t.activity.c.minute > error.now))
        own = t.limits.c.app == app
        for handler, text in tx(select(t.limits.c.handler, t.limits.c.starts).where(own).with_for_update()).all():
            starts = sorted(
                (min(error.now, at - error.amount) if at > error.now else at, count)
                for at, count in msgspec.json.decode(text, type=Starts)
            )
            window = update(t.limits).where(own, t.limits.c.handler == handler)
            tx(window.values(starts=msgspec.json.encode(starts).decode()))

    def _false_ticks(self, tx: Tx, error: _Error, _: object) -> bool | None:
        """Part jobs from ticks that had not come, and cancel those that have not started. Each tick gets a new job."""
        j = self.t.jobs.c
        found = select(j.id, j.token, j.phase, j.attempts).where(j.app == self.db.app, j.tick > error.real)
        if not (jobs := tx(found.limit(BATCH).with_for_update()).all()):
            return None
        tx(update(self.t.jobs).where(self.dialect.among(j.id)).values(tick=None), ids=[job.id for job in jobs])
        self._closing.close(tx, [Entry(job.id, job.token, "cancelled") for job in jobs if not job.attempts])
        return True

    def _jobs(self, tx: Tx, error: _Error, after: int | None) -> int | None:
        jobs, j, h, now = self.t.jobs, self.t.jobs.c, self.t.history.c, error.now
        affected = (j.enqueued_at > now) | (j.claimed_at > now) | (j.lease_until > now) | (j.run_at > now)
        found = select(j.id).where(j.app == self.db.app, j.id > (after or 0), affected).order_by(j.id).limit(BATCH)
        if not (ids := list(tx(found).scalars())):
            return None
        these, ahead = update(jobs).where(self.dialect.among(j.id)), j.run_at > now
        # Only a delay comes to a round number of microseconds. A `run_at` that was given as a date stays.
        delayed = (j.enqueued_at > now) & (j.tick.is_(None)) & ((j.run_at - j.enqueued_at) % (SECOND // 10) == 0)
        # The attempt's end is corrected with the wait, so that a repair which is taken up again moves no job twice.
        attempts = self.dialect.among(h.job_id) & (h.finished_at > now)
        retried = j.id.in_(select(h.job_id).where(attempts))
        tx(these.where(ahead, delayed | retried).values(run_at=j.run_at - error.amount), ids=ids)
        tx(update(self.t.history).where(attempts).values(self._corrected_history(error)), ids=ids)
        tx(these.where(ahead, j.phase == READY, j.attempts == 0).values(phase=WAITING), ids=ids)
        tx(these.values(error.corrected(jobs, "enqueued_at", "claimed_at")), ids=ids)
        longest = now + func.coalesce(j.lease, int(LEASE * SECOND))
        tx(these.where(j.phase == RUNNING, j.lease_until > longest).values(lease_until=longest), ids=ids)
        return int(ids[-1])

    def _history(self, tx: Tx, error: _Error, _: object) -> bool | None:
        h = self.t.history.c
        false_tick = (h.finished_at > error.real - error.amount) & (h.tick > error.real)
        for wrong in (h.finished_at > error.now, false_tick):
            if ids := list(tx(select(h.job_id).where(h.app == self.db.app, wrong).limit(BATCH)).scalars()):
                rows = update(self.t.history).where(self.dialect.among(h.job_id), wrong)
                tx(rows.values(self._corrected_history(error)), ids=ids)
                return True
        return None

    def _corrected_history(self, error: _Error) -> dict[str, Any]:
        tick, times = self.t.history.c.tick, ("run_at", "enqueued_at", "started_at", "finished_at")
        return error.corrected(self.t.history, *times) | {"tick": case((tick <= error.real, tick))}

    def _cursors(self, tx: Tx, error: _Error, after: str | None) -> str | None:
        if not (tasks := self._tasks.lock_after(tx, after or "", BATCH)):
            return None
        skips, totals, s, names = self.t.skips, self.t.totals, self.t.skips.c, [task.name for task in tasks]
        false = (s.app == self.db.app, self.dialect.among_names(s.task), s.last_tick > error.real)
        begun = select(s.task, s.first_tick, s.reason, s.job_id).where(*false, s.first_tick <= error.real)
        spanning = {task: SpanningSkip(*rest) for task, *rest in tx(begun, names=names)}
        tx(delete(skips).where(*false), names=names)
        SqlHours(self.db).forget_after(tx, names, error.real)
        changes = [rewind(task, spanning.get(task.name), error.real) for task in tasks]
        saved, kept = [task for each in changes for task in each.save], [one for each in changes for one in each.skips]
        self._tasks.save(tx, TaskChanges(save=saved, skips=kept))
        counted = (totals.c.app == self.db.app, self.dialect.among_names(totals.c.task))
        tx(update(totals).where(*counted).values(error.corrected(totals, "last_at", "last_success_at")), names=names)
        return names[-1]

    def _finish(self, tx: Tx, error: _Error, _: None) -> bool:
        self._clock.save(tx, ClockRecord(seen_at=error.now))
        self.db.notify(tx)
        return True
