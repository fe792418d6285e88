"""Which daemon to call and in whose name, from what the caller said and from the environment."""

from __future__ import annotations

import os
from collections.abc import Mapping

from simlease.client.endpoint import Endpoint
from simlease.config.home import find_home

_SESSIONS = (
    ("CLAUDE_CODE_SESSION_ID", "claude-code"),
    ("CODEX_SESSION_ID", "codex"),
    ("PI_SESSION_ID", "pi"),
)


def choose_endpoint(
    url: str | None,
    token: str | None,
    *,
    local: bool = False,
    gateway: bool = False,
    pin: str | None = None,
    plain_http: bool = False,
    ca_file: str | None = None,
) -> Endpoint:
    if url is None and not (local or gateway):
        url = _variable("URL")
    if url is None:
        from simlease.client.local import LocalEndpoint

        gateway = wants_gateway(local=local, gateway=gateway)
        return LocalEndpoint(find_home(gateway=gateway), gateway=gateway)
    from simlease.client.remote import RemoteEndpoint

    return RemoteEndpoint(
        url,
        _variable("TOKEN") if token is None else token,
        (os.environ.get("SIMLEASE_PIN") or None) if pin is None else pin,
        plain_http=plain_http or os.environ.get("SIMLEASE_PLAIN_HTTP") == "1",
        ca_file=ca_file,
    )


def wants_gateway(*, local: bool, gateway: bool) -> bool:
    return gateway or (not local and os.environ.get("SIMLEASE_GATEWAY") == "1")


def endpoint_variables(endpoint: Endpoint) -> Mapping[str, str | None]:
    """What to set, or with None to unset, so that a child process calls the same daemon."""
    others = ("SIMLEASE_URL", "SIMLOCK_URL", "SIMLEASE_GATEWAY", "SIMLEASE_PIN")
    return {**dict.fromkeys(others), **endpoint.variables}


def default_requester() -> str:
    if agent := _variable("AGENT_ID"):
        return agent
    for name, agent in _SESSIONS:
        if session := os.environ.get(name):
            return f"{agent}:{session}"
    return str(os.getpid())


def unique_requester() -> str:
    """For one lease only, so that one agent's parallel jobs do not block each other."""
    return f"{default_requester()[:200]}/{os.urandom(4).hex()}"


def _variable(name: str) -> str | None:
    return os.environ.get(f"SIMLEASE_{name}") or os.environ.get(f"SIMLOCK_{name}") or None
