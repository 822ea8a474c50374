"""Account for ticks that no scheduler will plan, because their task is out of service or gets another schedule."""

from collections.abc import Sequence

from msgspec.structs import replace

from tickwatch.clock import Instant, to_instant
from tickwatch.errors import InvalidCronError
from tickwatch.models import Skip, SkipReason
from tickwatch.repository.records import UNREADABLE, Maintenance, TaskChanges, TaskRow
from tickwatch.scheduling.plan import ON_TIME, dropped
from tickwatch.scheduling.schedule import Schedule


def unplanned(task: TaskRow, until: Instant) -> list[Skip]:
    """Account for the ticks from a task's cursor to `until`. See also `with_maintenance`."""
    if task.next_tick is None:
        return []
    try:
        schedule = Schedule(task.name, task.options)
    except InvalidCronError:
        return []

    def first_tick_after(stopped_at: Instant | None) -> Instant:
        # A scheduler that is up may not yet have come to a tick that was due a moment before.
        return until + 1 if stopped_at is None else min(until + 1, stopped_at - schedule.offset - ON_TIME)

    disabled, retired = first_tick_after(task.disabled_at), first_tick_after(task.retired_at)
    spans: list[tuple[Instant, Instant, SkipReason]] = [
        (task.next_tick, min(disabled, retired), "missed"),
        (disabled, retired, "disabled"),
        (retired, until + 1, "retired"),
    ]
    return [skip for first, end, why in spans for skip in schedule.skip(max(first, task.next_tick), end - 1, why)]


def passed_over(task: TaskRow, now: Instant) -> TaskChanges:
    """Move a task's cursor past the ticks that are due, and record them as skips. They are not replayed."""
    if task.options is UNREADABLE:
        return TaskChanges(save=[task])
    try:
        schedule = Schedule(task.name, task.options)
    except InvalidCronError:
        return TaskChanges(save=[task])
    horizon = now - schedule.offset
    if task.next_tick is None or task.next_tick > horizon:
        return TaskChanges(save=[task])
    return TaskChanges(save=[replace(task, next_tick=schedule.next(horizon))], skips=unplanned(task, horizon))


def with_maintenance(skips: Sequence[Skip], tasks: Sequence[TaskRow], maintenance: Maintenance) -> list[Skip]:
    """Give maintenance as the reason for the missed ticks that fell in it. `tasks` have the schedules of the skips."""
    held = {task.name: task for task in tasks if not task.options.run_in_maintenance_mode}
    corrected = []
    for skip in skips:
        if skip.reason == "missed" and (task := held.get(skip.task)):
            first, last = to_instant(skip.first_tick), to_instant(skip.last_tick)
            corrected += dropped(Schedule(task.name, task.options), first, last, maintenance)
        else:
            corrected.append(skip)
    return corrected
