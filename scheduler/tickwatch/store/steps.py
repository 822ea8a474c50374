"""Save and read the steps of workflows, and the messages that are sent to them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import BigInteger, Executable, Text, func, select, update

from tickwatch.errors import ConflictError
from tickwatch.models import MAX_STEPS, JobState
from tickwatch.repository.records import SavedStep
from tickwatch.repository.steps import Checkpoint, Child, ChildTally, ChildTime, IdRun
from tickwatch.store.child_reads import ChildReads
from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Database, Part, peeking, writing
from tickwatch.store.dialects.base import param
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.family import Family
from tickwatch.store.migrations.guard import despite_newer_schema
from tickwatch.store.schema import AWAITING, LISTENING, READY, WAITING, phase

# How many parked parents one search for stalled ones examines.
STALL_BATCH = 500

_STORED = SavedStep.__struct_fields__[: SavedStep.__struct_fields__.index("took")]
_GIVEN: dict[str, Any] = dict.fromkeys(
    ("job_id", "token", "number", "occurrence", "started_at", "ends_at", "took", "lasts"), BigInteger
) | dict.fromkeys(("kind", "name", "state", "data", "digest", "children"), Text)


class StepRows(Part):
    def write(self, tx: Tx, checkpoints: Iterable[Checkpoint]) -> None:
        """The caller has locked the jobs, and checked their tokens."""
        # Keyed, because one statement cannot write a row twice.
        rows: dict[tuple[int, int], dict[str, Any]] = {
            (each.job_id, step.number): dict(asdict(step), job_id=each.job_id, token=each.token)
            for each in checkpoints
            for step in each.steps
        }
        for chunk in in_chunks(list(rows.values()), lambda row: 300 + len(row["data"] or "")):
            tx.rows(self._upsert, rows=chunk)

    def flag(self, tx: Tx, ids: Sequence[int]) -> None:
        """Mark jobs as having steps, so that their next claims read them."""
        if ids:
            tx.rows(self._flag, ids=ids)

    def count_messages(self, tx: Tx, ids: Sequence[int]) -> dict[int, int]:
        """Map each of these jobs that has been sent messages to how many."""
        return {job: -number for job, number in tx.rows(self._count_messages, ids=ids)} if ids else {}

    @cached_property
    def _flag(self) -> Executable:
        return update(self.t.jobs).where(self.dialect.among(self.t.jobs.c.id)).values(has_steps=True)

    @cached_property
    def _upsert(self) -> Executable:
        given, now = self.dialect.rows(**_GIVEN).c, self.db.now
        values = {name: given[name] for name in ("job_id", "token", *_STORED)} | {
            "started_at": func.coalesce(given.started_at, now - given.took),
            "ends_at": func.coalesce(given.ends_at, now + given.lasts),
        }
        source = select(*(value.label(name) for name, value in values.items()))
        changing = [name for name in values if name not in ("job_id", "number")]
        return self.dialect.upsert(self.t.steps, source, lambda new: {name: new[name] for name in changing})

    @cached_property
    def _count_messages(self) -> Executable:
        s = self.t.steps.c
        messages = select(s.job_id, func.min(s.number)).where(self.dialect.among(s.job_id), s.number < 0)
        return messages.group_by(s.job_id)


class SqlSteps(Part):
    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self._rows = StepRows(db)
        self._family = Family(db)
        self._reads = ChildReads(db)
        self._examined_to = (0, 0)

    @despite_newer_schema()
    @writing
    def save(self, tx: Tx, checkpoints: Sequence[Checkpoint]) -> set[tuple[int, int]]:
        claims = {(each.job_id, each.token) for each in checkpoints}
        locked = [row for row in tx.rows(self._lock, ids=[job for job, _ in claims]) if row[:2] in claims]
        self._rows.flag(tx, [job for job, _, has_steps in locked if not has_steps])
        held = {row[:2] for row in locked}
        self._rows.write(tx, [each for each in checkpoints if (each.job_id, each.token) in held])
        return held

    @peeking
    def load(self, tx: Tx, since: Mapping[int, int]) -> dict[int, list[SavedStep]]:
        found = defaultdict(list)
        given = [{"job": job, "since": token} for job, token in since.items()]
        for job, *fields in tx.rows(self._select, rows=given, ids=list(since)):
            found[job].append(SavedStep(*fields))
        return found

    @writing
    def send(self, tx: Tx, job_id: int, name: str, value: str) -> bool:
        j = self.t.jobs.c
        own = (j.id == job_id) & (j.app == self.db.app)
        job = tx(select(j.token, j.phase, j.waits_for).where(own).with_for_update()).first()
        if job is None:
            return False
        count = self._rows.count_messages(tx, [job_id]).get(job_id, 0) + 1
        if count > MAX_STEPS:
            raise ConflictError(f"Job {job_id} has been sent {MAX_STEPS:,} messages, which is the limit.")
        self._rows.write(tx, [Checkpoint(job_id, job.token, [SavedStep(-count, "message", name, 0, "done", value)])])
        changes: dict[str, Any] = {"has_steps": True}
        if job.phase in (LISTENING, WAITING) and job.waits_for == f"message:{name}":
            changes.update(phase=READY, run_at=self.db.now)
            self.db.notify(tx)
        tx(update(self.t.jobs).where(own).values(changes))
        return True

    @peeking
    def children(self, tx: Tx, ids: Sequence[int], details: bool) -> dict[int, Child]:
        return self._family.read(tx, ids, details)

    @peeking
    def tally(self, tx: Tx, runs: Sequence[IdRun]) -> dict[JobState, ChildTally]:
        return self._reads.tally(tx, runs)

    @peeking
    def pick(self, tx: Tx, runs: Sequence[IdRun], state: JobState, task: str | None, limit: int) -> list[int]:
        return self._reads.pick(tx, runs, state, task, limit)

    @peeking
    def times(self, tx: Tx, ids: Sequence[int]) -> dict[int, ChildTime]:
        return self._reads.times(tx, ids) if ids else {}

    @peeking
    def having_steps(self, tx: Tx, ids: Sequence[int]) -> set[int]:
        s = self.t.steps.c
        first_steps = select(s.job_id).where(self.dialect.among(s.job_id), s.number == 1)
        return set(tx(first_steps, ids=ids).scalars()) if ids else set()

    @peeking
    def stalled(self, tx: Tx, seconds: float) -> list[int]:
        at, after = self._examined_to
        parked = tx.rows(self._select_parked, at=at, after=after, age=round(seconds * 1e6))
        self._examined_to = parked[-1][:2] if len(parked) == STALL_BATCH else (0, 0)
        busy = self._family.having_unfinished(tx, [job for _, job, _ in parked])
        idle = {job: token for _, job, token in parked if job not in busy}
        # A parent whose last child ended during these reads is due by now, or has parked anew with another token.
        still = tx.rows(self._select_awaiting, ids=list(idle)) if idle else []
        return [job for job, token in still if idle[job] == token]

    def resume_stalled(self, seconds: float) -> int:
        """Make parents due whose children ended without being counted off, as in a cancel by an older release."""
        if ids := self.stalled(seconds):
            # Should one have been woken since, this is harmless: a parent that resumes early parks again.
            self.db.write(lambda tx: self._family.add_awaited(tx, dict.fromkeys(ids, -(2**30))))
        return len(ids)

    @cached_property
    def _lock(self) -> Executable:
        j = self.t.jobs.c
        return select(j.id, j.token, j.has_steps).where(self.dialect.among(j.id)).with_for_update()

    @cached_property
    def _select(self) -> Executable:
        s, given = self.t.steps.c, self.dialect.rows(job=BigInteger, since=BigInteger).c
        steps = select(s.job_id, *(s[name] for name in _STORED))
        return steps.where(self.dialect.joined(s.job_id, given.job), s.token >= given.since)

    @cached_property
    def _select_parked(self) -> Executable:
        j, at = self.t.jobs.c, param("at")
        parked = select(j.run_at, j.id, j.token).where(j.phase == phase(AWAITING), j.app == self.db.app)
        later = parked.where(j.run_at >= at, (j.run_at > at) | (j.id > param("after")))
        return later.where(j.run_at <= self.db.now - param("age")).order_by(j.run_at, j.id).limit(STALL_BATCH)

    @cached_property
    def _select_awaiting(self) -> Executable:
        j = self.t.jobs.c
        return select(j.id, j.token).where(self.dialect.among(j.id), j.phase + 0 == phase(AWAITING))
