"""The OpenAPI document, made from the declarations of the routes."""

import inspect
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any, get_args, get_origin

import msgspec
from starlette.responses import Response

from tickwatch_service.api.endpoints import Endpoint, Endpoints, Reply
from tickwatch_service.api.wire import Problem

Schema = dict[str, Any]
SchemaOf = Callable[[Any], Schema]

_REF = "#/components/schemas/{name}"


def document(mounts: Mapping[str, Endpoints]) -> Schema:
    """Describe the endpoints below each prefix. The caller adds `servers`, which depends on where it is mounted."""
    components: Schema = {}
    paths: dict[str, Schema] = {}

    def schema_of(kind: Any) -> Schema:
        [schema], used = msgspec.json.schema_components([kind], ref_template=_REF)
        components.update(used)
        return schema

    for prefix, endpoints in mounts.items():
        for endpoint in endpoints:
            paths.setdefault(prefix + endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint, schema_of)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Tickwatch", "version": version("tickwatch")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(endpoint: Endpoint, schema_of: SchemaOf) -> Schema:
    description = inspect.getdoc(endpoint.function) or ""
    operation: Schema = {
        "operationId": endpoint.function.__name__,
        "tags": [endpoint.function.__module__.rpartition(".")[2]],
        "summary": description.partition(". ")[0].removesuffix("."),
        "description": description,
        "parameters": [
            {
                "name": each.label,
                "in": each.place,
                "required": each.place == "path",
                "schema": schema_of(each.kind) | ({} if each.default is None else {"default": each.default}),
            }
            for each in endpoint.parameters
        ],
        "responses": {str(status): answer for status, answer in sorted(_responses(endpoint, schema_of).items())},
    }
    if endpoint.body:
        required = any(field.required for field in msgspec.structs.fields(endpoint.body))
        operation["requestBody"] = {"required": required, **_json(schema_of(endpoint.body))}
    return operation


def _responses(endpoint: Endpoint, schema_of: SchemaOf) -> dict[int, Schema]:
    statuses = {
        401: "The token is missing or wrong.",
        422: "The request cannot be used, and nothing was stored.",
        503: "The database is not answering.",
    }
    if endpoint.method != "GET":
        statuses[403] = "The request came from another site, with the console's cookie."
    if endpoint.body:
        statuses[413] = "The body is too large."
    if "{" in endpoint.path:
        statuses[404] = "There is no such job or task."
    success: Schema
    if endpoint.returns is None:
        statuses[204], success = "Done.", {}
    elif endpoint.returns is Response:
        statuses[200], success = "The text.", {"content": {"text/plain": {"schema": {"type": "string"}}}}
    elif get_origin(endpoint.returns) is Reply:
        location = {"headers": {"Location": {"required": True, "schema": {"type": "string"}}}}
        statuses[201], success = "Created.", _json(schema_of(get_args(endpoint.returns)[0])) | location
    else:
        statuses[200], success = "OK.", _json(schema_of(endpoint.returns))
    failure = _json(schema_of(Problem))
    return {
        status: {"description": text, **(success if status < 400 else failure)}
        for status, text in {**statuses, **endpoint.answers}.items()
    }


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}
