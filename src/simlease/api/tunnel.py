"""Serves a two-way stream of bytes as a WebSocket. An empty message ends the caller's input."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping

from aiohttp import WSCloseCode, WSMsgType, web

from simlease.api.replies import keep_alive
from simlease.api.watch_links import token_protocol
from simlease.contract.errors import bad_request, presentable
from simlease.contract.messages import Blob
from simlease.system.tasks import first_of

_MESSAGE_BYTES = 1 << 20
_REFUSED = 4000


async def serve_tunnel(
    request: web.Request, connect: Callable[[Blob], Awaitable[Blob]], headers: Mapping[str, str]
) -> web.StreamResponse:
    protocols = [protocol] if (protocol := token_protocol(request)) else []
    # aiohttp refuses a message of exactly `max_msg_size`.
    ws = web.WebSocketResponse(
        max_msg_size=_MESSAGE_BYTES + 1, compress=False, timeout=1, protocols=protocols
    )
    if not ws.can_prepare(request).ok:
        raise bad_request(
            "This route is a WebSocket.", "Use `simlease tunnel` or `simlease watch`."
        )
    ws.headers.update(headers)
    incoming: asyncio.Queue[bytes] = asyncio.Queue(1)

    async def from_caller() -> AsyncGenerator[bytes, None]:
        while chunk := await incoming.get():
            yield chunk

    async def read() -> None:
        async for message in ws:
            if message.type == WSMsgType.BINARY:
                await incoming.put(message.data)

    # Before the upgrade, so that a refusal is an ordinary HTTP error.
    async with contextlib.aclosing((await connect(Blob(from_caller()))).chunks) as chunks:
        try:
            await ws.prepare(request)
        except ConnectionError:
            return web.Response()  # It hung up. aiohttp cannot finish a half-opened WebSocket.
        with contextlib.suppress(ConnectionError):
            # A pong and not a ping: it needs no answer, so a slow holder is not disconnected.
            code = await first_of(_write(ws, chunks), read(), keep_alive(ws.pong)) or ""
            await ws.close(code=_REFUSED if code else WSCloseCode.OK, message=code.encode()[:100])
    return ws


async def _write(ws: web.WebSocketResponse, chunks: AsyncGenerator[bytes, None]) -> str:
    """Returns the code of the error that ended the tunnel, if one did."""
    try:
        async for chunk in chunks:
            await ws.send_bytes(chunk)
    except ConnectionError:
        pass
    except Exception as error:
        return presentable(error).code
    return ""
