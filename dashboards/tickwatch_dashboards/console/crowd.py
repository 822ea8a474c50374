"""The timeline's top row: how many tasks start in each slot, whichever page they are on."""

from collections.abc import Sequence
from functools import lru_cache

from tickwatch.clock import Instant
from tickwatch.models import Options, TaskInfo
from tickwatch.monitoring.queries.history import HistoryQueries
from tickwatch.scheduling.schedule import Schedule
from tickwatch_dashboards.console.charts import Axis
from tickwatch_dashboards.console.lanes import first_ticks, slots_of


def count_starts(history: HistoryQueries, tasks: Sequence[TaskInfo], axis: Axis, now: Instant) -> list[int]:
    started, due = [0] * axis.slots, [0] * axis.slots
    for hour, minutes, count in history.starts([task.name for task in tasks], axis.start, axis.end):
        for slot in slots_of(axis, hour, minutes):
            started[slot] += count
    if now < axis.end:
        for task in tasks:
            if task.next_run:
                # Only jitter makes a schedule depend on the task's name.
                for slot in _due_slots(task.name if task.options.jitter else "", task.options, axis, axis.slot(now)):
                    due[slot] += 1
    # The present slot is counted both ways, and a task may be in both counts.
    return list(map(max, started, due))


@lru_cache(4096)
def _due_slots(name: str, options: Options, axis: Axis, first: int) -> tuple[int, ...]:
    return tuple(map(axis.slot, first_ticks(Schedule(name, options), axis, axis.start_of(first))))
