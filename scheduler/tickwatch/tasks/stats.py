"""A task's statistics."""

import math
from statistics import median

from tickwatch.clock import to_datetime
from tickwatch.models import TaskStats, Totals
from tickwatch.repository import ScheduleRepository

# Percentiles and memory come from this many of the latest executions.
SAMPLE = 1_000


def compute_stats(repository: ScheduleRepository, tasks: list[str]) -> list[TaskStats]:
    totals, now = repository.history.totals(tasks), to_datetime(repository.now())
    found = []
    for task in tasks:
        own = totals.get(task) or Totals(task=task)
        samples = repository.history.samples(task, SAMPLE) if own.executions else []
        durations = sorted(duration for duration, _, _ in samples)
        memory = [used for _, used, _ in samples if used]
        found.append(
            TaskStats(
                task=task,
                total_executions=own.executions,
                successes=own.successes,
                failures=own.failures,
                success_rate=own.success_rate,
                average_duration=own.total_duration / own.executions if own.executions else None,
                median_duration=median(durations) if durations else None,
                p95_duration=durations[math.ceil(0.95 * len(durations)) - 1] if durations else None,
                average_memory=sum(memory) // len(memory) if memory else None,
                peak_memory=max((peak for _, _, peak in samples if peak), default=None),
                last_status=own.last_status,
                last_execution=own.last_execution,
                last_success=own.last_success,
                computed_at=now,
                expired=own.expired,
            )
        )
    return found
