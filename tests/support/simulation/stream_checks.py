"""The checks of resumable streams. They see both ends, and the calls that a worker was sent."""

import math
from dataclasses import dataclass

from simlease.contract import streams
from simlease.worker import streams as worker_streams

NUMBER_BYTES = 2
DEVICE_CHUNK_BYTES = 96

_COUNTING = b"".join(number.to_bytes(NUMBER_BYTES) for number in range(1, 1_000))
_CHUNKS_READ_AHEAD = 6
_ROUNDING = 0.005


@dataclass(eq=False)
class Direction:
    name: str
    content: bytes
    most_on_the_way: int
    sent: int = 0
    arrived: int = 0

    def unsent(self, most):
        return self.content[self.sent : self.sent + most]


@dataclass(eq=False)
class Transfer:
    """What one stream carries. Each direction starts with the transfer's number, and counts on."""

    number: int
    held: object
    up: Direction
    down: Direction
    worker: object = None
    """The process that opened the stream."""
    connected_at: float | None = None
    """When the holder asked for the last connection that it got."""

    def __str__(self):
        return f"stream s{self.number} of {self.held}"


class StreamChecks:
    def __init__(self, world, checker):
        self._world, self._checker = world, checker
        self._transfers = []
        self._calls = []

    def begin(self, ask, up_bytes, down_bytes):
        number, window = len(self._transfers), streams.WINDOW_BYTES
        content = number.to_bytes(NUMBER_BYTES) + _COUNTING
        # Beside the window, a worker has what it took out of it last, and what it has read ahead.
        up = Direction(f"s{number} to its device", content[:up_bytes], 2 * window)
        most = window + _CHUNKS_READ_AHEAD * DEVICE_CHUNK_BYTES
        down = Direction(f"s{number} to its holder", content[:down_bytes], most)
        self._transfers.append(Transfer(number, ask.held, up, down))
        return self._transfers[-1]

    def named_by(self, start):
        if len(start) < NUMBER_BYTES:
            return None
        if (number := int.from_bytes(start[:NUMBER_BYTES])) < len(self._transfers):
            return self._transfers[number]
        return self._checker.fail("bytes", f"a device was sent {start}, which starts no stream")

    def worker_called(self, machine, call):
        """`call` is bytes in which the caller's principal appears, in quotes."""
        self._calls.append((self._world.timeline.now, machine, call))

    def connected(self, transfer, sent, worker):
        """`worker` is the process that was running when the holder asked for the connection."""
        if transfer.worker is None:
            transfer.worker = worker or "one that had yet to start"
        elif transfer.up.sent:
            self._world.paths["stream resumed"] += 1
        transfer.connected_at = sent

    def sent(self, direction, count):
        direction.sent += count
        if (buffered := direction.sent - direction.arrived) > direction.most_on_the_way:
            self._checker.fail("window", f"{buffered} bytes of {direction.name} are on their way")

    def arrived(self, direction, data):
        start, direction.arrived = direction.arrived, direction.arrived + len(data)
        if data != direction.content[start : min(direction.arrived, direction.sent)]:
            self._checker.fail("bytes", f"{direction.name} has other bytes than sent from {start}")

    def reached(self, transfer, device, data):
        held = transfer.held
        # It may have been sent at any time before, so only the start of the reset is a limit.
        self._checker.touched(held.machine, device, held.fence, -math.inf)
        self.arrived(transfer.up, data)

    def completed(self, transfer):
        self._world.paths["stream completed"] += 1
        for direction in (transfer.up, transfer.down):
            if missing := len(direction.content) - direction.arrived:
                self._checker.fail("bytes", f"{direction.name} ended {missing} bytes short")

    def failed(self, transfer, how):
        held, worker = transfer.held, transfer.held.machine.process
        if held.reason is not None:
            cause = "its lease"
        elif transfer.worker is None:
            return  # It was never opened, and `Checker.refused` has judged the refusal.
        elif worker is not transfer.worker or worker.stopping:
            cause = "its worker"
        elif how == "UNKNOWN_LEASE" and self._checker.was_forgotten(held):
            cause = "a removal"  # `Checker.refused` has judged whether its worker was back.
        elif how == "STREAM_CLOSED" and self._was_abandoned(transfer):
            cause = "its program"
        else:
            self._checker.fail("resume", f"{transfer} failed with {how}, for no cause")
            return
        self._world.paths[f"stream ended with {cause}"] += 1

    def _was_abandoned(self, transfer):
        """Its holder went on reaching the worker for long enough, and did not resume it."""
        held, rate = transfer.held, transfer.held.machine.clock.rate
        principal = f'"{held.ask.caller.principal}"'.encode()
        latest = self._world.timeline.now - worker_streams.ABANDON_SECONDS / rate + _ROUNDING
        calls = [
            at
            for at, machine, call in self._calls
            if machine is held.machine and transfer.connected_at < at < latest and principal in call
        ]
        silence = worker_streams.SILENCE_SECONDS / rate - _ROUNDING
        return bool(calls) and calls[-1] - calls[0] >= silence
