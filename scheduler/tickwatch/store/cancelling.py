"""Cancel jobs for an operator or for a tick that replaces them."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import func, select, true, update

from tickwatch.models import ErrorInfo
from tickwatch.store.archive import Entry
from tickwatch.store.closing import Closing
from tickwatch.store.database import Database, Part
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.family import Family
from tickwatch.store.schema import RUNNING


class Cancelling(Part):
    def __init__(self, db: Database, closing: Closing) -> None:
        super().__init__(db)
        self._closing = closing
        self._family = Family(db)

    def cancel(self, tx: Tx, ids: Sequence[int], running_too: bool, reason: ErrorInfo | None = None) -> int:
        """Close the pending jobs, and flag the running ones for their workers to stop. Returns how many it found."""
        j, failure = self.t.jobs.c, msgspec.json.encode(reason).decode() if reason else None
        # Children first, in the order of a worker that is storing their outcomes, so that the two cannot deadlock.
        self._family.lock_children(tx, ids)
        named = select(j.id, j.token, j.phase, j.app).where(self.dialect.among(j.id)).order_by(j.id)
        jobs = [job for job in tx(named.with_for_update(), ids=ids).all() if job.app == self.db.app]
        running = [job.id for job in jobs if running_too and job.phase == RUNNING]
        if running:
            # A job that was flagged before keeps the reason for which it was.
            unflagged = update(self.t.jobs).where(self.dialect.among(j.id), j.cancelled.is_not(true()))
            tx(unflagged.values(cancelled=True, cancel_reason=failure), ids=running)
        entries = [Entry(job.id, job.token, "cancelled", failure=failure) for job in jobs if job.phase != RUNNING]
        self._closing.close(tx, entries)
        return len(running) + len(entries)

    def count_cancelled(self, tx: Tx, ids: Sequence[int]) -> int:
        """Count those of these jobs that are cancelled, or flagged to be."""
        j, h = self.t.jobs.c, self.t.history.c
        # Concatenating hides the indexes on `app`, so that the rows are found by their ids.
        flagged = (self.dialect.among(j.id), j.app.concat("") == self.db.app, j.cancelled)
        closed = (self.dialect.among(h.job_id), h.app.concat("") == self.db.app, h.job_state == "cancelled")
        counts = (select(func.count()).where(*each).scalar_subquery() for each in (flagged, closed))
        return sum(tx(select(*counts), ids=ids).one())
