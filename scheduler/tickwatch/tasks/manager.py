"""`app.tasks`: read, control and add tasks. Each method takes a task's name or its id."""

import hashlib
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, Unpack

import msgspec
from msgspec.structs import asdict, replace

from tickwatch.cache import Cache
from tickwatch.clock import Clock, Instant, optional_datetime
from tickwatch.errors import (
    ConfigurationError,
    ConflictError,
    InvalidArgumentError,
    InvalidCronError,
    UnknownTaskError,
    did_you_mean,
)
from tickwatch.events import TaskSkipped
from tickwatch.jobs.codec import to_json, to_loose_json
from tickwatch.jobs.enqueue import Submitter
from tickwatch.models import Execution, Job, Page, Skip, TaskInfo, TaskStats
from tickwatch.monitoring.explain_ticks import explain_tick
from tickwatch.monitoring.explanation import Explanation
from tickwatch.monitoring.queries import Queries
from tickwatch.monitoring.queries.tasks import TaskState, state_of
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import TaskChanges, TaskRow
from tickwatch.runtime.bus import Events
from tickwatch.runtime.checks import check_limit, check_name
from tickwatch.scheduling.plan import job_of
from tickwatch.scheduling.schedule import Schedule
from tickwatch.tasks import reconcile
from tickwatch.tasks.handlers import check_task_name
from tickwatch.tasks.lookup import TaskLookup
from tickwatch.tasks.options import HANDLER_OPTIONS, JOB_OPTIONS, TaskOptions, build_options
from tickwatch.tasks.registry import Registry
from tickwatch.tasks.stats import compute_stats
from tickwatch.tasks.task import Task

TaskRef = str | int
Tasks = list[TaskInfo]
Executions = list[Execution]
Skips = list[Skip]
AllStats = list[TaskStats]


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
        args=msgspec.json.decode(row.args),
        options=row.options,
        next_run=optional_datetime(next_run),
        error=error,
    )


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
        self._events = events
        self._cache = cache
        self._lookup = lookup
        self._submitter = submitter
        self._queries = queries
        self._now = clock
        self._synced: bytes | None = None

    def sync(self, worker: str | None = None) -> bool:
        """Store the definitions in code, unless a live worker owns them. Returns whether anything changed."""
        rows, digest = self._registry.definitions()
        changes = None
        # A program that only enqueues or reads has no say in which tasks exist.
        if rows or worker:
            mark = hashlib.sha256(digest + (worker or "").encode()).hexdigest()
            decide = partial(reconcile.reconcile, rows)
            changes = self._repository().tasks.sync(mark, [row.name for row in rows], worker, decide)
        self._synced = digest
        return changes is not None and self._changed(changes)

    def sync_once(self) -> None:
        if self._synced != self._registry.definitions()[1]:
            self.sync()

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
    ) -> Page[TaskInfo]:
        """Like `list`, a page at a time and straight from the database, for apps with very many tasks."""
        self.sync_once()
        for field, text in (("after", after), ("search", search), ("group", group)):
            if text is not None and not (isinstance(text, str) and text.isprintable()):
                raise InvalidArgumentError(f"{field} must be printable text.", field)
        rows = self._repository().tasks.page(check_limit(limit), after, search=search, group=group, enabled=enabled)
        now = self._now()
        return Page((describe_task(row, now) for row in rows), rows.next)

    def get(self, task: TaskRef) -> TaskInfo:
        return describe_task(self.row(task), self._now())

    def enable(self, task: TaskRef) -> TaskInfo:
        return self._change(task, reconcile.enable)

    def disable(self, task: TaskRef) -> TaskInfo:
        """Stop the task's ticks. Jobs that are stored already, or are enqueued later, still run."""
        return self._change(task, reconcile.disable)

    def run_now(self, task: TaskRef, force: bool = False, *, priority: int | None = None) -> Job:
        """Queue a job as a tick would. `force` does so for a disabled task, which stays disabled."""
        job = job_of(self.runnable(task, force))
        return self._submitter.submit(job if priority is None else replace(job, priority=priority))[0]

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
        task = self._stored_task(check_task_name(name), getattr(handler, "name", handler), args or {}, options)
        if description is not None:
            task = replace(task, description=check_name(description, "description", 1000) if description else "")

        def decide(existing: list[TaskRow], now: Instant) -> TaskChanges:
            if name in self._registry.handlers or any(not old.stored and not old.retired_at for old in existing):
                raise ConflictError(f"The code defines a task named {name!r}. Choose another name.")
            return reconcile.define(task, next(iter(existing), None), now)

        self._changed(self._repository().tasks.change(name, decide))
        return describe_task(self.row(name, fresh=True), self._now())

    def remove(self, task: TaskRef) -> None:
        """Delete a stored task. Its history stays, and so do jobs that it has made already."""
        row = self.row(task, fresh=True)
        if not row.stored:
            raise ConflictError(f"Task {row.name!r} is defined in code. Disable it, or delete it from the code.")
        self._changed(self._repository().tasks.change(row.name, lambda existing, _: TaskChanges(delete=existing)))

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

    def explain(self, task: TaskRef, at: datetime | None = None) -> Explanation:
        """Say what became of the task's latest tick at or before `at`, which defaults to now."""
        return explain_tick(self._repository(), self._queries.jobs, self.row(task, fresh=True), at)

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

    def _stored_task(self, name: str, handler: Any, args: Mapping[str, Any], options: Mapping[str, Any]) -> TaskRow:
        self.sync_once()
        local = self._registry.handlers.get(check_task_name(handler))
        base = local.definition() if local else self._repository().tasks.get(handler)
        if base is None or base.stored or base.retired_at is not None:
            hint = did_you_mean(handler, self._registry.handlers)
            raise InvalidArgumentError(f"No handler named {handler!r} is registered.{hint}", "handler")
        for option in options.keys() & set(HANDLER_OPTIONS):
            raise ConfigurationError(f"{option} is shared by all tasks on a handler, so set it on {handler!r}.")
        own_schedule = {"cron": None, "every": None, "start_at": None, "end_at": None}
        checked = build_options(name, asdict(base.options), own_schedule, options)
        overrides = {option: getattr(checked, option) for option in JOB_OPTIONS if option in options}
        return replace(
            base,
            id=0,
            revision=0,
            name=name,
            stored=True,
            disabled_at=None,
            error=None,
            options=checked,
            own_options=" ".join(sorted({*own_schedule, *options})),
            overrides=to_json(overrides, "options") if overrides else None,
            args=local.codec.convert(args) if local else to_loose_json(args),
        )

    def _change(self, task: TaskRef, decide: Callable[[TaskRow, Instant], TaskChanges]) -> TaskInfo:
        name = self.row(task, fresh=True).name
        changes = self._repository().tasks.change(
            name, lambda rows, now: decide(rows[0], now) if rows else TaskChanges()
        )
        self._changed(changes)
        return self.get(name)

    def _changed(self, changes: TaskChanges) -> bool:
        self._cache.invalidate()
        rows = {row.name: row for row in changes.save}
        self._events.publish(
            [TaskSkipped(rows[s.task].id, s.task, rows[s.task].handler, s.reason, s.count) for s in changes.skips]
        )
        return bool(changes.save or changes.delete)
