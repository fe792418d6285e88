"""Decides whether and when a client or a worker goes through a CONNECT proxy."""

import binascii
import ipaddress
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from simlease.config.urls import Url, authority, is_loopback

_VARIABLES = ("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY")
_FIRST_DIRECT_SECONDS = 2


class Proxy:
    """Its text names the variable and the address, and never the credentials."""

    def __init__(self, variable: str, text: str) -> None:
        """Raises ValueError, whose text may hold the credentials."""
        parts = urlsplit(text if "://" in text else f"http://{text}")
        if parts.scheme != "http" or not parts.hostname or "@" in "".join(parts[2:]):
            raise ValueError
        self.variable = variable
        self.host, self.port = parts.hostname.encode("idna").decode(), parts.port or 80
        self.url = f"http://{authority(self.host, self.port)}"
        self.headers: dict[str, str] = {}
        if parts.username is not None:
            pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            encoded = binascii.b2a_base64(pair, newline=False).decode()
            self.headers["Proxy-Authorization"] = f"Basic {encoded}"

    def __str__(self) -> str:
        return f"the proxy {self.url} ({self.variable})"


class Attempt(NamedTuple):
    proxy: Proxy | None
    seconds: float


class Routes:
    """Reaches one URL directly or through a proxy, trying first whichever worked last.

    It starts with the direct route, so that a broken proxy costs nothing where none is needed.
    """

    def __init__(self, url: Url, env: Mapping[str, str]) -> None:
        self.proxy: Proxy | None = None
        self.has_worked_directly = False
        self._prefers_proxy = False
        self._unusable: list[str] = []
        variable = next((name for name in _VARIABLES if env.get(name, "").strip()), None)
        # Plain HTTP stays direct, because the proxy could read the token.
        if variable is None or not url.secure or is_loopback(url.host):
            return
        exempt = (env.get("no_proxy") or env.get("NO_PROXY") or "").lower()
        if any(_matches(entry, url) for entry in exempt.replace(",", " ").split()):
            return
        try:
            self.proxy = Proxy(variable, env[variable].strip())
        except ValueError:
            self._unusable = [f"{variable} is not of the form http://[USER:PASSWORD@]HOST:PORT"]

    def attempts(self, seconds: float) -> Iterator[Attempt]:
        direct, proxied = Attempt(None, seconds), Attempt(self.proxy, seconds)
        if self.proxy and self._prefers_proxy:
            yield from (proxied, direct)
        elif self.proxy and self.has_worked_directly:
            yield from (direct, Attempt(self.proxy, min(seconds, _FIRST_DIRECT_SECONDS)))
        elif self.proxy and seconds > _FIRST_DIRECT_SECONDS:
            # A firewall may drop packets, so the first try is short. A slow link gets a second.
            yield from (Attempt(None, _FIRST_DIRECT_SECONDS), proxied, direct)
        else:
            yield from (direct, proxied) if self.proxy else (direct,)

    def worked(self, attempt: Attempt) -> None:
        self._prefers_proxy = attempt.proxy is not None
        self.has_worked_directly |= attempt.proxy is None

    def explain(self, failures: Mapping[Proxy | None, str]) -> str:
        causes = [f"through {proxy}: {why}" if proxy else why for proxy, why in failures.items()]
        return "; ".join([*causes, *self._unusable])


def redirect_target(location: str) -> str:
    """A Location header that is safe to print: with no credentials, query or control characters."""
    shown = location.partition("?")[0].partition("#")[0]
    start, slashes, rest = shown.partition("//")
    host, slash, path = rest.partition("/")
    shown = f"{start}{slashes}{host.rpartition('@')[2]}{slash}{path}"
    return "".join(filter(str.isprintable, shown))[:200] or "no Location"


def _matches(entry: str, url: Url) -> bool:
    """Whether one entry of NO_PROXY covers the URL."""
    entry = entry.removesuffix(f":{url.port}") if entry.count(":") == 1 or "]" in entry else entry
    with suppress(ValueError):
        network = ipaddress.ip_network(entry.strip("[]"), strict=False)
        return ipaddress.ip_address(url.host) in network
    return entry == "*" or f".{url.host.rstrip('.')}".endswith(f".{entry.lstrip('*').strip('.')}")
