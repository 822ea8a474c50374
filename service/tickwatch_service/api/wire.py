"""JSON in and out: the limits on bodies, and errors that name their field."""

import codecs
import logging
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from tickwatch.errors import (
    ConflictError,
    DuplicateJobError,
    InvalidArgumentError,
    KeyHeldError,
    StorageError,
    TaskSchedulerError,
    UnknownJobError,
    UnknownTaskError,
    did_you_mean,
)
from tickwatch.jobs.codec import MAX_BYTES, MAX_DEPTH, check_depth
from tickwatch_service.digits import with_digits

logger = logging.getLogger("tickwatch")

S = TypeVar("S", bound=msgspec.Struct)

HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
UNAVAILABLE = "The database is not answering; the server's log has the cause. A change may or may not have been stored."

_STATUSES: list[tuple[type[Exception], int, str | None]] = [
    (UnknownJobError, 404, "id"),
    (UnknownTaskError, 404, "task"),
    (DuplicateJobError, 409, "key"),
    (ConflictError, 409, None),
]


class Problem(msgspec.Struct):
    """Why a request failed. `field` is the part of the request at fault, such as `args.order_id`, if one is."""

    error: str
    field: str | None


class Refusal(HTTPException):
    def __init__(self, status: int, message: str, field: str | None, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status, message, headers)
        self.field = field


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(with_digits(value)), status, {**HEADERS, **(headers or {})}, "application/json")


async def read_body(request: Request) -> bytes:
    """Read up to the limit. A declared length past it is refused unread."""
    declared, chunks, size = request.headers.get("content-length", ""), [], 0
    if not (declared.isdecimal() and float(declared) > MAX_BYTES):
        async for chunk in request.stream():
            if (size := size + len(chunk)) > MAX_BYTES:
                break
            chunks.append(chunk)
        else:
            return b"".join(chunks)
    raise Refusal(413, f"The body is over the limit of {MAX_BYTES:,} bytes. Pass a reference to the data.", "body")


def decode_body(data: bytes, kind: type[S]) -> S:
    """Read a JSON object. An empty body counts as one with no fields."""
    data = data.removeprefix(codecs.BOM_UTF8) or b"{}"
    try:
        # Decode once without a type, to check the job's arguments: the typed decoding keeps them as unchecked text.
        document = msgspec.json.decode(data)
    except RecursionError:
        raise InvalidArgumentError(f"body is nested more than {MAX_DEPTH} deep.", "body") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidArgumentError(f"The body cannot be read as UTF-8 JSON: {error}.", "body") from None
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        check_depth(document, "body")
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:
        raise _field_error(str(error), kind) from None


def _field_error(message: str, kind: type[msgspec.Struct]) -> InvalidArgumentError:
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", message, re.DOTALL):
        name, known = unknown[1][:200], kind.__struct_fields__
        hint = did_you_mean(name, known) or f" The fields are {', '.join(known)}."
        return InvalidArgumentError(f"There is no field {name!r}.{hint}", name)
    if missing := re.fullmatch(r"Object missing required field `(.*)`", message):
        return InvalidArgumentError(f"{missing[1]} is missing.", missing[1])
    place = re.fullmatch(r"(.*) - at `\$\.(\w+).*`", message, re.DOTALL)
    reason, field = place.groups() if place else (message, "body")
    return InvalidArgumentError(f"{field} does not fit: {reason:.200}.", field)


async def answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_response(_http_problem(request, error), error.status_code, error.headers)
    if isinstance(error, InvalidArgumentError):
        return json_response(Problem(str(error), error.field), 422)
    if isinstance(error, ClientDisconnect):
        return json_response(Problem("The body was cut short.", "body"), 400)
    if isinstance(error, KeyHeldError):
        return json_response(Problem(str(error), "key"), 503, {"Retry-After": "5"})
    if isinstance(error, StorageError):
        # The cause names the database's host and user, so it stays in the log.
        logger.warning("An HTTP request failed: %s", error)
        return json_response(Problem(UNAVAILABLE, None), 503, {"Retry-After": "5"})
    for kind, status, field in _STATUSES:
        if isinstance(error, kind):
            return json_response(Problem(str(error), field), status)
    if isinstance(error, TaskSchedulerError):
        logger.error("An HTTP request failed: %s", error)
    return json_response(Problem("The server failed; its log has the cause.", None), 500)


def _http_problem(request: Request, error: HTTPException) -> Problem:
    if isinstance(error, Refusal):
        return Problem(error.detail, error.field)
    if error.status_code == 405:
        return Problem(f"This route takes {(error.headers or {}).get('Allow')}, not {request.method}.", None)
    if error.detail == HTTPStatus.NOT_FOUND.phrase:
        return Problem("There is no such route. See /api/openapi.json, and write a '/' in a name as %2F.", None)
    return Problem(error.detail, None)


EXPECTED_ERRORS = (HTTPException, TaskSchedulerError, ClientDisconnect)
# Starlette answers a bare `Exception` and then raises it again, for the server to log.
ERROR_HANDLERS: dict[Any, Any] = dict.fromkeys((*EXPECTED_ERRORS, Exception), answer_error)
