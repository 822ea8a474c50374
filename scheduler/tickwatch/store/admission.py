"""Give out the places on concurrency keys. Only a job with a place stands in a lane, so claims ignore keys.

A place is a column of its job, and so it cannot outlive the job. An enqueue gives out no place and takes no lock: it
stores the job as waiting, and a worker's `promote` admits or holds it. Whatever frees a place admits the next job in
the same transaction.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

from msgspec import Struct
from sqlalchemy import ColumnElement, Executable, Text, case, func, select, update

from tickwatch.store.database import Database, Part
from tickwatch.store.dialects.base import Query, param
from tickwatch.store.dialects.queue import Values
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.limits import Limits
from tickwatch.store.schema import ASIDE, BLOCKED, HELD, PLACED, READY, SEPARATOR, UNPLACED, WAITING, phase

# The row of the limits table that orders an app's admissions. No handler can have this name. One lock for all keys
# costs one statement for a batch, and the outcomes of an app are already counted under one lock.
_LOCK = SEPARATOR + "keys"
# How many keyed jobs one sweep reads. It then skips the rest of the last key's jobs.
SWEEP_BATCH = 5_000


class Keyed(Protocol):
    concurrency_key: str | None
    key_limit: int | None


class _InLine(Struct, gc=False, array_like=True):
    id: int
    key: str
    limit: int
    place: int
    due: bool


def limits_of(jobs: Iterable[Keyed]) -> dict[str, int]:
    return {job.concurrency_key: job.key_limit or 1 for job in jobs if job.concurrency_key is not None}


def without_place(place: ColumnElement[int]) -> ColumnElement[int]:
    """Return the `place` of a job that gives up its place, if it has a concurrency key."""
    return case((place.is_not(None), UNPLACED))


def _entitled(line: Sequence[_InLine]) -> Sequence[_InLine]:
    """Return the first jobs of a key's line that may run together. Where their limits differ, the lowest counts."""
    limit = line[0].limit
    for count, job in enumerate(line):
        limit = min(limit, job.limit)
        if job.place == ASIDE or (job.place == UNPLACED and (count >= limit or not job.due)):
            return line[:count]
    return line


