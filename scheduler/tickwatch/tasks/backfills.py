"""Make up for a task's past ticks, or run one of them again."""

from collections.abc import Callable
from datetime import datetime

from msgspec.structs import replace

from tickwatch.clock import Instant, to_datetime, to_instant
from tickwatch.cron import find_zone
from tickwatch.errors import ConflictError, InvalidArgumentError
from tickwatch.jobs.announcer import Announcer
from tickwatch.models import Job, Progress
from tickwatch.monitoring.explanation import local_time
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import DueTasks, NewJob, TaskRow
from tickwatch.runtime.bus import Events
from tickwatch.scheduling.backfill import backfill_jobs, hand_over, past_ticks, rerun_job
from tickwatch.scheduling.schedule import Schedule
from tickwatch.scheduling.ticker import Ticker

# Jobs per transaction. Small enough that SQLite's only writer is never held for long.
BATCH = 2_000


class Backfills:
    """Each method takes a function that reads the task afresh."""

    def __init__(self, repository: Callable[[], ScheduleRepository], events: Events) -> None:
        self._repository = repository
        self._events = events
        self._announce = Announcer(repository, events).announce

    def wanted(self, read: Callable[[], TaskRow], start: datetime, end: datetime, rerun: bool) -> list[datetime]:
        task = read()
        ticks = past_ticks(task, to_instant(start, "start"), to_instant(end, "end"), self._now())
        return list(map(to_datetime, self._uncovered(task, ticks, rerun)))

    def run(
        self,
        read: Callable[[], TaskRow],
        start: datetime,
        end: datetime,
        rerun: bool,
        progress: Callable[[Progress], object] | None,
    ) -> list[Job]:
        task, ticks = self._take(read, to_instant(start, "start"), to_instant(end, "end"))
        ticks = self._uncovered(task, ticks, rerun)
        jobs: list[Job] = []
        for at in range(0, len(ticks), BATCH):
            jobs += self._store(backfill_jobs(task, ticks[at : at + BATCH]), rerun)
            if progress:
                progress(Progress(min(at + BATCH, len(ticks)), len(ticks)))
        return jobs

    def run_tick(self, read: Callable[[], TaskRow], moment: datetime, priority: int | None) -> Job:
        """Return a new job for this tick, or its unfinished one."""
        tick = to_instant(moment, "tick")
        task, ticks = self._take(read, tick, tick)
        if not ticks:
            raise _not_a_past_tick(task, tick)
        job = rerun_job(task, tick)
        made = self._store([job if priority is None else replace(job, priority=priority)], rerun=True)
        return (
            made[0]
            if made
            else self._repository().history.job_for_tick(task.name, tick) or self.run_tick(read, moment, priority)
        )

    def _store(self, jobs: list[NewJob], rerun: bool) -> list[Job]:
        stored = self._repository().ticks.backfill(jobs, rerun)
        self._announce(stored)
        found = self._repository().jobs.get_many([receipt.ids[0] for _, receipt in stored])
        return [found[job_id] for job_id in sorted(found)]

    def _take(self, read: Callable[[], TaskRow], start: Instant, end: Instant) -> tuple[TaskRow, list[Instant]]:
        """Return the task and its past ticks in the range, once no scheduler will make jobs of them."""
        while True:
            task, due = read(), self._now()
            ticks = past_ticks(task, start, end, due)
            advance = hand_over(task, ticks[0], ticks[-1], due) if ticks else None
            if advance is None or Ticker(self._repository(), self._events).apply(advance):
                return task, ticks

    def _uncovered(self, task: TaskRow, ticks: list[Instant], rerun: bool) -> list[Instant]:
        covered = self._repository().ticks.covered(task.name, ticks[0], ticks[-1], rerun) if ticks else set()
        return [tick for tick in ticks if tick not in covered]

    def _now(self) -> DueTasks:
        return self._repository().ticks.due(0)


def _not_a_past_tick(task: TaskRow, moment: Instant) -> Exception:
    schedule, zone = Schedule(task.name, task.options), find_zone(task.options.timezone)
    when = local_time(moment, zone)
    if schedule.previous(moment) == moment:
        return ConflictError(f"The tick at {when} is still for a scheduler to run. Only a past tick can be run again.")
    near = [local_time(tick, zone) for tick in (schedule.previous(moment), schedule.next(moment)) if tick is not None]
    return InvalidArgumentError(f"Task {task.name!r} has no tick at {when}. The nearest: {' and '.join(near)}.", "tick")
