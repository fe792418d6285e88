"""What a grant's address and variables mean on a machine that is not the worker's."""

from __future__ import annotations

import re
from contextlib import suppress
from urllib.parse import urlsplit

from simlease.client.request import Grant

_WORKER_ONLY = ("ANDROID_ADB_SERVER_PORT", "SIMLEASE_IOS_DEVICE_SET", "SIMLOCK_IOS_DEVICE_SET")
_LOOPBACK_PORT = r"(?<![\w.-])(?:localhost|127\.\d+\.\d+\.\d+|\[::1\]):\d+"
_EMULATOR = r"emulator-\d+"


def has_port(address: str | None) -> bool:
    return _netloc(address) is not None


def tunnelled(address: str | None, port: int) -> str:
    """The device's address as it is through a tunnel on `port`, with its scheme and path."""
    if address is None or (netloc := _netloc(address)) is None:
        return f"127.0.0.1:{port}"
    return address.replace(netloc, f"127.0.0.1:{port}", 1)


def remote_variables(grant: Grant, port: int | None) -> dict[str, str | None]:
    """The grant's variables, rewritten to use the tunnel on `port` if there is one.

    A value is None if it would be wrong here, as a port on the worker's loopback would be.
    """
    address = grant.device.get("address")
    netloc = _netloc(address)
    local = f"127.0.0.1:{port}"
    variables: dict[str, str | None] = {}
    for name, value in grant.variables().items():
        is_emulator = value == address and re.fullmatch(_EMULATOR, value)
        worker_ports = set(re.findall(_LOOPBACK_PORT, value)) - {netloc if port else None}
        if name in ("SIMLEASE_DEVICE", "SIMLEASE_LEASE_ID"):
            variables[name] = value
        elif name in _WORKER_ONLY or worker_ports or (is_emulator and not port):
            variables[name] = None
        elif port and value == address:
            variables[name] = tunnelled(address, port)
        elif port and netloc:
            whole = rf"(?<![\w.-]){re.escape(netloc)}(?![\w.:-])"
            variables[name] = re.sub(whole, local, value)
        else:
            variables[name] = value
    if port:
        variables["SIMLEASE_DEVICE_ADDRESS"] = tunnelled(address, port)
    return variables


def _netloc(address: str | None) -> str | None:
    with suppress(ValueError):
        parts = urlsplit(address if address and "://" in address else f"//{address or ''}")
        if parts.hostname and (parts.port or parts.scheme in ("http", "https", "ws", "wss")):
            return parts.netloc.rpartition("@")[2]
    return None
