"""`unique` and `debounce`: let a request join a twin, which is a job of its task and text that has not started.

A row of the keys table points from each task and text to the newest such job. Only an enqueue changes it, so a claim
costs nothing more, and a retry or a hand-back has nothing to collide with.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace
from sqlalchemy import BigInteger, Executable, Text, delete, literal, literal_column, select, update

from tickwatch.clock import Instant
from tickwatch.repository.records import NewJob, Receipt
from tickwatch.store.admission import limits_of
from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Part
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.keys import MOST_NAMES
from tickwatch.store.schema import BLOCKED, RUNNING, SEPARATOR, UNPLACED, WAITING, phase

# Requests can put off a debounced job by at most this many times its `debounce`, counted from the first.
LONGEST_DEBOUNCE = 10


def twin_name(task: str, text: str) -> str:
    """Return a name for the keys table that no job's `key` can have."""
    return SEPARATOR + hashlib.sha256(f"{task}{SEPARATOR}{text}".encode()).hexdigest()


def joined(twin: int) -> Receipt:
    return Receipt([twin], None, 0, 0, created=False, twin=True)


def with_newest_arguments(first: NewJob, newest: NewJob) -> NewJob:
    """Merge two requests of one batch."""
    if not newest.debounce:
        return first
    return replace(first, args=newest.args, concurrency_key=newest.concurrency_key, key_limit=newest.key_limit)


