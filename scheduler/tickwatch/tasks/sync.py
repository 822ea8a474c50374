"""Keep the stored definitions in line with those in this program's code, and retire the ones that it has dropped."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from tickwatch.clock import SECOND, Instant
from tickwatch.errors import ConflictError
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import TaskChanges, TaskRow
from tickwatch.tasks import reconcile
from tickwatch.tasks.aliases import Aliases, renamed, with_stored_aliases
from tickwatch.tasks.changes import TaskWriter, in_batches
from tickwatch.tasks.registry import Registry
from tickwatch.tasks.sources import Sources, from_same_sources, in_force, label_of, names_in

logger = logging.getLogger("tickwatch")


class DefinitionSync:
    """Each source's definitions are those of the newest live worker that has it. Any other program counts as oldest."""

    def __init__(
        self, repository: Callable[[], ScheduleRepository], registry: Registry, writer: TaskWriter, aliases: Aliases
    ) -> None:
        self._repository = repository
        self._registry = registry
        self._writer = writer
        self._aliases = aliases
        # Each is called before definitions are stored, and may still change them.
        self.before_storing: list[Callable[[], None]] = []
        self._synced: object = None
        self._last_seen: object = None

    def once(self) -> None:
        """Store the definitions for a program that only reads or controls tasks. It may have imported only some."""
        if self._synced is not self._registry.definitions() and self.store(None, schedules=False):
            self.inherit()

    def store(self, worker: str | None, schedules: bool = True) -> bool:
        """Say whether anything changed. Only a program that `schedules` retires a task or changes its source."""
        for prepare in self.before_storing:
            prepare()
        definitions, changed = self._registry.definitions(), False
        # A program that only enqueues has no say in which tasks exist.
        if definitions or worker:
            revision, fleet = self._repository().tasks.revision(), self._fleet()
            seen = (definitions, worker, schedules, revision, list(fleet.items()))
            if seen != self._last_seen:
                # Any worker may make the first sync, so that a new fleet need not wait for its newest worker.
                changed = self._compare(definitions, worker, fleet if revision else {worker or "": {}}, schedules)
                self._last_seen = seen
        self._synced = definitions
        return changed

    def inherit(self) -> bool:
        """Bring one batch of jobs, history or stored tasks in line with the definitions. False if none was left."""
        # A stored task can follow its handler's options only once it has that handler's new name.
        return self._aliases.collect() or self._writer.inherit()

    def sources(self) -> dict[str, list[str]]:
        return self._registry.sources(self._registry.definitions())

    def retire(self, task: TaskRow) -> None:
        """Retire a task on an operator's behalf."""
        if task.stored:
            raise ConflictError(f"Task {task.name!r} is a stored task. Remove it, or disable it.")
        if task.retired_at is not None:
            return
        fleet = self._fleet()
        users = [f"Worker {worker}" for worker, sources in fleet.items() if task.name in names_in(sources)]
        for user in users or ["This program's code"] * (task.name in self._registry.handlers):
            raise ConflictError(
                f"{user} defines task {task.name!r}, and would bring it back. Disable it, or delete it from the code."
            )
        self._retire([task.name], lambda _: "an operator retired it")

    def _fleet(self) -> dict[str, Sources]:
        return {each.id: each.profile.sources for each in self._repository().fleet.workers() if each.profile.sources}

    def _compare(
        self, definitions: Mapping[str, TaskRow], worker: str | None, fleet: dict[str, Sources], schedules: bool
    ) -> bool:
        if worker and worker not in fleet:
            return False
        own, others_live = self._registry.sources(definitions), any(fleet.values())
        fleet = fleet | {worker: own} if worker else {"": own} | fleet | {"": own}
        position, kept = list(fleet).index(worker or ""), in_force(list(fleet.values()))
        if not kept[position]:
            return False
        existing = {task.name: task for task in self._repository().tasks.declared()}
        newer, renamed_to = names_in(*kept[position + 1 :]), renamed(existing.values(), definitions)
        ours = {
            name
            for name in names_in(kept[position]) & definitions.keys()
            if newer.isdisjoint((name, *definitions[name].options.aliases))
            # An older program that only reads or controls tasks is no rollback.
            and (schedules or name not in renamed_to)
        }
        if taken := self._aliases.take_over([definitions[name] for name in sorted(ours)], renamed_to):
            existing = {task.name: task for task in self._repository().tasks.declared()}
        dropped = from_same_sources(list(existing.values()), own, kept[position]) - names_in(own, *kept)
        outdated = [
            name
            for name in sorted(ours)
            if (old := existing.get(name)) is None
            or old.digest != definitions[name].digest
            or (schedules and old.source != definitions[name].source)
        ]
        # Retiring comes first, because the tasks that stay are what links a new release folder to the old one.
        changed = schedules and self._retire(sorted(dropped), partial(_dropped_by, worker))
        for names in in_batches(outdated):
            batch = [definitions[name] for name in names]
            decide = partial(self._define, batch, schedules, revive=schedules or not others_live)
            changed |= bool(self._writer.change(names, decide).save)
        return changed or taken

    def _define(
        self, definitions: Sequence[TaskRow], adopt: bool, existing: list[TaskRow], now: Instant, *, revive: bool
    ) -> TaskChanges:
        sources = {} if adopt else {task.name: task.source for task in existing if not task.stored}
        retired = set() if revive else {task.name for task in existing if task.retired_at is not None}
        stored = {task.name: task for task in existing}
        dated = [
            replace(
                with_stored_aliases(task, stored.get(task.name)),
                source=sources.get(task.name, task.source),
                declared_at=now - round(self._registry.age_of(task.name) * SECOND),
            )
            for task in definitions
            if task.name not in retired
        ]
        return reconcile.define_all(dated, existing, now)

    def _retire(self, names: Sequence[str], reason: Callable[[TaskRow], str]) -> bool:
        retired = [task for batch in in_batches(names) for task in self._writer.change(batch, reconcile.retire).save]
        for task in retired:
            logger.warning("Task %r is retired, and makes no more ticks: %s.", task.name, reason(task))
        return bool(retired)


def _dropped_by(worker: str | None, task: TaskRow) -> str:
    return f"{label_of(task.source or '')} no longer defines it in {f'worker {worker}' if worker else 'this program'}"
