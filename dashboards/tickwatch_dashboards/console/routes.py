"""The console's addresses, and the page that each kind of error gets."""

from collections.abc import Callable

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from tickwatch import errors
from tickwatch.scheduler import Scheduler
from tickwatch_dashboards.console import backfill, bulk, jobs, overview, queues, run_now, tasks, timeline, workflows
from tickwatch_dashboards.console.rendering import render
from tickwatch_dashboards.console.visit import Visit

View = Callable[[Visit], Response]

_PROBLEMS: dict[type[errors.TaskSchedulerError], tuple[int, str]] = {
    errors.UnknownTaskError: (404, "No such task"),
    errors.UnknownJobError: (404, "No such job"),
    errors.InvalidArgumentError: (400, "That value cannot be used"),
    errors.ConflictError: (409, "Nothing was changed"),
    errors.StorageError: (503, "The database is not answering"),
    errors.TaskSchedulerError: (500, "This page cannot be shown"),
}


def _no_such_page(visit: Visit) -> Response:
    error = "Nothing is at this address."
    return render(visit.request, "error", 404, heading="No such page", error=error, recovers=False)


def console_routes(app: Scheduler) -> list[BaseRoute]:
    """Return the pages and actions. They check no credentials, and the last one matches every path."""

    def route(method: str, path: str, view: View) -> Route:
        async def endpoint(request: Request) -> Response:
            visit = Visit(app, request, await request.body() if method == "POST" else b"")
            # A thread keeps reads and rendering off the event loop.
            return await run_in_threadpool(answer, visit)

        def answer(visit: Visit) -> Response:
            try:
                return view(visit)
            except errors.TaskSchedulerError as error:
                code, heading = next(problem for kind, problem in _PROBLEMS.items() if isinstance(error, kind))
                recovers = code == 503 and method == "GET"
                return render(visit.request, "error", code, heading=heading, error=error, recovers=recovers)

        return Route(path, endpoint, methods=[method], name=f"console {method} {path}")

    return [
        route("GET", "/", overview.overview_page),
        route("POST", "/maintenance/on", overview.start_maintenance),
        route("POST", "/maintenance/off", overview.end_maintenance),
        route("POST", "/queue/pause", queues.pause),
        route("POST", "/queue/resume", queues.resume),
        route("GET", "/tasks", tasks.tasks_page),
        route("GET", "/task", tasks.task_page),
        route("POST", "/task/run", run_now.run_now),
        route("GET", "/task/backfill", backfill.confirm),
        route("POST", "/task/backfill", backfill.backfill),
        route("POST", "/task/enable", tasks.enable),
        route("POST", "/task/disable", tasks.disable),
        route("GET", "/timeline", timeline.timeline_page),
        route("GET", "/failures", overview.failures_page),
        route("GET", "/jobs", jobs.jobs_page),
        route("GET", "/jobs/all", bulk.confirm_all),
        route("POST", "/jobs/all", bulk.change_all),
        route("GET", "/jobs/changed", bulk.changed_page),
        route("GET", "/jobs/{id}", jobs.job_page),
        route("GET", "/jobs/{id}/children", workflows.children_page),
        route("POST", "/jobs/{id}/send", workflows.send),
        route("POST", "/jobs/{id}/retry", jobs.retry),
        route("POST", "/jobs/{id}/cancel", jobs.cancel),
        route("GET", "/{rest:path}", _no_such_page),
    ]
