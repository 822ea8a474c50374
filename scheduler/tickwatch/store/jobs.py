"""Read jobs, finished or not, and change them on an operator's behalf."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Executable, case, func, literal_column, null, select, update

from tickwatch.clock import Instant, optional_datetime, to_datetime
from tickwatch.errors import InvalidArgumentError
from tickwatch.jobs.digits import decode_arguments
from tickwatch.models import Backlog, ErrorInfo, Job, JobState, Page, Wait
from tickwatch.repository.queue import Retried
from tickwatch.store import borrowed
from tickwatch.store.admission import Admission, limits_of, without_place
from tickwatch.store.cancelling import Cancelling
from tickwatch.store.chunks import in_chunks
from tickwatch.store.closing import Closing
from tickwatch.store.database import Database, Part, peeking, reading, writing
from tickwatch.store.dialects.base import Query, param
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.exclusive import ExclusiveJobs
from tickwatch.store.keys import Keys
from tickwatch.store.progress import read_progress
from tickwatch.store.retrying import Retrying
from tickwatch.store.schema import (
    AWAITING,
    BLOCKED,
    DEFERRED,
    HELD,
    LISTENING,
    READY,
    RUNNING,
    SEPARATOR,
    UNPLACED,
    WAITING,
    phase,
)

_SHOWN = (
    "task",
    "args",
    "run_at",
    "enqueued_at",
    "queue",
    "priority",
    "key",
    "metadata",
    "attempts",
    "tick",
    "trace",
    "progress",
)
_SHOWN_TOO = ("handler", "concurrency_key", "unique_text", "parent_id", "backfill")
_ONLY_LIVE = ("expires_at", "waits_for", "awaited", "claimed_at")
_FEW = 5_000
_COUNTED_AS = {
    READY: "due",
    WAITING: "scheduled",
    BLOCKED: "scheduled",
    RUNNING: "running",
    HELD: "held",
    DEFERRED: "scheduled",
    AWAITING: "parked",
    LISTENING: "parked",
}


def read_error(text: str | None) -> ErrorInfo | None:
    return None if text is None else msgspec.json.decode(text, type=ErrorInfo)


def _is_parked(row: Any) -> bool:
    return row.waits_for is not None and row.phase in (WAITING, AWAITING, LISTENING)


def _wait(row: Any) -> Wait | None:
    if not _is_parked(row):
        return None
    kind, _, name = row.waits_for.partition(":")
    return Wait(kind, row.awaited or 0, name or None, to_datetime(row.run_at) if row.phase == WAITING else None)


def _job(row: Any) -> Job:
    state: JobState = row.job_state or ("running" if row.phase == RUNNING else "pending")
    return Job(
        id=row.id,
        task=row.task,
        args=decode_arguments(row.args),
        state=state,
        run_at=to_datetime(row.run_at),
        enqueued_at=to_datetime(row.enqueued_at),
        queue=row.queue,
        priority=row.priority,
        key=row.key,
        metadata=msgspec.json.decode(row.metadata or "{}"),
        attempts=row.attempts,
        tick=optional_datetime(row.tick),
        result=msgspec.json.decode(row.result or "null"),
        error=read_error(row.error),
        worker=None if state == "pending" else row.worker,
        finished_at=optional_datetime(row.finished_at),
        trace=row.trace,
        progress=read_progress(row.progress),
        handler=row.handler,
        concurrency_key=row.concurrency_key,
        unique=row.unique_text,
        backfill=bool(row.backfill),
        expires_at=optional_datetime(row.expires_at if state == "pending" else None),
        parent_id=row.parent_id,
        wait=_wait(row),
        claimed_at=optional_datetime(row.claimed_at if state == "running" else None),
    )


class SqlJobs(Part):
    def __init__(self, db: Database, closing: Closing) -> None:
        super().__init__(db)
        self._keys = Keys(db)
        self._admission = Admission(db)
        self._exclusive = ExclusiveJobs(db)
        self._cancelling = Cancelling(db, closing)
        self._retrying = Retrying(db)

    def get(self, job_id: int, connection: object = None) -> Job | None:
        row = borrowed.read(self.db, connection, lambda tx: tx(self._select_one, job=job_id).first())
        return _job(row) if row else None

    def get_many(self, ids: Sequence[int], connection: object = None) -> dict[int, Job]:
        def work(tx: Tx) -> dict[int, Job]:
            return {
                row.id: _job(row) for some in in_chunks(ids, lambda _: 0) for row in tx(self._select_many, ids=some)
            }

        return borrowed.read(self.db, connection, work)

    def ids_for_keys(self, keys: Sequence[str], connection: object = None) -> dict[str, int]:
        return borrowed.read(self.db, connection, lambda tx: self._keys.holders(tx, keys))

    @peeking
    def ahead_on_key(self, tx: Tx, job_id: int) -> list[int]:
        j = self.t.jobs.c
        unplaced = select(j.concurrency_key, j.key_limit).where(
            j.id == job_id, j.app == self.db.app, j.place == UNPLACED
        )
        row = tx(unplaced).first()
        return self._admission.ahead_of(tx, job_id, *row) if row else []

    @peeking
    def ahead_in_line(self, tx: Tx, job_id: int) -> int | None:
        return self._exclusive.ahead_of(tx, job_id)

    @peeking
    def id_for_key(self, tx: Tx, key: str) -> int | None:
        return self._keys.holder(tx, key)

    @reading
    def page(self, tx: Tx, state: JobState | None, task: str | None, limit: int, after: str | None) -> Page[Job]:
        cursor = re.fullmatch(r"(?:([0-9]{1,18})-)?([0-9]{1,18})", after) if after is not None else None
        if after is not None and not cursor:
            raise InvalidArgumentError("after must be the `next` of an earlier page.", "after")
        finished_at, job_id = (int(part) if part else None for part in cursor.groups()) if cursor else (None, None)
        rows: list[Any] = []
        if state in (None, "pending", "running") and finished_at is None:
            live, few = (
                self._live_page(state, task, job_id).limit(limit + 1),
                None if task is None else self._few(tx, task),
            )
            rows += tx(live) if few is None else tx(live.where(self.dialect.among(self.t.jobs.c.id)), ids=few)
        if state not in ("pending", "running") and len(rows) <= limit:
            seen = {row.id for row in rows}
            closed = tx(self._closed_page(state, task, finished_at, job_id).limit(limit + 1))
            rows += (row for row in closed if row.id not in seen)
        last = rows[limit - 1] if len(rows) > limit else None
        following = last and (f"{last.finished_at}-{last.id}" if last.job_state else str(last.id))
        return Page(map(_job, rows[:limit]), following)

    @reading
    def matching(self, tx: Tx, state: JobState, task: str | None, limit: int | None) -> list[tuple[int, str]]:
        j, h, few = self.t.jobs.c, self.t.history.c, None
        if state in ("pending", "running"):
            jobs = self._live_page(state, task, None).with_only_columns(j.id, j.task)
            if task is not None and (few := self._few(tx, task)) is not None:
                jobs = jobs.where(self.dialect.among(j.id))
        else:
            jobs = self._closed_page(state, task, None, None).with_only_columns(h.job_id, h.task)
        found = tx(jobs.limit(limit)) if few is None else tx(jobs.limit(limit), ids=few)
        return [(job_id, name) for job_id, name in found.all()]

    @writing
    def cancel(self, tx: Tx, job_id: int) -> bool:
        return self._cancelling.cancel(tx, [job_id], running_too=True) > 0

    @writing
    def cancel_many(self, tx: Tx, ids: Sequence[int], running_too: bool) -> int:
        self._cancelling.cancel(tx, ids, running_too)
        return self._cancelling.count_cancelled(tx, ids)

    @writing
    def retry(self, tx: Tx, job_id: int) -> bool:
        return bool(self._retrying.retry(tx, [job_id]))

    @writing
    def retry_many(self, tx: Tx, ids: Sequence[int], ended_by: Instant) -> tuple[int, list[Retried]]:
        retried = self._retrying.retry(tx, ids, ended_by)
        return self._retrying.count_retried(tx, ids, ended_by), retried

    @writing
    def reschedule(
        self, tx: Tx, job_id: int, run_at: Instant | None, merge: Callable[[str | None], str | None]
    ) -> bool:
        row = self._lock(tx, job_id)
        if row is None or row.phase == RUNNING or (run_at is not None and _is_parked(row)):
            return False
        self._update(tx, job_id, metadata=merge(row.metadata))
        if run_at is not None:
            j = self.t.jobs.c
            self._update(
                tx,
                job_id,
                run_at=run_at,
                phase=row.phase if row.phase in (BLOCKED, DEFERRED) else WAITING,
                place=j.place if row.phase == DEFERRED else without_place(j.place),
                waits_for=None,
                expires_at=case((j.expires_at.is_not(None), j.expires + run_at)),
            )
            self._admission.admit(tx, limits_of([row]), arrived=[job_id])
        self.db.notify(tx)
        return True

    @reading
    def backlog(self, tx: Tx) -> list[Backlog]:
        j, app = self.t.jobs.c, self.db.app
        ours = self.db.lanes(j.lane)
        lanes: dict[str, dict[str, Any]] = {}
        for number, field in _COUNTED_AS.items():
            sleeping = func.count(j.waits_for) if number == WAITING else literal_column("0")
            counted = select(j.lane, func.count(), func.min(j.run_at), sleeping).where(j.phase == phase(number))
            for lane, count, oldest, asleep in tx(
                counted.where(ours if number == READY else j.app == app).group_by(j.lane)
            ):
                entry = lanes.setdefault(lane, dict(zip(("handler", "queue"), lane.split(SEPARATOR)[1:], strict=True)))
                entry[field] = entry.get(field, 0) + count - asleep
                entry["parked"] = entry.get("parked", 0) + asleep
                if number == READY:
                    entry["oldest_due"] = to_datetime(oldest)
        return [Backlog(**entry) for _, entry in sorted(lanes.items())]

    def _few(self, tx: Tx, task: str) -> list[int] | None:
        """Return ids that include all of a task's unfinished jobs, or None if there are too many to be worth listing.

        One index on the task would be simpler, but every enqueue and claim would have to write to it.
        """
        j = self.t.jobs.c
        # A due job is either in a lane of the handler with its task's name, or in the index of stored tasks' jobs.
        places = [(READY, self.db.lanes(j.lane, task)), (READY, (j.task == task) & (j.task != j.handler))]
        ids: list[int] = []
        for number, own in (
            *places,
            *((number, j.task == task) for number in (WAITING, RUNNING, BLOCKED, DEFERRED, HELD, AWAITING, LISTENING)),
        ):
            ids += tx(select(j.id).where(j.phase == phase(number), own).limit(_FEW)).scalars().all()
            if len(ids) >= _FEW:
                return None
        return ids

    def _lock(self, tx: Tx, job_id: int) -> Any:
        j = self.t.jobs.c
        job = select(j.phase, j.token, j.metadata, j.concurrency_key, j.key_limit, j.waits_for)
        return tx(job.where(j.id == job_id, j.app == self.db.app).with_for_update()).first()

    def _update(self, tx: Tx, job_id: int, **values: Any) -> None:
        tx(update(self.t.jobs).where(self.t.jobs.c.id == job_id).values(values))

    @cached_property
    def _select_one(self) -> Executable:
        """One statement sees one moment, so a job that is moving between the two tables is still found."""
        job = param("job")
        return self._live().where(self.t.jobs.c.id == job).union_all(self._closed_by_id(self.t.history.c.job_id == job))

    @cached_property
    def _select_many(self) -> Executable:
        live = self._live().where(self.dialect.among(self.t.jobs.c.id))
        return live.union_all(self._closed_by_id(self.dialect.among(self.t.history.c.job_id)))

    def _live(self) -> Query:
        j = self.t.jobs.c
        missing = (null().label(name) for name in ("job_state", "result", "finished_at"))
        return select(
            j.id,
            j.phase,
            *missing,
            j.error,
            j.worker,
            *(j[name].label(name) for name in _ONLY_LIVE),
            *(j[name] for name in _SHOWN + _SHOWN_TOO),
        ).where(j.app == self.db.app)

    def _closed_by_id(self, ids: ColumnElement[bool]) -> Query:
        # Concatenating hides the indexes on `app`, so that the rows are found by their ids.
        return self._closed(ids, self.t.history.c.app.concat("") == self.db.app)

    def _closed(self, *conditions: ColumnElement[bool]) -> Query:
        h = self.t.history.c
        own = (h.job_id.label("id"), null().label("phase"), h.job_state, h.result, h.finished_at, h.error, h.worker)
        return select(
            *own, *(null().label(name) for name in _ONLY_LIVE), *(h[name] for name in _SHOWN + _SHOWN_TOO)
        ).where(h.job_state.is_not(None), *conditions)

    def _live_page(self, state: JobState | None, task: str | None, before: int | None) -> Query:
        j, jobs = self.t.jobs.c, self._live()
        if state:
            jobs = jobs.where(j.phase == phase(RUNNING) if state == "running" else j.phase != phase(RUNNING))
        if task is not None:
            jobs = jobs.where(j.task == task)
        return (jobs if before is None else jobs.where(j.id < before)).order_by(j.id.desc())

    def _closed_page(
        self, state: JobState | None, task: str | None, finished_at: Instant | None, before: int | None
    ) -> Query:
        h = self.t.history.c
        jobs = self._closed(h.app == self.db.app)
        if state:
            jobs = jobs.where(h.job_state == state)
        if state in ("failed", "cancelled"):
            # Spelled as in the partial index, so that the planner can use it.
            jobs = jobs.where(h.job_state != literal_column("'completed'"))
        if task is not None:
            jobs = jobs.where(h.task == task)
        if finished_at is not None:
            jobs = jobs.where(h.finished_at <= finished_at, (h.finished_at < finished_at) | (h.job_id < before))
        return jobs.order_by(h.finished_at.desc(), h.job_id.desc())
