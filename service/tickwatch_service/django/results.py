"""Describe a job as a `TaskResult` of `django.tasks`."""

import re
from collections.abc import Mapping
from dataclasses import fields
from datetime import datetime
from typing import Any

from django.conf import settings
from django.tasks.base import Task, TaskError, TaskResult, TaskResultStatus
from django.utils import timezone
from django.utils.module_loading import import_string

from tickwatch import Scheduler
from tickwatch.models import ErrorInfo, Job

NUMBER_PREFIX = "job-"

_METADATA = "django"
_STATUSES = {"pending": "READY", "running": "RUNNING", "completed": "SUCCESSFUL"}
# The classes that stand for the endings in which the task raised nothing.
_TIMED_OUT, _CANCELLED = "builtins.TimeoutError", "tickwatch.errors.JobCancelledError"
_OTHER_ENDING = "tickwatch.models.ExecutionError"

# Each task that this process has defined or used, by its import path.
known_tasks: dict[str, Any] = {}


def id_of(job: Job) -> str:
    return job.key or f"{NUMBER_PREFIX}{job.id}"


def metadata_of(task: Any, run_after: datetime | None) -> dict[str, Any] | None:
    """Keep what `using` changed and the job does not show. A retry moves its `run_at`."""
    changed = {"run_after": run_after.isoformat()} if run_after else {}
    if task.backend != "default" or known_tasks[task.module_path].backend != "default":
        changed["backend"] = task.backend
    return {_METADATA: changed} if changed else None


def task_of(job: Job) -> Any:
    """Return the Django task as the job was enqueued, or None if it is no such task's job."""
    path = job.handler or job.task
    try:
        found = known_tasks.get(path) or import_string(path)
    except ImportError:
        return None
    if not isinstance(found, Task):
        return None
    changed = job.metadata.get(_METADATA, {})
    run_after = local(datetime.fromisoformat(changed["run_after"])) if "run_after" in changed else None
    # `using` would refuse a queue that has since left QUEUES, or a priority that an operator gave.
    task = object.__new__(type(found))
    update(task, **{field.name: getattr(found, field.name) for field in fields(found)})
    update(task, priority=-job.priority, queue_name=job.queue, run_after=run_after)
    update(task, backend=changed.get("backend", found.backend))
    return task


def new_result(task: Any, id: str, status: Any, arguments: Mapping[str, Any], backend: str) -> Any:
    return TaskResult(
        task=task,
        id=id,
        status=status,
        enqueued_at=None,
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=arguments.get("args", []),
        kwargs=arguments.get("kwargs", {}),
        backend=backend,
        errors=[],
        worker_ids=[],
    )


def bare_result(job: Job, task: Any) -> Any:
    """Return the result without its attempts, which take a read of the database."""
    status = TaskResultStatus(_STATUSES.get(job.state, "FAILED"))
    result = new_result(task, id_of(job), status, job.args, task.backend)
    update(result, enqueued_at=local(job.enqueued_at), finished_at=local(job.finished_at), _return_value=job.result)
    return result


def stored_result(app: Scheduler, job: Job, task: Any) -> Any:
    # A snooze gives its attempt back, so only a job that has never been moved is known to have none.
    untouched = job.state == "pending" and not job.attempts and job.run_at == job.enqueued_at
    ended = [] if untouched else app.jobs.executions(job.id)
    # The running attempt may have ended since the job was read.
    ended = [each for each in ended if job.claimed_at is None or each.finished_at <= job.claimed_at]
    starts, workers = [each.started_at for each in ended], [each.worker or "" for each in ended]
    if job.state == "running":
        starts, workers = [*starts, *filter(None, [job.claimed_at])], [*workers, job.worker or ""]
    errors = [_error(each.status, each.error) for each in ended if each.error]
    if job.state == "cancelled" and not (ended and ended[-1].status == "cancelled" and ended[-1].error):
        errors.append(_error("cancelled", job.error or ErrorInfo("Cancelled", "The job was cancelled.")))
    result = bare_result(job, task)
    update(result, worker_ids=workers, errors=errors)
    if starts:
        update(result, started_at=local(starts[0]), last_attempted_at=local(starts[-1]))
    return result


def update(frozen: object, **values: Any) -> None:
    """Change a frozen dataclass, as Django's own backends do."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)


def local(moment: datetime | None) -> datetime | None:
    """Return a time as `timezone.now()` would."""
    return moment if settings.USE_TZ or moment is None else timezone.make_naive(moment, timezone.get_default_timezone())


def _error(status: str, error: ErrorInfo) -> Any:
    path = {"timeout": _TIMED_OUT, "cancelled": _CANCELLED}.get(status, _OTHER_ENDING)
    # Only the traceback names the class's module.
    named = re.findall(rf"(?m)^(?:  \| )?((?:[\w.]+\.)?{re.escape(error.type)})(?::|$)", error.traceback or "")
    if status == "failed" and named:
        path = named[-1] if named[-1] != error.type else f"builtins.{error.type}"
    return TaskError(exception_class_path=path, traceback=error.traceback or str(error))
