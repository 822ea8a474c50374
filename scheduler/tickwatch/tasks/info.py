"""Describe a stored task to the user."""

from tickwatch.clock import Instant, optional_datetime
from tickwatch.errors import InvalidCronError
from tickwatch.jobs.digits import decode_arguments
from tickwatch.models import TaskInfo
from tickwatch.repository.records import TaskRow
from tickwatch.scheduling.schedule import Schedule, origin_of


def describe_task(row: TaskRow, now: Instant) -> TaskInfo:
    next_run, error = None, row.error
    if row.disabled_at is None and row.retired_at is None:
        try:
            # From the schedule and not the cursor, so that a cached row stays right from one tick to the next.
            schedule = Schedule(row.name, row.options)
            next_run = schedule.due_at(schedule.next(now - schedule.offset))
        except InvalidCronError as problem:
            error = str(problem)
    return TaskInfo(
        id=row.id,
        name=row.name,
        handler=row.handler,
        description=row.description,
        runner=row.runner,
        stored=row.stored,
        enabled=row.disabled_at is None,
        disabled_at=optional_datetime(row.disabled_at),
        retired=row.retired_at is not None,
        args=decode_arguments(row.args),
        options=row.options,
        next_run=optional_datetime(next_run),
        error=error,
        origin=origin_of(row),
    )
