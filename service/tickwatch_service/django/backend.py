"""Run the functions of `django.tasks` on Tickwatch. This needs Django 6."""

import json
from collections.abc import Mapping
from typing import Any

from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TaskResultStatus
from django.tasks.exceptions import InvalidTaskBackend, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.crypto import get_random_string
from django.utils.json import normalize_json

from tickwatch.errors import InvalidArgumentError, UnknownJobError, did_you_mean
from tickwatch_service.django import results
from tickwatch_service.django.project import project_app
from tickwatch_service.django.task_handlers import register

_OPTIONS = ("defaults", "tasks", "modules")
# Django gives each job these itself, so a value in OPTIONS would have no effect.
_SET_BY_DJANGO = {"queue": "queue_name", "priority": "priority"}


class TickwatchBackend(BaseTaskBackend):  # type: ignore[misc]
    """A result's id is its job's key, so it is known even before the job is stored."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        for name in self.options.keys() - set(_OPTIONS):
            hint = did_you_mean(name, _OPTIONS) or f" Choose from {', '.join(_OPTIONS)}."
            raise InvalidTaskBackend(f"TASKS[{alias!r}] has the unknown option {name!r}.{hint}")
        for given in (self.options.get("defaults", {}), *self.options.get("tasks", {}).values()):
            for name in given.keys() & _SET_BY_DJANGO.keys():
                raise InvalidTaskBackend(
                    f"TASKS[{alias!r}] cannot set a task's {name}. Write @task({_SET_BY_DJANGO[name]}=…) instead."
                )

    def validate_task(self, task: Any) -> None:
        """Django calls this when a task is defined, which is how the app learns of it."""
        super().validate_task(task)
        register(project_app(), task, self)

    def options_of(self, task: Any) -> dict[str, Any]:
        return {**self.options.get("defaults", {}), **self.options.get("tasks", {}).get(task.module_path, {})}

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        app, key = project_app(), get_random_string(32)
        # Django documents a round trip through JSON, which turns tuples into lists and keys into text.
        arguments = json.loads(json.dumps(normalize_json({"args": args, "kwargs": kwargs})))
        run_at = task.run_after
        if run_at is not None and timezone.is_naive(run_at):
            run_at = timezone.make_aware(run_at, timezone.get_default_timezone())
        job = app.enqueue(
            task.module_path,
            arguments,
            key=key,
            queue=task.queue_name,
            priority=-int(task.priority),
            run_at=run_at,
            metadata=results.metadata_of(task, run_at),
        )
        transaction = app.hooks.transactions.current()
        result = results.new_result(task, key, TaskResultStatus.READY, arguments, self.alias)

        def announce() -> None:
            # With `unique`, the job may be an earlier one.
            results.update(result, id=results.id_of(job), enqueued_at=results.local(job.enqueued_at))
            task_enqueued.send(type(self), task_result=result)

        if transaction and not transaction.joins:
            transaction.on_commit(announce)
        else:
            announce()
        return result

    def get_result(self, result_id: str) -> Any:
        app = project_app()
        transaction = app.hooks.transactions.current()
        connection = transaction if transaction and transaction.joins else None
        # A job from a schedule, the console or the command line has no key, and goes by its number.
        number = result_id.removeprefix(results.NUMBER_PREFIX) if isinstance(result_id, str) else ""
        try:
            if number != result_id and number.isdecimal():
                job = app.jobs.get(int(number), connection=connection)
            else:
                job = app.jobs.get(key=result_id, connection=connection)
        except (UnknownJobError, InvalidArgumentError):
            raise TaskResultDoesNotExist(result_id) from None
        if results.id_of(job) != result_id or (task := results.task_of(job)) is None:
            raise TaskResultDoesNotExist(result_id)
        return results.stored_result(app, job, task)
