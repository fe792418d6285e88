"""The OpenAPI document, made from the table of operations."""

import functools
import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

import msgspec

from simlease._version import __version__
from simlease.api.cdp_query import PARAMETERS, REPEATABLE
from simlease.contract import messages as m
from simlease.contract.errors import CODES
from simlease.contract.operations import (
    AGENT_DEVICE_OPERATIONS,
    ALERT_OPERATIONS,
    DAEMON_OPERATIONS,
    ROLES,
    SERVICE_OPERATIONS,
    SETTINGS_OPERATIONS,
    Operation,
)

Json = dict[str, Any]

_OPERATIONS = (
    *SERVICE_OPERATIONS,
    *DAEMON_OPERATIONS,
    *AGENT_DEVICE_OPERATIONS,
    *ALERT_OPERATIONS,
    *SETTINGS_OPERATIONS,
)
_REF = "#/components/schemas/{name}"
_NOT_MODIFIED = {"304": {"description": "The header If-None-Match has this reply's ETag."}}
_ERROR: Json = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "description": "Codes are stable and messages are not. Other fields are details.",
            "required": ["code", "message"],
            "properties": {name: {"type": "string"} for name in ("code", "message", "hint")},
        }
    },
}


@functools.cache
def document() -> Json:
    results = {op.result for op in _OPERATIONS} - {None, m.Frame, m.Blob}
    frames = {shape for op in _OPERATIONS for shape in op.events.values()}
    # Parameters are written out in place, except for the items of a request's `and`.
    schemas = _schemas(*sorted({m.Ok, m.AskForDevices, *results, *frames}, key=str))
    paths: dict[str, Json] = dict(_outside_the_table())
    for operation in _OPERATIONS:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _describe(operation)
    statuses = sorted({status for status, _ in CODES.values()})
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "simlease",
            "version": __version__,
            "description": "Lends devices to coding agents and CI jobs that run in parallel. "
            "A field whose name ends in Ms also takes a string such as 90s.",
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": {**schemas, "Error": _ERROR},
            "responses": {str(status): _error_response(status) for status in statuses},
            "securitySchemes": {
                "token": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "From `simlease token create`. The unix socket needs none.",
                }
            },
        },
    }


def _describe(operation: Operation) -> Json:
    fields = _schemas(operation.params)[operation.params.__name__]
    required = fields.pop("required", [])
    locations = dict.fromkeys(re.findall(r"{(\w+)}", operation.path), "path")
    if "idempotencyKey" in fields["properties"]:
        locations["idempotencyKey"] = "header"
    if operation.method != "POST":
        locations = dict.fromkeys(fields["properties"], "query") | locations
    only = " On the unix socket only." if operation.access == "local" else ""
    described: Json = {
        "operationId": operation.name,
        "summary": operation.name.replace("_", " ").capitalize(),
        "description": f"Roles: {', '.join(ROLES[operation.access])}.{only}",
        "tags": [operation.path.split("/")[2]],
        "parameters": [
            {
                "name": "Idempotency-Key" if location == "header" else name,
                "in": location,
                "required": name in required,
                "schema": _never_null(fields["properties"].pop(name)),
            }
            for name, location in locations.items()
        ],
        "responses": {str(operation.status): _success(operation), **_errors_of(operation)},
    }
    if operation.method == "GET" and operation.result not in (m.Frame, m.Blob):
        described["responses"]["200"]["headers"] = _header("ETag")
        described["responses"] |= _NOT_MODIFIED
    if operation.method == "POST" and fields["properties"]:
        needed = [name for name in required if name not in locations]
        content = {"application/json": {"schema": {**fields, "required": needed}}}
        described["requestBody"] = {"required": bool(needed), "content": content}
    elif operation.upload and not operation.upgrade:
        described["requestBody"] = {"content": {m.BYTES: {}}}
    return described


def _schemas(*shapes: type | None) -> Json:
    """The schemas of these records and of those within them, by name."""
    text = msgspec.json.encode(msgspec.json.schema_components(shapes, ref_template=_REF)[1])
    # Remove `(?!\n)`, which patterns need only because Python's `$` matches before a newline.
    schemas: Json = msgspec.json.decode(text.replace(rb"(?!\\n)", b""))
    return schemas


