"""A live uplink: reads and writes its frames, and notices when it has gone silent."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, Protocol

from aiohttp import WSMsgType

from simlease.contract.errors import worker_unreachable
from simlease.system.tasks import Tasks
from simlease.uplink import frames, tcp
from simlease.uplink.channel import Channel
from simlease.uplink.fair_queue import Share
from simlease.uplink.frames import Frame, Kind, ProtocolError
from simlease.uplink.outbox import Outbox, overloaded

_log = logging.getLogger(__name__)

# Silence is counted in heartbeats and not by a clock, so that time asleep does not count.
HEARTBEAT_SECONDS = 3.5
_MAX_SILENT_HEARTBEATS = 3
_PROGRESS_BYTES = 512
"""Fewer bytes in one heartbeat could be the keepalives of a proxy whose other side is gone."""
_MAX_CALLS = 20_000
_MAX_URGENT_CALLS = 30_000
"""Above `_MAX_CALLS`, so that other calls cannot use up the room for renewals."""
_MAX_PARTS_BYTES = frames.MAX_HELD_BYTES + (32 << 20)  # The rest is for parts of DATA.
_FOR_A_CHANNEL = (Kind.HEAD, Kind.DATA, Kind.END, Kind.DONE, Kind.FAIL, Kind.CREDIT)
_MAY_HAVE_PARTS = (Kind.CALL, Kind.HEAD, Kind.DATA, Kind.DONE, Kind.FAIL)


class Socket(Protocol):
    """Either of aiohttp's WebSockets, made with `autoping=False` so that pongs can be seen."""

    def __aiter__(self) -> AsyncIterator[Any]: ...

    async def send_bytes(self, data: bytes) -> None: ...

    async def ping(self, message: bytes = b"") -> None: ...

    async def pong(self, message: bytes = b"") -> None: ...

    def get_extra_info(self, name: str, default: Any = None) -> Any: ...


Serve = Callable[[Channel, bytes], Coroutine[Any, Any, None]]


