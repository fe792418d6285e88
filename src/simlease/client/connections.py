"""The threads that each carry one connection between this machine and a leased device."""

from __future__ import annotations

import threading
from collections.abc import Callable

from simlease.client.calls import Cancelled, Json, holder_policy
from simlease.client.http import SLICE_SECONDS
from simlease.contract.errors import SimleaseError
from simlease.system.clocks import ListeningClock

_CONNECTIONS = 100
"""Each takes two file descriptors, and macOS allows a process 256."""
_CLOSING_MS = 1_000


class Connections:
    def __init__(self, lease: Json, on_error: Callable[[SimleaseError], None]) -> None:
        self.closed = threading.Event()
        self.policy = holder_policy(lease, self._tick)
        """For the threads' calls. Its tick ends them after `close`."""
        self._on_error = on_error
        self._room = threading.Semaphore(_CONNECTIONS)

    def reserve(self) -> bool:
        """Wait for room for one more connection, which `start` then takes. False after `close`."""
        while not self.closed.is_set():
            if self._room.acquire(timeout=SLICE_SECONDS):
                return True
        return False

    def unreserve(self) -> None:
        self._room.release()

    def start(self, carry: Callable[[], None]) -> None:
        threading.Thread(target=self._run, args=(carry,), daemon=True).start()

    def report(self, error: SimleaseError) -> None:
        # Whoever renews the lease reports its end.
        if error.code != "LEASE_ENDED" and not self.closed.is_set():
            self._on_error(error)

    def close(self, *, wait: bool = False) -> None:
        """With `wait`, the threads get a moment to tell the worker, for a lease that goes on."""
        self.closed.set()
        clock, idle = ListeningClock(), 0
        while wait and idle < _CONNECTIONS and clock.now() < _CLOSING_MS:
            idle += self._room.acquire(timeout=SLICE_SECONDS)

    def _run(self, carry: Callable[[], None]) -> None:
        try:
            carry()
        except SimleaseError as error:
            self.report(error)
        except (Cancelled, OSError):
            pass  # An OSError here is the local connection's, which its program has closed.
        finally:
            self._room.release()

    def _tick(self) -> None:
        if self.closed.is_set():
            raise Cancelled
