"""A browser writes in the lease's folder by itself, so the worker removes what does not fit."""

import asyncio
import os

from support.waiting import eventually

from simlease.contract import limits
from simlease.worker.files import LeaseFolder


async def test_a_download_over_the_limit_stops_taking_room_although_it_is_still_open(tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    (shared / "kept").write_text("small")
    folder = LeaseFolder(tmp_path / "lease", str(shared))
    with (shared / "endless.crdownload").open("wb", buffering=0) as download:
        download.seek(limits.FILE_BYTES)
        download.write(b"!")
        enforcing = asyncio.create_task(folder.enforce_limits())
        for _ in range(2):
            await eventually(lambda: os.fstat(download.fileno()).st_size == 0)
            download.write(b"more")
    (shared / "endless").touch()  # As Chromium does when it tries to give the file its name.
    assert [file.name for file in await folder.listing()] == ["kept"]
    enforcing.cancel()
