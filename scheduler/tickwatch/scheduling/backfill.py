"""Decide which ticks a backfill takes, and what jobs it makes of them."""

from msgspec.structs import replace

from tickwatch.clock import Instant, to_datetime
from tickwatch.errors import ConflictError, InvalidArgumentError
from tickwatch.models import MAX_PRIORITY
from tickwatch.repository.records import Advance, DueTasks, NewJob, TaskRow
from tickwatch.scheduling.plan import ON_TIME, job_of, plan
from tickwatch.scheduling.schedule import Schedule

MOST_TICKS = 100_000


def past_ticks(task: TaskRow, start: Instant, end: Instant, due: DueTasks) -> list[Instant]:
    """Return the ticks in the range, less those that have not come and those that a scheduler is about to take."""
    if end < start:
        raise InvalidArgumentError("The end of the range is before its start.", "end")
    if not (task.options.cron or task.options.every):
        raise ConflictError(f"Task {task.name!r} has no schedule, so it has no ticks.")
    schedule, end = Schedule(task.name, task.options), min(end, due.now - task.jitter_offset)
    if task.next_tick is not None and task.disabled_at is None and not _is_unattended(task, due):
        end = min(end, task.next_tick - 1)
    if (count := schedule.count(start, end)) > MOST_TICKS:
        raise InvalidArgumentError(
            f"Task {task.name!r} has {count:,} ticks from {to_datetime(start):%Y-%m-%d} to "
            f"{to_datetime(end):%Y-%m-%d}, and one backfill takes at most {MOST_TICKS:,}. Give a shorter range.",
            "start",
        )
    return list(schedule.between(start, end))


def _is_unattended(task: TaskRow, due: DueTasks) -> bool:
    """Say whether the task's cursor is behind because no scheduler has been running."""
    held = due.maintenance.on and not task.options.run_in_maintenance_mode
    return not held and due.now - task.jitter_offset - (task.next_tick or 0) > ON_TIME


def hand_over(task: TaskRow, first: Instant, last: Instant, due: DueTasks) -> Advance | None:
    """Move a cursor past ticks that a backfill is about to take, so that no scheduler makes jobs of them too.

    They are recorded as missed, and so stay accounted for if the backfill is interrupted.
    """
    if task.disabled_at is not None or task.next_tick is None or task.next_tick > last:
        return None
    advance = plan(task, last + task.jitter_offset, due.maintenance, None)
    if advance.error is not None or (advance.next_tick or last + 1) <= last:
        raise ConflictError(f"The ticks of task {task.name!r} are held. {advance.error or 'Maintenance is on.'}")
    earlier = [job for job in advance.jobs if (job.tick or 0) < first]
    taken = advance.jobs[len(earlier) :]
    missed = Schedule(task.name, task.options).skip(taken[0].tick or 0, last, "missed") if taken else []
    skips = advance.skips
    if missed and skips and skips[-1].reason == "missed" and not earlier:
        skips, missed = (
            skips[:-1],
            [replace(skips[-1], last_tick=missed[0].last_tick, count=skips[-1].count + missed[0].count)],
        )
    return replace(advance, jobs=earlier, skips=skips + missed)


def rerun_job(task: TaskRow, tick: Instant) -> NewJob:
    """Return a job that runs a past tick now. It neither expires nor joins a twin, since each tick was asked for."""
    return replace(job_of(task, tick), backfill=True, run_at=None, unique=None, debounce=0, expires=None)


def backfill_jobs(task: TaskRow, ticks: list[Instant]) -> list[NewJob]:
    """Return jobs that give way to the task's live ticks."""
    job = rerun_job(task, ticks[0])
    # Jobs on one concurrency key start in order whatever their priority, so these are let in one by one too.
    if job.exclusive or job.concurrency_key is not None:
        return [replace(job, exclusive=True, deferred=True, tick=tick, run_at=tick) for tick in ticks]
    priority = min(job.priority + 1, MAX_PRIORITY)
    return [replace(job, priority=priority, tick=tick) for tick in ticks]