def _never_null(schema: Json) -> Json:
    """In a URL or a header, null is expressed by leaving the parameter out."""
    choices: list[Json] = schema.get("anyOf", [schema])
    return next(choice for choice in choices if choice.get("type") != "null")


def _success(operation: Operation) -> Json:
    if operation.upgrade:
        return {"description": "A WebSocket whose binary messages are a two-way stream."}
    if operation.result is None:
        return {"description": "Done."}
    if operation.result is m.Blob:
        return {"description": "The bytes.", "content": {operation.media_type: {}}}
    if operation.result is m.Frame:
        events = {name: _ref(shape.__name__) for name, shape in operation.events.items()}
        return {
            "description": "Server-sent events. `x-events` gives each one's data, by its name.",
            "content": {"text/event-stream": {"x-events": {**events, "error": _ref("Error")}}},
        }
    reply = _json(HTTPStatus(operation.status).phrase, operation.result.__name__)
    if operation.created_id:
        reply["headers"] = _header("Location")
    return reply


def _errors_of(operation: Operation) -> Json:
    statuses = {400, 401, 403, 429, 500, 503, *operation.errors}
    if "{id}" in operation.path:
        statuses.add(404)
    if "/leases/{id}" in operation.path:
        statuses |= {410, 502}
    if operation.method == "POST":
        statuses |= {413, 415}
    return _error_refs(*sorted(statuses))


def _outside_the_table() -> Iterator[tuple[str, Json]]:
    text = {"description": "Prometheus metrics.", "content": {"text/plain": {}}}
    this = {"description": "This document.", "content": {"application/json": {}}}
    for path, name, is_public, responses in (
        (
            "/v1/healthz",
            "healthz",
            True,
            {"200": _json("Up.", "Ok"), "503": _json("Stopping.", "Ok")},
        ),
        ("/v1/readyz", "readyz", True, {"200": _json("Serving.", "Ok"), **_error_refs(503)}),
        (
            "/v1/openapi.json",
            "openapi",
            False,
            {"200": this, **_NOT_MODIFIED, **_error_refs(401, 403, 429, 503)},
        ),
        ("/metrics", "metrics", False, {"200": text, **_error_refs(401, 403, 429, 500, 503)}),
    ):
        described = {"operationId": name, "tags": ["daemon"], "responses": responses}
        yield path, {"get": {**described, **({"security": []} if is_public else {})}}
    yield from _cdp_routes()


def _cdp_routes() -> Iterator[tuple[str, Json]]:
    text = {"type": "string"}
    parameters = [
        {
            "name": name,
            "in": "query",
            "required": False,
            "schema": {"type": "array", "items": text} if name in REPEATABLE else text,
        }
        for name in PARAMETERS
    ]
    socket = {"101": {"description": "A WebSocket with CDP, to a browser that is leased for it."}}
    found = {"200": {"description": "Names that WebSocket.", "content": {"application/json": {}}}}
    for path, name, success in (
        ("/v1/cdp", "cdp", socket),
        ("/v1/cdp/json/version", "cdp_version", found),
        ("/v1/cdp/json/list", "cdp_list", found),
    ):
        described = {
            "operationId": name,
            "description": f"Roles: {', '.join(ROLES['hold'])}.",
            "tags": ["cdp"],
            "parameters": parameters,
            "responses": {**success, **_error_refs(400, 401, 403, 429, 500, 503)},
        }
        yield path, {"get": described}


def _error_refs(*statuses: int) -> Json:
    return {str(status): {"$ref": f"#/components/responses/{status}"} for status in statuses}


def _error_response(status: int) -> Json:
    reply = _json(", ".join(code for code, row in CODES.items() if row[0] == status), "Error")
    if header := {401: "WWW-Authenticate", 429: "Retry-After", 503: "Retry-After"}.get(status):
        reply["headers"] = _header(header)
    return reply


def _header(name: str) -> Json:
    return {name: {"required": True, "schema": {"type": "string"}}}


def _json(description: str, schema: str) -> Json:
    return {"description": description, "content": {"application/json": {"schema": _ref(schema)}}}


def _ref(name: str) -> Json:
    return {"$ref": _REF.format(name=name)}
