"""A file that cannot be stored, read or deleted is refused with its real cause."""

import errno
import os
from pathlib import Path

import pytest

from simlease.contract.errors import SimleaseError
from simlease.contract.messages import Blob
from simlease.worker.files import LeaseFolder


async def put(folder, name):
    async def chunks():
        yield b"content"

    await folder.put(name, Blob(size=None, chunks=chunks()), executable=False)


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("folder", "cannot share a name"),
        ("folder/file/below", "cannot share a name"),
        ("folder/file/far/below", "cannot share a name"),
        ("/".join(["x" * 200] * 30), "shorter path"),
    ],
    ids=["a folder's name", "under a file", "far under a file", "too long"],
)
async def test_a_name_that_cannot_be_used_is_a_bad_request(tmp_path, name, hint):
    folder = LeaseFolder(tmp_path)
    await put(folder, "folder/file")
    with pytest.raises(SimleaseError) as caught:
        await put(folder, name)
    assert (caught.value.code, hint in caught.value.hint) == ("BAD_REQUEST", True)


@pytest.mark.parametrize(
    ("number", "code", "hint"),
    [
        (errno.ENOSPC, "INSUFFICIENT_DISK_SPACE", "Free some space"),
        (errno.EFBIG, "INSUFFICIENT_DISK_SPACE", "ulimit -f"),
        (errno.EROFS, "INTERNAL", "the worker's disk"),
        (errno.EACCES, "INTERNAL", "permissions"),
    ],
)
async def test_a_fault_of_the_workers_disk_is_not_blamed_on_the_name(
    tmp_path, monkeypatch, number, code, hint
):
    monkeypatch.setattr(Path, "open", failing(number))
    with pytest.raises(SimleaseError) as caught:
        await put(LeaseFolder(tmp_path), "file")
    assert (caught.value.code, hint in caught.value.hint) == (code, True)


async def test_a_file_that_cannot_be_read_or_deleted_is_not_called_unknown(tmp_path, monkeypatch):
    folder = LeaseFolder(tmp_path)
    await put(folder, "file")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", failing(errno.EACCES))
        patch.setattr(os, "unlink", failing(errno.EACCES))
        with pytest.raises(SimleaseError, match="Cannot read 'file': Permission denied"):
            await anext(folder.read("file", 1))
        with pytest.raises(SimleaseError, match="Cannot delete 'file': Permission denied"):
            await folder.delete("file")
