"""Rewrites a caller's request for its daemon, and the daemon's reply for the caller. No I/O."""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec

from simlease.agent_device.host.confinement import FOREVER_MS, Confinement
from simlease.contract.errors import SimleaseError, bad_request
from simlease.contract.hosting import SCOPE, HostCall

SESSION = "s"
"""A daemon's one session. Its name is part of a socket's path."""

_RPC_BYTES = 1 << 20  # Past this, the daemon drops the connection with no reply.
_SEGMENT = r"(?!(?:\.|%2[eE]){1,2}(?:[/?]|$))[\w.~%:@!*'()+,=-]+"
_ROUTE = re.compile(
    rf"(?:GET /(?:health|artifacts/?|artifacts/{_SEGMENT}"
    rf"|sessions/(?P<session>{_SEGMENT})/requests/{_SEGMENT}/diagnostics)"
    rf"|POST /upload(?:/preflight|/finalize)?|PUT /upload/direct/{_SEGMENT})(?:\?[!-~]*)?",
    re.ASCII,
)
_SENT_HEADER = re.compile(r"content-type|content-range|x-artifact-[a-z0-9-]+")
_HEADER_VALUE = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]*")
_RETURNED_HEADERS = ("content-type", "content-disposition", "range", "x-upload-offset")
_RPC_METHOD = re.compile(r"agent[_-]device\.(command|lease\.(?:allocate|heartbeat|release))")
_SET_BY_THE_HOST = frozenset(
    {"device", "serial", "udid", "iosSimulatorDeviceSet", "androidDeviceAllowlist"}
    | {"osVersion", "imageTag", "physical", "ttlMs", "leaseTtlMs"}
)
# agent-device gives this hint for any failure in a browser. An agent would download one.
_WEB_HINT = (
    b"Run `agent-device web setup` to install the managed web backend.",
    b"Run `agent-device snapshot -i` to see the page as it is now.",
)
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

Edit = Callable[[bytes], bytes]


class Request(msgspec.Struct):
    data: bytes
    """Its head, and an RPC's body."""
    swaps: list[tuple[bytes, bytes]]
    """Replacements to make in the reply as it streams."""
    edit: Edit | None = None
    """For a reply that is short and must be read whole."""


