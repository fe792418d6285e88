"""SOCKS5 handshakes (RFC 1928), for CONNECT only. The client can log in (RFC 1929)."""

import asyncio
import contextlib
import ipaddress

from simlease.system.sockets import Connection

_VERSION = 5
_NO_AUTHENTICATION, _PASSWORD = 0, 2
_LOGIN_VERSION = 1
_CONNECT = 1
_IPV4, _NAME, _IPV6 = 1, 3, 4
_NO_ADDRESS = bytes([0, _IPV4, 0, 0, 0, 0, 0, 0])

SUCCEEDED = bytes([_VERSION, 0]) + _NO_ADDRESS
REFUSED = bytes([_VERSION, 5]) + _NO_ADDRESS


async def read_request(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> tuple[str, int]:
    """The host and port that the client asks for. Raises ValueError, EOFError or OSError."""
    version, count = await reader.readexactly(2)
    if version != _VERSION or _NO_AUTHENTICATION not in await reader.readexactly(count):
        raise ValueError("not a SOCKS5 greeting")
    writer.write(bytes([_VERSION, _NO_AUTHENTICATION]))
    version, command, _, kind = await reader.readexactly(4)
    if (version, command) != (_VERSION, _CONNECT) or kind not in (_IPV4, _NAME, _IPV6):
        raise ValueError("not a SOCKS5 CONNECT request")
    return await _read_address(reader, kind)


async def connect(
    server: Connection, host: str, port: int, login: tuple[bytes, bytes] | None
) -> None:
    """Ask a proxy for a connection. It resolves the name. Raises OSError or EOFError."""
    reader, writer = server
    methods = bytes([_NO_AUTHENTICATION, _PASSWORD] if login else [_NO_AUTHENTICATION])
    writer.write(bytes([_VERSION]) + _counted(methods))
    version, method = await reader.readexactly(2)
    if version != _VERSION:
        raise OSError("it does not speak SOCKS5")
    is_accepted = method == _NO_AUTHENTICATION
    if login and method == _PASSWORD:
        writer.write(bytes([_LOGIN_VERSION]) + b"".join(map(_counted, login)))
        is_accepted = (await reader.readexactly(2))[1] == 0
    if not is_accepted:
        raise OSError("it wants another user or password")
    address = bytes([_NAME]) + _counted(host.encode())
    with contextlib.suppress(ValueError):
        ip = ipaddress.ip_address(host)
        address = bytes([_IPV4 if ip.version == 4 else _IPV6]) + ip.packed
    writer.write(bytes([_VERSION, _CONNECT, 0]) + address + port.to_bytes(2))
    _, code, _, kind = await reader.readexactly(4)
    if code:
        raise OSError(f"it refused a connection, with the SOCKS code {code}")
    await _read_address(reader, kind)


def _counted(data: bytes) -> bytes:
    return bytes([len(data)]) + data


async def _read_address(reader: asyncio.StreamReader, kind: int) -> tuple[str, int]:
    if kind == _NAME:
        (length,) = await reader.readexactly(1)
        host = (await reader.readexactly(length)).decode("ascii")
    else:
        host = str(ipaddress.ip_address(await reader.readexactly(4 if kind == _IPV4 else 16)))
    return host, int.from_bytes(await reader.readexactly(2))
