"""The files of baselines on this machine, which only the daemon's user can read.

Each version is a folder named by its id, and never changes. It is written under another name,
and renamed once it is whole and on the disk.
"""

import asyncio
import contextlib
import functools
import hashlib
import os
import shutil
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from pathlib import Path

from simlease.contract.errors import SimleaseError
from simlease.contract.messages import Blob
from simlease.system.ids import new_id

_FOLDER = "baselines.v1"
_STATE = "state"
_CHUNK_BYTES = 256 << 10


def state_path(home: Path, baseline_id: str) -> Path:
    """What the driver wrote."""
    return home / _FOLDER / baseline_id / _STATE


class BaselineFiles:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._folder = home / _FOLDER

    @contextlib.asynccontextmanager
    async def draft(self) -> AsyncIterator[Path]:
        """A path to write to, in a folder that is removed afterwards unless it was kept."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        folder = self._folder / f".{new_id('draft')}"
        folder.mkdir(mode=0o700)
        try:
            yield folder / _STATE
        finally:
            # A link that ends may cancel its calls twice, which would drop a job not yet begun.
            remove = functools.partial(shutil.rmtree, folder, ignore_errors=True)
            await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, remove))

    async def keep(self, draft: Path, baseline_id: str) -> None:
        """If it fails or is cancelled, the files are still a draft, and are removed as one."""
        await asyncio.to_thread(_sync_tree, draft.parent)
        await self.delete(baseline_id)  # A copy whose record was never stored.
        kept = draft.parent.rename(self._folder / baseline_id)
        try:
            await asyncio.to_thread(_sync, self._folder)
        except BaseException:
            kept.rename(draft.parent)
            raise

    async def delete(self, baseline_id: str) -> None:
        await asyncio.to_thread(shutil.rmtree, self._folder / baseline_id, ignore_errors=True)

    def leftovers(self, known: Collection[str]) -> list[str]:
        """The folders that a crash left with no record."""
        return [path.name for path in self._folder.glob("*") if path.name not in known]

    async def read(self, baseline_id: str) -> AsyncGenerator[bytes, None]:
        with state_path(self._home, baseline_id).open("rb") as file:
            while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                yield chunk


async def receive(body: Blob, path: Path, max_bytes: int) -> None:
    check_size(body.size or 0, max_bytes)
    with path.open("wb") as file:
        async for chunk in body.chunks:
            check_size(file.tell() + len(chunk), max_bytes)
            await asyncio.to_thread(file.write, chunk)


def check_size(size: int, max_bytes: int, key: str = "maxBytes") -> None:
    if size > max_bytes:
        message = f"The baseline has more than {max_bytes:,} bytes."
        raise SimleaseError("TOO_LARGE", message, hint=f"Save less, or raise baselines.{key}.")


def size_of(path: Path) -> int:
    """Blocks."""
    return sum(each.lstat().st_size for each in (path, *path.rglob("*")) if each.is_file())


def sha256_of(path: Path) -> str:
    """Blocks."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync_tree(draft: Path) -> None:
    for path in (*draft.rglob("*"), draft):
        if (path.is_file() or path.is_dir()) and not path.is_symlink():
            _sync(path)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
