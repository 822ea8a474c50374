"""A task's exclusive jobs stand in a line and run one at a time. No read here grows with the length of a line.

Deferred jobs stand aside. The first of them joins the line whenever it is empty.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Executable, Text, and_, case, func, literal, select, true, update

from tickwatch.repository.records import Line
from tickwatch.store.admission import without_place
from tickwatch.store.database import Part
from tickwatch.store.dialects.base import Query, param
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.schema import AWAITING, BLOCKED, DEFERRED, HELD, LISTENING, READY, RUNNING, WAITING, phase
from tickwatch.store.task_ids import TaskIds

# Tasks per statement, and the most whose lines are moved on in one transaction.
BATCH = 1_000
# Index entries per statement, where the tasks that have jobs in a phase are found page by page.
_PAGE = 200
_PHASES = (WAITING, READY, RUNNING, BLOCKED, HELD, AWAITING)


class _InLine(NamedTuple):
    run_at: int
    id: int
    phase: int
    task: str
    backfill: bool | None
    held_up: bool | None
    attempts: int


def _front(line: Sequence[_InLine]) -> _InLine:
    return min(line, key=lambda job: (job.phase == BLOCKED, job.id))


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
        return {task: _front(line).id for task, line in fronts.items()}

    def lines(self, tx: Tx, tasks: Sequence[str]) -> dict[str, Line]:
        """Describe the line of each of these tasks that has one."""
        return {task: self._describe(tx, line) for task, line in self._fronts(tx, tasks).items()}

    def ahead_of(self, tx: Tx, job_id: int) -> int | None:
        """Return the job that this one waits for, if it is blocked or deferred."""
        j = self.t.jobs.c
        job = tx(select(j.task, j.phase).where(j.id == job_id, j.app == self.db.app)).first()
        if job is None or job.phase not in (BLOCKED, DEFERRED):
            return None
        line = self._fronts(tx, [job.task]).get(job.task) or self._first_deferred(tx, [job.task])
        return front if line and (front := _front(line).id) != job_id else None

    def live_jobs(self, tx: Tx, task: str) -> list[int]:
        """Return all the jobs in a task's line that are not backfills."""
        jobs, j = self.t.jobs, self.t.jobs.c
        own = select(j.id).where(self._of(jobs, literal(task)), j.phase < phase(DEFERRED))
        return list(tx(own.where(j.backfill.is_(None))).scalars())

    def stuck(self, tx: Tx) -> list[str]:
        """Return some of the tasks in which the turn of a blocked or deferred job has come."""
        names = {name for statement in self._select_waiting_tasks for name in self._tasks_in(tx, statement)}
        fronts = self._fronts(tx, list(names))
        turns = sorted((min(line), task) for task, line in fronts.items() if _next_in(line))
        idle = self._first_deferred(tx, list(names - fronts.keys()))
        return [*(task for _, task in turns), *(job.task for job in idle)][:BATCH]

    def move_on(self, tx: Tx, tasks: Sequence[str]) -> None:
        """Make the blocked job whose turn has come wait for its time, ahead of any that waits for a later retry."""
        if not tasks:
            return
        self.lock_task(tx, *tasks)
        fronts = self._fronts(tx, tasks)
        if deferred := self._first_deferred(tx, [task for task in tasks if task not in fronts]):
            tx(self._admit_deferred, ids=[job.id for job in deferred])
        if not (ids := [job.id for line in fronts.values() for job in line]):
            return
        lines = _by_task(tx(self._lock_jobs, ids=ids).all())
        turns = {task: first for task, line in lines.items() if (first := _next_in(line))}
        if ids := [job.id for task in turns for job in lines[task]]:
            tx(self._take_turns, ids=ids, turns=list(turns.values()))

    def _tasks_in(self, tx: Tx, statement: Executable) -> list[str]:
        if self.dialect.partial_indexes:
            return [name for (name,) in tx.rows(statement)]
        names: list[str] = []
        while True:
            # Each page starts after the last task of the one before, and so skips the rest of that task's jobs.
            page = tx.rows(statement, after=names[-1] if names else "")
            names += [name for name, _ in page]
            if sum(count for _, count in page) < _PAGE:
                return names

    def _describe(self, tx: Tx, line: Sequence[_InLine]) -> Line:
        live = [job for job in line if not job.backfill]
        first, moved_at, duration = _front(live) if live else None, None, 0
        # A job that waits for a retry is late by its own doing.
        if first and first.held_up and first.attempts <= (first.phase == RUNNING):
            for last in tx(self._select_last_ended, name=first.task):
                moved_at, duration = last.finished_at, 0 if last.backfill else last.duration or 0
        return Line(
            first=first.id if first else None,
            waiting=next((job.id for job in live if job.phase == BLOCKED), None),
            backfill_running=any(job.backfill and job.phase in (RUNNING, AWAITING, LISTENING) for job in line),
            moved_at=moved_at,
            last_duration=duration,
        )

    def _first_deferred(self, tx: Tx, tasks: Sequence[str]) -> list[_InLine]:
        return list(map(_InLine._make, self._read(tx, self._select_deferred_ids, tasks)))

    def _fronts(self, tx: Tx, tasks: Sequence[str]) -> dict[str, list[_InLine]]:
        """Read each task's first job in each phase. Only the blocked ones can be more than one."""
        return _by_task(self._read(tx, self._select_front_ids, tasks))

    def _read(self, tx: Tx, select_ids: Executable, tasks: Sequence[str]) -> Sequence[Any]:
        batches = ([{"name": name} for name in tasks[at : at + BATCH]] for at in range(0, len(tasks), BATCH))
        # The ids are read first, since PostgreSQL would join them to the jobs by reading every job.
        ids = [job for batch in batches for row in tx.rows(select_ids, rows=batch) for job in row if job]
        return tx.rows(self._select_jobs, ids=ids) if ids else []

    def _columns(self) -> Query:
        j = self.t.jobs.c
        # A job that sleeps keeps its turn, unlike one that waits for a retry.
        asleep = (j.phase == phase(WAITING)) & j.waits_for.is_not(None)
        return select(
            j.run_at, j.id, case((asleep, phase(AWAITING)), else_=j.phase), j.task, j.backfill, j.held_up, j.attempts
        )

    def _of(self, jobs: Any, task: ColumnElement[str]) -> ColumnElement[bool]:
        return and_(jobs.c.exclusive == true(), jobs.c.task == task, jobs.c.app == self.db.app)

    @cached_property
    def _ids(self) -> TaskIds:
        return TaskIds(self.db)

    @cached_property
    def _select_front_ids(self) -> Executable:
        # MySQL seeks no range of phases in a subquery, and would read all of a task's jobs.
        return self._select_first_ids(*_PHASES, *([] if self.dialect.partial_indexes else [LISTENING]))

    @cached_property
    def _select_deferred_ids(self) -> Executable:
        return self._select_first_ids(DEFERRED)

    def _select_first_ids(self, *phases: int) -> Executable:
        line, given = self.t.jobs.alias("line"), self.dialect.rows(name=Text)

        def first(number: int) -> ColumnElement[int]:
            own = select(line.c.id).where(self._of(line, given.c.name))
            if number == AWAITING and self.dialect.partial_indexes:
                # One search covers both phases of a parked job.
                parked = line.c.phase.between(phase(AWAITING), phase(LISTENING))
                return own.where(parked).order_by(line.c.phase).limit(1).scalar_subquery()
            return (
                own.where(line.c.phase == phase(number)).order_by(line.c.run_at, line.c.id).limit(1).scalar_subquery()
            )

        return select(*map(first, phases)).select_from(given)

    @cached_property
    def _select_last_ended(self) -> Executable:
        h = self.t.history.c
        own = select(h.finished_at, h.duration, h.backfill).where(h.app == self.db.app, h.task == param("name", Text))
        return own.where(h.exclusive == true()).order_by(h.finished_at.desc()).limit(1)

    @cached_property
    def _select_waiting_tasks(self) -> list[Executable]:
        return [self._select_tasks_with(BLOCKED), self._select_tasks_with(DEFERRED)]

    def _select_tasks_with(self, number: int) -> Executable:
        jobs = self.t.jobs
        if not self.dialect.partial_indexes:
            # Given a plain GROUP BY, MariaDB may read all of a task's jobs, depending on its statistics.
            j = jobs.c
            after = select(j.task).where(j.phase == phase(number), j.task > param("after", Text))
            page = after.order_by(j.task).limit(_PAGE).subquery().c
            return select(page.task, func.count()).group_by(page.task).order_by(page.task)

        def task_after(previous: Any) -> ColumnElement[str]:
            j = jobs.alias().c
            later = select(j.task).where(j.phase == phase(number), j.app == self.db.app, j.task > previous)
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
    def _admit_deferred(self) -> Executable:
        j = self.t.jobs.c
        admitted = update(self.t.jobs).where(self.dialect.among(j.id))
        return admitted.values(
            phase=WAITING, run_at=self.dialect.greatest(j.run_at, self.db.now), place=without_place(j.place)
        )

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
