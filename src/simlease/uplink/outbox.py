"""What waits to be written to a link.

Urgent frames (reports, renewals, acknowledgements) are written at once, in order. All others are
bulk data, which waits in its call's queue until the window has room.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from simlease.contract.errors import SimleaseError
from simlease.system.tasks import wake
from simlease.uplink import frames
from simlease.uplink.fair_queue import FairQueue, SendQueue
from simlease.uplink.frames import Kind
from simlease.uplink.window import Window

_BATCH_BYTES = frames.MAX_BATCH_BYTES // 2  # The rest is room for their lengths.
_BUSY_BYTES = 16 << 20
_FULL_BYTES = 96 << 20
_FIRST_PONG_SECONDS = 5

Write = Callable[[bytes], Awaitable[None]]


def overloaded() -> SimleaseError:
    return SimleaseError(
        "WORKER_UNREACHABLE", "The link to that worker is overloaded.", hint="Try again."
    )


class Outbox:
    def __init__(self, on_overflow: Callable[[], None], on_progress: Callable[[int], None]) -> None:
        self._on_overflow = on_overflow
        self._ready: deque[bytes] = deque()
        self._ready_bytes = 0
        self._bulk = FairQueue(on_progress)
        self._window = Window()
        self._peer_paces = False
        self._first_pong: asyncio.TimerHandle | None = None
        self._paced = True
        self._loop = asyncio.get_running_loop()
        self._wakeup: asyncio.Future[None] | None = None
        self._closed = False

    @property
    def busy(self) -> bool:
        return self._ready_bytes > _BUSY_BYTES

    @property
    def piece_bytes(self) -> int:
        return self._window.piece_bytes if self._paced else frames.CHUNK_BYTES

    def post(self, frame: bytes) -> None:
        """An urgent frame. A peer that lets too many pile up loses the link."""
        if self._closed:
            return
        self._ready.append(frame)
        self._ready_bytes += len(frame)
        wake(self._wakeup)
        if self._ready_bytes > _FULL_BYTES:
            self._on_overflow()

    def post_bulk(self, queue: SendQueue, kind: Kind, payload: bytes) -> None:
        """Refuses a large call or answer if too many are waiting, which keeps the link up."""
        if self._closed:
            return
        size = len(payload) + frames.HEADER_BYTES
        if self._peer_paces and not self._bulk and kind != Kind.DATA and size <= self.piece_bytes:
            # Most calls are small and have nobody to wait for, and so skip the queue.
            now = self._loop.time()
            if self._window.has_room(now):
                self.post(frames.pack(kind, queue.channel, payload))
                if mark := self._window.sent(size, now):
                    self.post(frames.pack(Kind.MARK, mark))
                return
        if len(payload) > frames.SMALL_BYTES and kind in (Kind.CALL, Kind.DONE):
            # A token's own bytes count twice, so that it cannot use up the room of the others.
            own = self._bulk.held_bytes_by_principal.get(queue.share.principal, 0)
            if self._bulk.held_bytes + own + len(payload) > frames.MAX_HELD_BYTES:
                raise overloaded()
        self._bulk.add(queue, kind, payload)
        wake(self._wakeup)
        if self._bulk.held_bytes > frames.MAX_HELD_BYTES + _FULL_BYTES:
            self._on_overflow()

    def is_full(self, queue: SendQueue) -> bool:
        """A queue holds up to a window, so that it has something to write in every round."""
        return queue.size >= min(self._window.size, frames.CHUNK_BYTES)

    def discard(self, channel: int) -> bool:
        """Drop a channel's bulk data. Returns whether it had any."""
        return self._bulk.discard(channel)

    def on_peer_paces(self) -> None:
        """The peer has said that it understands PART and MARK."""
        if not self._peer_paces:
            self._peer_paces, self._window = True, Window()
            self._resume_pacing()
            wake(self._wakeup)

    def acknowledged(self, mark: int, arrived: float) -> None:
        self._window.acknowledged(mark, arrived, self._loop.time())
        if self._bulk:
            wake(self._wakeup)

    def on_pong(self, payload: bytes) -> None:
        """A pong does not say when its ping arrived, so the whole round trip counts as delay."""
        if not self._peer_paces and payload.isdigit():
            self._resume_pacing()
            self.acknowledged(int(payload), self._loop.time())

    async def drain_into(self, write: Write, ping: Write) -> None:
        """A peer that does not know MARK gets WebSocket pings instead, which every peer answers."""
        while True:
            mark = self._admit_bulk() if self._bulk else None
            if not self._ready:
                self._wakeup = self._loop.create_future()
                await self._wakeup
                continue
            if mark is not None and self._peer_paces:
                self.post(frames.pack(Kind.MARK, mark))
            while self._ready:
                await write(self._take_batch())
            if mark is not None and not self._peer_paces:
                self._first_pong = self._first_pong or self._loop.call_later(
                    _FIRST_PONG_SECONDS, self._stop_pacing
                )
                await ping(b"%d" % mark)
            if self._bulk:
                await asyncio.sleep(0)  # A write need not yield, and senders must refill queues.

    def _stop_pacing(self) -> None:
        """A proxy may drop pings, and bulk data must not wait for ever."""
        self._paced = False
        wake(self._wakeup)

    def _resume_pacing(self) -> None:
        self._paced = True
        if self._first_pong is not None:
            self._first_pong.cancel()

    def _admit_bulk(self) -> int | None:
        """Make the next piece ready, if there is room. Returns the mark that is to follow it."""
        now = self._loop.time()
        if self._paced and not self._window.has_room(now):
            return None
        taken = self._bulk.take(self.piece_bytes, split=self._peer_paces)
        size = sum(map(len, taken))
        self._ready += taken
        self._ready_bytes += size
        return self._window.sent(size, now) if self._paced else None

    def _take_batch(self) -> bytes:
        batch = [self._ready.popleft()]
        size = len(batch[0])
        while self._ready and size + len(self._ready[0]) <= _BATCH_BYTES:
            batch.append(self._ready.popleft())
            size += len(batch[-1])
        self._ready_bytes -= size
        return frames.pack_batch(batch)

    def close(self) -> None:
        self._closed = True
        if self._first_pong is not None:
            self._first_pong.cancel()
        self._ready.clear()
        self._bulk.clear()
