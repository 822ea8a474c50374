"""Reads about what has happened."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from tickwatch.clock import SECOND, Instant, to_instant
from tickwatch.models import Activity, Execution, Skip, Totals
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.hours import MINUTE, TaskHour


class FailedTask(Struct, frozen=True):
    """A task with jobs that failed for good: when the last one did, and the newest of them."""

    task: str
    handler: str
    failed_at: Instant
    job_id: int


class MissedTicks(Struct, frozen=True):
    task: str
    handler: str
    last_tick: Instant
    count: int


class HistoryQueries:
    def __init__(self, repository: Callable[[], ScheduleRepository]) -> None:
        self._repository = repository

    def executions(
        self, task: str | None, limit: int, since: Instant | None = None, until: Instant | None = None
    ) -> list[Execution]:
        """Return the latest executions of one task or of all, last finished first, without their logs."""
        return self._repository().history.executions(task, limit, since, until)

    def attempts(self, job_id: int) -> list[Execution]:
        """Return one job's executions in order, with their logs. A job that has been pruned has none."""
        return self._repository().history.attempts(job_id)

    def skips(self, task: str, limit: int, until: Instant | None = None) -> list[Skip]:
        """Return the latest skips that began at or before `until`, newest first."""
        return self._repository().history.skips(task, limit, until)

    def failed_executions(self, since: Instant, limit: int) -> list[Execution]:
        """Return the latest failed executions, also of jobs that will be retried. Only minutes with one are read."""
        history, found = self._repository().history, list[Execution]()
        until = 2**62
        for minute in (to_instant(each.minute) for each in reversed(history.activity(since)) if each.failures):
            # An execution is counted a moment after it is stored, which may be in the next minute.
            start = minute - 5 * SECOND
            found += history.failed_executions(start, min(until, minute + MINUTE), limit - len(found))
            until = start
            if len(found) >= limit:
                break
        return found

    def hours(self, tasks: Sequence[str], start: Instant, end: Instant) -> list[TaskHour]:
        """Return those hours of these tasks that touch a stretch of time and in which something happened."""
        return self._repository().history.hours(tasks, start, end)

    def starts(self, tasks: Sequence[str], start: Instant, end: Instant) -> list[tuple[Instant, int, int]]:
        """Sum up `hours`: each row has an hour, a value of `run_minutes`, and how many of the tasks have that value."""
        return self._repository().history.starts(tasks, start, end)

    def made_up(self, tasks: Sequence[str], start: Instant, end: Instant, step: int) -> list[tuple[str, Instant, int]]:
        """Return the task, tick and job of completed backfills. Only the last tick of each step is looked at."""
        return self._repository().history.made_up(tasks, range(start, end, step), step) if tasks and start < end else []

    def count_backfilled(self, skip: Skip) -> int:
        """Count the skipped ticks that have a completed or unfinished job by now. It reads each of those."""
        first, last = to_instant(skip.first_tick), to_instant(skip.last_tick)
        return len(self._repository().ticks.covered(skip.task, first, last, rerun=False))

    def totals(self, tasks: Sequence[str]) -> dict[str, Totals]:
        """Return the running counts of each of these tasks. They are zero for one that has never run."""
        found = self._repository().history.totals(tasks) if tasks else {}
        return {task: found.get(task) or Totals(task=task) for task in tasks}

    def activity(self, since: Instant) -> list[Activity]:
        return self._repository().history.activity(since)

    def failed_tasks(self, since: Instant) -> list[FailedTask]:
        return [FailedTask(*row) for row in self._repository().history.failed_jobs(since)]

    def missed_ticks(self, after: int) -> tuple[int, list[MissedTicks]]:
        """Return a mark to pass as `after` next time, and the ticks recorded as missed since this mark (0 for all)."""
        mark, rows = self._repository().history.missed_ticks(after)
        return mark, [MissedTicks(*row) for row in rows]

    def count_older(self, seconds: float) -> int:
        """Count the records that cleaning with this age would delete."""
        return self._repository().history.count_older(seconds)
