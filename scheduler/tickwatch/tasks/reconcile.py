"""Decide how a stored task changes when its definition, or an operator, changes it."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from tickwatch.clock import SECOND, Instant, to_instant
from tickwatch.errors import InvalidCronError
from tickwatch.models import Skip
from tickwatch.repository.records import UNREADABLE, TaskChanges, TaskRow
from tickwatch.scheduling.schedule import Schedule
from tickwatch.scheduling.unplanned import passed_over, unplanned
from tickwatch.tasks.options import SCHEDULE_OPTIONS

# How far a `start_at` that is computed from the present may lie from where the time between two definitions puts it.
# It allows for a value that is rounded to the minute, or computed before a slow import.
MOST_DRIFT = 120 * SECOND
# What is allowed between definitions that follow each other closely, if neither `start_at` looks typed in.
LEAST_DRIFT = 5 * SECOND


def define_all(definitions: Sequence[TaskRow], existing: list[TaskRow], now: Instant) -> TaskChanges:
    old = {task.name: task for task in existing}
    return _joined([define(definition, old.get(definition.name), now) for definition in definitions])


def inherit(tasks: list[TaskRow], now: Instant) -> TaskChanges:
    """Bring the stored tasks among `tasks` in line with their handlers, which are among them too."""
    handlers = {task.name: task for task in tasks if not task.stored and task.options is not UNREADABLE}
    changes = []
    for task in tasks:
        # A stored task whose row was damaged is the ticker's to report, and must not hold up a deploy.
        if task.stored and task.handler in handlers and task.options is not UNREADABLE:
            with suppress(InvalidCronError):
                if (inherited := _inherited(task, handlers[task.handler])) != task:
                    changes.append(define(replace(inherited, due_at=None), task, now))
    return _joined(changes)


def retire(tasks: list[TaskRow], now: Instant) -> TaskChanges:
    current = [task for task in tasks if not task.stored and task.retired_at is None]
    return _joined([passed_over(replace(task, retired_at=now, due_at=None), now) for task in current])


def _joined(changes: Sequence[TaskChanges]) -> TaskChanges:
    return TaskChanges(
        save=[task for each in changes for task in each.save],
        skips=[skip for each in changes for skip in each.skips],
        inherit=any(each.inherit for each in changes),
    )


def _inherited(task: TaskRow, handler: TaskRow) -> TaskRow:
    """Return a stored task with its handler's options wherever it sets none of its own."""
    own = {name: getattr(task.options, name) for name in (task.own_options or "").split()}
    options = replace(handler.options, **own | {"aliases": ()})
    return replace(
        task,
        options=options,
        runner=handler.runner,
        template_defaults=handler.template_defaults,
        has_on_failure=handler.has_on_failure,
    )


def define(definition: TaskRow, old: TaskRow | None, now: Instant) -> TaskChanges:
    """Apply a definition, keeping what operators own, and the cursor unless the ticks fall differently."""
    task = _anchored(definition, old, now)
    schedule = Schedule(task.name, task.options)
    changed = _schedule_changes(old, task) if old else None
    skips: list[Skip] = []
    if old and old.retired_at is not None:
        passed = passed_over(old, now)
        old, skips = passed.save[0], passed.skips
    if old and (not changed or (changed == {"end_at"} and old.next_tick and schedule.next(old.next_tick - 1))):
        next_tick, since = old.next_tick, old.scheduled_since
    else:
        next_tick, since = schedule.next(now), now
        if old:
            skips += unplanned(old, now)
    task = replace(task, next_tick=next_tick, scheduled_since=since, jitter_offset=schedule.offset)
    if old:
        task = replace(task, id=old.id, revision=old.revision, disabled_at=old.disabled_at)
    if task.disabled_at is None:
        task = replace(task, due_at=schedule.due_at(next_tick))
    passed_on = old is not None and not task.stored and _passed_on(old) != _passed_on(task)
    return TaskChanges(save=[] if task == old else [task], skips=skips, inherit=passed_on)


def _schedule_changes(old: TaskRow, new: TaskRow) -> set[str]:
    return {name for name in SCHEDULE_OPTIONS if getattr(old.options, name) != getattr(new.options, name)}


def _passed_on(handler: TaskRow) -> object:
    """Return what stored tasks take from their handler."""
    options = replace(handler.options, cron=None, every=None, start_at=None, end_at=None)
    return options, handler.runner, handler.has_on_failure


def _anchored(task: TaskRow, old: TaskRow | None, now: Instant) -> TaskRow:
    """Keep the `start_at` in force if the new one has only moved along with the clock, as `datetime.now()` does."""
    if task.options.start_at is None:
        return task
    start = task.declared_start or to_instant(task.options.start_at)
    declared_at = task.declared_at or now
    task = replace(task, declared_start=start, declared_at=declared_at)
    if old is None or old.options.start_at is None:
        return task
    # Schema version 1 stored neither, and gave a task a new schedule whenever its start changed.
    old_start = old.declared_start or to_instant(old.options.start_at)
    old_declared_at = old.declared_at or old.scheduled_since or now
    kept = replace(task.options, start_at=old.options.start_at)
    if start == old_start:
        return replace(task, options=kept, declared_at=old_declared_at)
    # A schedule that has ended, or that has changed in another way too, begins afresh.
    if old.next_tick is None or _schedule_changes(old, task) - {"start_at", "end_at"}:
        return task
    elapsed = declared_at - old_declared_at
    least = LEAST_DRIFT if start % SECOND and old_start % SECOND else 0
    if abs(start - old_start - elapsed) <= max(least, min(MOST_DRIFT, abs(elapsed) // 2)):
        return replace(task, options=kept)
    return task


def disable(task: TaskRow, now: Instant) -> TaskChanges:
    """Ticks that are still due are recorded now, while the maintenance that may have held them is on record."""
    if task.disabled_at is not None:
        return TaskChanges()
    return passed_over(replace(task, disabled_at=now, due_at=None), now)


def enable(task: TaskRow, now: Instant) -> TaskChanges:
    """Resume from now. The ticks that passed meanwhile are recorded, not replayed."""
    if task.disabled_at is None:
        return TaskChanges()
    schedule, passed = Schedule(task.name, task.options), passed_over(task, now)
    [task] = passed.save
    due_at = schedule.due_at(task.next_tick) if task.retired_at is None else None
    return replace(passed, save=[replace(task, disabled_at=None, due_at=due_at)])
