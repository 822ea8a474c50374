"""Store changes to tasks, a bounded batch at a time, and tell the cache and the subscribers."""

from collections.abc import Callable, Sequence

from tickwatch.cache import Cache
from tickwatch.events import TaskSkipped
from tickwatch.repository import Decide, ScheduleRepository
from tickwatch.repository.records import TaskChanges
from tickwatch.runtime.bus import Events
from tickwatch.tasks import reconcile

# Tasks per transaction. Their ticks wait while it is open, and on SQLite so does every other writer.
BATCH = 1_000


class TaskWriter:
    def __init__(self, repository: Callable[[], ScheduleRepository], events: Events, cache: Cache) -> None:
        self._repository = repository
        self._events = events
        self._cache = cache

    def change(self, names: Sequence[str], decide: Decide) -> TaskChanges:
        """Show `decide` those of these tasks that exist, at most `BATCH`, and store its answer."""
        return self._announced(self._repository().tasks.change(names, decide))

    def inherit(self) -> bool:
        """Bring one batch of stored tasks in line with their handlers. Returns False if none was left."""
        changes = self._repository().tasks.inherit(BATCH, reconcile.inherit)
        if changes is not None:
            self._announced(changes)
        return changes is not None

    def _announced(self, changes: TaskChanges) -> TaskChanges:
        self._cache.invalidate()
        rows = {row.name: row for row in changes.save}
        self._events.publish(
            [TaskSkipped(rows[s.task].id, s.task, rows[s.task].handler, s.reason, s.count) for s in changes.skips]
        )
        return changes


def in_batches(names: Sequence[str]) -> list[Sequence[str]]:
    return [names[start : start + BATCH] for start in range(0, len(names), BATCH)]
