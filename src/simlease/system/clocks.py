"""The clocks, in milliseconds. Only `wall_ms` means anything to another machine."""

import sys
import time
from collections.abc import Callable

if sys.platform == "linux":
    _ELAPSED = time.CLOCK_BOOTTIME
else:
    _ELAPSED = time.CLOCK_MONOTONIC


def wall_ms() -> int:
    """Time of day. For display only: it jumps."""
    return time.time_ns() // 1_000_000


def elapsed_ms() -> int:
    """Time since boot, sleep included. Every process on this machine reads the same value."""
    return time.clock_gettime_ns(_ELAPSED) // 1_000_000


class ListeningClock:
    """Counts only the time in which this process was running.

    Its owner reads it more often than `max_gap_ms`. A longer gap between two readings means
    that the process was asleep or frozen, and is not counted.

    A process can also keep reading the clock while it is too busy to take calls. So once
    `mark_responsive` has been called, the clock runs at most `max_stall_ms` past the latest call.
    """

    def __init__(
        self,
        start: int = 0,
        *,
        max_gap_ms: int = 1_500,
        max_stall_ms: int = 500,
        source: Callable[[], int] = elapsed_ms,
    ) -> None:
        self._reading = start
        self._max_gap_ms = max_gap_ms
        self._max_stall_ms = max_stall_ms
        self._limit = sys.maxsize
        self._source = source
        self._last = source()
        self._skipped = 0

    def now(self) -> int:
        current = self._source()
        gap, self._last = current - self._last, current
        if gap > self._max_gap_ms:
            self._skipped += gap
        elif gap > 0:
            self._reading = min(self._reading + gap, self._limit)
        return self._reading

    def mark_responsive(self) -> None:
        """The process has just shown that it can take a call and store its result."""
        self._limit = self.now() + self._max_stall_ms

    def take_skipped(self) -> int:
        """How much time went uncounted since the last call."""
        skipped, self._skipped = self._skipped, 0
        return skipped
