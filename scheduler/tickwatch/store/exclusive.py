"""Find out whether a task already has an exclusive job, which a new one would have to wait behind."""

from collections.abc import Sequence
from functools import cached_property

from sqlalchemy import Executable, select, true

from tickwatch.store.database import Part
from tickwatch.store.dialects.tx import Tx


class ExclusiveJobs(Part):
    def lock_task(self, tx: Tx, name: str) -> None:
        """Wait for whoever else is deciding which of this task's exclusive jobs may run."""
        tasks = self.t.tasks
        tx(select(tasks.c.id).where(tasks.c.app == self.db.app, tasks.c.name == name).with_for_update()).all()

    def oldest(self, tx: Tx, tasks: Sequence[str]) -> dict[str, int]:
        """Map each of these tasks that has unfinished exclusive jobs to the oldest."""
        return dict(sorted(tx.rows(self._select, names=list(set(tasks))), reverse=True)) if tasks else {}

    @cached_property
    def _select(self) -> Executable:
        j = self.t.jobs.c
        return select(j.task, j.id).where(j.exclusive == true(), j.app == self.db.app, self.dialect.among_names(j.task))
