"""Make failed or cancelled jobs due again, on an operator's behalf."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, case, delete, exists, insert, literal, null, select, update

from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Database, Part
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.exclusive import ExclusiveJobs
from tickwatch.store.family import Family
from tickwatch.store.schema import BLOCKED, JOB_COLUMNS, READY, SEPARATOR, UNPLACED, WAITING, phase

_RETRIABLE = ("failed", "cancelled")


class Retrying(Part):
    """A parent comes back as a due job. If it finds that its children are not done, it parks again."""

    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self._exclusive = ExclusiveJobs(db)
        self._family = Family(db)

    def retry(self, tx: Tx, job_id: int) -> bool:
        job = self._lock(tx, job_id)
        if job is None or job.job_state not in _RETRIABLE:
            return False
        self._reopen_one(tx, job)
        ids = [job_id]
        while ids := self._failed_children(tx, ids):
            self._reopen(tx, ids)
        while job.parent_id is not None and (job := self._parent_to_revive(tx, job)):
            self._reopen_one(tx, job)
        self.db.notify(tx)
        return True

    def _parent_to_revive(self, tx: Tx, child: Any) -> Any:
        """Return the closing row of a retried child's parent, if no other child stands in that parent's way."""
        self._family.add_awaited(tx, {child.parent_id: 1})
        # The lock makes retries of two siblings take turns, so that the second sees the first.
        parent = self._lock(tx, child.parent_id)
        if parent is None or parent.job_state != "failed":
            return None
        needed = self._family.children_of(tx, [parent.job_id], but_caught=True).get(parent.job_id, ())
        return parent if child.job_id in needed and not self._failed_children(tx, [parent.job_id]) else None

    def _failed_children(self, tx: Tx, parents: Sequence[int]) -> list[int]:
        ids = (each for own in self._family.children_of(tx, parents, but_caught=True).values() for each in own)
        return [child.id for child in self._family.read(tx, ids, False).values() if child.state in _RETRIABLE]

    def _lock(self, tx: Tx, job_id: int) -> Any:
        h = self.t.history.c
        job = select(h.job_id, h.job_state, h.exclusive, h.task, h.parent_id).where(self._closing)
        return tx(job.with_for_update(), ids=[job_id]).first()

    def _reopen_one(self, tx: Tx, job: Any) -> None:
        if job.exclusive:
            self._exclusive.lock_task(tx, job.task)
        self._reopen(tx, [job.job_id], blocked=bool(job.exclusive and self._exclusive.oldest(tx, [job.task])))

    def _reopen(self, tx: Tx, ids: Sequence[int], blocked: bool = False) -> None:
        history, h = self.t.history, self.t.history.c
        keyed = h.concurrency_key.is_not(None)
        values = {name: h[name] for name in JOB_COLUMNS} | {
            "id": h.job_id,
            "token": h.token + 1,
            "phase": phase(BLOCKED) if blocked else case((keyed, phase(WAITING)), else_=phase(READY)),
            "place": case((keyed, UNPLACED)),
            "lane": literal(self.db.app + SEPARATOR).concat(h.handler).concat(SEPARATOR).concat(h.queue),
            "run_at": self.db.now,
            "error": h.error,
            "progress": null(),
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
