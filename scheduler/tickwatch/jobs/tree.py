"""A job's steps and children as the rows of a tree. The console and `jobs show` both print these."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from tickwatch.clock import optional_datetime
from tickwatch.jobs.workflows import StepReader
from tickwatch.models import ChildCounts, ErrorInfo, Job, JobState, Step, StepKind, StepState
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.steps import ChildTime

# These bound the size of a page, and the reads behind it. Whatever they leave out has a row that says so.
STEPS_SHOWN = 100
CHILDREN_SHOWN = 10
# Of a map that is not shown whole. More would only push the later steps down the page.
COMPLETED_SHOWN = 3
# How many maps have their children listed, and how many children have their own steps listed.
MAPS_OPENED = JOBS_OPENED = 10


class TreeRow(Struct, frozen=True, kw_only=True):
    """A step, a child of a map, or a note that stands for "more" of either.

    `owner` and `step` say whose step it is or lies under. `job_id` is the child. A step's duration includes its
    wait, and a child's is the time for which its handler ran.
    """

    depth: int
    kind: StepKind | Literal["child", "more"]
    name: str
    owner: int
    step: int | None = None
    state: StepState | JobState | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    duration: float | None = None
    result: Any = None
    error: ErrorInfo | None = None
    caught: bool = False
    job_id: int | None = None
    args: dict[str, Any] = {}
    children: ChildCounts | None = None
    until: datetime | None = None


class Tree:
    """Make one for each read."""

    def __init__(self, repository: ScheduleRepository) -> None:
        self._repository = repository
        self._maps_left, self._jobs_left = MAPS_OPENED, JOBS_OPENED

    def rows(self, job: Job, depth: int = 0) -> Iterator[TreeRow]:
        reader = StepReader(self._repository, job)
        if not (steps := reader.steps()):
            return
        # What failed or waits is what a reader looks for, and after that the latest.
        ranked = sorted(range(len(steps)), key=lambda at: (steps[at].state == "completed", -at))
        shown = [steps[at] for at in sorted(ranked[:STEPS_SHOWN])]
        if hidden := len(steps) - len(shown):
            yield TreeRow(depth=depth, kind="more", name=_more(hidden, "step", "steps"), owner=job.id)
        maps = [steps[at].number for at in ranked[:STEPS_SHOWN] if steps[at].kind == "map"][: self._maps_left]
        self._maps_left -= len(maps)
        called = [step.child_id for step in shown if step.child_id]
        children = self._repository.jobs.get_many(called) if called else {}
        workflows = self._repository.steps.having_steps(called)
        for step in shown:
            child = children.get(step.child_id or 0)
            yield _step_row(step, job, depth, child)
            if child and child.id in workflows:
                yield from self._open(child, depth + 1)
            elif step.kind == "map" and step.children:
                jobs = self._first_children(reader, step.number, step.children) if step.number in maps else []
                yield from self.child_rows(jobs, depth + 1, step.number)
                if hidden := step.children.total - len(jobs):
                    name = _more(hidden, "child", "children")
                    yield TreeRow(depth=depth + 1, kind="more", name=name, owner=job.id, step=step.number)

    def child_rows(self, jobs: Sequence[Job], depth: int = 0, step: int | None = None) -> Iterator[TreeRow]:
        """Yield a row for each child, and under one that has not completed, its own steps."""
        ids, steps = [job.id for job in jobs], self._repository.steps
        times, workflows = steps.times(ids), steps.having_steps(ids)
        for job in jobs:
            time = times.get(job.id, ChildTime(None, None))
            yield TreeRow(
                depth=depth,
                kind="child",
                name=job.task,
                owner=job.parent_id or 0,
                step=step,
                state="waiting" if job.wait else job.state,
                started_at=optional_datetime(time.started_at),
                finished_at=job.finished_at,
                duration=time.duration,
                result=job.result,
                error=None if job.state == "completed" else job.error,
                job_id=job.id,
                args=job.args,
            )
            if job.id in workflows and job.state != "completed":
                yield from self._open(job, depth + 1)

    def _first_children(self, reader: StepReader, step: int, counts: ChildCounts) -> list[Job]:
        others = counts.total - counts.completed
        limit = CHILDREN_SHOWN if counts.total <= CHILDREN_SHOWN else min(CHILDREN_SHOWN, others + COMPLETED_SHOWN)
        ids = reader.first_children(step, limit)
        jobs = self._repository.jobs.get_many(ids) if ids else {}
        return [jobs[each] for each in ids if each in jobs]

    def _open(self, job: Job, depth: int) -> Iterator[TreeRow]:
        self._jobs_left -= 1
        if self._jobs_left >= 0:
            yield from self.rows(job, depth)
        else:
            yield TreeRow(depth=depth, kind="more", name=f"Steps of job {job.id} are not shown", owner=job.id)


def describe_counts(counts: ChildCounts) -> str:
    """Return words such as "173 of 200 completed, 1 failed, 26 pending"."""
    others = {state: getattr(counts, state) for state in ("failed", "cancelled", "running", "pending")}
    others["pruned"] = counts.total - counts.completed - sum(others.values())
    words = [f"{count:,} {state}" for state, count in others.items() if count]
    return ", ".join([f"{counts.completed:,} of {counts.total:,} completed", *words])


def _more(count: int, noun: str, plural: str) -> str:
    return f"{count:,} more {noun if count == 1 else plural}"


def _step_row(step: Step, job: Job, depth: int, child: Job | None) -> TreeRow:
    return TreeRow(
        depth=depth,
        kind=step.kind,
        name=step.name,
        owner=job.id,
        step=step.number,
        state=child.state if child and not (child.finished or child.wait) else step.state,
        started_at=step.started_at,
        finished_at=step.finished_at,
        duration=step.duration,
        result=step.result,
        error=step.error,
        caught=step.caught,
        job_id=step.child_id,
        args=child.args if child else {},
        children=step.children if step.kind == "map" else None,
        until=step.until,
    )
