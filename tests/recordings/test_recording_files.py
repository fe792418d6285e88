"""The spools on a worker's disk, and what a client does with a worker's file names."""

import os
from unittest import mock

import pytest

from simlease.client.recordings import save_recording
from simlease.contract.errors import SimleaseError
from simlease.worker.recording.spool import FrameSpool, LineSpool, frame_record


def test_a_full_spool_keeps_its_end_and_stays_within_its_size(tmp_path):
    spool = LineSpool(tmp_path, "log")
    lines = [b"%04d\n" % number for number in range(1000)]
    assert not spool.append(lines[:20], 100)
    assert spool.append([*lines[20:], bytes(51)], 100)
    spool.join_into(tmp_path / "log")
    assert (tmp_path / "log").read_bytes() == b"".join(lines[-20:])
    assert os.listdir(tmp_path) == ["log"]


@pytest.mark.parametrize("torn", [b"", b"\x09", frame_record(9, b"whole")[:-1], bytes(40)])
def test_a_frame_that_a_crash_tore_spoils_no_later_one(tmp_path, torn):
    spool = FrameSpool(tmp_path)
    spool.append([frame_record(5, b"first"), torn], 1000)
    assert spool.repair() == 5
    spool.append([frame_record(7, b"second")], 1000)
    assert list(spool.frames()) == [(5, b"first"), (7, b"second")]


@pytest.mark.parametrize(("written", "last"), [(b"a\nb\nha", b"b"), (b"ha", b""), (b"a\n", b"a")])
def test_a_line_that_a_crash_tore_is_cut_off(tmp_path, written, last):
    spool = LineSpool(tmp_path, "log")
    spool.append([written], 1000)
    assert spool.repair() == last
    assert spool.newer.read_bytes() == written.removesuffix(b"ha")


@pytest.mark.parametrize("name", ["../escaped", "/tmp/escaped", "a/b", "..", ".bashrc", "", "a\n"])
def test_a_workers_file_name_cannot_leave_the_folder(tmp_path, name):
    files = [{"name": "video.webm", "size": 1}, {"name": name, "size": 1}]
    client = mock.Mock()
    client.call.return_value = {"recording": {"id": "rec_1", "state": "finished", "files": files}}
    with pytest.raises(SimleaseError, match="Nothing was saved"):
        save_recording(client, "lse_1", str(tmp_path / "folder"))
    assert os.listdir(tmp_path) == []