class Link:
    """On a gateway it opens channels and takes reports; on a worker it serves and posts them."""

    def __init__(self, sock: Socket) -> None:
        self._socket = sock
        self._outbox = Outbox(lambda: self.close("the other side stopped reading"), self._progress)
        self._parts: dict[int, bytearray] = {}
        self._parts_bytes = 0
        self._channels: dict[int, Channel] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._tasks = Tasks()
        self._opened = 0
        self._silent_heartbeats = 0
        self._closed: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._heartbeat_timer: asyncio.TimerHandle | None = None
        self._began = asyncio.get_running_loop().time()
        self._tcp = sock.get_extra_info("socket")
        self._bytes_received = tcp.bytes_received(self._tcp)
        tcp.limit_unsent(self._tcp)
        self._outbox.post(frames.pack(Kind.PING, 0, frames.PACES))

    async def run(
        self, *, serve: Serve | None = None, on_report: Callable[[bytes], None] | None = None
    ) -> str:
        """Returns why the link ended, once no call of it is running any more."""
        self._tasks.start(self._close_after(lambda: self._read(serve, on_report)))
        send, ping = self._socket.send_bytes, self._socket.ping
        self._tasks.start(self._close_after(lambda: self._outbox.drain_into(send, ping)))
        self._heartbeat_timer = asyncio.get_running_loop().call_later(
            HEARTBEAT_SECONDS, self._heartbeat
        )
        try:
            return await asyncio.shield(self._closed)
        finally:
            self.close("it was shut down")
            await self._tasks.close()

    def close(self, why: str) -> None:
        """At once: nothing that is still on its way is read, and every call fails."""
        if self._closed.done():
            return
        self._closed.set_result(why)
        if self._heartbeat_timer is not None:
            self._heartbeat_timer.cancel()
        self._tasks.cancel()
        self._outbox.close()
        self._parts.clear()
        for channel in self._channels.values():
            channel.finished = True
            channel.fail(worker_unreachable())

    def post_report(self, report: bytes) -> None:
        self._outbox.post(frames.pack(Kind.REPORT, 0, report))

    def open(self, call: bytes, share: Share | None = None) -> Channel:
        """A call with no `share` is urgent. The caller must `release` the channel."""
        if self._closed.done():
            raise worker_unreachable()
        if self._outbox.busy or len(self._channels) >= (_MAX_CALLS if share else _MAX_URGENT_CALLS):
            raise overloaded()
        self._opened += 1
        channel = Channel(self._opened, self._outbox)
        if share is not None:
            channel.use_share(share)
        channel.post(Kind.CALL, call)
        self._channels[channel.number] = channel
        if self._closed.done():  # This call was the one that overflowed the outbox.
            channel.fail(worker_unreachable())
        return channel

    def release(self, channel: Channel) -> None:
        if self._channels.pop(channel.number, None):
            self._take_parts(channel.number)
            # If a frame was cut short, CANCEL also tells the worker to forget its parts.
            if self._outbox.discard(channel.number) or not channel.finished:
                self._outbox.post(frames.pack(Kind.CANCEL, channel.number))

    def end_on_failure(self, task: asyncio.Task[None]) -> None:
        """A done callback. An exception that a peer provokes ends its link, not the daemon."""
        if not task.cancelled() and (error := task.exception()):
            self._failed(error)

    def _failed(self, error: BaseException) -> None:
        _log.error("a link failed unexpectedly", exc_info=error)
        self.close(f"it failed unexpectedly ({type(error).__name__})")

    async def _close_after(self, work: Callable[[], Awaitable[None]]) -> None:
        """Takes a function, since a coroutine is never awaited if this task is cancelled early."""
        why = "the connection was closed"
        try:
            await work()
        except ProtocolError as error:
            why = f"the other side broke the protocol: {error}"
        except OSError as error:
            why = f"the connection failed: {error}"
        except Exception as error:
            self._failed(error)
        finally:
            self.close(why)

    async def _read(self, serve: Serve | None, on_report: Callable[[bytes], None] | None) -> None:
        async for message in self._socket:
            if self._closed.done():
                return
            if message.type == WSMsgType.BINARY:
                self._silent_heartbeats = 0
                self._dispatch(message.data, serve, on_report)
            elif message.type == WSMsgType.PONG:
                self._outbox.on_pong(bytes(message.data))
            elif message.type == WSMsgType.PING:
                await self._socket.pong(message.data)
            else:
                return
            del message  # Or an idle link would keep its last large frame in memory.

    def _dispatch(
        self, message: bytes, serve: Serve | None, on_report: Callable[[bytes], None] | None
    ) -> None:
        for frame in frames.unpack(message):
            if self._closed.done():
                return
            kind, number, payload = frame
            if number in self._parts and kind in _MAY_HAVE_PARTS:
                frame = Frame(kind, number, b"".join((self._take_parts(number), payload)))
            if kind in _FOR_A_CHANNEL:
                if channel := self._channels.get(number):
                    channel.deliver(frame)
            elif kind == Kind.REPORT and on_report is not None:
                # Handled here, so that a report is applied before any answer that follows it.
                on_report(payload)
            elif kind == Kind.CALL and serve is not None:
                self._accept(frame, serve)
            elif kind == Kind.CANCEL and serve is not None:
                self._cancel(number)
            elif kind == Kind.PART and (serve is not None or number in self._channels):
                self._keep_part(number, payload)
            elif kind == Kind.MARK:
                age = asyncio.get_running_loop().time() - self._began
                self._outbox.post(frames.pack_ack(number, age))
            elif kind == Kind.ACK:
                self._outbox.acknowledged(number, frames.unpack_ack(payload))
            elif kind == Kind.PING and payload == frames.PACES:
                self._outbox.on_peer_paces()

    def _accept(self, frame: Frame, serve: Serve) -> None:
        number = frame.channel
        if number in self._channels or len(self._channels) >= 2 * _MAX_CALLS:
            raise ProtocolError("a channel was opened twice, or too many are open")
        channel = self._channels[number] = Channel(number, self._outbox)

        def forget(task: asyncio.Task[None]) -> None:
            del self._channels[number], self._serving[number]
            self.end_on_failure(task)

        self._serving[number] = self._tasks.start(serve(channel, frame.payload), awaited=True)
        self._serving[number].add_done_callback(forget)

    def _cancel(self, number: int) -> None:
        self._take_parts(number)
        self._outbox.discard(number)
        if task := self._serving.get(number):
            task.cancel()

    def _keep_part(self, number: int, payload: bytes) -> None:
        self._parts.setdefault(number, bytearray()).extend(payload)
        self._parts_bytes += len(payload)
        if self._parts_bytes > _MAX_PARTS_BYTES or len(self._parts) > 2 * _MAX_CALLS:
            raise ProtocolError("too many frames were begun and not finished")
        self._progress(number)

    def _take_parts(self, number: int) -> bytes | bytearray:
        parts = self._parts.pop(number, b"")
        self._parts_bytes -= len(parts)
        return parts

    def _progress(self, number: int) -> None:
        if (channel := self._channels.get(number)) and channel.on_progress is not None:
            channel.on_progress()

    def _heartbeat(self) -> None:
        # On a slow link one large message can span many heartbeats, so count bytes too.
        before, self._bytes_received = self._bytes_received, tcp.bytes_received(self._tcp)
        if self._bytes_received - before >= _PROGRESS_BYTES:
            self._silent_heartbeats = 0
        self._silent_heartbeats += 1
        if self._silent_heartbeats > _MAX_SILENT_HEARTBEATS:
            self.close("nothing was heard from the other side")
            return
        self._outbox.post(frames.pack(Kind.PING, 0))
        self._heartbeat_timer = asyncio.get_running_loop().call_later(
            HEARTBEAT_SECONDS, self._heartbeat
        )
