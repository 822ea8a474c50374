"""Follow a task from one name to another, when a deploy renames it and when that deploy is rolled back.

A task's stored `aliases` are the names whose jobs become its own. After a rollback they hold the newer name, until
the definition next changes.
"""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from tickwatch.cache import Cache
from tickwatch.clock import Instant
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import TaskChanges, TaskRow
from tickwatch.tasks.changes import TaskWriter

logger = logging.getLogger("tickwatch")


class Aliases:
    def __init__(self, repository: Callable[[], ScheduleRepository], writer: TaskWriter, cache: Cache) -> None:
        self._repository = repository
        self._writer = writer
        self._cache = cache

    def take_over(self, definitions: Sequence[TaskRow], renamed_to: Mapping[str, str]) -> bool:
        """Give these definitions the tasks that are stored under their other names. Says whether there were any."""
        tasks, found = self._repository().tasks, False
        for task in definitions:
            if newer := renamed_to.get(task.name):
                self._writer.change([newer], _begin_rollback)
            for old in (*task.options.aliases, *([newer] if newer else [])):
                if (row := tasks.get(old)) and row.name == old and not row.stored:
                    tasks.rename(old, task.name)
                    self._writer.change([old, task.name], partial(_merge, old))
                    logger.info("Task %r is now named %r.", old, task.name)
                    found = True
        return found

    def collect(self) -> bool:
        """Move one batch of what still has an old name, as older programs go on writing it. True if more is left."""
        tasks = self._repository().tasks
        pairs = self._cache.until_tasks_change("aliases", lambda: list(renamed(tasks.declared()).items()))
        more = [tasks.rename(old, new) for old, new in pairs if tasks.has_leftovers(old)]
        if more:
            self._cache.invalidate()
        return any(more)


def renamed(tasks: Collection[TaskRow], defined: Collection[str] = ()) -> dict[str, str]:
    """Map each alias to its task's name, leaving out the tasks that are `defined`."""
    return {
        alias: task.name
        for task in tasks
        if task.name not in defined
        for alias in task.options.aliases
        if alias != task.name
    }


def with_stored_aliases(definition: TaskRow, old: TaskRow | None) -> TaskRow:
    """Keep the name that a rollback took the task from."""
    if old is None or not (old.digest == definition.digest or old.name in old.options.aliases):
        return definition
    aliases = tuple(sorted({*definition.options.aliases, *old.options.aliases} - {definition.name}))
    return replace(definition, options=replace(definition.options, aliases=aliases))


def _begin_rollback(rows: list[TaskRow], now: Instant) -> TaskChanges:
    """Make a task's name one of its aliases before it loses that name, so that a crash strands none of its jobs."""
    return TaskChanges(
        save=[
            replace(row, digest=None, options=replace(row.options, aliases=(*row.options.aliases, row.name)))
            for row in rows
        ]
    )


def _merge(old_name: str, rows: list[TaskRow], now: Instant) -> TaskChanges:
    """Make one task of two that were stored under both names. It is disabled if either was."""
    if len(rows) < 2:
        return TaskChanges()
    old, new = sorted(rows, key=lambda row: row.name != old_name)
    merged = new
    if new.retired_at is not None and old.retired_at is None:
        merged = replace(old, id=new.id, revision=new.revision, name=new.name, handler=new.name, digest=None)
    if disabled_at := new.disabled_at or old.disabled_at:
        merged = replace(merged, disabled_at=disabled_at, due_at=None)
    # A rollback is under way.
    if new.name in old.options.aliases:
        merged = replace(merged, digest=None, options=replace(merged.options, aliases=old.options.aliases))
    return TaskChanges(save=[merged], delete=[old])
