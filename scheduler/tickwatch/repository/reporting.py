"""What is read to report on jobs, tasks and workers, with the pruning of history and the notes that alerts keep."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tickwatch.clock import Instant
from tickwatch.models import (
    Activity,
    Backlog,
    Execution,
    Job,
    JobState,
    Overview,
    Page,
    Skip,
    TaskCounts,
    Totals,
    WorkerInfo,
)
from tickwatch.repository.hours import TaskHour
from tickwatch.repository.records import (
    Note,
    TaskRow,
)


class RunningJob(NamedTuple):
    """`since` is when its worker took it."""

    id: int
    since: Instant


class JobReports(Protocol):
    def page(self, state: JobState | None, task: str | None, limit: int, after: str | None) -> Page[Job]:
        """List unfinished jobs, newest first, and then finished ones, last finished first."""

    def ahead_on_key(self, job_id: int) -> list[int]:
        """Return the jobs that have the places on this job's concurrency key, or nothing if it need not wait."""

    def ahead_in_line(self, job_id: int) -> int | None:
        """Return the exclusive job that this one may not overlap, if it waits for one."""

    def backlog(self) -> list[Backlog]: ...


class TaskReports(Protocol):
    def page(
        self,
        limit: int,
        after: str | None = None,
        *,
        search: str | None = None,
        group: str | None = None,
        enabled: bool | None = None,
        with_retired: bool = False,
    ) -> Page[TaskRow]:
        """List tasks by name. `search` is any part of a name, in any case."""

    def soonest(self, limit: int) -> list[TaskRow]:
        """Return the tasks that will be looked at next, overdue ones first."""

    def groups(self) -> list[str]: ...

    def counts(self) -> TaskCounts: ...


class FleetReports(Protocol):
    def workers(self) -> list[WorkerInfo]:
        """Return the workers heard from within a lease, oldest first."""

    def overview(self) -> Overview: ...

    def running(self, tasks: Sequence[str]) -> dict[str, RunningJob]:
        """Map each of these tasks that has running jobs to the one that has run longest."""

    def failing(self, since: Instant, limit: int) -> list[str]:
        """Name the current tasks whose latest execution failed, and ended since then. The latest come first."""


class HistoryStore(Protocol):
    def executions(
        self, task: str | None, limit: int, since: Instant | None = None, until: Instant | None = None
    ) -> list[Execution]:
        """Return the latest executions of one task or of all, last finished first, without their logs."""

    def attempts(self, job_id: int) -> list[Execution]:
        """Return one job's executions in order, with their logs."""

    def live_log(self, job_id: int) -> str | None: ...

    def samples(self, task: str, limit: int) -> list[tuple[float, int | None, int | None]]:
        """Return the duration, memory and peak memory of a task's latest executions."""

    def failed_executions(self, since: Instant, until: Instant, limit: int) -> list[Execution]:
        """Return the latest failures that were stored from `since` until before `until`. Keep that stretch short."""

    def hours(self, tasks: Sequence[str], start: Instant, end: Instant) -> list[TaskHour]:
        """Return those hours of these tasks that touch a stretch of time and in which something happened."""

    def starts(self, tasks: Sequence[str], start: Instant, end: Instant) -> list[tuple[Instant, int, int]]:
        """Sum up `hours`: each row has an hour, a value of `run_minutes`, and how many of the tasks have that value."""

    def skips(self, task: str | None, limit: int, until: Instant | None = None) -> list[Skip]:
        """Return the latest skips that began at or before `until`, newest first."""

    def failed_jobs(self, since: Instant) -> list[tuple[str, str, Instant, int]]:
        """For each task with jobs that failed for good since then: its name, handler, last failure and newest job."""

    def missed_ticks(self, after: int) -> tuple[int, list[tuple[str, str, Instant, int]]]:
        """Return a mark to pass as `after` next time, and what has been recorded as missed since this one (0 for ever).

        Each row has a task's name, its handler, its last missed tick and the number missed.
        """

    def made_up(self, tasks: Sequence[str], starts: Sequence[Instant], length: int) -> list[tuple[str, Instant, int]]:
        """Return the task, tick and job of each task's last tick in each span, if a backfill has completed it."""

    def job_for_tick(self, task: str, until: Instant) -> Job | None:
        """Return the job of the task's latest tick at or before `until` that made one."""

    def totals(self, tasks: Sequence[str] | None = None) -> dict[str, Totals]: ...

    def count_failing(self) -> int:
        """Count the current tasks whose latest execution failed, leaving out those with a schedule error."""

    def activity(self, since: Instant) -> list[Activity]: ...

    def count_older(self, seconds: float) -> int: ...

    def prune(self, seconds: float, limit: int) -> int:
        """Delete up to `limit` executions and skips each, older than this, with the keys of their jobs."""


class NoteStore(Protocol):
    def read(self, prefix: str) -> list[Note]: ...

    def write(self, key: str, value: str | None, revision: int | None) -> bool:
        """Create (no revision), replace or delete (no value) a note. False if someone else got there first."""