class Translator:
    def __init__(self, confinement: Confinement, port: int, token: str, ttl_ms: int) -> None:
        self._tenant, self._selectors = confinement.tenant, confinement.selectors
        self._token, self._ttl_ms = token, ttl_ms
        self._scope: dict[str, Any] = {}
        """For a shard, which runs under a lease whose scope its caller does not know."""
        self._session = f"{self._tenant}:{SESSION}"
        self._named = b'"session":' + msgspec.json.encode(self._session)
        # The mask has the token's length, so that a download keeps its size.
        self._mask = token.encode(), b"*" * len(token.encode())
        self._headers = (
            f"host: 127.0.0.1:{port}\r\nauthorization: Bearer {token}\r\n"
            f"x-agent-device-token: {token}\r\nx-agent-device-tenant: {self._tenant}\r\n"
        )
        self._rpc_head = (
            f"POST /rpc HTTP/1.1\r\n{self._headers}content-type: application/json\r\n".encode()
        )

    def request(self, call: HostCall, *, has_body: bool) -> Request:
        if call.rpc is not None and call.path == "/rpc" and not has_body:
            return self._rpc(call.rpc)
        route = _ROUTE.fullmatch(line := f"{call.method} {call.path}")
        if route is None:
            raise bad_request(f"{line[:200]!r} is not a request that is passed to agent-device.")
        if route["session"] and not unquote(route["session"]).startswith(f"{self._session}:"):
            start, end = route.span("session")
            line = line[:start] + quote(self._session, safe="") + line[end:]
        head = f"{line} HTTP/1.1\r\n{self._headers}"
        for name, value in call.headers.items():
            if _SENT_HEADER.fullmatch(name.lower()):
                if not _HEADER_VALUE.fullmatch(value):
                    raise bad_request(f"The header {name} has a character that is not allowed.")
                head += f"{name.lower()}: {value}\r\n"
        head += "transfer-encoding: chunked\r\n\r\n" if has_body else "\r\n"
        edit = _edit_preflight if call.path.startswith("/upload/preflight") else None
        return Request(head.encode(), [self._mask], edit)

    def _rpc(self, rpc: dict[str, Any]) -> Request:
        method, asked = _RPC_METHOD.fullmatch(str(rpc.get("method"))), _object(rpc.get("params"))
        if method is None:
            raise bad_request("That RPC method is not passed to agent-device.")
        params = _without_host_fields(asked)
        params["token"], params["session"] = self._token, SESSION
        edit = None
        if method[1] == "command":
            meta = _without_host_fields(asked.get("meta"))
            params["meta"] = {**self._scope, **meta, "tenantId": self._tenant}
            flags = params["flags"] = self._flags(asked.get("flags"))
            flags["tenant"] = self._tenant
            if asked.get("command") == "test" and "platform" not in _object(asked.get("flags")):
                del flags["platform"]  # `test` would skip scripts that declare no platform.
            if isinstance(steps := flags.get("batchSteps"), list):
                flags["batchSteps"] = [
                    {**step, "flags": self._flags(step.get("flags"))}
                    if type(step) is dict
                    else step
                    for step in steps
                ]
        else:
            params["tenantId"] = self._tenant
            if method[1] == "lease.allocate":
                params |= self._selectors
            if method[1] != "lease.release":
                params["ttlMs"] = FOREVER_MS
                edit = self._lease_editor(asked.get("tenantId"))
        body = msgspec.json.encode({**rpc, "params": params})
        if len(body) > _RPC_BYTES:
            raise SimleaseError("TOO_LARGE", "agent-device takes a request of 1 MiB at most.")
        named = b'"session":' + msgspec.json.encode(asked.get("session") or "default")
        data = b"%bcontent-length: %d\r\n\r\n%b" % (self._rpc_head, len(body), body)
        return Request(data, [self._mask, (self._named, named), _WEB_HINT], edit)

    def _flags(self, asked: object) -> dict[str, Any]:
        flags = _without_host_fields(asked) | self._selectors
        if "session" in flags:
            flags["session"] = SESSION
        return flags

    def _lease_editor(self, tenant: object) -> Edit:
        def edit(body: bytes) -> bytes:
            try:
                reply = msgspec.json.decode(body)
                lease = reply["result"]["data"]["lease"]
                scope = {name: lease[name] for name in SCOPE if name in lease}
                self._scope = {**scope, "leaseBackend": lease["backend"]}
                lease["tenantId"] = tenant or self._tenant
                # The CLI paces an upload's heartbeats by this.
                lease["expiresAt"] = lease["heartbeatAt"] + self._ttl_ms
                return msgspec.json.encode(reply)
            except _MALFORMED:
                return body

        return edit


class Swapper:
    """Replaces byte strings in a stream, also where they straddle two chunks."""

    def __init__(self, swaps: list[tuple[bytes, bytes]]) -> None:
        self._swaps = swaps
        self._held = b""

    def feed(self, chunk: bytes, *, last: bool) -> bytes:
        data, self._held = self._held + chunk, b""
        # Nothing that is swapped has a newline, so a line of progress is never held back.
        if not (last or data.endswith(b"\n")):
            cut = max(0, len(data) - max(len(old) for old, _ in self._swaps) + 1)
            cut = max(cut, data.rfind(b"\n", cut) + 1)
            for old, _ in self._swaps:
                if 0 <= data.find(old, max(0, cut - len(old) + 1)) < cut:
                    # Of two that overlap, only the one that `replace` would take counts.
                    head = data[: cut + len(old) - 1]
                    cut = max(cut, len(head) - len(head.split(old)[-1]))
            data, self._held = data[:cut], data[cut:]
        for old, new in self._swaps:
            data = data.replace(old, new)
        return data


def returned_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in _RETURNED_HEADERS if name in headers}


def _edit_preflight(body: bytes) -> bytes:
    """Remove the daemon's address and token from a preflight's reply."""
    try:
        reply = msgspec.json.decode(body)
        upload = reply["upload"]
        upload["url"] = urlsplit(upload["url"])._replace(scheme="", netloc="").geturl()
        upload["headers"] = {
            name: value
            for name, value in _object(upload.get("headers")).items()
            if _SENT_HEADER.fullmatch(name.lower())
        }
        return msgspec.json.encode(reply)
    except _MALFORMED:
        return body


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _without_host_fields(value: object) -> dict[str, Any]:
    fields = _object(value)
    if _SET_BY_THE_HOST.isdisjoint(fields):
        return fields.copy()
    return {name: each for name, each in fields.items() if name not in _SET_BY_THE_HOST}