class Twins(Part):
    def lock(self, tx: Tx, names: Sequence[str]) -> dict[str, Any]:
        """Lock these names, and the twin of each that has one.

        The lock keeps a twin from starting before the transaction commits, so it sees what the caller has changed.
        """
        # Sorted, so that two transactions cannot each wait for a name that the other has.
        chunks = in_chunks(sorted(names), len, MOST_NAMES)
        return {name: twin for chunk in chunks for name, twin in self._lock(tx, chunk).items()}

    def _lock(self, tx: Tx, names: Sequence[str]) -> dict[str, Any]:
        tx(self._lock_names, rows=[{"name": name} for name in names])
        newest = {job_id: name for name, job_id in tx(self._select_newest, names=names) if job_id}
        if not newest:
            return {}
        # Looking first keeps an open transaction from locking a running job, whose outcome would have to wait.
        ids = list(newest.keys() - set(tx(self._select_started, ids=list(newest)).scalars()))
        jobs = tx(self._lock_jobs, ids=ids).all() if ids else []
        return {newest[job.id]: job for job in jobs if not job.started}

    def debounce(self, tx: Tx, requests: Sequence[tuple[Any, NewJob]]) -> dict[str, int]:
        """Give locked twins the arguments of these requests and a later start. Returns the keys that they left."""
        if not requests:
            return {}
        now, left = self.db.time(tx), []
        staying: list[dict[str, Any]] = []
        moving: list[dict[str, Any]] = []
        for twin, job in requests:
            run_at = _next_start(twin, job, now)
            if run_at > now or job.concurrency_key != twin.concurrency_key:
                left.append(twin)
                moving.append(_moved(twin, job, run_at))
            else:
                staying.append({"id": twin.id, "args": job.args})
        for statement, rows in ((self._set_arguments, staying), (self._move, moving)):
            for chunk in in_chunks(rows, lambda row: len(row["args"]) + 400):
                tx.rows(statement, rows=chunk, ids=[row["id"] for row in chunk])
        self.db.notify(tx)
        return limits_of([twin for twin in left if twin.phase != WAITING or twin.place != UNPLACED])

    def point(self, tx: Tx, newest: Mapping[str, int]) -> None:
        """Make these locked names lead to new jobs."""
        for chunk in in_chunks(list(newest), len):
            tx(self._set_newest, rows=[{"name": name, "job": newest[name]} for name in chunk])

    def rename(self, tx: Tx, old: str, new: str, texts: Collection[str]) -> None:
        """Let requests under a task's new name find the twins of its old one, unless they have a twin already."""
        renamed = {twin_name(old, text): twin_name(new, text) for text in texts}
        newest: dict[str, int] = dict(tx.rows(self._select_newest, names=list(renamed)))
        if not newest:
            return
        twins = self.lock(tx, [renamed[name] for name in newest])
        self.point(tx, {renamed[name]: job_id for name, job_id in newest.items() if renamed[name] not in twins})
        keys = self.t.keys.c
        tx(delete(self.t.keys).where(keys.app == self.db.app, self.dialect.among_names(keys.key)), names=list(newest))

    @cached_property
    def _set_arguments(self) -> Executable:
        return self._update_from_rows(args=Text)

    @cached_property
    def _move(self) -> Executable:
        numbers = dict.fromkeys(("run_at", "expires", "expires_at", "phase", "key_limit", "place"), BigInteger)
        return self._update_from_rows(args=Text, concurrency_key=Text, **numbers)

    def _update_from_rows(self, **columns: Any) -> Executable:
        given = self.dialect.rows(id=BigInteger, **columns).c
        own = update(self.t.jobs).where(self.dialect.joined(self.t.jobs.c.id, given.id))
        return own.values({name: given[name] for name in columns})

    @cached_property
    def _lock_names(self) -> Executable:
        name = self.dialect.rows(name=Text).c.name
        rows = select(
            literal(self.db.app).label("app"), name.label("key"), literal_column("0", BigInteger).label("job_id")
        )
        return self.dialect.upsert(self.t.keys, rows, lambda _: {"job_id": self.t.keys.c.job_id})

    @cached_property
    def _set_newest(self) -> Executable:
        given = self.dialect.rows(name=Text, job=BigInteger).c
        rows = select(literal(self.db.app).label("app"), given.name.label("key"), given.job.label("job_id"))
        return self.dialect.upsert(self.t.keys, rows, lambda new: {"job_id": new.job_id})

    @cached_property
    def _select_newest(self) -> Executable:
        keys = self.t.keys.c
        # A locking read sees the newest job even if the caller's transaction has an older snapshot.
        own = select(keys.key, keys.job_id).where(keys.app == self.db.app, self.dialect.among_names(keys.key))
        return own.with_for_update()

    @property
    def _started(self) -> Any:
        j = self.t.jobs.c
        # `lost` is set whenever a job is put back, even by an attempt that does not count.
        return (j.phase == phase(RUNNING)) | (j.attempts > 0) | j.lost.is_not(None)

    @cached_property
    def _select_started(self) -> Executable:
        j, h = self.t.jobs.c, self.t.history.c
        live = select(j.id).where(self.dialect.among(j.id), self._started)
        return live.union_all(select(h.job_id).where(self.dialect.among(h.job_id)))

    @cached_property
    def _lock_jobs(self) -> Executable:
        j = self.t.jobs.c
        columns = (j.id, j.phase, j.run_at, j.enqueued_at, j.concurrency_key, j.key_limit, j.place)
        return select(*columns, self._started.label("started")).where(self.dialect.among(j.id)).with_for_update()


def _moved(twin: Any, job: NewJob, run_at: Instant) -> dict[str, Any]:
    """Return the columns of a twin that leaves its lane, and any place on a key, to wait for this time."""
    return {
        "id": twin.id,
        "args": job.args,
        "run_at": run_at,
        "expires": job.expires,
        "expires_at": job.expires and run_at + job.expires,
        "phase": BLOCKED if twin.phase == BLOCKED else WAITING,
        "concurrency_key": job.concurrency_key,
        "key_limit": job.key_limit,
        "place": None if job.concurrency_key is None else UNPLACED,
    }


def _next_start(twin: Any, job: NewJob, now: Instant) -> Instant:
    asked = job.run_at if job.run_at is not None else now + job.delay if job.delay else twin.enqueued_at
    return int(max(asked, min(now + job.debounce, twin.enqueued_at + LONGEST_DEBOUNCE * job.debounce)))
