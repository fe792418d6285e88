"""The worker's end: keeps one link to one of its gateways, for as long as it runs."""

import asyncio
import contextlib
import errno
import functools
import logging
import os
import platform
import random
import socket
from collections.abc import Sequence
from urllib.parse import quote

import aiohttp
import msgspec

from simlease.config.proxies import Proxy, Routes, redirect_target
from simlease.config.urls import parse_url
from simlease.contract import fleet
from simlease.contract.errors import SimleaseError
from simlease.system.backoff import ExponentialDelay
from simlease.system.clocks import elapsed_ms
from simlease.system.ids import new_id
from simlease.uplink.calls import answer_call
from simlease.uplink.frames import MAX_MESSAGE_BYTES
from simlease.uplink.link import Link

_log = logging.getLogger(__name__)

_CONNECT_SECONDS = 5
_LONGEST_CONNECT_SECONDS = 30
_FIRST_BACKOFF_SECONDS = 0.05
# A gateway that is restarting or failing over is back within a minute, so retry fast then.
_FAST_RETRY_MS = 60_000
_FAST_BACKOFF_SECONDS = 0.8
_MAX_BACKOFF_SECONDS = 10
_STABLE_LINK_MS = 2_000
_LOCAL_NETWORK_PRIVACY = (
    "cannot connect: No route to host (errno 65); from macOS 15, that is also the answer to a "
    "background service that may not use the local network, even if Terminal can; allow Python in "
    "System Settings > Privacy & Security > Local Network, or run `simlease daemon uninstall` and "
    "start the daemon from Terminal"
)


class _Pinned(aiohttp.Fingerprint):
    """Trusts a certificate with any of these digests, and no other."""

    def __init__(self, pins: Sequence[str]) -> None:
        self._digests = [bytes.fromhex(pin.removeprefix("sha256:")) for pin in pins]
        super().__init__(self._digests[0])

    def check(self, transport: asyncio.Transport) -> None:
        try:
            super().check(transport)
        except aiohttp.ServerFingerprintMismatch as mismatch:
            if mismatch.got not in self._digests:
                raise


class _Refused(Exception):
    pass


class Dialler:
    def __init__(
        self,
        worker: fleet.UplinkWorker,
        urls: Sequence[str],
        pins: Sequence[str],
        token: str,
        label: str,
    ) -> None:
        self._worker = worker
        self._urls = urls
        self._routes = {url: Routes(parse_url(url, websocket=True), os.environ) for url in urls}
        self._tls = _Pinned(pins) if pins else True
        self._headers = {
            "Authorization": f"Bearer {token}",
            fleet.KEY_HEADER: worker.key,
            fleet.INSTANCE_HEADER: new_id("run"),
            fleet.LABEL_HEADER: quote(label),
        }
        self._epochs: dict[str, int] = {}
        self._last_logged: dict[str, str] = {}

    async def run(self) -> None:
        delay = ExponentialDelay(_FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS, jitter=random.random)
        lost_at = elapsed_ms()
        timeout = aiohttp.ClientTimeout(total=None)
        async with aiohttp.ClientSession(timeout=timeout, middlewares=[_no_redirects]) as session:
            while True:
                for url in self._urls:
                    seconds = _connect_seconds(elapsed_ms() - lost_at)
                    if await self._run_link(session, url, seconds) >= _STABLE_LINK_MS:
                        delay.reset()
                        lost_at = elapsed_ms()
                fast = elapsed_ms() - lost_at < _FAST_RETRY_MS
                delay.longest = _FAST_BACKOFF_SECONDS if fast else _MAX_BACKOFF_SECONDS
                await asyncio.sleep(delay.next())

    async def _run_link(self, session: aiohttp.ClientSession, url: str, seconds: float) -> int:
        """Returns how long the link lasted."""
        lasted = 0
        try:
            ws = await self._connect(session, url, seconds)
            try:
                welcome = await self._read_welcome(ws, seconds)
                _log.info("linked to the gateway at %s", url)
                self._last_logged.clear()
                began = elapsed_ms()
                why = await self._serve(ws, welcome)
                lasted = elapsed_ms() - began
            finally:
                await disconnect(ws)
        except (aiohttp.ClientError, OSError, _Refused, SimleaseError) as error:
            why = _explain(error)
        self._worker.disconnected(f"{url}: {why}")
        if self._last_logged.get(url) != why:
            self._last_logged[url] = why
            _log.info("no link to the gateway at %s: %s", url, why)
        return lasted

    async def _connect(
        self, session: aiohttp.ClientSession, url: str, seconds: float
    ) -> aiohttp.ClientWebSocketResponse:
        routes = self._routes[url]
        failures: dict[Proxy | None, str] = {}
        for attempt in routes.attempts(seconds):
            proxy = attempt.proxy
            try:
                async with asyncio.timeout(attempt.seconds):
                    ws = await session.ws_connect(
                        url.rstrip("/") + fleet.UPLINK_PATH,
                        headers=self._headers,
                        ssl=self._tls,
                        max_msg_size=MAX_MESSAGE_BYTES,
                        autoping=False,
                        proxy=proxy.url if proxy else None,
                        proxy_headers=proxy.headers if proxy else None,
                    )
            except (aiohttp.WSServerHandshakeError, _Refused):
                routes.worked(attempt)  # The URL's server has answered, so no other route is tried.
                raise
            except (aiohttp.ClientError, OSError) as error:
                failures[proxy] = _explain(error)
            else:
                routes.worked(attempt)
                return ws
        raise _Refused(routes.explain(failures))

    async def _read_welcome(
        self, ws: aiohttp.ClientWebSocketResponse, seconds: float
    ) -> fleet.Welcome:
        async with asyncio.timeout(seconds):
            message = await ws.receive()
        try:
            welcome = msgspec.json.decode(message.data, type=fleet.Welcome)
        except (msgspec.DecodeError, TypeError, UnicodeError, RecursionError):
            raise _Refused("it did not answer as a gateway does") from None
        if welcome.refusal is not None:
            raise _Refused(welcome.refusal)
        if welcome.epoch < self._epochs.get(welcome.gateway_id, 0):
            raise _Refused(f"it is at epoch {welcome.epoch}, and a later one has replaced it")
        self._epochs[welcome.gateway_id] = welcome.epoch
        return welcome

    async def _serve(self, ws: aiohttp.ClientWebSocketResponse, welcome: fleet.Welcome) -> str:
        link = Link(ws)

        def send(report: fleet.Report) -> None:
            link.post_report(msgspec.json.encode(report))

        async with self._worker.connected(welcome, send) as methods:
            return await link.run(serve=functools.partial(answer_call, methods))


