"""Give a task another name, together with its jobs and history."""

from sqlalchemy import ColumnElement, Table, case, delete, exists, func, insert, or_, select, true, update

from tickwatch.models import HOOK_SUFFIX
from tickwatch.store.database import Part
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.hours import SqlHours
from tickwatch.store.schema import DEFERRED, HELD, READY, SEPARATOR, WAITING, phase
from tickwatch.store.twins import Twins

# Rows per transaction. Small enough that SQLite's only writer is never held for long.
RENAME_BATCH = 2_000

_SUMS = ("executions", "successes", "failures", "seconds", "expired")


class Renames(Part):
    """Each step looks only for what still has the old name, so the work can be repeated, or taken up after a crash."""

    def rename_task(self, tx: Tx, old: str, new: str) -> bool:
        """Rename the task's own row, unless a task has the new name already. Say whether it was renamed."""
        tasks, t = self.t.tasks, self.t.tasks.c
        ours = t.app == self.db.app
        names = tx(select(t.name).where(ours, t.name.in_((old, new))).order_by(t.name).with_for_update()).scalars()
        if list(names) != [old]:
            return False
        handler = case((t.handler == old, new), else_=t.handler)
        tx(update(tasks).where(ours, t.name == old).values(name=new, handler=handler, revision=t.revision + 1))
        # The next tick must find the job that it may not overlap.
        j = self.t.jobs.c
        in_line = j.phase != phase(DEFERRED)
        self._move(tx, self.t.jobs, "id", "task", old, new, j.exclusive == true(), in_line)
        return True

    def has_leftovers(self, tx: Tx, name: str) -> bool:
        """Look for a name that no task has. Only indexes are read, so a job may be missed until it is due or ends."""
        h, s, app = self.t.history.c, self.t.skips.c, self.db.app
        left = self._waiting_jobs(name)
        for old in (name, name + HOOK_SUFFIX):
            left += [
                exists().where(h.app == app, h.task == old),
                exists().where(s.app == app, s.task == old),
                exists().where(self.t.totals.c.app == app, self.t.totals.c.task == old),
            ]
        taken = exists().where(self.t.tasks.c.app == app, self.t.tasks.c.name == name)
        return _holds(tx, or_(*left) & ~taken)

    def move_totals(self, tx: Tx, old: str, new: str) -> None:
        for suffix in ("", HOOK_SUFFIX):
            self._move_totals(tx, old + suffix, new + suffix)

    def move_batch(self, tx: Tx, old: str, new: str) -> bool:
        """Move some of what refers to the task, and say whether any may be left."""
        references = self._references()
        # Finding jobs by name reads the whole jobs table. While its indexes show none, that is left to the last batch.
        if not _holds(tx, or_(*self._waiting_jobs(old))):
            others = [where for where in references if where[0] is not self.t.jobs]
            if self._move_some(tx, others, old, new):
                return True
        if self._move_some(tx, references, old, new):
            return True
        self.move_totals(tx, old, new)
        self._move_limit(tx, old, new)
        return False

    def _waiting_jobs(self, name: str) -> list[ColumnElement[bool]]:
        """List conditions that find a task's waiting jobs in an index."""
        j, app = self.t.jobs.c, self.db.app
        found: list[ColumnElement[bool]] = []
        for old in (name, name + HOOK_SUFFIX):
            found += [
                exists().where(j.phase == phase(READY), self.db.lanes(j.lane, old)),
                *(exists().where(j.phase == phase(n), j.app == app, j.task == old) for n in (WAITING, HELD, DEFERRED)),
            ]
        return found

    def _move_some(self, tx: Tx, references: list[tuple[Table, str, str]], old: str, new: str) -> bool:
        """Move rows until a batch is full, and say whether one was."""
        return any(
            any(self._move(tx, *where, before, after) for where in references)
            or SqlHours(self.db).rename(tx, before, after, RENAME_BATCH)
            for before, after in ((old, new), (old + HOOK_SUFFIX, new + HOOK_SUFFIX))
        )

    def _references(self) -> list[tuple[Table, str, str]]:
        """List each table, its key and its column with a name. Jobs come before the history into which they move."""
        t = self.t
        return [
            (t.tasks, "id", "handler"),
            (t.jobs, "id", "handler"),
            (t.jobs, "id", "task"),
            (t.history, "job_id", "task"),
            (t.skips, "id", "task"),
        ]

    def _move(
        self, tx: Tx, table: Table, key: str, column: str, old: str, new: str, *only: ColumnElement[bool]
    ) -> bool:
        """Move a batch of rows, and say whether it was a full one."""
        c = table.c
        named = (c.app == self.db.app) & (c[column] == old)
        if table is self.t.tasks:
            named &= c.name != old
        keys = tx(select(c[key]).where(named, *only).limit(RENAME_BATCH)).scalars().all()
        values: dict[str, object] = {
            name: case((c[name] == old, new), else_=c[name]) for name in ("task", "handler") if name in c
        }
        if "lane" in c:
            values["lane"] = func.replace(c.lane, SEPARATOR + old + SEPARATOR, SEPARATOR + new + SEPARATOR)
        if keys and "unique_text" in c:
            found = tx(select(c.unique_text, c.task).where(c[key].in_(keys), c.unique_text.is_not(None)))
            if texts := {text for text, task in found if task == old}:
                Twins(self.db).rename(tx, old, new, texts)
        if keys:
            # By key alone, since with the name too a planner may read all of the task's rows at every step.
            tx(update(table).where(c[key].in_(keys)).values(values))
        return len(keys) == RENAME_BATCH

    def _move_totals(self, tx: Tx, old: str, new: str) -> None:
        totals, c = self.t.totals, self.t.totals.c
        both = (c.app == self.db.app) & c.task.in_((old, new))
        rows = [row._asdict() for row in tx(select(totals).where(both).order_by(c.task).with_for_update())]
        if not any(row["task"] == old for row in rows):
            return
        merged = max(rows, key=lambda row: row["last_at"]) | {
            "task": new,
            "last_success_at": max(row["last_success_at"] or 0 for row in rows) or None,
            **{name: sum(row[name] or 0 for row in rows) for name in _SUMS},
        }
        tx(delete(totals).where(both))
        tx(insert(totals).values(merged))

    def _move_limit(self, tx: Tx, old: str, new: str) -> None:
        limits, c = self.t.limits, self.t.limits.c
        ours = c.app == self.db.app
        taken = tx(select(c.handler).where(ours, c.handler == new)).first()
        tx((delete(limits) if taken else update(limits).values(handler=new)).where(ours, c.handler == old))


def _holds(tx: Tx, condition: ColumnElement[bool]) -> bool:
    return bool(tx(select(case((condition, 1), else_=0))).scalar_one())
