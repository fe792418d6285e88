"""Writes answers: JSON, server-sent events, bytes and errors."""

import asyncio
import contextlib
from collections.abc import Mapping

import msgspec
from aiohttp import web

from simlease.contract import limits
from simlease.contract.errors import presentable
from simlease.contract.messages import Blob, Frame, Frames

PART_BYTES = 64 << 10

_KEEPALIVE_SECONDS = 15
_encode = msgspec.json.Encoder().encode


def json_reply(value: object, status: int, headers: Mapping[str, str]) -> web.Response:
    if value is None:
        return web.Response(status=status, headers=headers)
    body = _encode(value)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def error_reply(failure: Exception, headers: Mapping[str, str]) -> web.Response:
    error = presentable(failure)
    extra = {}
    if error.status in (429, 503):
        extra["Retry-After"] = "5" if error.code == "NO_CAPACITY" else "1"
    elif error.status == 401:
        extra["WWW-Authenticate"] = "Bearer"
    return json_reply({"error": error.to_wire()}, error.status, {**headers, **extra})


async def stream_frames(
    request: web.Request, frames: Frames, headers: Mapping[str, str]
) -> web.StreamResponse:
    async with contextlib.aclosing(frames):
        first = await anext(frames)
        response = web.StreamResponse(headers=headers)
        response.content_type = "text/event-stream"
        response.headers.update({"Cache-Control": "no-store", "X-Accel-Buffering": "no"})
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            keepalive = asyncio.create_task(_keep_alive(response))
            try:
                await response.write(_event(first))
                async for frame in frames:
                    await response.write(_event(frame))
            except ConnectionError:
                raise
            except Exception as error:
                await response.write(
                    _event(Frame("error", {"error": presentable(error).to_wire()}))
                )
            finally:
                keepalive.cancel()
        return response


async def stream_blob(
    request: web.Request, blob: Blob, headers: Mapping[str, str], patience: float | None
) -> web.StreamResponse:
    """`patience` is how many seconds the caller may go without reading."""
    async with contextlib.aclosing(blob.chunks) as chunks:
        first = await anext(chunks, b"")
        response = web.StreamResponse(headers=headers)
        response.content_type, response.content_length = blob.media_type, blob.size
        response.headers["X-Content-Type-Options"] = "nosniff"
        try:
            await response.prepare(request)
            await _write(response, first, patience)
            async for chunk in chunks:
                await _write(response, chunk, patience)
        except Exception as error:
            if not isinstance(error, ConnectionError):
                presentable(error)
            # The status has been sent, so a broken connection is the only way left to say it.
            if request.transport is not None:
                request.transport.abort()
        return response


async def send_in_parts(
    request: web.Request, reply: web.StreamResponse, body: bytes
) -> web.StreamResponse:
    """Returns when the caller has taken nearly all of `body`, or has been cut off."""
    response = web.StreamResponse(status=reply.status, headers=reply.headers)
    response.content_length = len(body)
    try:
        await response.prepare(request)
        await _write(response, body, limits.UNREAD_REPLY_SECONDS)
    except ConnectionError:
        if request.transport is not None:
            request.transport.abort()
    return response


async def _write(response: web.StreamResponse, data: bytes, patience: float | None) -> None:
    if patience is None:
        await response.write(data)
        return
    try:
        for start in range(0, len(data), PART_BYTES):
            async with asyncio.timeout(patience):
                await response.write(data[start : start + PART_BYTES])
    except TimeoutError:
        raise ConnectionAbortedError("the caller stopped reading") from None


def _event(frame: Frame) -> bytes:
    if not frame.name:
        return b": open\n\n"
    return b"event: %s\ndata: %s\n\n" % (frame.name.encode(), _encode(frame.data))


async def _keep_alive(response: web.StreamResponse) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            await asyncio.sleep(_KEEPALIVE_SECONDS)
            await response.write(b": keepalive\n\n")
