"""The operations on a worker's recordings."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator
from pathlib import Path

from simlease.contract import limits
from simlease.contract import messages as m
from simlease.contract import recordings as r
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Caller
from simlease.worker.recording.recorder import Recorder
from simlease.worker.recording.store import Entry
from simlease.worker.recording.threads import in_thread

_CHUNK_BYTES = 256 << 10


class RecordingService:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._store = recorder.store

    async def list_recordings(self, caller: Caller, params: r.ListRecordings) -> r.Recordings:
        entries = itertools.islice(self._store.readable(caller, params.id), params.limit)
        return r.Recordings([entry.recording for entry in entries])

    async def get_recording(self, caller: Caller, params: r.GetRecording) -> r.OneRecording:
        entry = self._find(caller, params.id)
        if entry.recording.state == "encoding":
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(params.wait, limits.POLL_SECONDS)):
                    await entry.settled.wait()
            if entry.recording.id not in self._store.by_id:
                raise r.unknown_recording(params.id)
        return r.OneRecording(entry.recording)

    async def get_artifact(self, caller: Caller, params: m.ByFile) -> m.Blob:
        entry = self._find(caller, params.id)
        if entry.recording.state != "finished":
            raise _unfinished(entry.recording)
        sizes = {file.name: file.size for file in entry.recording.files}
        if params.name not in sizes:
            raise SimleaseError(
                "UNKNOWN_FILE",
                f"The recording has no file {params.name[:200]!r}. "
                f"Files: {', '.join(sizes) or 'none'}.",
                hint=" ".join(entry.recording.notes) or None,
            )
        return m.Blob(_read(entry.folder / params.name, sizes[params.name]), sizes[params.name])

    async def delete_recording(self, caller: Caller, params: m.ById) -> None:
        entry = self._find(caller, params.id)
        if entry.recording.state == "recording":
            raise _unfinished(entry.recording)
        await self._recorder.delete(entry)

    def _find(self, caller: Caller, named: str) -> Entry:
        if (entry := next(self._store.readable(caller, named), None)) is None:
            raise r.unknown_recording(named)
        return entry


def _unfinished(recording: r.Recording) -> SimleaseError:
    is_live = recording.state == "recording"
    return SimleaseError(
        "RECORDING_UNFINISHED",
        f"Lease {recording.lease_id} is still being recorded."
        if is_live
        else f"The video of lease {recording.lease_id} is still being encoded.",
        hint="Release the lease first." if is_live else "`simlease artifacts get` waits for it.",
    )


async def _read(path: Path, size: int) -> AsyncGenerator[bytes, None]:
    try:
        with path.open("rb") as file:

            def read() -> bytes:
                return file.read(min(size, _CHUNK_BYTES))

            while size and (chunk := await in_thread(read)):
                size -= len(chunk)
                yield chunk
    except OSError as error:
        raise SimleaseError("UNKNOWN_FILE", f"Cannot read {path.name}: {error.strerror}.") from None
    if size:
        raise SimleaseError("UNKNOWN_FILE", f"{path.name} has lost its end on the worker's disk.")
