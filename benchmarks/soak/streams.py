"""A holder's tunnel connection, long command and file transfer, which run side by side."""

import random
import socket
import tempfile
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.soak.records import WRONG_BYTES, now
from simlease.client.calls import holder_policy
from simlease.client.files import LeaseFiles
from simlease.contract.errors import SimleaseError
from simlease.contract.streams import ResumableStream

_STEP_SECONDS = 0.1
_BLOCK_BYTES = 64 << 10
_LINES_PER_STEP = 500
"""As in device.sh."""


def note_resumptions(book):
    """Record each connection of a stream after its first."""
    reconnected, connected = ResumableStream.reconnected, weakref.WeakSet()

    def noted(stream):
        if stream in connected:
            book.write("resumed")
        connected.add(stream)
        reconnected(stream)

    ResumableStream.reconnected = noted


def note_stream(book, device, name, use):
    """`use` returns whether it got exactly what it should have."""
    facts = {"sent": now(), "lease": device.lease_id, "mark": name}
    try:
        if not use():
            facts["error"] = WRONG_BYTES
    except (SimleaseError, OSError) as error:
        code = error.code if isinstance(error, SimleaseError) else None
        # The agent records the loss itself, with its reason.
        is_lost = device.lost or code == "LEASE_ENDED"
        facts["error"] = "LEASE_LOST" if is_lost else code or "CONNECTION_LOST"
        facts["reason"] = str(error)
    book.write("stream", **facts)


class LongUse:
    def __init__(self, device, records, seconds):
        self._device, self._records = device, records
        self._steps = max(1, round(seconds / _STEP_SECONDS))
        self._blocks = [random.randbytes(_BLOCK_BYTES) for _ in range(self._steps)]

    def run(self, book):
        uses = {"tunnel": self._tunnel, "exec": self._exec, "transfer": self._transfer}
        with ThreadPoolExecutor() as threads:
            running = [threads.submit(note_stream, book, self._device, *u) for u in uses.items()]
            for each in running:
                each.result()

    def _tunnel(self):
        host, _, port = self._device.address.rpartition(":")
        with socket.create_connection((host, int(port))) as connection:
            connection.sendall(f"{self._device.lease_id}\n".encode())
            with connection.makefile("rb") as echoed:
                for block in self._paced_blocks():
                    connection.sendall(block)
                    if echoed.read(len(block)) != block:
                        return False
                connection.shutdown(socket.SHUT_WR)
                return echoed.read() == b""

    def _exec(self):
        done = self._device.exec("use", "count", str(self._steps))
        if done.returncode:
            raise SimleaseError("TOOL_FAILED", f"The tool exited with {done.returncode}.")
        lines = range(1, self._steps * _LINES_PER_STEP + 1)
        return done.stdout.decode() == "".join(f"{line}\n" for line in lines)

    def _transfer(self):
        # As `device.upload` does it, but that takes a file, whose blocks cannot be paced.
        held = self._device._member
        files = LeaseFiles(held.client, held.lease_id, holder_policy(held.grant.lease))
        stored = files.write("blocks", self._paced_blocks())
        # Not in TMPDIR, where the folder of an agent that is killed would count as a leak.
        with tempfile.TemporaryDirectory(dir=self._records) as folder:
            files.download({"blocks": stored}, folder)
            return Path(folder, "blocks").read_bytes() == b"".join(self._blocks)

    def _paced_blocks(self):
        for block in self._blocks:
            yield block
            time.sleep(_STEP_SECONDS)
