"""Reads a request's body, within limits on its size, its nesting and how long it may stall."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from simlease.contract import limits
from simlease.contract.errors import SimleaseError

_STALL_SECONDS = 60
_CHUNK_BYTES = 256 << 10
_TOO_DEEP = f"The JSON is nested deeper than the limit of {limits.JSON_DEPTH} levels."
_decode = msgspec.json.Decoder().decode


class BodyError(SimleaseError):
    """A body cannot be read. The agent-device front gives these a hint of its own."""


async def read_body(request: web.Request) -> bytes:
    """The whole body, of at most `limits.BODY_BYTES`."""
    content = request.content
    if content.is_eof() and content.total_bytes <= limits.BODY_BYTES and not content.exception():
        return content.read_nowait()
    async with contextlib.aclosing(read_chunks(request, limits.BODY_BYTES)) as chunks:
        return b"".join([chunk async for chunk in chunks])


async def read_chunks(request: web.Request, limit: int | None) -> AsyncGenerator[bytes, None]:
    check_size(request.content_length, limit)
    size = 0
    try:
        while True:
            async with asyncio.timeout(_STALL_SECONDS):
                chunk = await request.content.read(_CHUNK_BYTES)
            if not chunk:
                return
            check_size(size := size + len(chunk), limit)
            yield chunk
    except TimeoutError:
        raise _unreadable(f"The body stalled for {_STALL_SECONDS} s; send it again.") from None
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise _unreadable("The body was cut short or garbled; send it again.") from None


def check_size(size: int | None, limit: int | None) -> None:
    if size is not None and limit is not None and size > limit:
        shown = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
        hint = "Send large input as a lease file."
        raise BodyError("TOO_LARGE", f"The body is over the limit of {shown}.", hint=hint)


def decode_json(body: bytes, encoding: str | None = None) -> Any:
    """Without `encoding`, the body must be UTF-8."""
    try:
        document = _decode(body.decode(encoding) if encoding else body)
    except RecursionError:
        raise _unreadable(_TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _unreadable(f"The body is not JSON ({error}).") from None
    # Counting brackets is cheaper than walking the document, and rules out nearly every request.
    if body.count(b"{") + body.count(b"[") > limits.JSON_DEPTH and limits.too_deep(document):
        raise _unreadable(_TOO_DEEP)
    return document


def _unreadable(message: str) -> BodyError:
    return BodyError("BAD_REQUEST", message)
