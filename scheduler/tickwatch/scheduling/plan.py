"""Decide what becomes of each due tick: a job, or a skip with its reason."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from tickwatch.clock import SECOND, Instant, to_datetime
from tickwatch.models import REPLACED, ErrorInfo, Skip
from tickwatch.repository.records import UNREADABLE, Advance, DueTasks, Line, Maintenance, NewJob, TaskRow
from tickwatch.scheduling.overlap import decide_overlap
from tickwatch.scheduling.rules import with_fixed_rules, with_texts
from tickwatch.scheduling.schedule import Schedule

# A pass that is only this late has missed nothing, even on a one-second schedule.
ON_TIME = 3 * SECOND
# misfire="skip" still runs a tick this late, so that a restart, or `run` called each minute, drops nothing.
SKIP_AFTER = 60 * SECOND
# misfire="all" runs at most this many of the latest ticks.
CATCH_UP = 1_000
# How long a task with an unusable schedule rests before it is tried, and reported, again.
ERROR_PAUSE = 60 * SECOND
# One pass stops catching up once it has this many jobs, which bounds its memory and how long other ticks wait for it.
CATCH_UP_PER_PASS = 2_000
# A task that has to wait for a later pass is put off by this much for each job ahead of its own. That is a little less
# than it takes to store one, so the tasks stay out of the way of other ticks, and the ticker is never idle.
TIME_PER_JOB = SECOND // 50_000


def job_of(task: TaskRow, tick: Instant | None = None, fill: bool = True) -> NewJob:
    """Return the job that a tick, or a request to run now, makes of a task.

    A caller that will change the arguments turns off `fill`, and fills the task's templates itself.
    """
    job = NewJob(
        task=task.name,
        handler=task.handler,
        queue=task.options.queue,
        priority=task.options.priority,
        args=task.args,
        run_at=None if tick is None else tick + task.jitter_offset,
        tick=tick,
        exclusive=task.options.without_overlapping,
        overrides=_with_zone(task) if task.stored and tick is not None else task.overrides,
        max_attempts=msgspec.json.decode(task.overrides).get("max_attempts") if task.overrides else None,
    )
    job = with_fixed_rules(job, task.options)
    return with_texts(job, task.options, task.template_defaults) if fill else job


def plan_pass(due: DueTasks, put_off: bool) -> list[Advance]:
    """Plan the due tasks. Those that catch up beyond a pass's share are left out, or with `put_off` given a turn."""
    advances, catching_up = [], 0
    for task in due.tasks:
        backlog = _backlog(task, due.now)
        if backlog <= 1 or catching_up < CATCH_UP_PER_PASS:
            advances.append(plan(task, due.now, due.maintenance, due.live_jobs.get(task.name)))
        elif put_off:
            advances.append(Advance(task=task, next_tick=task.next_tick, due_at=due.now + catching_up * TIME_PER_JOB))
        catching_up += backlog if backlog > 1 else 0
    return advances


def _backlog(task: TaskRow, now: Instant) -> int:
    """Count the ticks that a late task with misfire="all" has to run."""
    horizon = now - task.jitter_offset
    if task.options.misfire != "all" or task.next_tick is None or horizon - task.next_tick <= ON_TIME:
        return 0
    # A schedule that cannot be used is for `plan` to report.
    with suppress(Exception):
        return min(CATCH_UP, Schedule(task.name, task.options).skip(task.next_tick, horizon, "missed")[0].count)
    return 0


def _with_zone(task: TaskRow) -> str:
    """A handler sees its tick in the task's zone, and a stored task's may differ from its handler's."""
    own = msgspec.json.decode(task.overrides or "{}")
    return msgspec.json.encode(own | {"timezone": task.options.timezone}).decode()


def plan(task: TaskRow, now: Instant, maintenance: Maintenance, line: Line | None) -> Advance:
    """Plan a due task's ticks. A task that cannot be planned keeps its cursor and carries the error."""
    try:
        if task.options is UNREADABLE:
            raise ValueError(task.error)
        return _plan(task, now, maintenance, line)
    except Exception as error:
        return Advance(task=task, next_tick=task.next_tick, due_at=now + ERROR_PAUSE, error=str(error))


def _plan(task: TaskRow, now: Instant, maintenance: Maintenance, line: Line | None) -> Advance:
    schedule = Schedule(task.name, task.options)
    first, horizon = task.next_tick, now - schedule.offset
    if first is None or first > horizon:
        return Advance(task=task, next_tick=first, due_at=schedule.due_at(first))
    if task.options.run_in_maintenance_mode:
        maintenance = Maintenance()

    upcoming = schedule.next(horizon)
    due_at = schedule.due_at(upcoming)
    kept = _ticks_to_run(task, schedule, first, horizon, maintenance.on)
    dropped_until = kept[0] - 1 if kept else horizon
    skips = dropped(schedule, first, dropped_until, maintenance) if dropped_until >= first else []
    if not kept:
        return Advance(task=task, next_tick=upcoming, due_at=due_at, skips=skips)
    if maintenance.on:
        # The cursor waits at the ticks that would run if maintenance ended now.
        return Advance(task=task, next_tick=kept[0], due_at=due_at, skips=skips)
    overlap = decide_overlap(kept, line, task.options, schedule)
    if overlap.skipped:
        skips += schedule.skip(overlap.skipped[0], overlap.skipped[-1], "overlap", overlap.in_the_way)
    jobs = [job_of(task, tick) for tick in overlap.run]
    if overlap.held_up:
        # Joining a waiting twin or expiring would drop the tick, which a backfill must not cause.
        jobs = [replace(job, held_up=True, unique=None, debounce=0, expires=None) for job in jobs]
    replaces = _replaced_by(kept[-1]) if overlap.replaces else None
    return Advance(task=task, next_tick=upcoming, due_at=due_at, skips=skips, jobs=jobs, replaces=replaces)


def _replaced_by(tick: Instant) -> ErrorInfo:
    when = f"{to_datetime(tick):%Y-%m-%d %H:%M:%S} UTC"
    return ErrorInfo(REPLACED, f'The tick at {when} took its place, because the task has on_overlap="replace".')


def _ticks_to_run(task: TaskRow, schedule: Schedule, first: Instant, horizon: Instant, held: bool) -> list[Instant]:
    misfire = task.options.misfire
    on_time = horizon - first <= ON_TIME and not held
    most = CATCH_UP if on_time or misfire == "all" else 1
    if misfire == "skip":
        if held:
            return []
        first = max(first, horizon - SKIP_AFTER)
    ticks: list[Instant] = []
    while len(ticks) < most and horizon >= first and (tick := schedule.previous(horizon)) is not None and tick >= first:
        ticks.append(tick)
        horizon = tick - 1
    return ticks[::-1]


def dropped(schedule: Schedule, first: Instant, until: Instant, maintenance: Maintenance) -> list[Skip]:
    if maintenance.since is None:
        return schedule.skip(first, until, "missed")
    opened = maintenance.since - schedule.offset
    closed = until if maintenance.until is None else maintenance.until - schedule.offset
    return [
        *schedule.skip(first, min(until, opened - 1), "missed"),
        *schedule.skip(max(first, opened), min(until, closed), "maintenance"),
        *schedule.skip(max(first, closed + 1), until, "missed"),
    ]
