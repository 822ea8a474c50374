"""`app.tasks.names`: settle which stored task a definition belongs to, before the definition is stored."""

from collections.abc import Callable

from tickwatch.cache import Cache
from tickwatch.clock import Clock, Instant
from tickwatch.models import Options, TaskInfo
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import TaskChanges, TaskRow
from tickwatch.tasks import reconcile
from tickwatch.tasks.changes import TaskWriter, in_batches
from tickwatch.tasks.info import describe_task


class TaskNames:
    """Unlike the methods of `app.tasks`, these do not begin by storing this program's definitions."""

    def __init__(
        self, repository: Callable[[], ScheduleRepository], writer: TaskWriter, cache: Cache, clock: Clock
    ) -> None:
        self._repository = repository
        self._writer = writer
        self._cache = cache
        self._now = clock

    def declared(self) -> list[TaskInfo]:
        """Return the tasks that code defines or once defined."""
        now = self._now()
        return [describe_task(row, now) for row in self._repository().tasks.all() if not row.stored]

    def rename(self, old: str, new: str) -> None:
        """Give a task another name, with its state, jobs and history. Call it again if it was interrupted."""
        while self._repository().tasks.rename(old, new):
            pass
        self._cache.invalidate()

    def start_disabled(self, name: str) -> None:
        """Disable a task. One that is not stored yet is disabled from the moment that it is."""

        def decide(existing: list[TaskRow], now: Instant) -> TaskChanges:
            unborn = TaskRow(name=name, handler=name, options=Options(), retired_at=now)
            return reconcile.disable(existing[0] if existing else unborn, now)

        self._writer.change([name], decide)

    def retire(self, names: list[str]) -> None:
        for batch in in_batches(names):
            self._writer.change(batch, reconcile.retire)
