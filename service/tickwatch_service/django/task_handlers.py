"""Make a Tickwatch task of each function of `django.tasks`, and send Django's signals around its attempts."""

from asyncio import CancelledError
from dataclasses import replace
from inspect import iscoroutinefunction
from threading import Lock
from traceback import format_exception
from typing import Any
from weakref import WeakSet

from asgiref.sync import sync_to_async
from django.db import close_old_connections
from django.tasks.base import TaskContext, TaskError, TaskResultStatus
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from msgspec import structs

from tickwatch import Scheduler, current_job
from tickwatch.events import TaskFailed
from tickwatch.execution.raised import ending_of
from tickwatch.execution.results import Raised
from tickwatch.execution.steering import JobParked, JobStopped
from tickwatch.tasks import handlers
from tickwatch_service.django import results
from tickwatch_service.django.project import project_app

# A parked job has not ended, and the worker reports one that it stopped.
_NOT_THE_TASKS = (JobParked, JobStopped, CancelledError)

_registering = Lock()
_watched: WeakSet[Scheduler] = WeakSet()


def register(app: Scheduler, task: Any, backend: Any) -> None:
    path = task.module_path
    with _registering:
        if app not in _watched:
            _watched.add(app)
            app.events.task_failed.connect(_after_forced_end)
        results.known_tasks.setdefault(path, task)
        if path in app.registry.handlers:
            return
        given = app.defaults | backend.options_of(task)
        # As with Django's own backends, a task has no time limit and an exception is final. A lost attempt is repeated.
        base = {"timeout": None} | ({} if {"max_attempts", "retry_on"} & given.keys() else {"retry_on": ()})
        own = {"queue": task.queue_name, "priority": -int(task.priority)}
        on_failure = given.pop("on_failure", None)
        handler = handlers.from_function(_caller(task), task.func.__module__, path, on_failure, base, given, own)
        app.registry.add(replace(handler, description=handlers.first_paragraph(task.func.__doc__)))


def _after_forced_end(event: TaskFailed) -> None:
    """Send `task_finished` from the worker for a job whose process was stopped or lost."""
    if event.status != "failed" and not event.will_retry and event.handler in results.known_tasks:
        app = project_app()
        job = app.jobs.get(event.job_id)
        task = results.task_of(job)
        try:
            task_finished.send(type(task.get_backend()), task_result=results.stored_result(app, job, task))
        finally:
            close_old_connections()


def _caller(task: Any) -> Any:
    def call(args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> Any:
        attempt = _Attempt()
        try:
            attempt.start()
            value = normalize_json(attempt.call(task.func))
        except _NOT_THE_TASKS:
            raise
        except BaseException as error:
            attempt.fail(error)
            raise
        attempt.succeed(value)
        return value

    async def acall(args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> Any:
        # Receivers may use the ORM, which Django refuses on the event loop.
        attempt = _Attempt()
        try:
            await sync_to_async(attempt.start)()
            value = normalize_json(await attempt.call(task.func))
        except _NOT_THE_TASKS:
            raise
        except BaseException as error:
            await sync_to_async(attempt.fail)(error)
            raise
        await sync_to_async(attempt.succeed)(value)
        return value

    return acall if iscoroutinefunction(task.func) else call


class _Attempt:
    def __init__(self) -> None:
        self._current = current_job()
        self._job = structs.replace(self._current.job, handler=self._current.claim.handler)
        self._task = results.task_of(self._job)
        self._sender = type(self._task.get_backend())
        self._result = results.bare_result(self._job, self._task)

    def start(self) -> None:
        # Django's own receivers log only the id, the path and the status.
        if self._task.takes_context or len(task_started.receivers) > 1 or len(task_finished.receivers) > 1:
            app = project_app()
            self._result = results.stored_result(app, app.jobs.get(self._job.id), self._task)
        task_started.send(self._sender, task_result=self._result)

    def call(self, function: Any) -> Any:
        context = [TaskContext(task_result=self._result)] if self._task.takes_context else []
        return function(*context, *self._result.args, **self._result.kwargs)

    def succeed(self, value: Any) -> None:
        self._finish(TaskResultStatus.SUCCESSFUL, _return_value=value)

    def fail(self, error: BaseException) -> None:
        """Call it while the error is being handled, because Django's logger reads `sys.exc_info()`."""
        if isinstance(error, SystemExit) and not error.code:
            self.succeed(None)
            return
        options = self._current.options
        ending = ending_of(error, options)
        if isinstance(ending, Raised) and (ending.final or self._current.attempt >= options.max_attempts):
            path = f"{type(error).__module__}.{type(error).__qualname__}"
            described = TaskError(exception_class_path=path, traceback="".join(format_exception(error)))
            self._finish(TaskResultStatus.FAILED, errors=[*self._result.errors, described])

    def _finish(self, status: Any, **values: Any) -> None:
        results.update(self._result, status=status, finished_at=timezone.now(), **values)
        # The work is done, so a receiver that raises is logged and does not fail the job.
        task_finished.send_robust(self._sender, task_result=self._result)
