"""Reads an operation's parameters from a request, or says which field is wrong and why."""

import json
from typing import Any

import msgspec
from aiohttp import web

from simlease.api.body import decode_json, read_body
from simlease.api.field_errors import explain
from simlease.contract import limits
from simlease.contract.durations import parse_duration
from simlease.contract.errors import SimleaseError, bad_request
from simlease.contract.messages import AskForLease, Params
from simlease.contract.operations import Operation

# `curl -d` sends the second for any body, and aiohttp gives the third if there is no header.
_JSON_TYPES = ("application/json", "application/x-www-form-urlencoded", "application/octet-stream")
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
    return convert_params(fields | path_and_header, operation.params, strict=from_body)


def convert_params(fields: dict[str, Any], shape: type[Params], *, strict: bool) -> Params:
    """Unless `strict`, a string may stand for a number or a boolean."""
    for name, value in fields.items():
        fields[name] = _normalise(name, value)
    try:
        params = msgspec.convert(fields, shape, strict=strict)
    except msgspec.ValidationError as error:
        raise explain(str(error), shape) from None
    if isinstance(params, AskForLease) and params.metadata:
        _check_metadata_size(params.metadata)
    return params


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
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if name == "and" and isinstance(value, list):
        return [_normalise_kind(kind) for kind in value]
    if not isinstance(value, str):
        return value
    try:
        value.encode()
    except UnicodeError:
        raise bad_request(f"`{name}` is not valid UTF-8.") from None
    if name.endswith("Ms"):
        return read_duration(name, value)
    return value.strip().lower() if name in _CASE_INSENSITIVE else value


def _normalise_kind(kind: object) -> object:
    """An item of `and`. It has no duration, so one is left as it is, to be refused as unknown."""
    if not isinstance(kind, dict):
        return kind
    return {k: _normalise(k, v) if k in ("class", "count") else v for k, v in kind.items()}


def _check_metadata_size(metadata: dict[str, str]) -> None:
    size = sum(len(key) + len(value) for key, value in metadata.items())
    if size > limits.METADATA_CHARS:
        raise bad_request(
            f"`metadata`: its keys and values have {size} characters, "
            f"over the limit of {limits.METADATA_CHARS}."
        )
