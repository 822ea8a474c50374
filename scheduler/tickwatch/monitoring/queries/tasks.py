"""Reads about tasks."""

from collections.abc import Callable
from datetime import datetime

from msgspec import Struct

from tickwatch.cache import Cache
from tickwatch.clock import Instant, optional_datetime
from tickwatch.errors import InvalidArgumentError
from tickwatch.models import Options, Skip, TaskCounts
from tickwatch.monitoring.queries.silence import SilenceAudit
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import TaskRow
from tickwatch.runtime.checks import check_name
from tickwatch.scheduling.unplanned import unplanned


class TaskState(Struct, frozen=True, kw_only=True):
    """A task as the database has it. Unlike a `TaskInfo` it evaluates no schedule, so it is cheap to read many."""

    id: int
    name: str
    handler: str
    options: Options
    disabled_at: datetime | None
    retired: bool
    # Whether its schedule has a tick that has not yet become a job or a skip.
    has_next_tick: bool
    # When a scheduler should next look at it. In the past, a tick is overdue.
    due_at: datetime | None


def state_of(row: TaskRow) -> TaskState:
    return TaskState(
        id=row.id,
        name=row.name,
        handler=row.handler,
        options=row.options,
        disabled_at=optional_datetime(row.disabled_at),
        retired=row.retired_at is not None,
        has_next_tick=row.next_tick is not None,
        due_at=optional_datetime(row.due_at),
    )


class TaskQueries:
    """`counts`, `groups` and `handler_options` visit every task, so each is read again only after a task changes."""

    def __init__(self, repository: Callable[[], ScheduleRepository], cache: Cache) -> None:
        self._repository = repository
        self._cache = cache

    def find(self, name: str) -> TaskState | None:
        try:
            check_name(name)
        except InvalidArgumentError:
            return None
        row = self._repository().tasks.get(name)
        return state_of(row) if row else None

    def declared(self) -> list[TaskState]:
        """Return the tasks that code defines today."""
        return list(map(state_of, self._repository().tasks.declared()))

    def soonest(self, limit: int) -> list[TaskState]:
        """Return the tasks that are due next, overdue ones first."""
        return list(map(state_of, self._repository().tasks.soonest(limit)))

    def unrecorded_skips(self, name: str, now: Instant) -> list[Skip]:
        """Return the ticks that a disabled or retired task has let pass. They are stored only when it returns."""
        row = self._repository().tasks.get(name)
        if row is None or (row.disabled_at is None and row.retired_at is None):
            return []
        return [skip for skip in unplanned(row, now) if skip.reason != "missed"]

    def counts(self) -> TaskCounts:
        return self._cache.until_tasks_change("counts", self._repository().tasks.counts)

    def groups(self) -> list[str]:
        return self._cache.until_tasks_change("groups", self._repository().tasks.groups)

    def handler_options(self) -> dict[str, Options]:
        """Map each handler that code defines to its options."""
        tasks = self._repository().tasks
        return self._cache.until_tasks_change("options", lambda: {row.name: row.options for row in tasks.declared()})

    def enabled_handlers(self) -> frozenset[str]:
        """Return the names of the tasks that code defines and that are not disabled."""
        tasks = self._repository().tasks
        return self._cache.until_tasks_change(
            "enabled", lambda: frozenset(row.name for row in tasks.declared() if row.disabled_at is None)
        )

    def silence_audit(self) -> SilenceAudit:
        """Return a new audit of the tasks' ticks against their schedules."""
        return SilenceAudit(self._repository, lambda: len(self.handler_options()))

    def count_failing(self) -> int:
        """Count the current tasks whose latest execution failed, leaving out those with a schedule error."""
        return self._repository().history.count_failing()
