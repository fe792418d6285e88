"""Serves one client's WebSocket: waits for the browser, copies messages, and says why it ends."""

import asyncio
import contextlib
import re
import time
from collections.abc import Mapping

import msgspec
from aiohttp import web
from wsproto.events import TextMessage

from simlease.cdp.browser import BrowserSocket, open_socket
from simlease.cdp.client_socket import ClientSocket
from simlease.cdp.session import Session, Sessions, Terms
from simlease.contract.errors import SimleaseError, presentable
from simlease.system.tasks import first_of

_REPLY = re.compile(r'\{"id":(\d{1,18})\b')
_SERVER_ERROR = -32000
_TRACKED_COMMANDS = 1000
_FIRST_COMMAND_SECONDS = 1
_LAST_WORDS_SECONDS = 2


class _Command(msgspec.Struct, rename="camel", omit_defaults=True):
    id: int
    session_id: str | None = None


_decode_command = msgspec.json.Decoder(_Command).decode


async def serve_socket(
    request: web.Request,
    sessions: Sessions,
    terms: Terms,
    page: str | None,
    headers: Mapping[str, str],
) -> web.StreamResponse:
    """The handshake comes before the grant, since many clients give it only a few seconds."""
    client = ClientSocket(request, headers)
    try:
        await client.open()
    except ConnectionError:
        return web.Response()
    with sessions.delaying_stop():
        await _serve(client, sessions, terms, page)
    await client.wait_closed()
    return client.response


async def _serve(client: ClientSocket, sessions: Sessions, terms: Terms, page: str | None) -> None:
    relay, error = _Relay(client), None
    try:
        try:
            with sessions.join(terms, relay.is_open) as session:
                await relay.run(session, page)
        except ConnectionError:
            pass
        except Exception as failure:
            await relay.refuse_commands(error := presentable(failure))
    except asyncio.CancelledError:
        # Unless the client has hung up, and then nothing is sent.
        ended = SimleaseError("UNAUTHENTICATED", "The token was revoked, or it has expired.")
        client.start_closing(error or ended)
        raise
    client.start_closing(error)


class _Relay:
    def __init__(self, client: ClientSocket) -> None:
        self._client = client
        self._unanswered: dict[int, _Command] = {}
        self._has_read = False
        self._has_failed = False

    def is_open(self) -> bool:
        return not (self._client.has_left or self._has_failed)

    async def run(self, session: Session, page: str | None) -> None:
        """Returns when the client has left. Any other end raises."""
        watching = self._client.watch(session.terms.ttl_ms)
        try:
            await first_of(session.ended.wait(), self._carry(session, page), watching)
        finally:
            for number in self._unanswered:
                session.unanswered.pop((self, number), None)
        if session.error:
            raise session.error

    async def refuse_commands(self, error: SimleaseError) -> None:
        """Most clients show the error of a command, and not the reason for a close."""
        client = self._client
        with contextlib.suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(_FIRST_COMMAND_SECONDS):
                while (client.has_unread or not self._has_read) and (
                    piece := await client.receive()
                ):
                    self._note(piece)
        refusal = {"code": _SERVER_ERROR, "message": f"simlease: {error.code}: {error}"}
        with contextlib.suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(_LAST_WORDS_SECONDS):
                for command in () if client.is_mid_message else self._unanswered.values():
                    reply = msgspec.to_builtins(command) | {"error": refusal}
                    await client.send(TextMessage(msgspec.json.encode(reply).decode()))

    async def _carry(self, session: Session, page: str | None) -> None:
        await first_of(self._client.until_gone(), session.granted.wait())
        if not session.granted.is_set():
            return
        session.use()
        try:
            async with open_socket(session.lease, page) as browser:
                await first_of(
                    self._to_browser(session, browser), self._to_client(session, browser)
                )
        except SimleaseError:
            self._has_failed = True
            # The end of a lease closes its connections, perhaps before its notice arrives.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LAST_WORDS_SECONDS):
                    await session.lease.check()
            raise

    async def _to_browser(self, session: Session, browser: BrowserSocket) -> None:
        while piece := await self._client.receive():
            session.use()
            if command := self._note(piece):
                session.unanswered[self, command.id] = time.monotonic()
            await browser.send(piece)

    async def _to_client(self, session: Session, browser: BrowserSocket) -> None:
        while True:
            piece = await browser.receive()
            if not self._client.is_mid_message and (reply := _REPLY.match(piece.data)):
                session.use()
                self._unanswered.pop(int(reply[1]), None)
                session.unanswered.pop((self, int(reply[1])), None)
            await self._client.send(piece)

    def _note(self, piece: TextMessage) -> _Command | None:
        """Remember a command until it is answered, if it came in one piece."""
        self._has_read = True
        if not piece.message_finished or len(self._unanswered) >= _TRACKED_COMMANDS:
            return None
        try:
            command = _decode_command(piece.data)
        except (msgspec.DecodeError, RecursionError):
            return None
        self._unanswered[command.id] = command
        return command
