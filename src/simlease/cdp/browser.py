"""What an endpoint needs of a lease, and its HTTP and WebSocket calls to a browser."""

import asyncio
import contextlib
import json
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

import httptools
from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import ProtocolError

from simlease.contract.errors import SimleaseError

FIRST_PAGE = "first"
"""Stands for a page's id before there is a browser."""

_HOST = "127.0.0.1"
_REPLY_BYTES = 16 << 20
_REPLY_SECONDS = 90
"""More than the default TTL, for which a tunnel waits through an outage."""


class Connection(NamedTuple):
    """To a browser's debugging port. `read` returns nothing at the end."""

    read: Callable[[], Awaitable[bytes]]
    write: Callable[[bytes], Awaitable[None]]


class BrowserLease(Protocol):
    """One request for a browser. Any call but `close` may be cancelled."""

    async def acquire(self) -> None: ...

    async def keep(self) -> None:
        """Renew the lease, and raise once it is lost."""

    async def check(self) -> None:
        """Raise if the lease has ended."""

    async def is_wanted(self) -> bool:
        """Whether another request may be waiting for this browser."""

    def connect(self) -> contextlib.AbstractAsyncContextManager[Connection]: ...

    async def close(self) -> None:
        """Cancel the request or release the lease. It does not raise."""


class Reply(NamedTuple):
    status: int
    body: bytes


def is_anyone_waiting(status: dict[str, Any], platform: str) -> bool:
    """Whether more requests wait than there are browsers on their way.

    An agent's token sees only the number of others' requests, so those count whatever they ask for.
    """
    seen = [row.get("members") or [row["spec"]] for row in status["waiting"]]
    unseen: int = status["queueDepth"] - len(seen)
    waiting = unseen + sum(want["platform"] == platform for wants in seen for want in wants)
    coming = sum(
        device["spec"]["platform"] == platform
        and device["state"] != "leased"
        and device.get("step") in ("create", "start", "reset")
        for device in status["devices"]
    )
    return waiting > coming


def browser_gone() -> SimleaseError:
    return SimleaseError("STREAM_CLOSED", "The connection to the browser was closed.")


async def fetch(lease: BrowserLease, target: str, method: str = "GET") -> Reply:
    reader = _ReplyReader()
    parser = httptools.HttpResponseParser(reader)
    try:
        async with asyncio.timeout(_REPLY_SECONDS), lease.connect() as connection:
            await connection.write(f"{method} {target} HTTP/1.1\r\nHost: {_HOST}\r\n\r\n".encode())
            while not reader.is_whole:
                if not (data := await connection.read()):
                    raise browser_gone()
                parser.feed_data(data)
    except (TimeoutError, httptools.HttpParserError, httptools.HttpParserUpgrade):
        raise _not_a_browser() from None
    return Reply(parser.get_status_code(), bytes(reader.body))


async def pages(lease: BrowserLease) -> list[dict[str, Any]]:
    targets = await _fetch_json(lease, "/json/list")
    try:
        return [target for target in targets if target["type"] == "page"]
    except (KeyError, TypeError):
        raise _not_a_browser() from None


@contextlib.asynccontextmanager
async def open_socket(lease: BrowserLease, page: str | None) -> AsyncIterator["BrowserSocket"]:
    """To the page with this id, or else to the browser as a whole."""
    try:
        if page is None:
            target = await _fetch_json(lease, "/json/version")
        elif page == FIRST_PAGE:
            target = (await pages(lease) or [await _fetch_json(lease, "/json/new", "PUT")])[0]
        else:
            target = {"webSocketDebuggerUrl": f"/devtools/page/{page}"}
        path = urlsplit(target["webSocketDebuggerUrl"]).path
    except (KeyError, TypeError, ValueError, AttributeError):
        raise _not_a_browser() from None
    async with lease.connect() as connection:
        socket = BrowserSocket(connection)
        await socket.open(path)
        yield socket


class BrowserSocket:
    """Messages pass in the pieces in which they arrive, so a large one takes no memory."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._websocket = WSConnection(ConnectionType.CLIENT)
        self._events: deque[events.Event] = deque()

    async def open(self, path: str) -> None:
        try:
            async with asyncio.timeout(_REPLY_SECONDS):
                await self.send(events.Request(_HOST, path))
                answer = await self._next_event()
        except TimeoutError:
            raise _not_a_browser() from None
        if not isinstance(answer, events.AcceptConnection):
            raise SimleaseError(
                "UNKNOWN_REQUEST",
                "The browser has no such target.",
                hint="A page's id lasts only as long as its lease.",
            )

    async def send(self, event: events.Event) -> None:
        try:
            data = self._websocket.send(event)
        except ProtocolError:
            return  # The browser has closed, which `receive` reports after its last messages.
        await self._connection.write(data)

    async def receive(self) -> events.TextMessage:
        while not isinstance(event := await self._next_event(), events.TextMessage):
            if isinstance(event, events.CloseConnection):
                raise SimleaseError("FORBIDDEN", event.reason) if event.reason else browser_gone()
        return event

    async def _next_event(self) -> events.Event:
        while not self._events:
            if not (data := await self._connection.read()):
                raise browser_gone()
            try:
                self._websocket.receive_data(data)
                self._events.extend(self._websocket.events())
            except ProtocolError:
                raise _not_a_browser() from None
        return self._events.popleft()


class _ReplyReader:
    def __init__(self) -> None:
        self.body = bytearray()
        self.is_whole = False

    def on_body(self, data: bytes) -> None:
        self.body += data
        if len(self.body) > _REPLY_BYTES:
            raise _not_a_browser()

    def on_message_complete(self) -> None:
        self.is_whole = True


async def _fetch_json(lease: BrowserLease, target: str, method: str = "GET") -> Any:
    try:
        return json.loads((await fetch(lease, target, method)).body)
    except (ValueError, RecursionError):
        raise _not_a_browser() from None


def _not_a_browser() -> SimleaseError:
    return SimleaseError(
        "TOOL_FAILED",
        "The device does not answer as a browser's debugging port does.",
        hint="Ask for the platform web.",
    )
