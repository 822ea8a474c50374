"""The console's addresses, and the page that each kind of error gets."""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from tickwatch import errors
from tickwatch.scheduler import Scheduler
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


def _switch_maintenance(visit: Visit) -> Response:
    on = visit.request.url.path.endswith("/on")
    visit.app.maintenance(on)
    return visit.redirect("/", done=None if on else "resumed")


def console_routes(app: Scheduler) -> list[BaseRoute]:
    """Return the pages and actions. They check no credentials, so the caller must."""

    def route(method: str, path: str, view: View) -> Route:
        # Starlette runs a plain function in a thread, which keeps reads and rendering off the event loop.
        def endpoint(request: Request) -> Response:
            try:
                return view(Visit(app, request))
            except errors.TaskSchedulerError as error:
                code, heading = next(problem for kind, problem in _PROBLEMS.items() if isinstance(error, kind))
                recovers = code == 503 and method == "GET"
                return render(request, "error", code, heading=heading, error=error, recovers=recovers)

        return Route(path, endpoint, methods=[method], name=f"console {method} {path}")

    return [
        route("POST", "/maintenance/on", _switch_maintenance),
        route("POST", "/maintenance/off", _switch_maintenance),
    ]
