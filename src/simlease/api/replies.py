"""Writes answers: JSON, server-sent events, bytes and errors."""

import asyncio
import contextlib
import hashlib
import socket
from collections.abc import Awaitable, Callable, Mapping

import msgspec
from aiohttp import web

from simlease.contract import limits
from simlease.contract.errors import presentable
from simlease.contract.messages import Blob, Frame, Frames

PART_BYTES = 64 << 10
UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
NO_SNIFF = {"X-Content-Type-Options": "nosniff"}

_KEEPALIVE_SECONDS = 15
_UNSENT_VIDEO_BYTES = 16 << 10
_encode = msgspec.json.Encoder().encode


def json_reply(value: object, status: int, headers: Mapping[str, str]) -> web.Response:
    if value is None:
        return web.Response(status=status, headers=headers)
    body = _encode(value)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def tagged_reply(request: web.Request, value: object, headers: Mapping[str, str]) -> web.Response:
    """The answer to a GET, with an ETag. It is 304 if the caller has these very bytes already."""
    body = _encode(value)
    tag = hashlib.sha256(body).hexdigest()[:32]
    headers = {**headers, "ETag": f'"{tag}"'}
    # A weak tag matches too: a proxy that compresses the body marks the tag as weak.
    if any(known.value in (tag, "*") for known in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, headers=headers, content_type="application/json")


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
        response.headers.update(UNBUFFERED)
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            keepalive = asyncio.create_task(keep_alive(lambda: response.write(b": keepalive\n\n")))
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
    request: web.Request,
    blob: Blob,
    status: int,
    headers: Mapping[str, str],
    *,
    write_timeout: float | None = None,
    on_sent: Callable[[], None] | None = None,
) -> web.StreamResponse:
    """A caller that reads nothing for `write_timeout` seconds is disconnected."""
    async with contextlib.aclosing(blob.chunks) as chunks:
        first = await anext(chunks, b"")  # Before the status, so that it can still be an error.
        response = web.StreamResponse(status=status, headers=headers)
        response.content_length, sent = blob.size, len(first)
        try:
            await response.prepare(request)
            await _write(response, first, write_timeout)
            # Stop at the size: a caller that has every byte may hang up before the chunks end.
            while sent != blob.size and (chunk := await anext(chunks, None)) is not None:
                sent += len(chunk)
                await _write(response, chunk, write_timeout)
            if on_sent is not None:
                on_sent()
            await anext(chunks, None)
        except ConnectionError:
            abort_reply(request)
        except Exception as error:
            presentable(error)  # This logs it, if it is unexpected.
            abort_reply(request)
        return response


async def stream_video(
    request: web.Request, blob: Blob, headers: Mapping[str, str]
) -> web.StreamResponse:
    """With small buffers, so that a slow reader misses frames and does not get old ones."""
    if (transport := request.transport) is not None:
        transport.set_write_buffer_limits(_UNSENT_VIDEO_BYTES)
        with contextlib.suppress(OSError, AttributeError):
            tcp = transport.get_extra_info("socket")
            tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_VIDEO_BYTES)
    headers, timeout = {**headers, **UNBUFFERED}, limits.UNREAD_REPLY_SECONDS
    return await stream_blob(request, blob, 200, headers, write_timeout=timeout)


def abort_reply(request: web.Request) -> None:
    """Once the status has been sent, breaking the connection is the only way to signal failure."""
    if request.transport is not None:
        request.transport.abort()


async def _write(response: web.StreamResponse, data: bytes, seconds: float | None) -> None:
    if seconds is None:
        await response.write(data)
        return
    try:
        for start in range(0, len(data), PART_BYTES):
            async with asyncio.timeout(seconds):
                await response.write(data[start : start + PART_BYTES])
    except TimeoutError:
        raise ConnectionAbortedError("the caller stopped reading") from None


def _event(frame: Frame) -> bytes:
    if not frame.name:
        return b": open\n\n"
    return b"event: %s\ndata: %s\n\n" % (frame.name.encode(), _encode(frame.data))


async def keep_alive(send: Callable[[], Awaitable[None]]) -> None:
    """Call `send` now and then, so that a proxy does not close a quiet stream."""
    with contextlib.suppress(ConnectionError):
        while True:
            await asyncio.sleep(_KEEPALIVE_SECONDS)
            await send()
