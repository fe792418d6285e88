"""The bulk data that waits for a link, and the order in which it is sent.

The order is round robin: among tokens, then among a token's leases, then among a lease's calls.
So opening more streams takes nothing from another token or lease.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from simlease.system.tasks import wake
from simlease.uplink import frames
from simlease.uplink.frames import Kind

K = TypeVar("K")
V = TypeVar("V")


class Share(NamedTuple):
    """Whose share of the link a call uses."""

    principal: str
    lease_id: str


class SendQueue:
    """The frames of one call that are yet to be written, in order."""

    def __init__(self, channel: int, share: Share) -> None:
        self.channel = channel
        self.share = share
        self.waiting: deque[tuple[Kind, bytes]] = deque()
        self.size = 0
        self.offset = 0
        """How much of the first payload has been written."""
        self.shrunk: asyncio.Future[None] | None = None
        """What a sender waits on while the queue is full."""


class FairQueue:
    """Holds only the queues that are not empty."""

    def __init__(self, on_progress: Callable[[int], None]) -> None:
        """`on_progress` gets the channel of each piece of a body or of a large frame."""
        self._on_progress = on_progress
        self._order: OrderedDict[str, OrderedDict[str, OrderedDict[int, SendQueue]]] = OrderedDict()
        """By principal, then by lease, then by channel. Each level is in round-robin order."""
        self._by_channel: dict[int, SendQueue] = {}
        self.held_bytes = 0
        """The bytes of calls and answers. DATA is left out, since its senders wait for room."""
        self.held_bytes_by_principal: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self._by_channel)

    def add(self, queue: SendQueue, kind: Kind, payload: bytes) -> None:
        if not queue.waiting:
            self.discard(queue.channel)  # Only a faulty peer uses a channel's number twice.
            principal, lease_id = queue.share
            leases = self._order.setdefault(principal, OrderedDict())
            leases.setdefault(lease_id, OrderedDict())[queue.channel] = queue
            self._by_channel[queue.channel] = queue
        queue.waiting.append((kind, payload))
        queue.size += len(payload)
        self._count(queue, kind, len(payload) + frames.DATA_OVERHEAD)

    def take(self, piece: int, *, split: bool) -> list[bytes]:
        """Packed frames of about `piece` bytes together. With `split`, none is longer than that."""
        taken, size = [], 0
        while self._order and size < piece:
            queue = _first(_first(_first(self._order)))
            taken.append(self._take_frame(queue, piece if split else frames.MAX_MESSAGE_BYTES))
            size += len(taken[-1])
            if not queue.waiting:
                self._remove(queue)
            if size >= piece:
                self._move_to_back(queue)
        return taken

    def discard(self, channel: int) -> bool:
        """Returns whether anything of that channel was waiting."""
        queue = self._by_channel.get(channel)
        if queue is None:
            return False
        while queue.waiting:
            self._pop(queue)
        self._remove(queue)
        wake(queue.shrunk)
        return True

    def clear(self) -> None:
        for channel in list(self._by_channel):
            self.discard(channel)

    def _take_frame(self, queue: SendQueue, limit: int) -> bytes:
        (kind, payload), start = queue.waiting[0], queue.offset
        if len(payload) - start > limit:
            kind, payload = Kind.PART, payload[start : start + limit]
            queue.offset += limit
        else:
            payload = payload[start:]
            self._pop(queue)
            wake(queue.shrunk)
        if kind in (Kind.PART, Kind.DATA):
            self._on_progress(queue.channel)
        return frames.pack(kind, queue.channel, payload)

    def _pop(self, queue: SendQueue) -> None:
        kind, payload = queue.waiting.popleft()
        queue.size -= len(payload)
        queue.offset = 0
        self._count(queue, kind, -len(payload) - frames.DATA_OVERHEAD)

    def _count(self, queue: SendQueue, kind: Kind, change: int) -> None:
        if kind != Kind.DATA:
            self.held_bytes += change
            if held := self.held_bytes_by_principal.pop(queue.share.principal, 0) + change:
                self.held_bytes_by_principal[queue.share.principal] = held

    def _move_to_back(self, queue: SendQueue) -> None:
        principal, lease_id = queue.share
        if leases := self._order.get(principal):
            self._order.move_to_end(principal)
            if calls := leases.get(lease_id):
                leases.move_to_end(lease_id)
                if queue.waiting:
                    calls.move_to_end(queue.channel)

    def _remove(self, queue: SendQueue) -> None:
        principal, lease_id = queue.share
        leases = self._order[principal]
        del self._by_channel[queue.channel], leases[lease_id][queue.channel]
        if not leases[lease_id]:
            del leases[lease_id]
        if not leases:
            del self._order[principal]


def _first(order: OrderedDict[K, V]) -> V:
    return next(iter(order.values()))