class Admission(Part):
    """`keys` map each key to the limit of any one of its jobs, which says how much of its line to read first."""

    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self._limits = Limits(db)

    def admit(self, tx: Tx, keys: Mapping[str, int], arrived: Sequence[int] = ()) -> int:
        """Fill the free places of these keys, and return how many were filled.

        An admitted job goes to the back of its lane, so that keys take turns. One of `arrived` has just fallen due
        and keeps its time. Never call this in a caller's transaction, which would hold the lock while it stays open.
        """
        if not keys:
            return 0
        self._limits.lock(tx, _LOCK)
        wanted = self._next(tx, keys)
        locked = self._lock(tx, list(wanted)) if wanted else []
        if ids := [job_id for job_id, key in locked if wanted[job_id] == key]:
            tx(self._place, ids=ids, arrived=list(set(arrived).intersection(ids)))
            self.db.notify(tx)
        return len(ids)

    def ahead_of(self, tx: Tx, job_id: int, key: str, limit: int) -> list[int]:
        """Return the jobs that have a key's places or are about to, or nothing if this job is one of them."""
        ids = [job.id for job in self._entitled(tx, {key: limit})]
        return [] if job_id in ids else ids

    def stuck(self, tx: Tx, after: str) -> tuple[dict[str, int], str]:
        """Find keys with a free place and a job for it, among some that sort after `after`.

        Also returns the `after` with which to go on, which is empty at the end.
        """
        rows = tx.rows(self._select_keys, after=after)
        keys = {key: limit for key, limit, _ in rows}
        more = sum(count for _, _, count in rows) >= SWEEP_BATCH
        return {key: keys[key] for key in self._next(tx, keys).values() if key in keys}, max(keys) if more else ""

    def _lock(self, tx: Tx, ids: list[int]) -> list[tuple[int, str]]:
        """Lock those of these jobs that still wait for a place, and return their ids and keys."""
        # Waiting for a row could deadlock. Whoever is changing the job admits afterwards, or makes it wait anew.
        locked = self.dialect.unpack(tx(self._lock_free_jobs, ids=ids), list[tuple[int, str]])
        if self.dialect.locks_past_range and len(locked) < len(ids):
            # A claim can lock a held job in passing, and admits nothing. InnoDB ends a deadlock at once.
            skipped = list(set(ids).difference(job_id for job_id, _ in locked))
            if held := list(tx(self._select_held, ids=skipped).scalars()):
                locked += self.dialect.unpack(tx(self._lock_jobs, ids=held), list[tuple[int, str]])
        return locked

    def _next(self, tx: Tx, keys: Mapping[str, int]) -> dict[int, str]:
        return {job.id: job.key for job in self._entitled(tx, keys) if job.place == UNPLACED}

    def _entitled(self, tx: Tx, keys: Mapping[str, int]) -> list[_InLine]:
        if not keys:
            return []
        lines = defaultdict(list)
        for job in self._read_lines(tx, [{"key": key, "size": size} for key, size in keys.items()]):
            lines[job.key].append(job)
        found: list[_InLine] = []
        longer = {}
        for key, line in lines.items():
            entitled = _entitled(line)
            if len(entitled) == keys[key] and (limit := min([job.limit for job in line])) > len(line):
                longer[key] = limit
            else:
                found += entitled
        return found + self._entitled(tx, longer)

    def _line(self, jobs: Any, key: Any) -> Query:
        """Select a key's jobs: those with a place, then the others in the order in which they fall due."""
        j = jobs.c
        line = select(j.id, j.concurrency_key, j.key_limit, j.place, (j.run_at <= self.db.now).label("due"))
        own = line.where(j.concurrency_key == key, j.app == self.db.app, j.phase != phase(BLOCKED))
        return own.order_by(j.place, j.run_at, j.id)

    @cached_property
    def _read_lines(self) -> Callable[[Tx, Sequence[Values]], list[_InLine]]:
        return self.dialect.line_reader(self.t.jobs, self._line, _InLine)

    @cached_property
    def _lock_jobs(self) -> Executable:
        return self.dialect.packed(self._select_waiting.with_for_update())

    @cached_property
    def _lock_free_jobs(self) -> Executable:
        return self.dialect.packed(self._select_waiting.with_for_update(skip_locked=True))

    @cached_property
    def _select_held(self) -> Executable:
        j = self.t.jobs.c
        # A caller's transaction may keep a job with a `unique` text locked for long, so such a job is left to a sweep.
        return select(j.id).where(self.dialect.among(j.id), j.phase + 0 == phase(HELD), j.unique_text.is_(None))

    @cached_property
    def _select_waiting(self) -> Query:
        j = self.t.jobs.c
        # Adding zero hides the index of phases from MySQL, which would otherwise prefer it to the ids.
        waiting = (j.phase + 0).in_([phase(WAITING), phase(HELD)]) & (j.run_at <= self.db.now)
        return select(j.id, j.concurrency_key).where(self.dialect.among(j.id), waiting)

    @cached_property
    def _place(self) -> Executable:
        j = self.t.jobs.c
        run_at = case((self.dialect.among(j.id, "arrived"), j.run_at), else_=self.db.now)
        return update(self.t.jobs).where(self.dialect.among(j.id)).values(phase=READY, place=PLACED, run_at=run_at)

    @cached_property
    def _select_keys(self) -> Executable:
        j = self.t.jobs.c
        later = select(j.concurrency_key, j.key_limit).where(j.concurrency_key > param("after", Text))
        some = later.where(j.app == self.db.app).order_by(j.concurrency_key).limit(SWEEP_BATCH).subquery().c
        return select(some.concurrency_key, func.min(some.key_limit), func.count()).group_by(some.concurrency_key)
