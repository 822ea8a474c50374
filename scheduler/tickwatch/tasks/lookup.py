"""Find a task by its name or id, in this program's code or else in the database."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from tickwatch.cache import Cache
from tickwatch.errors import InvalidArgumentError
from tickwatch.jobs.codec import as_dict, to_loose_json
from tickwatch.jobs.options import JobOptions, with_options
from tickwatch.models import Options
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import NewJob, TaskRow
from tickwatch.runtime.checks import check_name, is_id
from tickwatch.scheduling.plan import job_of
from tickwatch.scheduling.rules import checked, with_texts
from tickwatch.tasks.handlers import check_task_name
from tickwatch.tasks.registry import Registry

# Values stay as they were written, so a number keeps the digits that a float would drop.
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class TaskLookup:
    """Nothing here syncs, so a program that only enqueues never writes definitions."""

    def __init__(
        self,
        repository: Callable[[], ScheduleRepository],
        registry: Registry,
        cache: Cache,
        defaults: Mapping[str, Any],
    ) -> None:
        self._repository = repository
        self._registry = registry
        self._cache = cache
        self._defaults = defaults

    def named(self, name: str, fresh: bool = False) -> TaskRow | None:
        try:
            check_name(name)
        except InvalidArgumentError:
            return None
        return self._read(name, fresh)

    def named_or_numbered(self, task: str | int, fresh: bool = False) -> TaskRow | None:
        """Digits that are no task's name are taken for an id, as when an operator types one."""
        if isinstance(task, str):
            if row := self.named(task, fresh):
                return row
            task = int(task) if task.isascii() and task.isdigit() and len(task) < 20 else task
        return self._read(task, fresh) if is_id(task) else None

    def new_job(self, name: str, args: Mapping[str, Any], options: JobOptions) -> NewJob:
        """Return the job that enqueueing this name stores. A name that nothing defines yet waits for its worker."""
        connection, row = options.get("connection"), None
        name = self._registry.aliases.get(check_task_name(name), name)
        if handler := self._registry.handlers.get(name):
            job = handler.new_job()
        elif row := self.named(name) if connection is None else self._repository().tasks.get(name, connection):
            job = replace(job_of(row, fill=False), exclusive=False)
            handler = self._registry.handlers.get(row.handler)
            args = _decode_fields(row.args) | as_dict(args, "args")
        else:
            job = NewJob(task=name, handler=name, queue=self._defaults.get("queue", Options().queue))
        job = with_options(replace(job, args=handler.codec.convert(args) if handler else to_loose_json(args)), options)
        if handler:
            job = handler.with_texts(job, json_forms=True, options=row.options if row else None)
        elif row:
            job = with_texts(job, row.options, row.template_defaults)
        return checked(job)

    def _read(self, task: str | int, fresh: bool) -> TaskRow | None:
        return self._repository().tasks.get(task) if fresh else self._cache.task(task)
