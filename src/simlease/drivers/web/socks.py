"""The server's side of a SOCKS5 handshake (RFC 1928), with no authentication and only CONNECT."""

import asyncio
import ipaddress

_VERSION = 5
_NO_AUTHENTICATION = 0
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
    if kind == _NAME:
        (length,) = await reader.readexactly(1)
        host = (await reader.readexactly(length)).decode("ascii")
    else:
        host = str(ipaddress.ip_address(await reader.readexactly(4 if kind == _IPV4 else 16)))
    return host, int.from_bytes(await reader.readexactly(2))
