"""Reads the query of /v1/cdp: a lease request's fields, and the endpoint's own."""

import re
from typing import Any, NamedTuple

from aiohttp import web

from simlease.api.params import convert_params, read_duration
from simlease.cdp.session import DEFAULT_IDLE_MS
from simlease.contract import limits
from simlease.contract.errors import bad_request
from simlease.contract.messages import AskForLease

_FIELDS = (
    *("platform", "device", "class", "os", "baseline", "ttlMs", "timeoutMs", "noWait"),
    *("priority", "label", "runId", "requesterId", "record"),
)
_PAIRS = {"option": "options", "meta": "metadata"}
REPEATABLE = (*_PAIRS, "requires")
PARAMETERS = (*_FIELDS, *REPEATABLE, "session", "idleMs", "token")
_FLAG_NAMES = {
    **{name: f"{name}Ms" for name in ("ttl", "timeout", "idle")},
    "no-wait": "noWait",
    "run": "runId",
    "agent-id": "requesterId",
}


class CdpQuery(NamedTuple):
    ask: AskForLease
    session: str | None
    idle_ms: int


def read_query(request: web.Request) -> CdpQuery:
    """No error repeats a value or an unknown name, since a mistyped URL may have a token there."""
    fields: dict[str, Any] = {}
    for given, value in request.query.items():
        name = _FLAG_NAMES.get(given, given)
        if name not in PARAMETERS:
            shown = f"`{name}`" if re.fullmatch(r"[A-Za-z-]{1,24}", name) else "One name"
            raise bad_request(
                f"{shown} is not a parameter here. Parameters: {', '.join(PARAMETERS)}.",
                "Use `simlease cdp` to expose ports." if name == "expose" else None,
            )
        if name != "token" and "slk_" in value:
            raise bad_request(f"`{name}` has a token in it.", "Put & between parameters.")
        if name == "requires":
            fields.setdefault(name, []).extend(tag.strip() for tag in value.split(","))
        elif name in _PAIRS:
            key, has_value, text = value.partition("=")
            if not has_value:
                raise bad_request(f"`{name}` takes NAME=VALUE.", "Give it once for each name.")
            if fields.setdefault(_PAIRS[name], {}).setdefault(key, text) != text:
                raise bad_request(f"`{name}` gives one name two values.")
        elif fields.setdefault(name, value) != value:
            raise bad_request(f"`{name}` is given twice.")
    fields.pop("token", None)
    session, idle = fields.pop("session", None), fields.pop("idleMs", None)
    if session is not None and not re.fullmatch(limits.PLAIN_NAME_PATTERN, session):
        raise bad_request("`session` must be 1 to 128 letters, digits, dots, - or _.")
    idle_ms = read_duration("idleMs", idle) if idle is not None else None
    if idle_ms and session is None:
        raise bad_request(
            "`idleMs` needs `session`, by which the next connection is told what it has lost."
        )
    if idle_ms is None:
        idle_ms = DEFAULT_IDLE_MS if session else 0
    fields |= {name: True for name in ("noWait", "record") if fields.get(name) == ""}
    ask = convert_params({"platform": "web"} | fields, AskForLease, strict=False)
    assert isinstance(ask, AskForLease)
    return CdpQuery(ask, session, idle_ms)
