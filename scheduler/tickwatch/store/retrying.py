"""Make failed or cancelled jobs due again, on an operator's behalf."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, case, delete, exists, func, insert, literal, null, select, update

from tickwatch.clock import Instant
from tickwatch.repository.queue import Retried
from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Database, Part
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.exclusive import ExclusiveJobs
from tickwatch.store.family import UNSUCCESSFUL, Family
from tickwatch.store.schema import ASIDE, BLOCKED, DEFERRED, JOB_COLUMNS, READY, SEPARATOR, UNPLACED, WAITING, phase

_READ = ("job_id", "job_state", "finished_at", "exclusive", "parent_id", "task_id", "task", "handler", "queue")


class Retrying(Part):
    """A parent comes back as a due job. If it finds that its children are not done, it parks again."""

    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self._exclusive = ExclusiveJobs(db)
        self._family = Family(db)

    def retry(self, tx: Tx, ids: Sequence[int], ended_by: Instant | None = None) -> list[Retried]:
        """Retry those of the jobs that failed or were cancelled, unless that was after `ended_by`."""
        jobs = [job for job in self._lock(tx, ids) if job.job_state in UNSUCCESSFUL]
        if not (jobs := [job for job in jobs if ended_by is None or job.finished_at <= ended_by]):
            return []
        self._reopen_in_line(tx, jobs)
        below = [job.job_id for job in jobs]
        while below := self._failed_children(tx, below):
            self._reopen(tx, below)
        above = jobs
        while above := self._parents_to_revive(tx, above):
            self._reopen_in_line(tx, above)
        self.db.notify(tx)
        return [Retried(job.task_id, job.task, job.handler, job.job_id, job.queue) for job in jobs]

    def count_retried(self, tx: Tx, ids: Sequence[int], ended_by: Instant) -> int:
        """Count those of these jobs, which had ended by then, that have been made due since."""
        j, h = self.t.jobs.c, self.t.history.c
        live = (self.dialect.among(j.id), j.app.concat("") == self.db.app)
        ended_again = (self._closing, h.finished_at > ended_by)
        counts = (select(func.count()).where(*each).scalar_subquery() for each in (live, ended_again))
        return sum(tx(select(*counts), ids=ids).one())

    def _parents_to_revive(self, tx: Tx, retried: Sequence[Any]) -> list[Any]:
        """Return the closing rows of the parents of retried jobs in whose way no other child stands."""
        if not (awaited := Counter(job.parent_id for job in retried if job.parent_id is not None)):
            return []
        self._family.add_awaited(tx, awaited)
        # The lock makes retries of two siblings take turns, so that the second sees the first.
        failed = [parent for parent in self._lock(tx, list(awaited)) if parent.job_state == "failed"]
        needed = self._family.children_of(tx, [parent.job_id for parent in failed], but_caught=True)
        ids = {job.job_id for job in retried}
        failed = [parent for parent in failed if not ids.isdisjoint(needed.get(parent.job_id, ()))]
        stopped = self._family.having_unsuccessful(tx, [parent.job_id for parent in failed])
        return [parent for parent in failed if parent.job_id not in stopped]

    def _failed_children(self, tx: Tx, parents: Sequence[int]) -> list[int]:
        ids = (each for own in self._family.children_of(tx, parents, but_caught=True).values() for each in own)
        return self._family.unsuccessful(tx, ids)

    def _lock(self, tx: Tx, ids: Sequence[int]) -> list[Any]:
        h = self.t.history.c
        jobs = select(*(h[name] for name in _READ)).where(self._closing).order_by(h.job_id)
        return list(tx(jobs.with_for_update(), ids=ids))

    def _reopen_in_line(self, tx: Tx, jobs: Sequence[Any]) -> None:
        """Reopen jobs. An exclusive one is blocked unless it is the first unfinished one of its task."""
        exclusive = [job for job in jobs if job.exclusive]
        if tasks := sorted({job.task for job in exclusive}):
            self._exclusive.lock_task(tx, *tasks)
        fronts = self._exclusive.oldest(tx, tasks)
        blocked = {job.job_id for job in exclusive if fronts.setdefault(job.task, job.job_id) != job.job_id}
        self._reopen(tx, [job.job_id for job in jobs if job.job_id not in blocked])
        self._reopen(tx, sorted(blocked), blocked=True)

    def _reopen(self, tx: Tx, ids: Sequence[int], blocked: bool = False) -> None:
        history, h = self.t.history, self.t.history.c
        keyed, deferred = h.concurrency_key.is_not(None), h.exclusive & h.backfill.is_not(None)
        due = phase(BLOCKED) if blocked else case((keyed, phase(WAITING)), else_=phase(READY))
        values = {name: h[name] for name in JOB_COLUMNS} | {
            "id": h.job_id,
            "token": h.token + 1,
            "phase": case((deferred, phase(DEFERRED)), else_=due),
            "place": case((keyed & deferred, ASIDE), (keyed, UNPLACED)),
            "lane": literal(self.db.app + SEPARATOR).concat(h.handler).concat(SEPARATOR).concat(h.queue),
            "run_at": case((deferred & h.tick.is_not(None), h.tick), else_=self.db.now),
            "error": h.error,
            "progress": null(),
            "stretches": null(),
            "has_steps": exists().where(self.t.steps.c.job_id == h.job_id),
        }
        rows = select(*(value.label(name) for name, value in values.items())).where(self._closing)
        for some in in_chunks(ids, lambda _: 0):
            tx(select(h.job_id).where(self._closing).with_for_update(), ids=some).all()
            tx(insert(self.t.jobs).from_select(list(values), rows), ids=some)
            # A job that was cancelled while it waited has a row that records no attempt.
            tx(delete(history).where(self._closing, h.status.is_(None)), ids=some)
            tx(update(history).where(self._closing).values(job_state=None), ids=some)

    @property
    def _closing(self) -> ColumnElement[bool]:
        h = self.t.history.c
        # Concatenating hides the indexes on `app`, so that the rows are found by their ids.
        return self.dialect.among(h.job_id) & (h.app.concat("") == self.db.app) & h.job_state.is_not(None)
