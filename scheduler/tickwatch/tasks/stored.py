"""Check and store the tasks that are made at run time, on a handler that code defines."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NotRequired, Required

from msgspec.structs import replace

from tickwatch.clock import Instant
from tickwatch.errors import ConfigurationError, ConflictError, InvalidArgumentError, did_you_mean
from tickwatch.jobs.codec import to_json, to_loose_json
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import TaskChanges, TaskRow
from tickwatch.runtime.checks import check_name
from tickwatch.scheduling.plan import job_of
from tickwatch.tasks import reconcile
from tickwatch.tasks.changes import BATCH, TaskWriter, in_batches
from tickwatch.tasks.handlers import check_task_name
from tickwatch.tasks.options import HANDLER_OPTIONS, JOB_OPTIONS, TaskOptions, build_options
from tickwatch.tasks.registry import Registry, log_cron_notices
from tickwatch.tasks.task import Task

_NOT_INHERITED = {"cron": None, "every": None, "start_at": None, "end_at": None, "aliases": ()}
_NOT_OPTIONS = ("name", "handler", "args", "description")


class StoredTask(TaskOptions, total=False):
    """The arguments of one call of `app.tasks.add`."""

    name: Required[str]
    handler: Required[str | Task[..., Any]]
    args: NotRequired[Mapping[str, Any] | None]
    description: NotRequired[str | None]


class StoredTasks:
    def __init__(self, repository: Callable[[], ScheduleRepository], registry: Registry, writer: TaskWriter) -> None:
        self._repository = repository
        self._registry = registry
        self._writer = writer

    def add(self, given: Iterable[Mapping[str, Any]]) -> int:
        """Check every task before any is stored, and then store them a batch at a time."""
        tasks: dict[str, TaskRow] = {}
        templates: dict[str, TaskRow] = {}
        for each in given:
            task = self._checked(each, templates)
            if tasks.setdefault(task.name, task) is not task:
                raise InvalidArgumentError(f"Two of the tasks are named {task.name!r}. Give each only once.", "name")
        taken = {*self._registry.handlers, *self._registry.aliases}
        # A single batch is checked in its own transaction.
        if len(tasks) > BATCH:
            taken.update(task.name for task in self._repository().tasks.declared())
        _refuse(taken & tasks.keys())
        for names in in_batches(list(tasks)):
            self._writer.change(names, partial(_decide, [tasks[name] for name in names]))
        return len(tasks)

    def _checked(self, given: Mapping[str, Any], templates: dict[str, TaskRow]) -> TaskRow:
        if not isinstance(given, Mapping) or "name" not in given or "handler" not in given:
            raise InvalidArgumentError(f"Give a mapping with a name and a handler for each task, not {given!r:.200}.")
        name, args, description = check_task_name(given["name"]), given.get("args") or {}, given.get("description")
        handler = check_task_name(getattr(given["handler"], "name", given["handler"]))
        handler = self._registry.aliases.get(handler, handler)
        options = {option: value for option, value in given.items() if option not in _NOT_OPTIONS}
        # Many tasks differ only in name and arguments, and checking options costs more than all the rest.
        key = repr((handler, options))
        task = templates.get(key) or templates.setdefault(key, self._template(name, handler, options, templates))
        local = self._registry.handlers.get(handler)
        try:
            if description is not None:
                task = replace(task, description=check_name(description, "description", 1000) if description else "")
            task = replace(task, name=name, args=local.codec.convert(args) if local else to_loose_json(args))
            if task.options.concurrency_key or task.options.unique:
                # Templates that cannot be filled are refused now, and not at the first tick.
                job_of(task)
            return task
        except InvalidArgumentError as error:
            error.add_note(f"This is about the stored task {name!r}.")
            raise

    def _template(self, name: str, handler: str, options: Mapping[str, Any], templates: dict[str, TaskRow]) -> TaskRow:
        key = repr(handler)
        base = templates.get(key) or templates.setdefault(key, self._handler(handler))
        for option in options.keys() & set(HANDLER_OPTIONS):
            raise ConfigurationError(f"{option} is shared by all tasks on a handler, so set it on {handler!r}.")
        checked = build_options(name, _NOT_INHERITED, options, base=base.options)
        log_cron_notices(name, checked)
        overrides = {option: getattr(checked, option) for option in JOB_OPTIONS if option in options}
        return replace(
            base,
            id=0,
            revision=0,
            name=name,
            stored=True,
            disabled_at=None,
            error=None,
            source=None,
            origin=None,
            digest=None,
            declared_start=None,
            declared_at=None,
            options=checked,
            own_options=" ".join(sorted({*_NOT_INHERITED, *options})),
            overrides=to_json(overrides, "options") if overrides else None,
        )

    def _handler(self, name: str) -> TaskRow:
        local = self._registry.handlers.get(name)
        base = local.definition() if local else self._repository().tasks.get(name)
        if base is None or base.stored or base.retired_at is not None:
            hint = did_you_mean(name, self._registry.handlers)
            raise InvalidArgumentError(f"No handler named {name!r} is registered.{hint}", "handler")
        return base


def _decide(tasks: Sequence[TaskRow], existing: list[TaskRow], now: Instant) -> TaskChanges:
    _refuse(old.name for old in existing if not old.stored and not old.retired_at)
    return reconcile.define_all(tasks, existing, now)


def _refuse(names_in_code: Iterable[str]) -> None:
    for name in names_in_code:
        raise ConflictError(f"The code defines a task named {name!r}. Choose another name.")
