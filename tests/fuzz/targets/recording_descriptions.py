"""A recording.json: it is passed over, or gives a recording whose files are in its own folder."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import msgspec
from fuzz.harness import Target, lines_of, run_watched, scratch

from simlease.contract.errors import SimleaseError
from simlease.contract.messages import ByFile
from simlease.contract.policy import ArtifactPolicy
from simlease.contract.recordings import Recording
from simlease.worker.recording.service import RecordingService
from simlease.worker.recording.store import RecordingStore

OPERATOR = SimpleNamespace(role="operator", principal="local")
OUTSIDE = b"not of this recording"


async def load(data):
    shutil.rmtree(home := scratch() / "recordings", ignore_errors=True)
    (folder := home / "artifacts.v1" / "rec_a").mkdir(parents=True)
    (folder / "recording.json").write_bytes(data)
    (folder / "video.webm").write_bytes(b"video")
    (outside := folder.with_name("other")).write_bytes(OUTSIDE)
    store = RecordingStore(home, SimpleNamespace(commit=lambda *_: None), ArtifactPolicy)
    await store.load()
    assert (folder / "recording.json").read_bytes() == data  # A later version may read it.
    service = RecordingService(SimpleNamespace(store=store))
    for entry in store.by_id.values():
        recording = entry.recording
        assert msgspec.json.decode(msgspec.json.encode(recording), type=Recording) == recording
        for file in recording.files:
            assert Path(file.name).name == file.name
            try:
                blob = await service.get_artifact(OPERATOR, ByFile(recording.id, file.name))
                assert len(b"".join([chunk async for chunk in blob.chunks])) == blob.size
            except SimleaseError as error:
                assert error.code in ("UNKNOWN_FILE", "RECORDING_UNFINISHED")
    await store.remove(list(store.by_id.values()), "deleted")
    assert (store.size, outside.read_bytes()) == (0, OUTSIDE)


NAMES = dict.fromkeys(("leaseId", "platform", "device", "requesterId", "team", "label"), "a")
LIVE = NAMES | {"id": "w.rec_a", "state": "recording", "startedAt": 1, "files": []}
FINISHED = LIVE | {"state": "finished", "endedAt": 2, "endReason": "released", "notes": ["a"]}
FINISHED["files"] = [{"name": "video.webm", "size": 5}, {"name": "console.jsonl", "size": 1}]

TARGET = Target(
    lambda data: run_watched(load(data)),
    covers=[
        "worker.recording.store:RecordingStore._read_all",
        "worker.recording.service:RecordingService.get_artifact",
    ],
    seeds=[
        lines_of({"recording": LIVE, "ownerPrefix": "gateway:"}),
        lines_of({"recording": FINISHED}),
    ],
    findings=[
        b'{"later":<<<[>>>',
        lines_of({"recording": FINISHED | {"files": [{"name": "../other", "size": 1}]}}),
    ],
    words=["../other", "/", "\\u0000", "\\ud800", '"encoding"', '"videoOffsetMs"'],
)
