"""The bulk data that waits for a link, and whose turn it is.

Tokens take turns, then the leases of each token, then the calls of each lease. So opening more
streams takes nothing from another token or lease.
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


class Lane:
    """The frames of one call that are yet to be written, in order."""

    def __init__(self, channel: int, share: Share) -> None:
        self.channel = channel
        self.share = share
        self.waiting: deque[tuple[Kind, bytes]] = deque()
        self.size = 0
        self.offset = 0
        """How much of the first payload has been written."""
        self.shrunk: asyncio.Future[None] | None = None


class Lanes:
    """Holds only the lanes in which something waits."""

    def __init__(self, on_progress: Callable[[int], None]) -> None:
        """`on_progress` gets the channel of each piece of a body or of a large frame."""
        self._on_progress = on_progress
        self._turns: OrderedDict[str, OrderedDict[str, OrderedDict[int, Lane]]] = OrderedDict()
        self._by_channel: dict[int, Lane] = {}
        self.held = 0
        """The bytes of calls and answers. DATA is left out, since its senders wait for room."""
        self.held_by: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self._by_channel)

    def add(self, lane: Lane, kind: Kind, payload: bytes) -> None:
        if not lane.waiting:
            self.discard(lane.channel)  # Only a faulty peer uses a channel's number twice.
            principal, lease_id = lane.share
            leases = self._turns.setdefault(principal, OrderedDict())
            leases.setdefault(lease_id, OrderedDict())[lane.channel] = lane
            self._by_channel[lane.channel] = lane
        lane.waiting.append((kind, payload))
        lane.size += len(payload)
        self._count(lane, kind, len(payload) + frames.DATA_OVERHEAD)

    def take(self, piece: int, *, split: bool) -> list[bytes]:
        """Packed frames of about `piece` bytes together. With `split`, none is longer than that."""
        taken, size = [], 0
        while self._turns and size < piece:
            lane = _first(_first(_first(self._turns)))
            taken.append(self._take_frame(lane, piece if split else frames.MAX_MESSAGE_BYTES))
            size += len(taken[-1])
            if not lane.waiting:
                self._remove(lane)
            if size >= piece:
                self._end_turn(lane)
        return taken

    def discard(self, channel: int) -> bool:
        """Returns whether anything of that channel was waiting."""
        lane = self._by_channel.get(channel)
        if lane is None:
            return False
        while lane.waiting:
            self._pop(lane)
        self._remove(lane)
        wake(lane.shrunk)
        return True

    def clear(self) -> None:
        for channel in list(self._by_channel):
            self.discard(channel)

    def _take_frame(self, lane: Lane, limit: int) -> bytes:
        (kind, payload), start = lane.waiting[0], lane.offset
        if len(payload) - start > limit:
            kind, payload = Kind.PART, payload[start : start + limit]
            lane.offset += limit
        else:
            payload = payload[start:]
            self._pop(lane)
            wake(lane.shrunk)
        if kind in (Kind.PART, Kind.DATA):
            self._on_progress(lane.channel)
        return frames.pack(kind, lane.channel, payload)

    def _pop(self, lane: Lane) -> None:
        kind, payload = lane.waiting.popleft()
        lane.size -= len(payload)
        lane.offset = 0
        self._count(lane, kind, -len(payload) - frames.DATA_OVERHEAD)

    def _count(self, lane: Lane, kind: Kind, change: int) -> None:
        if kind != Kind.DATA:
            self.held += change
            if held := self.held_by.pop(lane.share.principal, 0) + change:
                self.held_by[lane.share.principal] = held

    def _end_turn(self, lane: Lane) -> None:
        principal, lease_id = lane.share
        if leases := self._turns.get(principal):
            self._turns.move_to_end(principal)
            if lanes := leases.get(lease_id):
                leases.move_to_end(lease_id)
                if lane.waiting:
                    lanes.move_to_end(lane.channel)

    def _remove(self, lane: Lane) -> None:
        principal, lease_id = lane.share
        leases = self._turns[principal]
        del self._by_channel[lane.channel], leases[lease_id][lane.channel]
        if not leases[lease_id]:
            del leases[lease_id]
        if not leases:
            del self._turns[principal]


def _first(turns: OrderedDict[K, V]) -> V:
    return next(iter(turns.values()))
