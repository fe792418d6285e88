"""A lasting CDP connection of the daemon's own, which carries the sessions of many targets."""

import itertools
import json
import re
from collections import deque
from typing import Any

import aiohttp

from simlease.drivers.web.devtools import DevToolsError

Json = dict[str, Any]

# With no filter, because a worker that a filter leaves out is paused all the same.
_AUTO_ATTACH = {"autoAttach": True, "waitForDebuggerOnStart": True, "flatten": True}
_USER_INFO = re.compile(r"(?<=://)[^/\s?#]*@")


class Connection:
    """A `session` of None is the browser itself. Every failure is a DevToolsError."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse[Any]) -> None:
        self._socket = socket
        self._numbers = itertools.count(1)
        self._unsent: deque[Json] = deque()

    def queue(self, session: str | None, method: str, **params: object) -> int:
        """Returns the command's id. It is sent by the next `flush` or `receive`."""
        command = {"id": (number := next(self._numbers)), "method": method, "params": params}
        self._unsent.append(command | ({"sessionId": session} if session else {}))
        return number

    async def flush(self) -> None:
        try:
            while self._unsent:
                await self._socket.send_json(self._unsent.popleft())
        except ConnectionError as error:
            raise DevToolsError("it closed the connection") from error

    async def receive(self) -> Json:
        return decode(await self.receive_text())

    async def receive_text(self) -> str:
        await self.flush()
        message = await self._socket.receive()
        if message.type is aiohttp.WSMsgType.TEXT:
            return str(message.data)
        if message.type is aiohttp.WSMsgType.ERROR:
            raise DevToolsError("it sent a message that is too large, or broken")
        raise DevToolsError("it closed the connection")


class AutoAttachingConnection(Connection):
    """Attaches to every page, frame and worker. A new one is paused until `resume`."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse[Any]) -> None:
        super().__init__(socket)
        self._unanswered: set[int] | None = set()
        self.queue(None, "Target.setAutoAttach", **_AUTO_ATTACH)

    def queue(self, session: str | None, method: str, **params: object) -> int:
        number = super().queue(session, method, **params)
        if self._unanswered is not None:
            self._unanswered.add(number)
        return number

    def resume(self, session: str) -> None:
        self.queue(session, "Target.setAutoAttach", **_AUTO_ATTACH)
        self.queue(session, "Runtime.runIfWaitingForDebugger")

    def completes_setup(self, message: Json) -> bool:
        """Call it with each message. True once, when the first targets have answered everything."""
        if self._unanswered is None:
            return False
        self._unanswered.discard(message.get("id", 0))
        self._unanswered = self._unanswered or None
        return self._unanswered is None


def decode(text: str) -> Json:
    # Not with msgspec, which refuses the half of a surrogate pair that a page's string may hold.
    message: Json = json.loads(text)
    return message


def page_text(text: str, chars: int) -> str:
    """Text that a page chose, cut short, as valid Unicode, and with no URL's user and password."""
    return _USER_INFO.sub("", text)[:chars].encode(errors="replace").decode()
