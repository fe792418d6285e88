"""Reads an operation's parameters from a request, or says which field is wrong and why."""

import json
import re
from typing import Any

import msgspec
from aiohttp import web

from simlease.api.body import decode_json, read_body
from simlease.contract.durations import parse_duration
from simlease.contract.errors import SimleaseError, bad_request
from simlease.contract.messages import AskForLease, Params
from simlease.contract.operations import Operation

# `curl -d` sends the second for any body, and aiohttp gives the third if there is no header.
_JSON_TYPES = ("application/json", "application/x-www-form-urlencoded", "application/octet-stream")
_SIMLOCK_ONLY = ("mode", "allowDownload", "baseline", "except")
_CASE_INSENSITIVE = ("class", "role", "rule")


async def read_params(operation: Operation, request: web.Request) -> Params:
    from_body = operation.route.startswith("POST")
    fields = await _read_json_object(request) if from_body and request.body_exists else {}
    path_and_header = dict(request.match_info)
    if request.query_string:
        if from_body:
            name = next(iter(request.query), "?")
            raise bad_request(f"`{name}` belongs in the JSON body, not the URL.")
        fields.update(request.query)
    if operation.params is AskForLease and "Idempotency-Key" in request.headers:
        path_and_header["idempotencyKey"] = request.headers["Idempotency-Key"]
    if fields and (repeated := fields.keys() & path_and_header.keys()):
        raise bad_request(f"`{min(repeated)}` is given twice; leave it out of the body or query.")
    fields.update(path_and_header)
    for name, value in fields.items():
        fields[name] = _normalise(name, value)
    try:
        return msgspec.convert(fields, operation.params, strict=from_body)
    except msgspec.ValidationError as error:
        raise _explain(str(error), operation.params) from None


def read_duration(name: str, text: str) -> int:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise bad_request(f"`{name}`: {error}.") from None


async def _read_json_object(request: web.Request) -> dict[str, Any]:
    if request.content_type not in _JSON_TYPES and not request.content_type.endswith("+json"):
        raise SimleaseError(
            "UNSUPPORTED_MEDIA_TYPE",
            f"The body is {request.content_type[:100]}, not JSON.",
            hint="Send Content-Type: application/json.",
        )
    body = await read_body(request)
    # Windows tools write a byte order mark, or UTF-16.
    document = decode_json(body, json.detect_encoding(body)) if body.strip() else {}
    if not isinstance(document, dict):
        raise bad_request("The body must be a JSON object.")
    return document


def _normalise(name: str, value: object) -> object:
    """Accept the obvious other spellings: `"ttlMs": "90s"`, `60000.0`, `"class": "Phone"`."""
    if isinstance(value, float) and value.is_integer() and name.endswith("Ms"):
        return int(value)
    if not isinstance(value, str):
        return value
    try:
        value.encode()
    except UnicodeError:
        raise bad_request(f"`{name}` is not valid UTF-8.") from None
    if name.endswith("Ms"):
        return read_duration(name, value)
    return value.strip().lower() if name in _CASE_INSENSITIVE else value


def _explain(problem: str, shape: type[Params]) -> SimleaseError:
    fields = {field.encode_name: field for field in msgspec.inspect.type_info(shape).fields}  # type: ignore[attr-defined]
    if unknown := re.match(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        name = unknown[1][:80]
        if name in _SIMLOCK_ONLY and shape is AskForLease:
            return bad_request(
                f"`{name}` is a simlock field that simlease does not have; leave it out."
            )
        return bad_request(f"`{name}` is not a field here. Fields: {', '.join(fields)}.")
    if missing := re.match(r"Object missing required field `(.*)`", problem):
        return bad_request(f"`{missing[1]}` is required.")
    what, _, where = problem.rpartition(" - at `$.")
    name = where.rstrip("`")
    if what.startswith("Invalid enum value"):
        field = fields[name].type
        choices = getattr(field, "types", [field])[0].values
        what = f"must be one of {', '.join(choices)}"
    elif "matching regex" in what:
        chosen = "must be 1 to 64 letters, digits, - or _, and start with a letter or digit"
        what = chosen if name == "leaseId" else "must not contain control characters"
    return bad_request(f"`{name}`: {what[:1].lower()}{what[1:].replace('`', '')}.")
