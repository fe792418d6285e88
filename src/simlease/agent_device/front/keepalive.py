"""Keeps a proxy from timing out a slow call, by sending blank lines until the reply is ready.

The CLI skips blank lines in a stream, JSON may start with them, and the CLI detects a failure by
the body and not by the status. So a slow call is answered with 200 whatever its outcome.
"""

import asyncio
import contextlib

from aiohttp import web

from simlease.agent_device.front.rpc import Json, encode
from simlease.api.replies import UNBUFFERED, abort_reply
from simlease.system.tasks import Tasks

NDJSON = "application/x-ndjson"
JSON = "application/json"

_INTERVAL_SECONDS = 5


def last_line(envelope: Json) -> bytes:
    return encode({"type": "response", "response": envelope}) + b"\n"


class KeptAliveReply:
    """The reply to one request, in JSON or in lines of JSON. `close` it when the handler ends."""

    def __init__(self, request: web.Request, tasks: Tasks) -> None:
        self.streamed = False
        """Whether it is lines of JSON. This may be changed until the reply has started."""
        self.status = 200
        self.mid_line = False
        """Part of a JSON value has been sent, so nothing but the rest of it may follow."""
        self._request = request
        self._tasks = tasks
        self._response: web.StreamResponse | None = None
        self._writing = asyncio.Lock()
        # A timer and not a task, since nearly every call is over before it is due.
        self._pending: asyncio.TimerHandle | asyncio.Task[None] | None = None

    @property
    def started(self) -> bool:
        """Its status and content type have been sent."""
        return self._response is not None

    def keep_alive(self) -> None:
        def start() -> None:
            self._pending = self._tasks.start(self._send_blank_lines())

        self._pending = asyncio.get_running_loop().call_later(_INTERVAL_SECONDS, start)

    def close(self) -> None:
        if self._pending is not None:
            self._pending.cancel()

    async def write(self, data: bytes | bytearray) -> None:
        async with self._writing:
            self.mid_line = not (self.streamed and data.endswith(b"\n"))
            await self._write(data)

    async def end(self, data: bytes | bytearray) -> web.StreamResponse:
        """`data` is the rest of the body. If it is all of it, the reply takes one write."""
        if self._response is None:
            self.close()
            return web.Response(body=data, status=self.status, headers=self._headers())
        async with self._writing:
            self.close()
        with contextlib.suppress(ConnectionError):
            await self._response.write_eof(bytes(data))
        return self._response

    async def end_with(self, value: Json, status: int = 200) -> web.StreamResponse:
        """`value` is the whole answer, which in a stream follows any lines of progress."""
        if self.mid_line:
            return self.abort()
        if not self.started:
            self.status, self.streamed = status, False
        return await self.end(last_line(value) if self.streamed else encode(value))

    def abort(self) -> web.StreamResponse:
        """For a reply that has started and cannot be finished."""
        assert self._response is not None
        abort_reply(self._request)
        return self._response

    def _headers(self) -> dict[str, str]:
        if self.streamed:
            return {"Content-Type": NDJSON, **UNBUFFERED}
        return {"Content-Type": JSON, **(UNBUFFERED if self.started else {})}

    async def _write(self, data: bytes | bytearray) -> None:
        if self._response is None:
            self._response = web.StreamResponse(status=self.status)
            self._response.headers.update(self._headers())
            await self._response.prepare(self._request)
        await self._response.write(data)

    async def _send_blank_lines(self) -> None:
        with contextlib.suppress(OSError):  # The caller has hung up.
            while True:
                async with self._writing:
                    # A proxy may stop passing on a request's body once the reply has started.
                    if self._request.content.is_eof() and not self.mid_line:
                        await self._write(b"\n")
                await asyncio.sleep(_INTERVAL_SECONDS)
