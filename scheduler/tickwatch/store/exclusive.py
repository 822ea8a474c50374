"""A task's exclusive jobs stand in a line and run one at a time. No read here grows with the length of a line."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Executable, Text, and_, case, select, true, update

from tickwatch.store.admission import without_place
from tickwatch.store.database import Part
from tickwatch.store.dialects.base import Query
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.schema import AWAITING, BLOCKED, HELD, READY, RUNNING, WAITING, phase
from tickwatch.store.task_ids import TaskIds

# Tasks per statement, and the most whose lines are moved on in one transaction.
BATCH = 1_000
_PHASES = (WAITING, READY, RUNNING, BLOCKED, HELD, AWAITING)


class _InLine(NamedTuple):
    run_at: int
    id: int
    phase: int
    task: str


def _next_in(line: Sequence[_InLine]) -> int | None:
    """Return the id of the job that is due first, if it is blocked and the others only wait for their time."""
    first = min(line)
    return first.id if first.phase == BLOCKED and all(job.phase in (WAITING, BLOCKED) for job in line) else None


class ExclusiveJobs(Part):
    def lock_task(self, tx: Tx, *names: str) -> None:
        """Wait for whoever else is deciding which exclusive jobs of these tasks may run."""
        if ids := self._ids.of(tx, names):
            tx(self._lock_tasks, ids=ids).all()

    def oldest(self, tx: Tx, tasks: Sequence[str]) -> dict[str, int]:
        """Map each of these tasks that has unfinished exclusive jobs to the one at the front of its line."""
        fronts = self._fronts(tx, list(set(tasks)))
        return {task: min((job.phase == BLOCKED, job.id) for job in line)[1] for task, line in fronts.items()}

    def stuck(self, tx: Tx) -> list[str]:
        """Return some of the tasks in which a blocked job's turn has come."""
        fronts = self._fronts(tx, [name for (name,) in tx.rows(self._select_blocked_tasks)])
        turns = sorted((min(line), task) for task, line in fronts.items() if _next_in(line))
        return [task for _, task in turns[:BATCH]]

    def move_on(self, tx: Tx, tasks: Sequence[str]) -> None:
        """Make the blocked job whose turn has come wait for its time, ahead of any that waits for a later retry."""
        if not tasks:
            return
        self.lock_task(tx, *tasks)
        ids = [job.id for line in self._fronts(tx, tasks).values() for job in line]
        lines = _by_task(tx(self._lock_jobs, ids=ids).all())
        turns = {task: first for task, line in lines.items() if (first := _next_in(line))}
        if ids := [job.id for task in turns for job in lines[task]]:
            tx(self._take_turns, ids=ids, turns=list(turns.values()))

    def _fronts(self, tx: Tx, tasks: Sequence[str]) -> dict[str, list[_InLine]]:
        """Read each task's first job in each phase. Only the blocked ones can be more than one."""
        batches = ([{"name": name} for name in tasks[at : at + BATCH]] for at in range(0, len(tasks), BATCH))
        # The ids are read first, since PostgreSQL would join them to the jobs by reading every job.
        ids = [job for batch in batches for row in tx.rows(self._select_front_ids, rows=batch) for job in row if job]
        return _by_task(tx.rows(self._select_jobs, ids=ids)) if ids else {}

    def _columns(self) -> Query:
        j = self.t.jobs.c
        # A job that sleeps keeps its turn, unlike one that waits for a retry.
        asleep = (j.phase == phase(WAITING)) & j.waits_for.is_not(None)
        return select(j.run_at, j.id, case((asleep, phase(AWAITING)), else_=j.phase), j.task)

    def _of(self, jobs: Any, task: ColumnElement[str]) -> ColumnElement[bool]:
        return and_(jobs.c.exclusive == true(), jobs.c.task == task, jobs.c.app == self.db.app)

    @cached_property
    def _ids(self) -> TaskIds:
        return TaskIds(self.db)

    @cached_property
    def _select_front_ids(self) -> Executable:
        line, given = self.t.jobs.alias("line"), self.dialect.rows(name=Text)

        def first(number: int) -> ColumnElement[int]:
            own = select(line.c.id).where(self._of(line, given.c.name))
            if number == AWAITING:
                # One search covers both phases of a parked job.
                return own.where(line.c.phase >= phase(number)).order_by(line.c.phase).limit(1).scalar_subquery()
            return (
                own.where(line.c.phase == phase(number)).order_by(line.c.run_at, line.c.id).limit(1).scalar_subquery()
            )

        return select(*map(first, _PHASES)).select_from(given)

    @cached_property
    def _select_blocked_tasks(self) -> Executable:
        jobs = self.t.jobs
        if not self.dialect.partial_indexes:
            # MySQL skips from one task to the next by itself when it groups by the start of an index.
            j = jobs.c
            return select(j.task).where(j.phase == phase(BLOCKED)).group_by(j.phase, j.task)

        def task_after(previous: Any) -> ColumnElement[str]:
            j = jobs.alias().c
            later = select(j.task).where(j.phase == phase(BLOCKED), j.app == self.db.app, j.task > previous)
            return later.order_by(j.task).limit(1).scalar_subquery()

        tasks = select(task_after("").label("task")).cte("blocked", recursive=True)
        tasks = tasks.union_all(select(task_after(tasks.c.task)).where(tasks.c.task.is_not(None)))
        return select(tasks.c.task).where(tasks.c.task.is_not(None))

    @cached_property
    def _lock_tasks(self) -> Executable:
        t = self.t.tasks.c
        return select(t.id).where(self.dialect.among(t.id)).order_by(t.id).with_for_update()

    @cached_property
    def _select_jobs(self) -> Query:
        return self._columns().where(self.dialect.among(self.t.jobs.c.id))

    @cached_property
    def _lock_jobs(self) -> Executable:
        return self._select_jobs.with_for_update()

    @cached_property
    def _take_turns(self) -> Executable:
        j = self.t.jobs.c
        turn = case((self.dialect.among(j.id, "turns"), phase(WAITING)), else_=phase(BLOCKED))
        return update(self.t.jobs).where(self.dialect.among(j.id)).values(phase=turn, place=without_place(j.place))


def _by_task(rows: Sequence[Any]) -> dict[str, list[_InLine]]:
    lines = defaultdict(list)
    for job in map(_InLine._make, rows):
        lines[job.task].append(job)
    return lines
