"""Find tasks by many names at once."""

from collections.abc import Iterable
from functools import cached_property

from sqlalchemy import Executable, Text, select

from tickwatch.store.database import Part
from tickwatch.store.dialects.tx import Tx


class TaskIds(Part):
    def of(self, tx: Tx, names: Iterable[str]) -> list[int]:
        """Return the ids of those of these tasks that exist. Locks nothing."""
        rows = tx.rows(self._select, rows=[{"name": name} for name in names])
        return [task_id for (task_id,) in rows if task_id is not None]

    @cached_property
    def _select(self) -> Executable:
        # Given a list of names, PostgreSQL may read all of the app's tasks. A subquery seeks each name in the index.
        t, given = self.t.tasks.c, self.dialect.rows(name=Text)
        one = select(t.id).where(t.app == self.db.app, t.name == given.c.name)
        return select(one.scalar_subquery()).select_from(given)
