"""Starts a recording with its lease, finishes it afterwards, and removes old ones."""

import asyncio
import contextlib
import logging

from simlease.contract import recordings as r
from simlease.contract.errors import SimleaseError
from simlease.contract.policy import ArtifactPolicy
from simlease.contract.records import Finding
from simlease.core.holders import team_of
from simlease.system.clocks import wall_ms
from simlease.system.private_files import write_private
from simlease.system.tasks import Tasks
from simlease.worker.recording import video
from simlease.worker.recording.capture import Capture
from simlease.worker.recording.spool import FrameSpool, LineSpool
from simlease.worker.recording.store import Entry, RecordingStore, owner_prefix_of, share_of
from simlease.worker.recording.threads import in_thread
from simlease.worker.recording.writer import Writer
from simlease.worker.runtime import WorkerRuntime

_log = logging.getLogger(__name__)

_FILES = (r.VIDEO, r.SCREENSHOT, r.CONSOLE, r.FAILED_REQUESTS)
_PRUNE_SECONDS = 60
_RESTARTED = "A part is missing, because the worker's daemon was not running for a while."


class Recorder:
    def __init__(self, runtime: WorkerRuntime) -> None:
        self.store = RecordingStore(runtime.home, runtime.journal, self._policy)
        self._runtime = runtime
        self._captures: dict[str, Capture] = {}
        """By lease id."""
        self._encoder = asyncio.Lock()
        self._prune_due = asyncio.Event()
        self._tasks = Tasks()

    async def start(self) -> None:
        """Go on with the recordings of leases that have lasted, and finish the others."""
        await self.store.load()
        runtime = self._runtime
        live = {lease.recording_id: lease.id for lease in runtime.pool.leases.values()}
        for entry in self.store.by_id.values():
            if entry.recording.state == "recording":
                entry.note(_RESTARTED)
            if entry.recording.state != "finished" and entry.recording.id not in live:
                self._finish_interrupted(entry)
        runtime.on_recorded_grant = self._record
        for lease_id in [lease_id for key, lease_id in live.items() if key]:
            self._record(lease_id)
        self._tasks.start(self._keep_pruning())

    async def close(self) -> None:
        """What is unfinished is left for the next daemon."""
        self._runtime.on_recorded_grant = None
        await self._tasks.close()

    def policy_changed(self) -> None:
        self._prune_due.set()

    async def until_listening(self, lease_id: str) -> None:
        """Wait a moment before a holder may use a new lease, or its first logs would be missed."""
        if capture := self._captures.get(lease_id):
            await capture.until_listening()

    async def delete(self, entry: Entry) -> None:
        # In a task of ours, so that a caller who hangs up leaves no files behind.
        await asyncio.shield(self._tasks.start(self.store.remove([entry], "deleted")))

    def findings(self) -> list[Finding]:
        try:
            video.find_ffmpeg(self._policy())
        except SimleaseError as error:
            message = (
                f"{error.message} Recordings will have no video, and agent-device's `record` "
                "needs ffmpeg too."
            )
            return [Finding(kind="ffmpeg", severity="info", message=message, hint=error.hint)]
        return []

    def _policy(self) -> ArtifactPolicy:
        return self._runtime.policy.artifacts

    def _record(self, lease_id: str) -> None:
        lease = self._runtime.pool.leases.get(lease_id)
        if lease is None or lease.recording_id is None:
            return
        if (entry := self.store.by_id.get(lease.recording_id)) is None:
            device = self._runtime.pool.devices[lease.device_id]
            recording = r.Recording(
                id=lease.recording_id,
                lease_id=lease.id,
                state="recording",
                platform=device.driver.platform,
                device=device.name,
                requester_id=lease.requester,
                team=team_of(lease),
                label=lease.label,
                run_id=lease.run_id,
                started_at=lease.granted_at,
                files=[],
            )
            entry = self.store.add(recording, owner_prefix_of(lease.owner))
        if entry.task is None:
            writer = Writer(entry, self.store, self._policy)
            capture = self._captures[lease.id] = Capture(self._runtime, lease, entry, writer)
            entry.task = self._tasks.start(self._capture_and_finish(entry, capture))

    async def _capture_and_finish(self, entry: Entry, capture: Capture) -> None:
        try:
            await capture.run()
        finally:
            if self._captures.get(entry.recording.lease_id) is capture:
                del self._captures[entry.recording.lease_id]
        await self._finish(entry)

    def _finish_interrupted(self, entry: Entry) -> None:
        if entry.recording.state == "recording":
            ended = self._runtime.ended(entry.recording.lease_id)
            entry.update(state="encoding", end_reason=ended.reason if ended else None)
        entry.task = self._tasks.start(self._finish(entry))

    async def _finish(self, entry: Entry) -> None:
        """Each step can be repeated, since a crash may come after any of them."""
        async with self._encoder:
            try:
                frames = await in_thread(lambda: self._gather(entry))
                if frames is not None and not (entry.folder / r.VIDEO).exists():
                    await self._encode(entry, frames)
            except OSError as error:
                entry.note(
                    f"A part is missing, because the worker's disk failed: {error.strerror}."
                )
            entry.update(ended_at=entry.recording.ended_at or entry.recording.started_at)
            try:
                await in_thread(lambda: entry.seal(_FILES))
            except OSError as error:
                _log.warning("cannot store the recording %s: %s", entry.recording.id, error)
        entry.update(state="finished")
        self.store.resized(entry, entry.size_of_files())
        entry.task = None
        entry.settled.set()
        self._prune_due.set()

    def _gather(self, entry: Entry) -> video.Frames | None:
        """Blocks. Makes all files but the video."""
        folder, recording = entry.folder, entry.recording
        if not folder.exists():
            return None
        if recording.ended_at is None:
            written = (path.stat().st_mtime_ns // 1_000_000 for path in folder.iterdir())
            entry.update(ended_at=max([recording.started_at, *written]))
        for name in (r.CONSOLE, r.FAILED_REQUESTS):
            (spool := LineSpool(folder, name)).repair()
            spool.join_into(folder / name)
        (frame_spool := FrameSpool(folder)).repair()
        if (frames := video.read_frames(frame_spool)) is None:
            return None
        entry.update(video_offset_ms=frames.first_at)
        fits = len(frames.last_with_content) <= share_of(r.SCREENSHOT, self._policy())
        if fits and not (folder / r.SCREENSHOT).exists():
            write_private(folder / r.SCREENSHOT, frames.last_with_content)
        return frames

    async def _encode(self, entry: Entry, frames: video.Frames) -> None:
        recording, scope = entry.recording, self._runtime.ledger.scope("recordings")
        ends_at = (recording.ended_at or 0) - recording.started_at
        try:
            if not await video.encode(scope, entry.folder, frames, ends_at, self._policy()):
                entry.note("The video has lost its end, to stay within artifacts.maxBytes.")
        except SimleaseError as error:
            entry.note(f"There is no video. {error}")
        except OSError as error:
            entry.note(f"There is no video. It could not be made: {error.strerror or error}.")

    async def _keep_pruning(self) -> None:
        while True:
            self._prune_due.clear()
            await self.store.prune(wall_ms())
            seconds = min(_PRUNE_SECONDS, self._policy().retention_ms / 1000)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds if self.store.by_id else None):
                    await self._prune_due.wait()
