"""A daemon behind a URL, or a leader and its standby gateways behind several."""

from __future__ import annotations

import os
import socket
from collections.abc import Sequence

from simlease.client.endpoint import Address
from simlease.client.http import Exchange, proxy_refusal, timeout_after
from simlease.config.proxies import Attempt, Proxy, Routes
from simlease.config.urls import PIN_FIX, Url, authority, is_pin, parse_url, pin_of, split_list
from simlease.contract.errors import SimleaseError

_CONNECT_SECONDS = 10
_CONNECT_TO_ONE_OF_MANY_SECONDS = 2
"""Short, because a machine that is off never answers and would delay every command."""
_PROBE_SECONDS = 1


class RemoteEndpoint:
    is_local = is_socket = False

    def __init__(
        self,
        url: str,
        token: str | None,
        pin: str | None = None,
        *,
        plain_http: bool = False,
        ca_file: str | None = None,
    ) -> None:
        """`url` and `pin` may be lists, separated by commas.

        Without a pin, the certificates in `ca_file` are trusted besides the system's.
        """
        pins = [] if pin is None else split_list(pin.lower())
        if not all(map(is_pin, pins)):
            raise SimleaseError(
                "USAGE", "The pin (--pin or SIMLEASE_PIN) is malformed.", hint=PIN_FIX
            )
        urls = [_checked_url(text, bool(pins), plain_http) for text in split_list(url)]
        self.url = ",".join(map(str, urls))
        token = _checked_token(token, self.url)
        seconds = _CONNECT_SECONDS if len(urls) == 1 else _CONNECT_TO_ONE_OF_MANY_SECONDS
        self._addresses = [_UrlAddress(each, token, pins, seconds, ca_file) for each in urls]
        self.variables = {"SIMLEASE_URL": self.url, "SIMLEASE_TOKEN": token}
        if pins:
            self.variables["SIMLEASE_PIN"] = ",".join(pins)
        if any(each.is_exposed for each in urls):
            self.variables["SIMLEASE_PLAIN_HTTP"] = "1"

    @property
    def addresses(self) -> Sequence[Address]:
        return self._addresses

    def demote(self, address: Address) -> None:
        addresses = self._addresses  # Replaced whole, since other threads are reading it.
        if addresses[0] is address:
            self._addresses = [*addresses[1:], addresses[0]]

    def is_replaced(self, address: Address) -> bool:
        addresses = self._addresses
        if not any(each.is_ready() for each in addresses if each is not address):
            return False
        # Two URLs may lead to one gateway.
        return not any(each.is_ready() for each in addresses if each is address)

    def recover_daemon(self, *, even_if_stopped: bool) -> bool:
        return False

    def unreachable(self, cause: str) -> SimleaseError:
        return SimleaseError(
            "REMOTE_UNREACHABLE",
            f"Cannot reach {self.url}: {cause}.",
            hint="Check the URL and that its daemon is running, or pass --local.",
        )


class _UrlAddress:
    def __init__(
        self, url: Url, token: str, pins: Sequence[str], seconds: float, ca_file: str | None
    ) -> None:
        self._ca_file = ca_file
        self._url = url
        self._seconds = seconds
        self._pins = pins
        self._routes = Routes(url, os.environ)
        self.prefix = url.prefix
        self.headers = {"Host": url.authority, "Authorization": f"Bearer {token}"}

    def is_ready(self) -> bool:
        try:
            with Exchange(
                self.connect(_PROBE_SECONDS), timeout_after(_PROBE_SECONDS * 1000)
            ) as reply:
                reply.send_request(
                    "GET", f"{self.prefix}/v1/readyz", {"Host": self._url.authority}, b""
                )
                return reply.status == 200
        except (OSError, SimleaseError):
            return False

    def connect(self, seconds: float | None = None) -> socket.socket:
        failures: dict[Proxy | None, str] = {}
        refusal: SimleaseError | None = None
        is_slow = False
        for attempt in self._routes.attempts(seconds or self._seconds):
            if attempt.proxy in failures and not is_slow:
                continue
            try:
                connection = self._connect(attempt)
            except OSError as error:
                failures[attempt.proxy] = error.strerror or str(error)
                is_slow |= attempt.proxy is None and isinstance(error, TimeoutError)
            except SimleaseError as error:
                refusal, failures[attempt.proxy] = error, f"HTTP {error.details['proxyStatus']}"
            else:
                self._routes.worked(attempt)
                return connection
        # If a direct connection has worked before, report an outage and not the proxy's refusal.
        if refusal and not self._routes.has_worked_directly:
            refusal.message += f" A direct connection failed too: {failures[None]}."
            raise refusal
        raise ConnectionError(self._routes.explain(failures))

    def _connect(self, attempt: Attempt) -> socket.socket:
        peer = attempt.proxy or self._url
        connection = socket.create_connection((peer.host, peer.port), attempt.seconds)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not self._url.secure:
            return connection
        with connection:
            if attempt.proxy:
                self._open_tunnel(connection, attempt.proxy, attempt.seconds)
            return self._secure(connection)

    def _open_tunnel(self, connection: socket.socket, proxy: Proxy, seconds: float) -> None:
        reply = Exchange(connection, timeout_after(seconds * 1000))
        reply.open_tunnel(authority(self._url.host, self._url.port), proxy.headers)
        if not 200 <= reply.status < 300:
            raise proxy_refusal(reply, str(proxy)) or ConnectionError(f"HTTP {reply.status}")
        connection.settimeout(seconds)

    def _secure(self, connection: socket.socket) -> socket.socket:
        import ssl

        if self._pins:  # The pin replaces the checks of the name, the dates and the issuer.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        else:
            context = ssl.create_default_context()
            if self._ca_file:
                context.load_verify_locations(self._ca_file)
        try:
            secured = context.wrap_socket(connection, server_hostname=self._url.host)
        except ssl.SSLCertVerificationError as error:
            raise ConnectionError(
                f"its certificate is not trusted ({error.verify_message.rstrip('.')}); if the "
                "daemon made it, set SIMLEASE_PIN as `token create` shows"
            ) from None
        if self._pins and pin_of(secured.getpeercert(True) or b"") not in self._pins:
            secured.close()
            raise ConnectionError("its certificate is not the one that was pinned")
        return secured


def _checked_url(text: str, pinned: bool, plain_http: bool) -> Url:
    try:
        url = parse_url(text)
    except ValueError as fault:
        raise _bad_url(str(fault)) from None
    if pinned and not url.secure:
        raise _bad_url("a pin needs https", "Use https, or leave out --pin and SIMLEASE_PIN.")
    if url.is_exposed and not plain_http:
        raise _bad_url(
            "http would send the token in the clear",
            "Use https. On a network that you trust, pass --plain-http or set "
            "SIMLEASE_PLAIN_HTTP=1.",
        )
    return url


def _checked_token(token: str | None, url: str) -> str:
    token = (token or "").strip()
    if token and token.isascii() and token.isprintable():
        return token
    raise SimleaseError(
        "UNAUTHENTICATED",
        "The token has characters that no token has." if token else f"{url} needs a token.",
        hint="Pass --token or set SIMLEASE_TOKEN. "
        "`simlease token create --role agent` makes one on the daemon's machine.",
    )


def _bad_url(
    why: str, hint: str = "Write it as https://HOST:PORT or http://127.0.0.1:PORT."
) -> SimleaseError:
    # The URL is not repeated, because it may hold a password.
    message = f"The daemon's URL (--url or SIMLEASE_URL) cannot be used: {why}."
    return SimleaseError("USAGE", message, hint=hint)
