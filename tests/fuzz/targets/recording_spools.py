"""A recording's spools as a crash left them: what is whole is kept, and more can be appended."""

import io
import shutil

from fuzz.harness import Target, run_watched, scratch
from PIL import Image

from simlease.contract.policy import ArtifactPolicy
from simlease.contract.recordings import CONSOLE, LATEST_MS, Recording
from simlease.worker.recording import video
from simlease.worker.recording.spool import FrameSpool, LineSpool, frame_record
from simlease.worker.recording.store import Entry
from simlease.worker.recording.writer import Writer

ROOM = 1 << 30
NAMES = dict.fromkeys(("id", "lease_id", "platform", "device", "requester_id", "team"), "a")
RECORDING = Recording(**NAMES, state="recording", started_at=0, files=[])


def emptied():
    shutil.rmtree(folder := scratch() / "spools", ignore_errors=True)
    folder.mkdir()
    return folder


def whole_frames(data):
    found, file = [], io.BytesIO(data)
    while len(head := file.read(12)) == 12:
        size, at = int.from_bytes(head[:4], "little"), int.from_bytes(head[4:], "little")
        if not size or at > LATEST_MS or len(jpeg := file.read(size)) < size:
            break
        found.append((at, jpeg))
    return found


def check_frames(older, newer):
    spool = FrameSpool(emptied())
    spool.older.write_bytes(older)
    spool.newer.write_bytes(newer)
    whole = whole_frames(older) + whole_frames(newer)
    assert spool.repair() == (whole[-1][0] if whole else 0)
    spool.append([frame_record(7, b"next")], ROOM)
    assert list(spool.frames()) == [*whole, (7, b"next")]
    if frames := video.read_frames(spool):
        assert {frames.last, frames.last_with_content} <= {jpeg for _, jpeg in whole}
        assert min(frames.width, frames.height) > 0
        frame_record(frames.last_at + 1, frames.last)  # The encoder ends the video with this.


def check_lines(older, newer):
    """Only the newer file can end in half a line, since the older was whole when it was renamed."""
    spool, older = LineSpool(folder := emptied(), CONSOLE), older + b"\n"
    spool.older.write_bytes(older)
    spool.newer.write_bytes(newer)
    spool.repair()
    spool.append([b"next\n"], ROOM)
    spool.join_into(folder / CONSOLE)
    whole = (older + newer).split(b"\n")[:-1]
    kept = (folder / CONSOLE).read_bytes().split(b"\n")
    assert [line for line in kept if line] == [*filter(None, whole), b"next"]
    assert [path.name for path in folder.iterdir()] == [CONSOLE]


async def carry_on(data):
    """A new daemon goes on recording, whatever the files have."""
    folder = emptied()
    for spool in (FrameSpool(folder), LineSpool(folder, CONSOLE)):
        spool.newer.write_bytes(data)
    writer = Writer(Entry(RECORDING, "", folder), None, ArtifactPolicy)
    await writer.open()
    writer.add_frame(b"next")


def check(data):
    older, _, newer = data.partition(b"|")
    check_frames(older, newer)
    check_lines(older, newer)
    run_watched(carry_on(data))


def jpeg():
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "JPEG", optimize=True)
    return file.getvalue()


LINE = b'{"at":5,"level":"info","text":"a"}\n'

TARGET = Target(
    check,
    covers=[
        "worker.recording.spool",
        "worker.recording.video:read_frames",
        "worker.recording.writer:Writer.open",
    ],
    seeds=[
        frame_record(1, jpeg()) + b"|" + frame_record(2, jpeg()) + frame_record(3, b"half")[:-1],
        frame_record(1, b"no picture") + bytes(20),
        LINE + b"|" + LINE + LINE[:9],
        b"|<<<" + frame_record(1, b"a") + b">>>",
    ],
    findings=[frame_record(2**64 - 1, b"a"), b'{"later":<<<[>>>\n'],
    words=["|", "\n", "\x7f" * 8],
)
