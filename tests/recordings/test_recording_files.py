"""The spools on a worker's disk, and what a client does with a worker's file names."""

import asyncio
import os
import threading
from unittest import mock

import msgspec
import pytest

from simlease.client.recordings import save_recording
from simlease.contract.errors import SimleaseError
from simlease.contract.policy import ArtifactPolicy
from simlease.contract.recordings import CONSOLE, OWN_SOURCE, ConsoleMessage, Recording
from simlease.worker.recording.spool import FrameSpool, LineSpool, frame_record
from simlease.worker.recording.store import Entry, RecordingStore
from simlease.worker.recording.threads import in_thread
from simlease.worker.recording.writer import Writer


def test_a_full_spool_keeps_its_end_and_stays_within_its_size(tmp_path):
    spool = LineSpool(tmp_path, "log")
    lines = [b"%04d\n" % number for number in range(1000)]
    assert not spool.append(lines[:20], 100)
    assert spool.append([*lines[20:], bytes(51)], 100)
    spool.join_into(tmp_path / "log")
    assert (tmp_path / "log").read_bytes() == b"".join(lines[-20:])
    assert os.listdir(tmp_path) == ["log"]


@pytest.mark.parametrize(
    "torn", [b"", b"\x09", frame_record(9, b"whole")[:-1], bytes(40), frame_record(2**64 - 1, b"x")]
)
def test_a_frame_that_a_crash_tore_spoils_no_later_one(tmp_path, torn):
    spool = FrameSpool(tmp_path)
    spool.append([frame_record(5, b"first"), torn], 1000)
    assert spool.repair() == 5
    spool.append([frame_record(7, b"second")], 1000)
    assert list(spool.frames()) == [(5, b"first"), (7, b"second")]


@pytest.mark.parametrize(
    ("written", "last"), [(b"a\nb\nha", [b"b", b"a"]), (b"ha", []), (b"a\n", [b"a"])]
)
def test_a_line_that_a_crash_tore_is_cut_off(tmp_path, written, last):
    spool = LineSpool(tmp_path, "log")
    spool.append([written], 1000)
    assert spool.repair() == last
    assert spool.newer.read_bytes() == written.removesuffix(b"ha")


async def test_a_notice_of_ours_does_not_pass_over_messages_that_were_still_to_be_read(tmp_path):
    names = dict.fromkeys(("id", "lease_id", "platform", "device", "requester_id", "team"), "a")
    recording = Recording(**names, state="recording", started_at=0, files=[])
    messages = [ConsoleMessage(5, "info", "0"), ConsoleMessage(900, "warning", "Flood", OWN_SOURCE)]
    live, restarted = (Writer(Entry(recording, "", tmp_path), None, ArtifactPolicy) for _ in "ab")
    for message in messages:
        live.add_entry(message)
    LineSpool(tmp_path, CONSOLE).append([msgspec.json.encode(x) + b"\n" for x in messages], 1000)
    await restarted.open()
    assert (live.last_message_at, restarted.last_message_at) == (5, 5)


async def test_a_folder_that_cannot_be_read_stops_no_start(tmp_path):
    (tmp_path / "artifacts.v1").symlink_to("x" * 300)  # Like a dead mount, it fails every call.
    store = RecordingStore(tmp_path, None, ArtifactPolicy)
    await store.load()
    assert not store.by_id


@pytest.mark.parametrize("text", [b"", b"\xff", b'{"later":' + b"[" * 100_000], ids=len)
async def test_a_recording_that_cannot_be_read_is_removed_only_when_it_is_too_old(tmp_path, text):
    for name in ("rec_new", "rec_old"):
        (folder := tmp_path / "artifacts.v1" / name).mkdir(parents=True)
        (folder / "recording.json").write_bytes(text)
    os.utime(folder, (1, 1))
    await RecordingStore(tmp_path, None, ArtifactPolicy).load()
    assert os.listdir(folder.parent) == ["rec_new"]


async def test_a_removal_that_is_cancelled_is_still_an_event(tmp_path):
    store = RecordingStore(tmp_path, journal := mock.Mock(), ArtifactPolicy)
    entry = store.add(mock.Mock(Recording, id="rec_1"), "")
    removing = asyncio.create_task(store.remove([entry], "size"))
    await asyncio.sleep(0)
    removing.cancel()
    await asyncio.wait([removing])
    [event] = journal.commit.call_args.args[1]
    assert event.payload["recordingId"] == "rec_1"


async def test_slow_writes_leave_threads_for_resets():
    written = threading.Event()
    writes = asyncio.gather(*(in_thread(written.wait) for _ in range(64)))
    try:
        await asyncio.sleep(0)
        assert await asyncio.wait_for(asyncio.to_thread(lambda: "reset"), 20) == "reset"
    finally:
        written.set()
        await writes


@pytest.mark.parametrize("name", ["../escaped", "/tmp/escaped", "a/b", "..", ".bashrc", "", "a\n"])
def test_a_workers_file_name_cannot_leave_the_folder(tmp_path, name):
    files = [{"name": "video.webm", "size": 1}, {"name": name, "size": 1}]
    client = mock.Mock()
    client.call.return_value = {"recording": {"id": "rec_1", "state": "finished", "files": files}}
    with pytest.raises(SimleaseError, match="Nothing was saved"):
        save_recording(client, "lse_1", str(tmp_path / "folder"))
    assert os.listdir(tmp_path) == []
