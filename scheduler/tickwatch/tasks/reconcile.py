"""Decide how a stored task changes when its definition, or an operator, changes it."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from tickwatch.clock import Instant
from tickwatch.errors import InvalidCronError
from tickwatch.models import Skip, SkipReason
from tickwatch.repository.records import TaskChanges, TaskRow
from tickwatch.scheduling.schedule import Schedule
from tickwatch.tasks.options import SCHEDULE_OPTIONS


def reconcile(definitions: Sequence[TaskRow], existing: list[TaskRow], now: Instant) -> TaskChanges:
    """Bring code's tasks, and the stored tasks on them, in line with `definitions`. Retire those it has dropped."""
    by_name = {task.name: task for task in existing}
    handlers = {definition.name: definition for definition in definitions}
    stored = [task for task in existing if task.stored and task.handler in handlers and task.name not in handlers]
    changes = TaskChanges()
    for definition in [*definitions, *(_inherited(task, handlers[task.handler]) for task in stored)]:
        # A stored task whose row was damaged is the ticker's to report, and must not hold up a deploy.
        with suppress(InvalidCronError):
            change = define(definition, by_name.pop(definition.name, None), now)
            changes.save.extend(change.save)
            changes.skips.extend(change.skips)
    changes.save.extend(
        replace(task, retired_at=now, due_at=None)
        for task in by_name.values()
        if not task.stored and task.retired_at is None
    )
    return changes


def _inherited(task: TaskRow, handler: TaskRow) -> TaskRow:
    """Return a stored task with its handler's options wherever it sets none of its own."""
    own = {name: getattr(task.options, name) for name in (task.own_options or "").split()}
    options = replace(handler.options, **own)
    return replace(task, options=options, runner=handler.runner, has_on_failure=handler.has_on_failure, due_at=None)


def define(definition: TaskRow, old: TaskRow | None, now: Instant) -> TaskChanges:
    """Apply a definition, keeping what operators own, and the cursor unless the schedule changed."""
    schedule = Schedule(definition.name, definition.options)
    skips: list[Skip] = []
    if old and all(getattr(old.options, name) == getattr(definition.options, name) for name in SCHEDULE_OPTIONS):
        next_tick, since = old.next_tick, old.scheduled_since
    else:
        next_tick, since = schedule.next(now), now
        if old:
            skips = _unaccounted(old, now)
    task = replace(definition, next_tick=next_tick, scheduled_since=since, jitter_offset=schedule.offset)
    if old:
        task = replace(task, id=old.id, revision=old.revision, disabled_at=old.disabled_at)
    if task.disabled_at is None:
        task = replace(task, due_at=schedule.due_at(next_tick))
    return TaskChanges(save=[] if task == old else [task], skips=skips)


def disable(task: TaskRow, now: Instant) -> TaskChanges:
    if task.disabled_at is not None:
        return TaskChanges()
    return TaskChanges(save=[replace(task, disabled_at=now, due_at=None)])


def enable(task: TaskRow, now: Instant) -> TaskChanges:
    """Resume from now. The ticks that passed meanwhile are recorded, not replayed."""
    if task.disabled_at is None:
        return TaskChanges()
    schedule = Schedule(task.name, task.options)
    horizon = now - schedule.offset
    next_tick = task.next_tick if task.next_tick is None or task.next_tick > horizon else schedule.next(horizon)
    due_at = schedule.due_at(next_tick) if task.retired_at is None else None
    resumed = replace(task, disabled_at=None, next_tick=next_tick, due_at=due_at)
    return TaskChanges(save=[resumed], skips=_unaccounted(task, horizon))


def _unaccounted(task: TaskRow, until: Instant) -> list[Skip]:
    """Account for the ticks that a cursor is about to jump over."""
    if task.next_tick is None:
        return []
    try:
        schedule = Schedule(task.name, task.options)
    except InvalidCronError:
        return []
    disabled = until + 1 if task.disabled_at is None else max(task.next_tick, task.disabled_at - schedule.offset)
    spans: list[tuple[Instant, Instant, SkipReason]] = [
        (task.next_tick, min(until, disabled - 1), "missed"),
        (disabled, until, "disabled"),
    ]
    return [skip for span in spans for skip in schedule.skip(*span)]
