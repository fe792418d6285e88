"""The two routes on which a lease is watched, in the same way on a worker and on a gateway.

`screen` is multipart JPEG, for any HTTP client. `live` adds the state, and sends a frame only for
a credit from its reader, so that none waits in a buffer. The page and a gateway read that one.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

import msgspec

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Caller, Record
from simlease.contract.screens import BOUNDARY, FRAME_BYTES, MULTIPART, ScreenState, WatchScreen
from simlease.runtime.shared_screen import SharedScreen, Subscription
from simlease.system.tasks import Tasks, first_of

_REPEAT_SECONDS = 2
_LENGTH_BYTES = 4
_NEXT_PART = f"--{BOUNDARY}\r\n".encode()


class Message(Record, frozen=True):
    """On `live`, whatever is not a frame."""

    state: ScreenState | None = None
    error: dict[str, Any] | None = None


class LiveView:
    def __init__(self, find: Callable[[Caller, str], Awaitable[SharedScreen]]) -> None:
        """`find` gives a lease's screen, if the caller may read that lease."""
        self._find = find

    async def screen(self, caller: Caller, params: WatchScreen) -> m.Blob:
        chunks = self._parts(caller, params)
        await anext(chunks)
        return m.Blob(chunks, media_type=MULTIPART)

    async def live(self, caller: Caller, params: WatchScreen, body: m.Blob) -> m.Blob:
        chunks = self._messages(caller, params, body.chunks)
        await anext(chunks)
        return m.Blob(chunks)

    async def _parts(self, caller: Caller, params: WatchScreen) -> AsyncGenerator[bytes, None]:
        """Yields an empty chunk first, once it is clear that there is a picture."""
        async with (await self._find(caller, params.id)).subscribe(params.fps) as subscription:
            frame = await first_of(subscription.next_frame(), _raise_problem(subscription))
            yield b""
            opening = _NEXT_PART
            while True:
                # With the next boundary, because a reader may show a part only when it sees that.
                head = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(frame.jpeg)
                yield b"".join((opening, head, frame.jpeg, b"\r\n", _NEXT_PART))
                opening = b""
                try:
                    # A still picture is repeated, so that no proxy closes the stream.
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(max(_REPEAT_SECONDS, 2 / params.fps)):
                            frame = await subscription.next_frame()
                except SimleaseError as error:
                    if error.code != "LEASE_ENDED":
                        raise
                    return

    async def _messages(
        self, caller: Caller, params: WatchScreen, credits: AsyncGenerator[bytes, None]
    ) -> AsyncGenerator[bytes, None]:
        """Yields an empty chunk first. Each byte of `credits` allows one more frame."""
        async with (await self._find(caller, params.id)).subscribe(params.fps) as subscription:
            state = await subscription.next_state()
            yield b""
            yield _pack(msgspec.json.encode(Message(state)))
            tasks, frames = Tasks(), _frames(subscription, credits)

            async def next_state() -> bytes | None:
                return msgspec.json.encode(Message(await subscription.next_state()))

            async def next_frame() -> bytes | None:
                return await anext(frames, None)

            pending = {tasks.start(each(), awaited=True): each for each in (next_state, next_frame)}
            try:
                while True:
                    done, _ = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                    for task in done:
                        if (payload := task.result()) is None:
                            return
                        yield _pack(payload)
                        source = pending.pop(task)
                        pending[tasks.start(source(), awaited=True)] = source
            except SimleaseError as error:
                # A WebSocket's closing message has room for the code, but not for the rest.
                yield _pack(msgspec.json.encode(Message(error=error.to_wire())))
                raise
            finally:
                await tasks.close()
                await frames.aclose()


async def _frames(
    subscription: Subscription, credits: AsyncGenerator[bytes, None]
) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(credits):
        async for chunk in credits:
            for _ in chunk:
                yield (await subscription.next_frame()).jpeg


async def _raise_problem(subscription: Subscription) -> None:
    while (problem := (await subscription.next_state()).problem) is None:
        pass
    raise SimleaseError.from_peer(problem)


def _pack(payload: bytes) -> bytes:
    return len(payload).to_bytes(_LENGTH_BYTES) + payload


async def unpack(chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """The messages of `live`, from chunks that were cut anywhere. Raises ValueError."""
    received = bytearray()
    async for chunk in chunks:
        received += chunk
        while len(received) >= _LENGTH_BYTES:
            if (size := int.from_bytes(received[:_LENGTH_BYTES])) > FRAME_BYTES:
                raise ValueError(f"a message has {size} bytes")
            if len(received) < (end := _LENGTH_BYTES + size):
                break
            yield bytes(received[_LENGTH_BYTES:end])
            del received[:end]
