"""Parses origins and proxies' URLs. An error never repeats what may be a password."""

import contextlib
import ipaddress
import re
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

_ORIGIN_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080}
_HOST = r"(?P<host>\[[0-9A-Fa-f:.]+\]|[^\s:/@?#\[\]]+)"
_ORIGIN = re.compile(rf"(?P<scheme>\w+)://(?P<any>\*\.)?{_HOST}(?::(?P<port>[0-9]{{1,5}}|\*))?/?")
# The password runs to the last @, as it does for `Option.shown`, which hides it.
_PROXY = re.compile(
    rf"(?P<scheme>\w+)://(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?{_HOST}"
    r"(?::(?P<port>[0-9]{1,5}))?/?"
)
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*(?![0-9]+\Z|0x[0-9a-f]*\Z)[a-z0-9_-]{1,63}")
_NAME_CHARS = 253
_LABEL_CHARS = 63
_SOCKS_FIELD_BYTES = 255


class Origin(NamedTuple):
    is_secure: bool
    host: str
    """`*.example.com` stands for its subdomains at any depth, and not for example.com."""
    port: int | None
    """None stands for any."""

    def admits(self, host: str, port: int) -> bool:
        """`host` is as `parse_host` returns it."""
        is_below = self.host.startswith("*.") and host.endswith(self.host[1:])
        return (is_below or host == self.host) and self.port in (None, port)


@dataclass(frozen=True)
class Proxy:
    scheme: str
    host: str
    port: int
    login: tuple[bytes, bytes] | None = field(default=None, repr=False)
    """The user and the password."""

    def __str__(self) -> str:
        return f"{self.scheme}://{authority(self.host, self.port)}"


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_host(text: str) -> str:
    """One spelling for each name or IP address, with no brackets. Raises ValueError."""
    name = text.lower().removesuffix(".")
    with contextlib.suppress(ValueError):
        if "%" not in name:  # An IPv6 zone may be any text.
            return str(ipaddress.ip_address(name.removeprefix("[").removesuffix("]")))
    # Encoding a long label takes quadratic time.
    if not name.isascii() and max(map(len, name.split("."))) <= _LABEL_CHARS:
        with contextlib.suppress(UnicodeError):
            # Python and browsers encode a few letters differently, and those do not survive this.
            if (encoded := name.encode("idna")).decode("idna") == name:
                name = encoded.decode()
    if len(name) > _NAME_CHARS or not _NAME.fullmatch(name):
        raise ValueError("a host must be a name, in its xn-- form if need be, or an IP address")
    return name


def is_localhost(host: str) -> bool:
    return f".{host}".endswith(".localhost")


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    return is_localhost(host)


def parse_origins(text: str) -> tuple[Origin, ...]:
    """A list with commas. Raises ValueError."""
    entries = [entry for entry in map(str.strip, text.split(",")) if entry]
    if not entries:
        raise ValueError("name at least one origin")
    origins = []
    for number, entry in enumerate(entries, 1):
        try:
            origins.append(_parse_origin(entry))
        except ValueError as error:
            raise ValueError(f"in entry {number}, {error}") from None
    return tuple(origins)


def parse_proxy(text: str) -> Proxy:
    """Raises ValueError."""
    match = _PROXY.fullmatch(text)
    # curl's name for a SOCKS proxy that resolves names, as ours always do.
    scheme = match["scheme"].lower().replace("socks5h", "socks5") if match else ""
    if not match or scheme not in _PROXY_PORTS:
        raise ValueError("write SCHEME://[USER:PASSWORD@]HOST[:PORT], with http, https or socks5")
    login = None
    if match["user"] is not None:
        login = (_unquoted(match["user"]), _unquoted(match["password"] or ""))
        if scheme == "socks5" and max(map(len, login)) > _SOCKS_FIELD_BYTES:
            raise ValueError(f"a socks5 user or password has at most {_SOCKS_FIELD_BYTES} bytes")
    port = _port(match["port"], _PROXY_PORTS[scheme])
    return Proxy(scheme, parse_host(match["host"]), port, login)


def _parse_origin(text: str) -> Origin:
    match = _ORIGIN.fullmatch(text)
    if not match or (scheme := match["scheme"].lower()) not in _ORIGIN_PORTS:
        raise ValueError("write SCHEME://HOST[:PORT], with http, https, ws or wss, and no path")
    host = parse_host(match["host"])
    if match["any"] and not _NAME.fullmatch(host):
        raise ValueError("*. can stand only before a name")
    port = None if match["port"] == "*" else _port(match["port"], _ORIGIN_PORTS[scheme])
    return Origin(scheme in ("https", "wss"), (match["any"] or "") + host, port)


def _port(digits: str | None, default: int) -> int:
    if not 0 < (port := int(digits or default)) < 1 << 16:
        raise ValueError("a port must be from 1 to 65535")
    return port


def _unquoted(text: str) -> bytes:
    return unquote_to_bytes(text.encode(errors="replace"))
