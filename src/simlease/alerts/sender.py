"""Makes one try at an alert over HTTP, and says in words why it failed.

No exception's own text is passed on, because aiohttp's have the URL in them.
"""

import asyncio
import concurrent.futures
import contextlib
import os
import re
import socket
import threading
from collections.abc import Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Protocol

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from simlease.alerts.formats import Message
from simlease.alerts.outbox import Failure
from simlease.config.alerts import server_of
from simlease.config.proxies import Attempt, Proxy, Routes
from simlease.contract.alerts import Destination
from simlease.system.clocks import wall_ms

TRY_SECONDS = 10

_CONNECT_SECONDS = 4
_REPLY_BYTES = 64
_REPLY_SECONDS = 1
_TRY_AGAIN_STATUSES = (408, 425, 429)
_CHECK_RECEIVER = "Check that the receiver runs, and that the destination's url is right."


class Sender(Protocol):
    async def send(self, message: Message) -> int | Failure:
        """The HTTP status if it was delivered."""

    async def close(self) -> None: ...


OpenSender = Callable[[Destination], Sender]


class HttpSender:
    """For one destination. It shares no connection and no thread with another."""

    def __init__(self, destination: Destination, seconds: float = TRY_SECONDS) -> None:
        self._destination = destination
        self._seconds = seconds
        self._routes = Routes(server_of(destination.url), os.environ)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(resolver=_OwnThreadResolver()),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        )

    async def close(self) -> None:
        await self._session.close()

    async def send(self, message: Message) -> int | Failure:
        try:
            async with asyncio.timeout(self._seconds):
                response = await self._post_by_any_route(message)
        except TimeoutError:
            return Failure(f"it did not answer within {self._seconds:g} s", _CHECK_RECEIVER)
        except (aiohttp.InvalidURL, ValueError):
            return Failure("its url cannot be used", "Correct the destination's url.")
        except aiohttp.ClientResponseError:
            return Failure("its answer is not HTTP", _CHECK_RECEIVER)
        except (aiohttp.ClientError, OSError):
            return Failure("it hung up without an answer", _CHECK_RECEIVER)
        if isinstance(response, Failure):
            return response
        async with response:
            if 200 <= response.status < 300:
                return response.status
            return _answered(response.status, await self._error_code(response), response.headers)

    async def _post_by_any_route(self, message: Message) -> aiohttp.ClientResponse | Failure:
        failures: dict[Proxy | None, Failure] = {}
        for attempt in self._routes.attempts(_CONNECT_SECONDS):
            try:
                response = await self._post(message, attempt)
            except (
                aiohttp.ClientConnectorError,
                aiohttp.ClientHttpProxyError,
                aiohttp.ConnectionTimeoutError,
            ) as error:
                failures[attempt.proxy] = _not_connected(error)
            else:
                self._routes.worked(attempt)
                return response
        causes = {proxy: each.cause for proxy, each in failures.items()}
        fixes = dict.fromkeys(each.fix for each in failures.values())
        return Failure(self._routes.explain(causes), " ".join(fixes))

    async def _post(self, message: Message, attempt: Attempt) -> aiohttp.ClientResponse:
        proxy = attempt.proxy
        # With one route, a slow look-up or handshake may have all of the try's time.
        connect = attempt.seconds if self._routes.proxy else None
        return await self._session.post(
            URL(self._destination.url, encoded=True),  # Requoting would spoil a signed query.
            data=message.body,
            headers=message.headers,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(connect=connect),
            proxy=proxy.url if proxy else None,
            proxy_headers=proxy.headers if proxy else None,
        )

    async def _error_code(self, response: aiohttp.ClientResponse) -> str | None:
        """A body such as Slack's `channel_is_archived`. Any other could repeat the URL."""
        # For a broken body, aiohttp also raises its parser's own errors and RuntimeError.
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_REPLY_SECONDS):
                text = (await response.content.read(_REPLY_BYTES)).decode("latin-1").strip()
            secrets = f"{self._destination.url} {self._destination.secret}"
            if re.fullmatch("[a-z_]{1,40}", text) and text not in secrets:
                return text
        return None


class _OwnThreadResolver(AbstractResolver):
    """The event loop has few threads for look-ups, and a dead name server could occupy them all.

    aiohttp runs one look-up at a time for a name, so this has at most one thread for each.
    """

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = concurrent.futures.Future[list[Any]]()
        found.set_running_or_notify_cancel()

        def look_up() -> None:
            try:
                found.set_result(socket.getaddrinfo(host, port, family, socket.SOCK_STREAM))
            except Exception as error:
                found.set_exception(error)

        try:
            threading.Thread(target=look_up, daemon=True).start()
        except RuntimeError as error:
            raise OSError("no thread could be started") from error
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(hostname=host, host=ip, port=port, family=kind, proto=proto, flags=flags)
            for kind, _, proto, _, (ip, *_) in await asyncio.wrap_future(found)
        ]

    async def close(self) -> None:
        pass


def _not_connected(error: aiohttp.ClientError) -> Failure:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Failure(f"it answered HTTP {error.status}", "Check the proxy and its password.")
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "").partition(",")[0]
        fix = "Renew it, or start the daemon with its authority in SSL_CERT_FILE."
        return Failure(f"its certificate is not trusted ({why})", fix)
    if isinstance(error, aiohttp.ClientSSLError):
        return Failure("the TLS handshake failed", "Check that the url's port speaks https.")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return Failure("its host's name was not found", "Check the url, and this machine's DNS.")
    if isinstance(error, aiohttp.ClientConnectorError):
        number = error.errno or 0  # It is negative if a proxy's name was not found.
        why = os.strerror(number) if number > 0 else "no address took the connection"
        return Failure(f"cannot connect: {why}", _CHECK_RECEIVER)
    return Failure("cannot connect: it did not answer in time", _CHECK_RECEIVER)


def _answered(status: int, code: str | None, headers: Mapping[str, str]) -> Failure:
    cause = f"it answered HTTP {status}" + (f" ({code})" if code else "")
    if 300 <= status < 400:
        cause, fix = f"{cause}, a redirect, which is never followed", "Set url to the final URL."
    elif status in (401, 403):
        fix = "Check the destination's secret, and any token in its url."
    elif status in (404, 410):
        fix = "Check the destination's url. The webhook may have been deleted."
    elif status == 429:
        fix = "List fewer events for it, or raise the receiver's rate limit."
    elif status in (400, 415, 422):
        fix = "Check that the destination's format is the one that the receiver reads."
    else:
        fix = "The receiver's own log should say why."
    is_refusal = status < 500 and status not in _TRY_AGAIN_STATUSES
    return Failure(cause, fix, is_refusal, _retry_after_ms(headers))


def _retry_after_ms(headers: Mapping[str, str]) -> int:
    """Retry-After is seconds or a date. A date counts from the reply's own, if it has one."""
    text = headers.get("Retry-After", "").strip()
    if re.fullmatch("[0-9]{1,18}", text):
        return int(text) * 1000
    then, now = _date_ms(text), _date_ms(headers.get("Date", "")) or wall_ms()
    return max(then - now, 0)


def _date_ms(text: str) -> int:
    with contextlib.suppress(ValueError, OverflowError):
        if date := parsedate_tz(text):
            return mktime_tz(date) * 1000
    return 0
