"""The routes for tasks."""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from tickwatch import ConfigurationError, Execution, InvalidArgumentError, Job, Scheduler, TaskInfo, TaskStats
from tickwatch.models import Options, Skip
from tickwatch.monitoring.explanation import Explanation
from tickwatch.tasks.handlers import check_task_name
from tickwatch.tasks.options import HANDLER_OPTIONS, build_options
from tickwatch_service.api.endpoints import After, Endpoints, Limit, Listing, Reply
from tickwatch_service.api.jobs import Arguments, Moment, Name, Priority

api = Endpoints()

TaskRef = Annotated[str, Meta(min_length=1, description="The task's name, percent-encoded, or its id.")]


class _TaskFields(Struct, forbid_unknown_fields=True):
    name: Name
    handler: Name
    args: Arguments | None = None
    description: str | None = None


_OPTIONS = {field.name: field.type for field in msgspec.structs.fields(Options) if field.name not in HANDLER_OPTIONS}

# An option that is left out is UNSET and keeps the handler's value. Null is a value of its own, such as no timeout.
TaskRequest: Any = msgspec.defstruct(
    "TaskRequest",
    [(name, kind | UnsetType, UNSET) for name, kind in _OPTIONS.items()],
    bases=(_TaskFields,),
    namespace={"__doc__": "Options that are left out are the handler's, except its schedule. Durations are seconds."},
)


class RunRequest(Struct, forbid_unknown_fields=True):
    """`force` runs a disabled task, which stays disabled. `tick` runs that past tick again."""

    force: bool = False
    priority: Priority | None = None
    tick: Moment | None = None


class BackfillRequest(Struct, forbid_unknown_fields=True):
    """Both ends are included. `rerun` takes completed ticks too, and `force` a disabled task."""

    start: Moment
    end: Moment
    rerun: bool = False
    dry_run: bool = False
    force: bool = False


class Backfill(Struct):
    """The ticks that were taken, oldest first, and the job of each. A dry run has no jobs."""

    ticks: list[datetime]
    job_ids: list[int]


@api.add("GET", "/tasks")
def list_tasks(
    app: Scheduler,
    enabled: bool | None = None,
    group: str | None = None,
    search: str | None = None,
    limit: Limit = 100,
    after: After | None = None,
) -> Listing[TaskInfo]:
    """List the current tasks by name."""
    page = app.tasks.page(limit, after, search=search, group=group, enabled=enabled)
    return Listing(page, page.next)


@api.add("POST", "/tasks", {200: "The stored task of this name, updated.", 409: "Code defines a task of this name."})
def add_task(app: Scheduler, body: TaskRequest) -> Reply[TaskInfo]:
    """Store a task that runs a registered handler. Adding it again updates it."""
    options = {name: value for name in _OPTIONS if (value := getattr(body, name)) is not UNSET}
    try:
        check_task_name(body.handler)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(str(error), "handler") from None
    before = app.queries.tasks.find(body.name)
    try:
        task = app.tasks.add(body.name, body.handler, body.args, body.description, **options)
    except ConfigurationError:
        _blame_option(body.name, options)
        raise
    return Reply(task, before is None or before.id != task.id, f"/tasks/{task.id}")


def _blame_option(task: str, options: dict[str, Any]) -> None:
    """Raise the error of the first option that cannot be added to those before it."""
    accepted = {}
    for name, value in options.items():
        accepted[name] = value
        try:
            build_options(task, accepted)
        except ConfigurationError as error:
            raise InvalidArgumentError(str(error), name) from None


@api.add("GET", "/tasks/{task}")
def get_task(app: Scheduler, task: TaskRef) -> TaskInfo:
    """Read a task."""
    return app.tasks.get(task)


@api.add("DELETE", "/tasks/{task}", {409: "Code defines the task."})
def remove_task(app: Scheduler, task: TaskRef) -> None:
    """Delete a stored task. Its history stays, and so do the jobs that it has made."""
    app.tasks.remove(task)


@api.add("POST", "/tasks/{task}/enable")
def enable_task(app: Scheduler, task: TaskRef) -> TaskInfo:
    """Resume a task's ticks from now."""
    return app.tasks.enable(task)


@api.add("POST", "/tasks/{task}/disable")
def disable_task(app: Scheduler, task: TaskRef) -> TaskInfo:
    """Stop a task's ticks. Jobs that are stored already, or are submitted later, still run."""
    return app.tasks.disable(task)


@api.add("POST", "/tasks/{task}/run", {409: "The task is disabled or retired."})
def run_task(app: Scheduler, task: TaskRef, body: RunRequest) -> Reply[Job]:
    """Queue a job now, as a tick would."""
    job = app.tasks.run_now(task, body.force, priority=body.priority, tick=body.tick)
    return Reply(job, True, f"/jobs/{job.id}")


@api.add("POST", "/tasks/{task}/backfill", {409: "The task is disabled or retired, or has no schedule."})
def backfill_task(app: Scheduler, task: TaskRef, body: BackfillRequest) -> Backfill:
    """Queue a job for each past tick in a range that has no completed or unfinished one."""
    if body.dry_run:
        return Backfill(app.tasks.ticks_to_backfill(task, body.start, body.end, body.rerun, force=body.force), [])
    jobs = app.tasks.backfill(task, body.start, body.end, body.rerun, force=body.force)
    return Backfill([job.tick for job in jobs if job.tick], [job.id for job in jobs])


@api.add("GET", "/tasks/{task}/history")
def task_history(app: Scheduler, task: TaskRef, limit: Limit = 50) -> Listing[Execution]:
    """List a task's latest executions. They come newest first, without their logs."""
    return Listing(app.tasks.history(task, limit))


@api.add("GET", "/tasks/{task}/skips")
def task_skips(app: Scheduler, task: TaskRef, limit: Limit = 50) -> Listing[Skip]:
    """List a task's latest ticks that made no job. They come newest first, each with its reason."""
    return Listing(app.tasks.skips(task, limit))


@api.add("GET", "/tasks/{task}/stats")
def task_stats(app: Scheduler, task: TaskRef) -> TaskStats:
    """Read a task's statistics."""
    return app.tasks.stats(task)


@api.add("GET", "/tasks/{task}/explain")
def explain_tick(app: Scheduler, task: TaskRef, at: Moment | None = None) -> Explanation:
    """Say what became of a tick. It is the latest at or before `at`, which defaults to now."""
    return app.tasks.explain(task, at)


@api.add("GET", "/stats")
def list_stats(app: Scheduler, limit: Limit = 50, after: After | None = None) -> Listing[TaskStats]:
    """List the statistics of the current tasks by name."""
    page = app.tasks.page(limit, after)
    return Listing([app.tasks.stats(task.id) for task in page], page.next)
