"""Parses a daemon's URL and a certificate's pin, for config.toml and the command line."""

import ipaddress
import re
from typing import NamedTuple
from urllib.parse import quote, urlsplit

PIN_FIX = "A pin is sha256: and 64 hex digits, as `token create` shows it."

_HOST_NAME = r"[A-Za-z0-9_.~-]+"
_IPV6 = r"[0-9a-f]*:[0-9a-f:.]+(?:%[A-Za-z0-9_.~-]+)?"


class Url(NamedTuple):
    secure: bool
    host: str
    port: int
    authority: str
    prefix: str
    """What comes before `/v1` in a path."""

    def __str__(self) -> str:
        return f"{'https' if self.secure else 'http'}://{self.authority}{self.prefix}"

    @property
    def is_exposed(self) -> bool:
        """A token would cross a network in the clear."""
        return not self.secure and not is_loopback(self.host)


def parse_url(text: str, *, websocket: bool = False) -> Url:
    """Raises ValueError with the fault but not the text, which may hold a password."""
    try:
        parts = urlsplit(text.strip())
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        raise ValueError("its host or port is malformed") from None
    if parts.scheme not in ("http", "https", *(("ws", "wss") if websocket else ())) or not host:
        raise ValueError("it must start with https:// or http:// and name a host")
    # This is checked after IDNA, which turns a full-width bracket or slash into an ASCII one.
    if not re.fullmatch(_IPV6 if "[" in parts.netloc else _HOST_NAME, host):
        raise ValueError("its host is malformed")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("it may not hold a user, a password, a query or a fragment")
    secure = parts.scheme in ("https", "wss")
    prefix = quote(parts.path.rstrip("/"), safe="/%", errors="replace")
    usual = 443 if secure else 80
    return Url(secure, host, usual if port is None else port, authority(host, port), prefix)


def authority(host: str, port: int | None) -> str:
    name = f"[{host}]" if ":" in host else host
    return name if port is None else f"{name}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_pin(text: str) -> bool:
    return re.fullmatch("sha256:[0-9a-fA-F]{64}", text) is not None


def pin_of(certificate: bytes) -> str:
    """`certificate` is in DER form."""
    import hashlib

    return f"sha256:{hashlib.sha256(certificate).hexdigest()}"


def split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]
