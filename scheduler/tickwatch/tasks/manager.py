"""`app.tasks`: read, control and add tasks. Each method takes a task's name or its id."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, tzinfo
from functools import partial
from typing import Any, Unpack

from msgspec.structs import replace

from tickwatch.cache import Cache
from tickwatch.clock import Clock, Instant
from tickwatch.errors import (
    ConflictError,
    InvalidArgumentError,
    UnknownTaskError,
    did_you_mean,
)
from tickwatch.jobs.enqueue import Submitter
from tickwatch.jobs.options import MAX_KEY_LENGTH
from tickwatch.models import Execution, Job, Page, Progress, Skip, TaskInfo, TaskStats
from tickwatch.monitoring.explain_ticks import explain_tick
from tickwatch.monitoring.explanation import Explanation
from tickwatch.monitoring.queries import Queries
from tickwatch.monitoring.queries.tasks import TaskState, state_of
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import TaskChanges, TaskRow
from tickwatch.runtime.bus import Events
from tickwatch.runtime.checks import check_limit, check_name
from tickwatch.scheduling.plan import job_of
from tickwatch.tasks import reconcile
from tickwatch.tasks.aliases import Aliases
from tickwatch.tasks.backfills import Backfills
from tickwatch.tasks.changes import TaskWriter
from tickwatch.tasks.info import describe_task
from tickwatch.tasks.lookup import TaskLookup
from tickwatch.tasks.names import TaskNames
from tickwatch.tasks.options import TaskOptions
from tickwatch.tasks.registry import Registry
from tickwatch.tasks.stats import compute_stats
from tickwatch.tasks.stored import StoredTask, StoredTasks
from tickwatch.tasks.sync import DefinitionSync
from tickwatch.tasks.task import Task

TaskRef = str | int
Tasks = list[TaskInfo]
Executions = list[Execution]
Skips = list[Skip]
AllStats = list[TaskStats]
Jobs = list[Job]
Ticks = list[datetime]


class TaskManager:
    def __init__(
        self,
        repository: Callable[[], ScheduleRepository],
        registry: Registry,
        events: Events,
        cache: Cache,
        lookup: TaskLookup,
        submitter: Submitter,
        queries: Queries,
        clock: Clock,
    ) -> None:
        self._repository = repository
        self._registry = registry
        self._cache = cache
        self._lookup = lookup
        self._submitter = submitter
        self._queries = queries
        self._now = clock
        self._writer = TaskWriter(repository, events, cache)
        self._stored = StoredTasks(repository, registry, self._writer)
        self._backfills = Backfills(repository, events)
        self.names = TaskNames(repository, self._writer, cache, clock)
        self.definitions = DefinitionSync(repository, registry, self._writer, Aliases(repository, self._writer, cache))

    def sync(self, worker: str | None = None) -> bool:
        """Store the definitions in code, unless a newer worker owns them. Returns whether anything changed."""
        changed = self.definitions.store(worker)
        while self.definitions.inherit():
            pass
        return changed

    def sync_once(self) -> None:
        self.definitions.once()

    def list(self, enabled: bool | None = None, group: str | None = None, *, retired: bool = False) -> Tasks:
        """Return the current tasks by name, or with `retired` those that code no longer defines."""
        self.sync_once()
        now = self._now()
        return [
            describe_task(row, now)
            for row in self._cache.task_list()
            if (row.retired_at is not None) == retired
            and enabled in (None, row.disabled_at is None)
            and group in (None, row.options.group)
        ]

    def page(
        self,
        limit: int = 100,
        after: str | None = None,
        *,
        search: str | None = None,
        group: str | None = None,
        enabled: bool | None = None,
        with_retired: bool = False,
    ) -> Page[TaskInfo]:
        """Like `list`, a page at a time and straight from the database, for apps with very many tasks."""
        self.sync_once()
        for field, text in (("after", after), ("search", search), ("group", group)):
            if text is not None and not (isinstance(text, str) and text.isprintable()):
                raise InvalidArgumentError(f"{field} must be printable text.", field)
        rows = self._repository().tasks.page(
            check_limit(limit), after, search=search, group=group, enabled=enabled, with_retired=with_retired
        )
        now = self._now()
        return Page((describe_task(row, now) for row in rows), rows.next)

    def get(self, task: TaskRef) -> TaskInfo:
        return describe_task(self.row(task), self._now())

    def enable(self, task: TaskRef) -> TaskInfo:
        return self._change(task, reconcile.enable)

    def disable(self, task: TaskRef) -> TaskInfo:
        """Stop the task's ticks. Jobs that are stored already, or are enqueued later, still run."""
        return self._change(task, reconcile.disable)

    def run_now(
        self,
        task: TaskRef,
        force: bool = False,
        *,
        priority: int | None = None,
        key: str | None = None,
        tick: datetime | None = None,
    ) -> Job:
        """Queue a job as a tick would. `force` does so for a disabled task, which stays disabled.

        A call that is repeated with the same `key` returns the same job. With `tick`, the job runs that past tick
        again, unless the tick has an unfinished job, which is returned instead.
        """
        if tick is not None and key is not None:
            raise InvalidArgumentError("Give either key or tick, not both.", "key")
        if tick is not None:
            return self._backfills.run_tick(partial(self.runnable, task, force), tick, priority)
        job = job_of(self.runnable(task, force))
        job = job if key is None else replace(job, key=check_name(key, "key", MAX_KEY_LENGTH))
        return self._submitter.submit(job if priority is None else replace(job, priority=priority))[0]

    def backfill(
        self,
        task: TaskRef,
        start: datetime,
        end: datetime,
        rerun: bool = False,
        *,
        force: bool = False,
        progress: Callable[[Progress], object] | None = None,
    ) -> Jobs:
        """Queue a job for each past tick from `start` to `end`, both included, that has no completed or unfinished one.

        `rerun` takes completed ticks too, and `force` a disabled task. `progress` hears how many have been queued.
        """
        return self._backfills.run(partial(self.runnable, task, force), start, end, rerun, progress)

    def ticks_to_backfill(
        self, task: TaskRef, start: datetime, end: datetime, rerun: bool = False, *, force: bool = False
    ) -> Ticks:
        """Return the ticks of which `backfill` would make jobs, and store nothing."""
        return self._backfills.wanted(partial(self.runnable, task, force), start, end, rerun)

    def runnable(self, task: TaskRef, force: bool) -> TaskRow:
        """Return the task if it may be run now, and otherwise raise the reason."""
        row = self.row(task, fresh=True)
        if row.retired_at is not None:
            raise ConflictError(f"Task {row.name!r} is retired: the code no longer defines it.")
        if row.disabled_at is not None and not force:
            raise ConflictError(f"Task {row.name!r} is disabled. Enable it, or force one run.")
        if handler := self._registry.handlers.get(row.handler):
            handler.codec.decode(row.args)
        return row

    def add(
        self,
        name: str,
        handler: str | Task[..., Any],
        args: Mapping[str, Any] | None = None,
        description: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> TaskInfo:
        """Store a task that runs a registered handler with these arguments. Adding it again updates it."""
        self.add_many([{**options, "name": name, "handler": handler, "args": args, "description": description}])
        return describe_task(self.row(name, fresh=True), self._now())

    def add_many(self, tasks: Iterable[StoredTask]) -> int:
        """Like `add` for each mapping of its arguments, and return how many. If any is refused, none is stored."""
        self.sync_once()
        return self._stored.add(tasks)

    def retire(self, task: TaskRef) -> TaskInfo:
        """End a task that no worker defines any more. Its history stays, and it returns if its code does."""
        row = self.row(task, fresh=True)
        self.definitions.retire(row)
        return self.get(row.name)

    def remove(self, task: TaskRef) -> None:
        """Delete a stored task. Its history stays, and so do jobs that it has made already."""
        row = self.row(task, fresh=True)
        if not row.stored:
            raise ConflictError(f"Task {row.name!r} is defined in code. Disable it, or delete it from the code.")
        self._writer.change([row.name], lambda existing, _: TaskChanges(delete=existing))

    def history(self, task: TaskRef, limit: int = 50) -> Executions:
        """Return the latest executions, newest first."""
        return self._repository().history.executions(self.row(task).name, check_limit(limit))

    def skips(self, task: TaskRef, limit: int = 50) -> Skips:
        """Return the latest ticks that made no job, newest first."""
        return self._repository().history.skips(self.row(task).name, check_limit(limit))

    def stats(self, task: TaskRef, *, fresh: bool = False) -> TaskStats:
        """Return the task's statistics, which may be minutes old unless `fresh`."""
        if fresh:
            return compute_stats(self._repository(), [self.row(task).name])[0]
        return self._cache.stats([self.row(task)], partial(compute_stats, self._repository()))[0]

    def all_stats(self) -> AllStats:
        self.sync_once()
        rows = [row for row in self._cache.task_list() if row.retired_at is None]
        return self._cache.stats(rows, partial(compute_stats, self._repository()))

    def explain(self, task: TaskRef, at: datetime | None = None, *, zone: tzinfo | None = None) -> Explanation:
        """Say what became of the task's latest tick at or before `at`, which defaults to now.

        Times are written in `zone`, or else in the task's own.
        """
        return explain_tick(self._repository(), self._queries.jobs, self.row(task, fresh=True), at, zone)

    def preload(self) -> int:
        count = len(self.all_stats())
        self._cache.preload_tasks()
        return count

    def row(self, task: TaskRef, fresh: bool = False) -> TaskRow:
        self.sync_once()
        if (row := self._lookup.named_or_numbered(task, fresh)) is not None:
            return row
        raise self._unknown(task)

    def named(self, name: str, fresh: bool = False) -> TaskState:
        """Look a task up by its name alone, as enqueueing does: "2" never means the task whose id is 2."""
        self.sync_once()
        if (row := self._lookup.named(name, fresh)) is not None:
            return state_of(row)
        raise self._unknown(name)

    def _unknown(self, task: TaskRef) -> UnknownTaskError:
        if not isinstance(task, str):
            return UnknownTaskError(f"No task has the id {task!r}.")
        if task in self._registry.handlers:
            text = f"The running workers do not define task {task!r} yet. Restart them with this code."
            return UnknownTaskError(text)
        known = (row.name for row in self._repository().tasks.page(1000))
        return UnknownTaskError(f"No task named {task!r:.200}.{did_you_mean(task[:200], known)}")

    def _change(self, task: TaskRef, decide: Callable[[TaskRow, Instant], TaskChanges]) -> TaskInfo:
        name = self.row(task, fresh=True).name
        self._writer.change([name], lambda rows, now: decide(rows[0], now) if rows else TaskChanges())
        return self.get(name)