def _connect_seconds(outage_ms: int) -> float:
    """The wait is short at first, so that a failover is quick, and grows with the outage.

    An overloaded gateway answers in turn. If its queue were longer than the wait, every worker
    would hang up before its turn and join the queue again, and none would get in.
    """
    return min(max(outage_ms / 3000, _CONNECT_SECONDS), _LONGEST_CONNECT_SECONDS)


async def _no_redirects(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp would follow a redirect, and send the worker's key to wherever it leads."""
    response = await send(request)
    if 300 <= response.status < 400:
        response.close()
        target = redirect_target(response.headers.get("Location", ""))
        raise _Refused(
            f"it answered HTTP {response.status}, a redirect to {target}, which a worker never "
            "follows; join with the gateway's final URL"
        )
    return response


async def disconnect(ws: aiohttp.ClientWebSocketResponse) -> None:
    """Close with no closing handshake, which a dead link would never answer."""
    if (tcp := ws.get_extra_info("socket")) is not None:
        with contextlib.suppress(OSError), socket.fromfd(tcp.fileno(), tcp.family, tcp.type) as own:
            own.shutdown(socket.SHUT_RDWR)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(1):
            await ws.close()


def _explain(error: Exception) -> str:
    """A handshake error's own text is never used, because it would show the request's headers."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        fix = "; check the user and password in its URL" if error.status in (401, 407) else ""
        return f"it answered HTTP {error.status}{fix}"
    if isinstance(error, aiohttp.WSServerHandshakeError):
        if error.status in (401, 403, 407) and "X-Simlease-Version" not in (error.headers or {}):
            return f"a proxy or another server at that URL answered HTTP {error.status}"
        return {
            401: "its token is unknown or revoked; run `simlease join` with a new one",
            403: "its token is not a worker token; make one with `token create --role worker`",
            404: "that is not a simlease gateway",
            503: "it is not serving now",
        }.get(error.status, f"it answered HTTP {error.status}")
    if isinstance(error, aiohttp.ClientResponseError):
        return "its answer is not HTTP"
    if isinstance(error, aiohttp.ServerFingerprintMismatch):
        return "its certificate is not the one that was pinned"
    # aiohttp's own text for these has the repr of its TLS settings.
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", error.certificate_error)
        return f"its certificate is not trusted ({why}); if the gateway made it, join with --pin"
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        if cause.errno == errno.EHOSTUNREACH and platform.system() == "Darwin":
            return _LOCAL_NETWORK_PRIVACY
        refused = isinstance(cause, ConnectionError) and cause.errno
        return (
            f"cannot connect: {os.strerror(refused) if refused else cause.strerror or 'it hung up'}"
        )
    return "it did not answer in time" if isinstance(error, TimeoutError) else str(error)
