"""JSON-RPC requests. What is forwarded is the object that the rules checked, never the bytes."""

import re
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from simlease.agent_device.front.errors import invalid, refused
from simlease.api.body import decode_json, read_body
from simlease.contract import limits
from simlease.contract.hosting import HostCall

Json = dict[str, Any]

_LEASE_ID = re.compile(limits.LEASE_ID_PATTERN)
_METHODS = {
    f"{prefix}.{name}": name.removeprefix("lease.")
    for prefix in ("agent_device", "agent-device")
    for name in ("command", "lease.allocate", "lease.heartbeat", "lease.release")
}
_decode = msgspec.json.Decoder().decode
encode = msgspec.json.Encoder().encode


class Rpc(NamedTuple):
    id: str | int | None
    method: str
    params: Json

    @property
    def kind(self) -> str:
        if self.method not in _METHODS:
            hint = "simlease passes on commands, and a lease's allocate, heartbeat and release."
            raise refused(f"the method {self.method[:80]!r} is not served", hint)
        return _METHODS[self.method]

    @property
    def wants_progress(self) -> bool:
        """Only then does the CLI read a reply that is a stream."""
        return bool(dig(self.params, "meta").get("requestProgress"))

    def for_daemon(self, lease_id: str, params: Json | None = None) -> HostCall:
        sent = dict(self.params if params is None else params)
        sent.pop("token", None)  # The daemon must not see the caller's secret.
        rpc = {"jsonrpc": "2.0", "id": self.id, "method": self.method, "params": sent}
        return HostCall(id=lease_id, method="POST", path="/rpc", rpc=rpc)

    def answer(self, data: Json) -> Json:
        return {"jsonrpc": "2.0", "id": self.id, "result": {"ok": True, "data": data}}


async def read_rpc(request: web.Request) -> Rpc:
    document = decode_json(await read_body(request))
    if not (
        type(document) is dict
        and document.get("jsonrpc") == "2.0"
        and type(document.get("method")) is str
        and type(document.get("params")) is dict
        and type(document.get("id")) in (str, int, type(None))
    ):
        raise invalid("The body must be one JSON-RPC 2.0 request, with an object as `params`.")
    return Rpc(document.get("id"), document["method"], document["params"])


def object_at(holder: Json, name: str) -> Json:
    """A field that must be an object, if it is there."""
    value = holder.get(name)
    if value is None:
        return {}
    if type(value) is not dict:
        raise invalid(f"`{name}` must be an object.")
    return value


def list_at(holder: Json, name: str, kind: type) -> list[Any]:
    value = holder.get(name)
    if value is None:
        return []
    if type(value) is not list or any(type(each) is not kind for each in value):
        raise invalid(f"`{name}` must be a list of {'strings' if kind is str else 'objects'}.")
    return value


def lease_id_of(value: object) -> str:
    if value is None:
        raise refused("this needs a device", "Run `agent-device open ...` first, to lease one.")
    if type(value) is not str or not _LEASE_ID.fullmatch(value):
        raise invalid("A lease id is 1 to 64 letters, digits, - or _.")
    return value


def dig(value: object, *names: str) -> Json:
    """The object at that path in a daemon's reply, or an empty one."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def dig_list(holder: Json, name: str) -> list[Any]:
    """The list of that name in a daemon's reply, or an empty one."""
    return value if isinstance(value := holder.get(name), list) else []


def parsed(body: bytes) -> Json:
    try:
        return dig(_decode(body))
    except (ValueError, RecursionError):
        return {}
