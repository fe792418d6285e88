"""Decides how many bytes of bulk data may be on their way across a link.

What has been written waits in buffers that we do not control: the kernel's, a proxy's, a modem's.
A renewal cannot overtake it there. So the sender puts a numbered mark behind each piece of data,
the receiver says when each mark arrived, and the window grows or shrinks until marks are delayed
by about `_TARGET_SECONDS`. The method is that of LEDBAT (RFC 6817).

An arrival is timed from the start of the receiver's link. Only the difference between two marks'
delays is used, so the two machines' clocks need not agree.
"""

import math
from collections import deque
from typing import NamedTuple

from simlease.uplink.frames import CHUNK_BYTES

_TARGET_SECONDS = 0.1
_MIN_BYTES = 4 << 10
_INITIAL_BYTES = 8 << 10
_MAX_BYTES = 32 << 20
_PIECES = 4
_MIN_PIECE_BYTES = _MIN_BYTES // _PIECES
_PIECE_SECONDS = 0.015
"""The time that a piece itself takes counts as delay, so it must be well under the target."""
_IDLE_SECONDS = 10
_MEASURE_SECONDS = 60
_MEASURE_SECONDS_AT_MIN = 5
"""The smallest window may be a sign that the route has become longer, and not that it is full."""


class _Mark(NamedTuple):
    number: int
    sent: float
    size: int
    """The bytes between the previous mark and this one."""
    window_was_used: bool


class Window:
    def __init__(self) -> None:
        self.size = _INITIAL_BYTES
        self.piece_bytes = min(_INITIAL_BYTES // _PIECES, CHUNK_BYTES)
        """How much one sender may write before the next one does."""
        self._round_trip = 0.0
        self._in_flight = 0
        self._unmarked = 0
        self._marks: deque[_Mark] = deque()
        self._last_number = 0
        self._least_delay = math.inf
        self._measured = self._last_used = -math.inf

    def has_room(self, now: float) -> bool:
        """Whether more may be sent. If not, an acknowledgement is on its way."""
        if not self._marks and now - self._last_used > _IDLE_SECONDS:
            # The link may have become slower since the window was last filled.
            self._resize(min(self.size, _INITIAL_BYTES))
        period = _MEASURE_SECONDS if self.size > _MIN_BYTES else _MEASURE_SECONDS_AT_MIN
        if now - self._measured > period:
            # Routes change and clocks drift, so the delay of the empty link is measured again.
            if self._marks:
                return False
            self._measured, self._least_delay = now, math.inf
        return self._in_flight < self.size or not self._marks

    def sent(self, size: int, now: float) -> int | None:
        """Returns the number of a mark to send next. Small writes share one, to stay cheap."""
        self._in_flight += size
        self._unmarked += size
        if self._unmarked < self.piece_bytes:
            return None
        used = size >= self.size // _PIECES or self._in_flight >= self.size // 2
        if used:
            self._last_used = now
        self._last_number += 1
        self._marks.append(_Mark(self._last_number, now, self._unmarked, used))
        self._unmarked = 0
        return self._last_number

    def acknowledged(self, number: int, arrived: float, now: float) -> None:
        """That mark, and all before it, had arrived at `arrived` on the receiver's clock."""
        mark, size = None, 0
        while self._marks and self._marks[0].number <= number:
            mark = self._marks.popleft()
            size += mark.size
        if mark is None:
            return
        self._in_flight -= size
        self._round_trip = now - mark.sent
        delay = arrived - mark.sent
        self._least_delay = min(self._least_delay, delay)
        queued = delay - self._least_delay
        if queued < _TARGET_SECONDS / 4:
            gain = 1.0  # The window doubles in each round trip.
        else:
            # Over one round trip, this brings the window to the size that meets the target.
            gain = (_TARGET_SECONDS - queued) / max(self._round_trip, queued, _TARGET_SECONDS)
        if gain < 0 or mark.window_was_used:
            self._resize(self.size + int(gain * size))

    def _resize(self, size: int) -> None:
        self.size = min(max(size, _MIN_BYTES), _MAX_BYTES)
        pieces = max(self._round_trip / _PIECE_SECONDS, _PIECES)
        self.piece_bytes = min(max(int(self.size / pieces), _MIN_PIECE_BYTES), CHUNK_BYTES)
