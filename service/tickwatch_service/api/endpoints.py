"""Declare a route once, as an annotated function. Both the routing and the OpenAPI document are read from that."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, Literal, TypeVar, Union, get_args, get_origin
from urllib.parse import quote, unquote

import msgspec
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from tickwatch import Scheduler
from tickwatch.errors import InvalidArgumentError, did_you_mean
from tickwatch_service.api.submissions import Submissions
from tickwatch_service.api.threads import Threads
from tickwatch_service.api.wire import HEADERS, decode_body, json_response, read_body

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# A quarter of the database connections that a process may open, which leaves enough for the worker and probes.
THREADS = 8
# A larger body is parsed off the event loop.
SMALL_BODY = 32_768

Limit = Annotated[int, msgspec.Meta(ge=1, le=1000, description="The most items to return.")]
After = Annotated[str, msgspec.Meta(description="The `next` of the page before.")]


class Listing(msgspec.Struct, Generic[T]):
    """Pass `next` as `after` for the following page. It is null on the last."""

    items: list[T]
    next: str | None = None


@dataclass(frozen=True)
class Reply(Generic[T]):
    """The result of a request that creates a resource or finds that it exists. `location` is its path below /api."""

    value: T
    created: bool
    location: str


class Backend:
    """What the routes of one web app share. An `async def` endpoint gets this, and a `def` one the `Scheduler`."""

    def __init__(self, app: Scheduler) -> None:
        self.app = app
        self.threads = Threads(THREADS)
        self.submissions = Submissions(app)


@dataclass(frozen=True)
class Parameter:
    name: str
    label: str
    place: Literal["path", "query", "header"]
    kind: Any
    default: Any

    def read(self, text: str) -> Any:
        is_time = datetime in get_args(self.kind)
        try:
            return msgspec.convert(text, self.kind, strict=is_time)
        except msgspec.ValidationError as error:
            hint = str(error).replace(", got `str`", "")
            if is_time:
                hint = "Write a time as 2030-01-31T08:00:00Z, and a '+' as %2B"
            elif get_origin(self.kind) is Literal:
                hint = f"Choose from {', '.join(get_args(self.kind))}"
            raise InvalidArgumentError(f"{self.label} cannot be {text!r:.200}. {hint}.", self.label) from None


class Endpoint:
    """A parameter comes from the path if that names it, from a header if `headers` does, and else from the query."""

    def __init__(
        self, method: str, path: str, function: Callable[..., Any], answers: Mapping[int, str], headers: Iterable[str]
    ) -> None:
        self.method, self.path, self.function, self.answers = method, path, function, answers
        self.is_async = inspect.iscoroutinefunction(function)
        signature = inspect.signature(function)
        self.returns = signature.return_annotation
        self.body: Any = None
        self.parameters: list[Parameter] = []
        labels = {label.lower().replace("-", "_"): label for label in headers}
        for name, given in list(signature.parameters.items())[1:]:
            if name == "body":
                self.body = given.annotation
                continue
            place: Any = "path" if f"{{{name}}}" in path else "header" if name in labels else "query"
            default = None if given.default is given.empty else given.default
            self.parameters.append(Parameter(name, labels.get(name, name), place, _present(given.annotation), default))
        self._headers = {label.lower().encode(): label for label in labels.values()}
        self._query = [parameter.name for parameter in self.parameters if parameter.place == "query"]

    async def answer(self, backend: Backend, request: Request) -> Response:
        arguments = self._arguments(request)
        if self.body:
            data = await read_body(request)
            decode = partial(decode_body, data, self.body)
            arguments["body"] = decode() if len(data) <= SMALL_BODY else await backend.threads.run(decode)
        if self.is_async:
            return _response(request, await self.function(backend, **arguments))
        return await backend.threads.run(lambda: _response(request, self.function(backend.app, **arguments)))

    def _arguments(self, request: Request) -> dict[str, Any]:
        query: Mapping[str, str] = request.query_params if request.scope["query_string"] else {}
        for name in query:
            # An unknown parameter is refused, because ignoring a misspelt filter would list everything.
            if name not in self._query:
                hint = did_you_mean(name[:200], self._query) or f" This route takes {', '.join(self._query) or 'none'}."
                raise InvalidArgumentError(f"There is no query parameter {name!r:.200}.{hint}", name[:200])
        path = {name: unquote(text) for name, text in request.path_params.items() if isinstance(text, str)}
        # Starlette's own lookup is slow for a header that is absent, as most are.
        sent = request.scope["headers"]
        headers = {self._headers[name]: value.decode("latin-1") for name, value in sent if name in self._headers}
        places = {"path": path, "query": query, "header": headers}
        return {
            parameter.name: parameter.read(text)
            for parameter in self.parameters
            if (text := places[parameter.place].get(parameter.label)) is not None
        }


class Endpoints(list[Endpoint]):
    def add(
        self, method: str, path: str, answers: Mapping[int, str] | None = None, headers: Iterable[str] = ()
    ) -> Callable[[F], F]:
        """Declare a route. `answers` describes the statuses that are particular to it."""

        def declare(function: F) -> F:
            self.append(Endpoint(method, path, function, answers or {}, headers))
            return function

        return declare


def routes(backend: Backend, endpoints: Iterable[Endpoint], middleware: Sequence[Middleware] = ()) -> list[Route]:
    """Make one route of each path, so that a 405 can name all its methods."""
    paths: dict[str, dict[str, Endpoint]] = {}
    for endpoint in endpoints:
        paths.setdefault(endpoint.path, {})[endpoint.method] = endpoint

    async def answer(methods: dict[str, Endpoint], request: Request) -> Response:
        return await methods["GET" if request.method == "HEAD" else request.method].answer(backend, request)

    return [
        Route(path, partial(answer, methods), methods=list(methods), name=path, middleware=middleware)
        for path, methods in paths.items()
    ]


def keeping_escapes(router: Router) -> ASGIApp:
    """Route by the path as it was sent. Servers decode %2F first, which would cut a task's name in two."""

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if b"%" in (raw := scope.get("raw_path") or b""):
            root, sent = scope["root_path"], raw.decode(errors="replace").split("/")
            own, slashes = "", scope["path"].removeprefix(root).count("/")
            # Segments are taken from the end, since the raw path may or may not begin with the mount's prefix.
            while sent and slashes > 0:
                own = f"/{(segment := sent.pop())}{own}"
                slashes -= 1 + unquote(segment).count("/")
            scope = {**scope, "path": root + own}
        await router(scope, receive, send)

    return route


def _present(annotation: Any) -> Any:
    """Return the `X` of `X | None`, or any other annotation unchanged."""
    if get_origin(annotation) in (Union, UnionType):
        return next(kind for kind in get_args(annotation) if kind is not NoneType)
    return annotation


def _response(request: Request, result: object) -> Response:
    if isinstance(result, Reply):
        location = {"location": quote(request.scope["root_path"]) + result.location}
        return json_response(result.value, 201 if result.created else 200, location)
    if result is None:
        return Response(status_code=204, headers=HEADERS)
    return result if isinstance(result, Response) else json_response(result)
