"""Evidence for health: whether writes are committed, why they are not, and whether limits and locks hold anything."""

import secrets
import time
from functools import cached_property
from math import inf

import msgspec
from sqlalchemy import Executable, Text, delete, exists, func, insert, select, text, true, update

from tickwatch.clock import SECOND
from tickwatch.repository.diagnostics import Cause
from tickwatch.repository.records import LEASE
from tickwatch.store.database import Part, peeking, writing
from tickwatch.store.dialects.base import param
from tickwatch.store.dialects.causes import LOCK_WAITS, cause_of
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.limits import Limits, Starts
from tickwatch.store.schema import RUNNING, phase


class SqlDiagnostics(Part):
    @writing
    def probe(self, tx: Tx) -> None:
        tx(self._touch_jobs)
        # The row's key is random, so that no process ever waits for another's probe.
        note = f"probe/{secrets.token_hex(8)}"
        for statement in self._write_and_delete:
            tx(statement, note=note)

    def cause_of(self, error: BaseException) -> Cause | None:
        return cause_of(error.__cause__)

    def seconds_since(self, cause: Cause) -> float:
        return time.monotonic() - self.db.refused_at.get(cause, -inf)

    @peeking
    def look_for_lock(self, tx: Tx) -> None:
        if (waits := LOCK_WAITS.get(tx.connection.dialect.name)) and tx(text(waits)).scalar():
            self.db.refused_at["locked"] = time.monotonic()

    @peeking
    def running(self, tx: Tx, handler: str) -> int:
        return self._limits.running(tx, handler)

    @peeking
    def starts(self, tx: Tx, handler: str, seconds: float) -> int:
        limits = self.t.limits.c
        rows = tx(select(limits.starts, self.db.now).where(limits.app == self.db.app, limits.handler == handler))
        return sum(
            count
            for starts, now in rows
            for at, count in msgspec.json.decode(starts, type=Starts)
            if at > now - seconds * SECOND
        )

    @peeking
    def blocking_locks(self, tx: Tx) -> int:
        j, s, w, app = self.t.jobs.c, self.t.skips.c, self.t.workers.c, self.db.app
        skipped = exists().where(s.app == app, s.task == j.task, s.first_tick >= j.run_at, s.job_id == j.id)
        live = exists().where(w.id == j.worker, w.seen_at > self.db.now - int(LEASE * SECOND))
        locks = select(func.count()).where(j.phase == phase(RUNNING), j.app == app, j.exclusive == true())
        return int(tx(locks.where(skipped | ~live)).scalar_one())

    @cached_property
    def _limits(self) -> Limits:
        return Limits(self.db)

    @cached_property
    def _touch_jobs(self) -> Executable:
        """Matches no row, and waits like any write of a job if the table is locked."""
        return update(self.t.jobs).where(self.t.jobs.c.id == -1).values(token=0)

    @cached_property
    def _write_and_delete(self) -> tuple[Executable, Executable]:
        notes, key = self.t.notes, param("note", Text)
        return (
            insert(notes).values(app=self.db.app, key=key, value="", revision=0, updated_at=0),
            delete(notes).where(notes.c.app == self.db.app, notes.c.key == key),
        )
