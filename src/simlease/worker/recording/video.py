"""Turns a recording's frames into a video with ffmpeg, and picks its last screenshot."""

import contextlib
import io
import os
import shutil
import struct
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from simlease.contract.errors import SimleaseError
from simlease.contract.policy import ArtifactPolicy
from simlease.contract.recordings import VIDEO
from simlease.system.ledger import Scope
from simlease.system.private_files import write_private
from simlease.worker.recording.spool import FrameSpool, frame_record
from simlease.worker.recording.store import check_free_space, share_of
from simlease.worker.recording.threads import in_thread
from simlease.worker.screen_capture import BROKEN_IMAGE, LONGEST_SIDE

_HEAD, _TAIL, _DRAFT = "frames.head", "frames.tail", "video.draft"
# It gives no size, because ffmpeg would take a lower first frame for half of an interlaced one.
_IVF_HEADER = struct.pack("<4sHH4sHHIIII", b"DKIF", 0, 32, b"MJPG", 0, 0, 1000, 1, 0, 0)
_SHORTEST_MS = 250
_START_MS = 60_000
_MS_PER_FRAME = 1_000
"""Far more than a frame takes, since ffmpeg gets only the time that nothing else wants."""
_PLAIN_RANGE = 8
_VP8 = (
    *("-c:v", "libvpx", "-deadline", "realtime", "-cpu-used", "8", "-threads", "1"),
    # A steady quality, since a bit rate means little where seconds may pass between two frames.
    *("-qmin", "12", "-qmax", "12", "-b:v", "20M", "-g", "40"),
    *("-pix_fmt", "yuv420p", "-enc_time_base", "1:1000"),
)


class Frames(NamedTuple):
    """What one pass over a recording's frames has found."""

    number: int
    first_at: int
    last_at: int
    width: int
    height: int
    last: bytes
    last_with_content: bytes


def read_frames(spool: FrameSpool) -> Frames | None:
    """Blocks."""
    number = first_at = last_at = width = height = 0
    latest: list[bytes] = []
    for at, jpeg in spool.frames():
        with contextlib.suppress(*BROKEN_IMAGE), _open(jpeg) as image:
            width, height = max(width, image.width), max(height, image.height)
            first_at, last_at = first_at if number else at, at
            number, latest = number + 1, [jpeg, *latest[:7]]
    if not number:
        return None
    with_content = next((jpeg for jpeg in latest if not _is_plain(jpeg)), latest[0])
    return Frames(number, first_at, last_at, width, height, latest[0], with_content)


def find_ffmpeg(policy: ArtifactPolicy) -> str:
    if found := shutil.which(os.path.expanduser(policy.ffmpeg)):
        return os.path.abspath(found)
    raise SimleaseError(
        "CAPABILITY_MISSING",
        f"The worker has no program {policy.ffmpeg!r}.",
        hint="Install ffmpeg there, as with `apt install ffmpeg` or `brew install ffmpeg`, or set "
        "artifacts.ffmpeg to its path.",
    )


async def encode(
    scope: Scope, folder: Path, frames: Frames, ends_at: int, policy: ArtifactPolicy
) -> bool:
    """Returns whether the whole video fitted. Raises SimleaseError or OSError if there is none."""
    ffmpeg, spool = find_ffmpeg(policy), FrameSpool(folder)
    scale = min(LONGEST_SIDE / max(frames.width, frames.height), 1)
    width, height = (max(round(side * scale / 2), 1) * 2 for side in (frames.width, frames.height))

    def prepare() -> None:
        """With a header before them and the last frame again after them, the spools are IVF."""
        check_free_space(folder, 0)
        write_private(folder / _HEAD, _IVF_HEADER)
        end = max(ends_at, frames.last_at + 1, frames.first_at + _SHORTEST_MS)
        write_private(folder / _TAIL, frame_record(end, frames.last))
        write_private(folder / _DRAFT, b"")  # ffmpeg keeps the mode of a file that exists.

    await in_thread(prepare)
    # A frame of another size, as after a rotation, is centred. None is made larger.
    fit = f"scale='min({width},iw)':'min({height},ih)':force_original_aspect_ratio=decrease"
    centre = f"format=yuv444p,pad={width}:{height}:-1:-1,setsar=1"
    parts = "|".join([_HEAD, *(path.name for path in spool.paths), _TAIL])
    # ffmpeg stops only after it has passed the limit, so the limit leaves a margin.
    limit = share_of(VIDEO, policy) * 3 // 4
    argv = ["nice", "-n", "19", ffmpeg, "-nostdin", "-v", "error", "-y", "-threads", "1"]
    argv += ["-f", "ivf", "-i", f"concat:{parts}", "-vf", f"{fit},{centre}", *_VP8]
    argv += ["-cluster_size_limit", str(limit // 8), "-fs", str(limit), "-f", "webm", _DRAFT]
    timeout_ms = policy.encode_timeout_ms or _START_MS + frames.number * _MS_PER_FRAME
    env = {"PATH": os.defpath}
    done = await scope.run(argv, timeout_ms=timeout_ms, env=env, cwd=folder, keep_last=0)
    if done.timed_out:
        raise SimleaseError("TOOL_FAILED", f"ffmpeg did not finish in {timeout_ms // 1000} s.")
    if not (done.ok and (size := (folder / _DRAFT).stat().st_size)):
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise SimleaseError("TOOL_FAILED", f"ffmpeg exited with {done.code}: {said or 'no output'}")
    (folder / _DRAFT).replace(folder / VIDEO)
    return size < limit


def _open(jpeg: bytes) -> Image.Image:
    return Image.open(io.BytesIO(jpeg), formats=["JPEG"])


def _is_plain(jpeg: bytes) -> bool:
    """All of one colour, like the tab that is left when a holder has closed its own."""
    try:
        with _open(jpeg) as image:
            shades = [shade for shade, n in enumerate(image.convert("L").histogram()) if n]
    except BROKEN_IMAGE:
        return True
    return shades[-1] - shades[0] < _PLAIN_RANGE
