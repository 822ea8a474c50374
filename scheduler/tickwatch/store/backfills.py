"""Store jobs for past ticks, and never a second unfinished one for a tick."""

from collections.abc import Sequence
from functools import cached_property

from sqlalchemy import Executable, Table, Text, literal_column, select

from tickwatch.clock import Instant
from tickwatch.repository.records import NewJob, Receipt
from tickwatch.store.database import Database, Part
from tickwatch.store.dialects.base import Query, param
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.exclusive import ExclusiveJobs
from tickwatch.store.limits import Limits
from tickwatch.store.router import IntakeRouter
from tickwatch.store.schema import SEPARATOR

# The row of the limits table that orders an app's backfills. A lock on the task would hold up its live ticks.
_LOCK = SEPARATOR + "backfills"


class Backfills(Part):
    def __init__(self, db: Database, intake: IntakeRouter) -> None:
        super().__init__(db)
        self._intake = intake
        self._limits = Limits(db)
        self._exclusive = ExclusiveJobs(db)

    def covered(self, tx: Tx, task: str, first: Instant, last: Instant, rerun: bool) -> set[Instant]:
        rows = tx.rows(self._select_ticks, name=task, first=first, last=last)
        return {tick for tick, completed in rows if not (completed and rerun)}

    def add(self, tx: Tx, jobs: Sequence[NewJob], rerun: bool) -> list[tuple[NewJob, Receipt]]:
        task, ticks = jobs[0].task, [job.tick or 0 for job in jobs]
        self._limits.lock(tx, _LOCK)
        if any(job.exclusive and not job.deferred for job in jobs):
            self._exclusive.lock_task(tx, task)
        covered = self.covered(tx, task, min(ticks), max(ticks), rerun)
        jobs = [job for job in jobs if job.tick not in covered]
        return list(zip(jobs, self._intake.add(tx, jobs), strict=True))

    @cached_property
    def _select_ticks(self) -> Executable:
        """One statement sees one moment, so a job that is moving into history is still found."""

        def ticks(table: Table, completed: str) -> Query:
            c = table.c
            own: Query = select(c.tick, literal_column(completed)).where(
                c.app == self.db.app, c.task == param("name", Text)
            )
            return own.where(c.tick.between(param("first"), param("last")))

        live, ended = ticks(self.t.jobs, "0"), ticks(self.t.history, "1")
        # Concatenating hides the index on `job_state`, which on MySQL holds every completed job.
        return live.union_all(ended.where(self.t.history.c.job_state.concat("") == "completed"))
