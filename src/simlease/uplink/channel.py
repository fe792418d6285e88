"""One call on a link, with the bytes that flow each way under it."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable

from simlease.system.tasks import wake
from simlease.uplink import frames
from simlease.uplink.fair_queue import SendQueue, Share
from simlease.uplink.frames import Frame, Kind, ProtocolError
from simlease.uplink.outbox import Outbox


class Channel:
    """One task may send while another receives."""

    def __init__(self, number: int, outbox: Outbox) -> None:
        self.number = number
        self.finished = False
        """The worker has sent DONE or FAIL, or the link is gone."""
        self.on_progress: Callable[[], None] | None = None
        """Called when a piece of a body is written, or a piece of a large frame crosses."""
        self._outbox = outbox
        self._queue: SendQueue | None = None
        self._inbox: deque[Frame] = deque()
        # Futures, made only when someone waits: every relayed call makes two channels.
        self._arrived: asyncio.Future[None] | None = None
        self._credited: asyncio.Future[None] | None = None
        self._send_credit = self._receive_credit = frames.WINDOW_BYTES
        self._consumed = 0
        self._control_frames = 0
        self._failure: Exception | None = None

    @property
    def piece_bytes(self) -> int:
        """The size of message that the link can carry without keeping others waiting."""
        return self._outbox.piece_bytes

    def use_share(self, share: Share) -> None:
        """Send as bulk data from here on. Until then, the channel's frames are urgent."""
        self._queue = SendQueue(self.number, share)

    def post(self, kind: Kind, payload: bytes = b"") -> None:
        if self._queue is None:
            self._outbox.post(frames.pack(kind, self.number, payload))
        else:
            self._outbox.post_bulk(self._queue, kind, payload)

    async def send(self, data: bytes) -> None:
        """One message, which arrives whole. Waits while the reader or the link is behind."""
        await self._wait_for_room()
        self._post_data(data)

    async def send_all(self, chunks: AsyncIterable[bytes]) -> None:
        async for chunk in chunks:
            start = 0
            while start < len(chunk):
                await self._wait_for_room()
                end = start + self.piece_bytes
                self._post_data(chunk[start:end])
                start = end

    async def _wait_for_room(self) -> None:
        queue = self._queue
        assert queue is not None, "only bulk channels carry data"
        while self._failure is None:
            if self._send_credit <= 0:
                self._credited = asyncio.get_running_loop().create_future()
                await self._credited
            elif self._outbox.is_full(queue):
                queue.shrunk = asyncio.get_running_loop().create_future()
                await queue.shrunk
            else:
                return
        raise self._failure

    def _post_data(self, data: bytes) -> None:
        self._send_credit -= len(data) + frames.DATA_OVERHEAD
        self.post(Kind.DATA, data)

    async def receive(self) -> Frame:
        """What had arrived before the link was lost is still delivered."""
        while not self._inbox:
            if self._failure is not None:
                raise self._failure
            self._arrived = asyncio.get_running_loop().create_future()
            await self._arrived
        frame = self._inbox.popleft()
        if frame.kind == Kind.DATA:
            self._consumed += len(frame.payload) + frames.DATA_OVERHEAD
            if self._consumed >= frames.WINDOW_BYTES // 4 and not self.finished:
                credit = frames.pack_credit(self._consumed)
                self._outbox.post(frames.pack(Kind.CREDIT, self.number, credit))
                self._receive_credit += self._consumed
                self._consumed = 0
        return frame

    async def body(self) -> AsyncGenerator[bytes, None]:
        while (frame := await self.receive()).kind == Kind.DATA:
            yield frame.payload

    def deliver(self, frame: Frame) -> None:
        if frame.kind == Kind.CREDIT:
            self._send_credit = min(
                self._send_credit + frames.unpack_credit(frame.payload), frames.WINDOW_BYTES
            )
            wake(self._credited)
            return
        if frame.kind == Kind.DATA:
            if self._receive_credit <= 0 or len(frame.payload) > frames.MAX_DATA_BYTES:
                raise ProtocolError("data was sent without credit")
            self._receive_credit -= len(frame.payload) + frames.DATA_OVERHEAD
        else:
            self._control_frames += 1
            if self._control_frames > 2:
                raise ProtocolError("a call was answered too often")
            self.finished = frame.kind in (Kind.DONE, Kind.FAIL)
        self._inbox.append(frame)
        wake(self._arrived)

    def fail(self, failure: Exception) -> None:
        self._failure = self._failure or failure
        wake(self._arrived)
        wake(self._credited)
