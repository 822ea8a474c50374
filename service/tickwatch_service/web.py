"""Assemble the probes, the REST API and the console into one app."""

from functools import cache
from typing import Any
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from tickwatch import ConfigurationError, Scheduler
from tickwatch.config import read_variable
from tickwatch.jobs.codec import MAX_BYTES
from tickwatch_dashboards.console import console_routes, sign_in_page, static_routes
from tickwatch_health import instrument
from tickwatch_health.routes import health_routes
from tickwatch_service.api import bulk, fleet, jobs, openapi, tasks
from tickwatch_service.api.endpoints import Backend, Endpoints, keeping_escapes, routes
from tickwatch_service.api.wire import ERROR_HANDLERS, EXPECTED_ERRORS, answer_error, json_response
from tickwatch_service.auth import Auth

API = Endpoints([*bulk.api, *jobs.api, *tasks.api, *fleet.api])


def assemble(app: Scheduler, token: str | None) -> Starlette:
    if not isinstance(app, Scheduler):
        raise ConfigurationError(f"create_app takes your Scheduler, not a {type(app).__name__}.")
    instrument(app)
    auth, backend = Auth(token or read_variable("token"), sign_in_page), Backend(app)
    # No redirects for trailing slashes: behind a proxy they would name the internal host, not the public one.
    api = Router([*routes(backend, API), Route("/openapi.json", _describe)], redirect_slashes=False)
    pages = [Middleware(auth.guard, pages=True)]
    return Starlette(
        routes=[
            Mount("/api", auth.guard(keeping_escapes(api))),
            *health_routes(app),
            *routes(backend, fleet.health, [Middleware(auth.guard)]),
            *auth.routes(),
            *static_routes(),
            Mount("", routes=console_routes(app), middleware=pages, max_body_size=MAX_BYTES),
        ],
        middleware=[Middleware(_restoring_prefix), Middleware(_direct_submissions, auth, backend)],
        exception_handlers=ERROR_HANDLERS,
    )


@cache
def _document() -> dict[str, Any]:
    return openapi.document({"/api": API, "": fleet.health})


def _describe(request: Request) -> Response:
    prefix = request.scope["root_path"].removesuffix("/api")
    return json_response(_document() | {"servers": [{"url": quote(prefix) or "/"}]})


def _restoring_prefix(app: ASGIApp) -> ASGIApp:
    """Routing needs the path to begin with `root_path`, but `FastAPI(root_path=...)` sets only the latter."""

    async def restored(scope: Scope, receive: Receive, send: Send) -> None:
        if (root := scope.get("root_path")) and not f"{scope['path']}/".startswith(f"{root}/"):
            scope = {**scope, "path": scope.get("app_root_path", root) + scope["path"]}
        await app(scope, receive, send)

    return restored


def _direct_submissions(app: ASGIApp, auth: Auth, backend: Backend) -> ASGIApp:
    """Send POST /api/jobs straight to its endpoint. The two routers would take a third of the time to answer it."""
    submit = next(endpoint for endpoint in API if endpoint.function is jobs.submit_job)

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        root = scope.get("root_path", "") + "/api"
        if scope.get("method") != submit.method or scope["path"] != root + submit.path:
            await app(scope, receive, send)
            return
        request = Request({**scope, "root_path": root}, receive)
        try:
            await auth.require(request)
            response = await submit.answer(backend, request)
        except EXPECTED_ERRORS as error:
            response = await answer_error(request, error)
        await response(scope, receive, send)

    return answer
