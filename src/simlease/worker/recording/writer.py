"""Appends a live recording's frames and log entries to its spools, within the limits."""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec

from simlease.contract.policy import ArtifactPolicy
from simlease.contract.recordings import (
    CONSOLE,
    FAILED_REQUESTS,
    OWN_SOURCE,
    SCREENSHOT,
    ConsoleMessage,
    LogEntry,
    Recording,
)
from simlease.system import disk
from simlease.system.clocks import wall_ms
from simlease.system.private_files import write_private
from simlease.worker.recording.spool import FRAMES, FrameSpool, LineSpool, frame_record
from simlease.worker.recording.store import Entry, RecordingStore, check_free_space, share_of
from simlease.worker.recording.threads import in_thread

_PENDING_BYTES = 16 << 20
_LINE_BYTES = 256 << 10
_PAUSE_SECONDS = 0.1
_NAMES = {FRAMES: "video", CONSOLE: "console log", FAILED_REQUESTS: "list of failed requests"}


class Writer:
    """`add_frame` and `add_entry` never wait or fail. What cannot be kept becomes a note."""

    def __init__(
        self, entry: Entry, store: RecordingStore, policy: Callable[[], ArtifactPolicy]
    ) -> None:
        self.last_message_at = -1
        self._entry = entry
        self._store = store
        self._policy = policy
        self._frames = FrameSpool(entry.folder)
        self._console = LineSpool(entry.folder, CONSOLE)
        self._requests = LineSpool(entry.folder, FAILED_REQUESTS)
        self._last_frame_at = -1
        self._pending: dict[str, list[bytes]] = {}
        self._pending_bytes = 0
        self._saved: Recording | None = None
        self._due = asyncio.Event()

    async def open(self) -> None:
        """Carry on from what a former daemon has written."""

        def repair() -> None:
            self._last_frame_at = self._frames.repair()
            self._requests.repair()
            for line in self._console.repair():
                self._note_time(msgspec.json.decode(line, type=ConsoleMessage))
                if self.last_message_at >= 0:
                    return

        if not self._entry.is_new:
            with contextlib.suppress(OSError, ValueError, msgspec.DecodeError, RecursionError):
                await in_thread(repair)

    def add_frame(self, jpeg: bytes) -> None:
        # The time of day may be set back, and a video's times must rise.
        at = max(wall_ms() - self._entry.recording.started_at, self._last_frame_at + 1)
        self._last_frame_at = at
        self._add(FRAMES, frame_record(at, jpeg))

    def add_entry(self, entry: LogEntry) -> None:
        if len(line := msgspec.json.encode(entry) + b"\n") > _LINE_BYTES:
            self._entry.note(f"A log entry of more than {_LINE_BYTES >> 10} KiB is left out.")
        elif isinstance(entry, ConsoleMessage):
            self._note_time(entry)
            self._add(CONSOLE, line)
        else:
            self._add(FAILED_REQUESTS, line)

    def add_screenshot(self, jpeg: bytes) -> None:
        self._add(SCREENSHOT, jpeg)

    async def keep_writing(self) -> None:
        while True:
            await self.flush()
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._due.wait()

    async def flush(self) -> None:
        self._due.clear()
        entry, policy = self._entry, self._policy()
        has_room = await self._store.make_room(self._pending_bytes)
        pending, self._pending, self._pending_bytes = self._pending, {}, 0
        if pending and not has_room:
            entry.note("A part is missing, because live recordings fill artifacts.maxTotalBytes.")
            pending = {}
        try:
            shortened, size = await in_thread(lambda: self._write(pending, policy))
        except OSError as error:
            is_full = error.errno in disk.NO_SPACE
            why = "was nearly full" if is_full else f"failed ({error.strerror})"
            entry.note(f"A part is missing, because the worker's disk {why}.")
        else:
            self._store.resized(entry, size)
            for name in shortened:
                entry.note(f"The {name} has lost its beginning, to stay within artifacts.maxBytes.")

    def _note_time(self, message: ConsoleMessage) -> None:
        # simlease's own notices may be later than unread messages, which would then be skipped.
        if message.source != OWN_SOURCE:
            self.last_message_at = max(self.last_message_at, message.at)

    def _add(self, name: str, record: bytes) -> None:
        if self._pending_bytes + len(record) > _PENDING_BYTES:
            self._entry.note("A part is missing, because the worker's disk could not keep up.")
            return
        self._pending.setdefault(name, []).append(record)
        self._pending_bytes += len(record)
        self._due.set()

    def _write(
        self, pending: dict[str, list[bytes]], policy: ArtifactPolicy
    ) -> tuple[list[str], int]:
        """Returns what was shortened, and the recording's size."""
        entry = self._entry
        if (recording := entry.recording) is not self._saved:
            entry.save(recording)
            self._saved = recording
        if pending:
            check_free_space(entry.folder, sum(sum(map(len, each)) for each in pending.values()))
        for jpeg in pending.get(SCREENSHOT, ()):
            if len(jpeg) <= share_of(SCREENSHOT, policy):
                write_private(entry.folder / SCREENSHOT, jpeg)
        spools = {FRAMES: self._frames, CONSOLE: self._console, FAILED_REQUESTS: self._requests}
        shortened = [
            _NAMES[name]
            for name, spool in spools.items()
            if name in pending and spool.append(pending[name], share_of(name, policy))
        ]
        return shortened, entry.measure()
