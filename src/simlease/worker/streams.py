"""The worker's end of a lease's resumable streams, which go on while their holder is cut off."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable

from simlease.contract import limits
from simlease.contract.errors import SimleaseError, presentable
from simlease.contract.streams import (
    HEARTBEAT_SECONDS,
    SILENCE_SECONDS,
    ResumableStream,
    stream_closed,
)
from simlease.system.tasks import Tasks, wake

Chunks = AsyncGenerator[bytes, None]
StreamKey = tuple[str, str]
"""The principal that opened a stream, and the name that it chose."""

ABANDON_SECONDS = SILENCE_SECONDS + 5
"""Long enough for a holder that can reach the worker to notice a dead connection and resume."""


class Stream:
    """What an operation reads and writes. It notices no outage, except that it has to wait."""

    def __init__(self) -> None:
        self.state = ResumableStream()
        self.connection: object | None = None
        """Stands for the one connection that may carry the stream. None while it is detached."""
        self._waiters: list[asyncio.Future[None]] = []

    async def chunks(self) -> Chunks:
        """What the holder sends. Raises the error with which the holder ends it, if any."""
        state = self.state
        while not state.at_end:
            if (data := state.read()) or state.at_end:
                self.notify()  # An acknowledgement may be due.
                if data:
                    yield data
            else:
                await self.changed()
        if state.peer_error:
            raise state.peer_error

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest := rest[self.state.write(rest) :]:
            self.notify()
            while not self.state.room:
                await self.changed()
        self.notify()

    def write_end(self, error: SimleaseError | None = None) -> None:
        self.state.write_end(error)
        self.notify()

    async def until_attached(self) -> None:
        while self.connection is None:
            await self.changed()

    def notify(self) -> None:
        while self._waiters:
            wake(self._waiters.pop())

    def changed(self) -> asyncio.Future[None]:
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        return waiter


Operation = Callable[[Stream], Awaitable[None]]


class Streams:
    def __init__(self) -> None:
        self._streams: dict[StreamKey, tuple[Stream, asyncio.Task[None]]] = {}
        self._detached: dict[StreamKey, float | asyncio.TimerHandle | None] = {}
        """The longest detached first. With each, when its holder first called again, and later
        the timer that drops it."""
        self._tasks = Tasks()
        self._closed = False

    async def attach(self, key: StreamKey, operation: Operation | None, incoming: Chunks) -> Chunks:
        """Carry a stream over a new connection, in place of any earlier one.

        `operation` opens the stream, unless it is open because the holder missed an earlier
        answer. The first chunk is empty.
        """
        if operation is not None and key not in self._streams and not self._closed:
            self._open(key, operation)
        if key not in self._streams:
            raise stream_closed()
        (stream, running), connection, tasks = self._streams[key], object(), Tasks()
        state, stream.connection = stream.state, connection
        self._forget_detached(key)
        state.reconnected()
        stream.notify()
        try:
            reading = tasks.start(_read(stream, connection, incoming))
            tasks.start(_send_heartbeats(stream))
            reading.add_done_callback(lambda _: stream.notify())
            yield b""
            while stream.connection is connection:
                if data := state.to_send():
                    yield data
                elif reading.done() or (running.done() and state.delivered):
                    return
                else:
                    await stream.changed()
            # After an orderly close, a holder that has read everything would send no more.
            raise SimleaseError("STREAM_CLOSED", "The stream has a newer connection, or has ended.")
        finally:
            tasks.cancel()
            if stream.connection is connection:
                stream.connection, self._detached[key] = None, None
                if state.is_reset or (running.done() and state.delivered):
                    self._drop(key)
            await tasks.close()

    def holder_called(self) -> None:
        """Give up detached streams whose program has died, which a worker cannot see directly.

        A holder that has been calling for a while can reach the worker, so it would have resumed
        them. One call proves less: the network may have come back for only a moment.
        """
        for key, since in self._detached.items():
            loop = asyncio.get_running_loop()
            if since is None:
                self._detached[key] = loop.time()
            elif isinstance(since, float) and loop.time() - since >= SILENCE_SECONDS:
                self._detached[key] = loop.call_later(ABANDON_SECONDS, self._drop, key)

    async def close(self) -> None:
        """A holder that tries to resume one of them is then told why."""
        self._closed = True
        for key in list(self._streams):
            self._drop(key)
        await self._tasks.close()

    def _open(self, key: StreamKey, operation: Operation) -> None:
        if len(self._streams) >= limits.STREAMS_PER_LEASE:
            if not self._detached:
                raise SimleaseError(
                    "DEVICE_BUSY",
                    f"This lease already has {limits.STREAMS_PER_LEASE} connections open.",
                    hint="Wait for one of them to end.",
                )
            self._drop(next(iter(self._detached)))
        stream = Stream()
        running = self._tasks.start(_run(stream, operation))
        running.add_done_callback(lambda _: stream.notify())
        self._streams[key] = stream, running

    def _forget_detached(self, key: StreamKey) -> None:
        timer = self._detached.pop(key, None)
        if timer is not None and not isinstance(timer, float):
            timer.cancel()

    def _drop(self, key: StreamKey) -> None:
        self._forget_detached(key)
        stream, running = self._streams.pop(key)
        stream.connection = None
        stream.notify()
        running.cancel()


async def _run(stream: Stream, operation: Operation) -> None:
    try:
        await operation(stream)
        stream.write_end()
    except Exception as error:
        stream.write_end(presentable(error))


async def _read(stream: Stream, connection: object, incoming: Chunks) -> None:
    with contextlib.suppress(SimleaseError, OSError):
        async with contextlib.aclosing(incoming):
            async for data in incoming:
                if stream.connection is not connection:
                    return
                stream.state.receive(data)
                stream.notify()
                if stream.state.is_reset:
                    return


async def _send_heartbeats(stream: Stream) -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        stream.state.heartbeat()
        stream.notify()
