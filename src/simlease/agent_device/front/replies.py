"""Passes a daemon's reply to the caller, in bounded memory."""

import contextlib
import re
from collections.abc import Awaitable, Callable

from aiohttp import web

from simlease.agent_device.front.keepalive import NDJSON, KeptAliveReply
from simlease.agent_device.front.rpc import Json, dig, encode, parsed
from simlease.contract.errors import SimleaseError
from simlease.contract.messages import Blob

WHOLE_BYTES = 8 << 20
"""The longest reply, or line of a stream, that is read before it is passed on."""

_LAST_LINE = re.compile(rb'\{"type": ?"response"')
_ENDED = b'"endedLeases"'


def is_stream(blob: Blob) -> bool:
    return blob.headers.get("content-type", "").startswith(NDJSON)


def too_long() -> SimleaseError:
    return SimleaseError("TOOL_FAILED", f"agent-device's reply is over {WHOLE_BYTES >> 20} MiB.")


async def read_whole(blob: Blob) -> bytes:
    body = bytearray()
    async with contextlib.aclosing(blob.chunks) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > WHOLE_BYTES:
                raise too_long()
    return bytes(body)


async def forward_reply(
    reply: KeptAliveReply, blob: Blob, on_end: Callable[[Json], Awaitable[None]], *, edits: bool
) -> web.StreamResponse:
    """`on_end` may edit the reply if `edits` is set, or if the reply lists ended leases.

    Only whole lines of progress are sent early. So a short reply takes one write, and a failure
    can nearly always be reported in full.
    """
    streamed = is_stream(blob)
    if not reply.started:
        reply.status, reply.streamed = blob.status, streamed
    elif reply.streamed != streamed:
        # The daemon refuses some commands in plain JSON, though they asked for a stream.
        body = await read_whole(blob)
        last = parsed(body.rstrip().rpartition(b"\n")[2] if streamed else body)
        envelope = dig(last, "response") if streamed else last
        await on_end(envelope)
        return await reply.end_with(envelope)
    if blob.whole is not None and not edits and _ENDED not in blob.whole:
        return await reply.end(blob.whole)
    buffer = bytearray()
    async with contextlib.aclosing(blob.chunks) as chunks:
        async for chunk in chunks:
            buffer += chunk
            if streamed and b"\n" in chunk:
                cut = buffer.rfind(b"\n") + 1
                start = buffer.rfind(b"\n", 0, cut - 1) + 1
                cut = start if _LAST_LINE.match(buffer, start) else cut
            else:
                cut = len(buffer) if len(buffer) > WHOLE_BYTES else 0
            if cut:
                ready, buffer = buffer[:cut], buffer[cut:]
                await reply.write(ready)
    if (edits or _ENDED in buffer) and (last := parsed(bytes(buffer))):
        await on_end(dig(last, "response") if streamed else last)
        buffer = bytearray(encode(last) + b"\n")
    return await reply.end(buffer)
