"""A lease's own folder, in which its commands run and through which a remote holder moves files."""

import asyncio
import contextlib
import errno
import itertools
import operator
import os
import shutil
import stat
import tempfile
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from simlease.contract import limits
from simlease.contract.cdp import PARTIAL_SUFFIX
from simlease.contract.errors import SimleaseError
from simlease.contract.messages import Blob
from simlease.contract.records import LeaseFile
from simlease.system.disk import NO_SPACE

_CHUNK_BYTES = 256 << 10
_ENTRIES_PER_STEP = 500
_LIMITS_SECONDS = 1
# Deleting a large folder takes seconds, and must not hold the threads that transfers share.
_FOLDER_DELETIONS = ThreadPoolExecutor(2, "simlease-delete")


class LeaseFolder:
    def __init__(self, root: Path, on_device: str | None = None) -> None:
        """`on_device` is a folder that the device shares, which its driver empties at a reset."""
        self.on_device = on_device
        self._files = Path(on_device) if on_device else root / "files"
        self._incoming = root / "incoming"
        self._discarded = root / "discarded"
        self._removes_excess = False
        self._stopped_downloads: set[str] = set()
        """Chromium leaves an empty file under each of these names, when it misses the real one."""
        self._sizes: dict[str, int] | None = None
        self._measuring = asyncio.Lock()
        self._stored_bytes = 0
        self._arriving_bytes = 0

    def made(self) -> Path:
        self._files.mkdir(parents=True, exist_ok=True)
        return self._files

    def changed(self) -> None:
        """A command has run, so the sizes on record may be wrong."""
        self._sizes = None

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A path that the holder cannot see, and that is removed afterwards."""
        self._incoming.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._incoming, ignore_cleanup_errors=True) as folder:
            yield Path(folder, "part")

    def drop_partial_uploads(self) -> None:
        shutil.rmtree(self._incoming, ignore_errors=True)

    async def listing(self) -> list[LeaseFile]:
        async with self._measuring:
            files = await self._measure()
        return sorted(files, key=operator.attrgetter("name"))

    async def enforce_limits(self) -> None:
        """Until it is cancelled, remove what the device writes beyond the lease's limits."""
        self._removes_excess, loop = True, asyncio.get_running_loop()
        while True:
            began = loop.time()
            async with self._measuring:
                await self._measure()
            await asyncio.to_thread(_empty_files, self._discarded)
            # A folder with many files is measured less often, so that it takes little of a core.
            await asyncio.sleep(max(_LIMITS_SECONDS, 10 * (loop.time() - began)))

    async def put(
        self, name: str, body: Blob, *, executable: bool, modified_at: int | None = None
    ) -> LeaseFile:
        """The file appears whole or not at all."""
        path = self.path(name)
        sizes = await self._known_sizes()
        if name not in sizes and len(sizes) >= limits.LEASE_FILES:
            raise _too_large(f"A lease holds at most {limits.LEASE_FILES} files.")
        replaced = sizes.get(name, 0)
        self._check_size(body.size or 0, (body.size or 0) - replaced)
        size = 0
        try:
            with self.scratch() as part:
                with part.open("wb") as file:
                    async for chunk in body.chunks:
                        size += len(chunk)
                        self._arriving_bytes += len(chunk)
                        self._check_size(size, -replaced)
                        await asyncio.to_thread(file.write, chunk)
                part.chmod(0o755 if executable else 0o644)
                if modified_at is not None:
                    os.utime(part, ns=(modified_at * 1_000_000,) * 2)
                path.parent.mkdir(parents=True, exist_ok=True)
                part.replace(path)
        except OSError as error:
            raise _unwritable(name, error) from error
        finally:
            self._arriving_bytes -= size
        self._stored_bytes += size - sizes.get(name, 0)
        sizes[name] = size
        return LeaseFile(name, size, executable or None)

    def size(self, name: str) -> int:
        with contextlib.suppress(OSError):
            status = self.path(name).stat()
            if stat.S_ISREG(status.st_mode):
                return status.st_size
        raise _unknown(name)

    async def read(self, name: str, size: int) -> AsyncGenerator[bytes, None]:
        with self._open(name) as file:
            while size > 0:
                chunk = await asyncio.to_thread(file.read, min(size, _CHUNK_BYTES))
                if not chunk:
                    raise SimleaseError("UNKNOWN_FILE", f"{name} shrank while it was being read.")
                size -= len(chunk)
                yield chunk

    async def delete(self, name: str) -> None:
        path = self.path(name)
        self._sizes = None
        try:
            if path.is_dir():
                loop = asyncio.get_running_loop()
                await loop.run_in_executor(_FOLDER_DELETIONS, shutil.rmtree, path)
            else:
                await asyncio.to_thread(os.unlink, path)
        except (FileNotFoundError, NotADirectoryError):
            raise _unknown(name) from None
        except OSError as error:
            raise _disk_failed("delete", name, error) from error

    def path(self, name: str) -> Path:
        parts = name.split("/")
        path = self._files.joinpath(*parts)
        plain = all(part not in ("", ".", "..") and len(part.encode()) <= 255 for part in parts)
        # A command may have left a link that leads out of the folder.
        inside = os.path.realpath(self._files) + os.sep
        if not (plain and os.path.realpath(path).startswith(inside)):
            raise SimleaseError(
                "BAD_REQUEST",
                f"`name`: {name!r} is not a path inside the lease's folder.",
                hint="Use a relative path with no '..' and at most 255 bytes between slashes.",
            )
        return path

    def _open(self, name: str) -> BinaryIO:
        try:
            return self.path(name).open("rb")
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise _unknown(name) from None
        except OSError as error:
            raise _disk_failed("read", name, error) from error

    def _check_size(self, file_bytes: int, more_bytes: int) -> None:
        if file_bytes > limits.FILE_BYTES:
            raise _too_large(f"A file may have at most {limits.FILE_BYTES >> 30} GiB.")
        if self._stored_bytes + self._arriving_bytes + more_bytes > limits.LEASE_FILES_BYTES:
            raise _too_large(
                f"A lease's files may have {limits.LEASE_FILES_BYTES >> 30} GiB in all."
            )

    async def _known_sizes(self) -> dict[str, int]:
        while self._sizes is None:
            async with self._measuring:  # Uploads that start together share one walk.
                if self._sizes is None:
                    await self._measure()
        return self._sizes

    async def _measure(self) -> list[LeaseFile]:
        files: list[LeaseFile] = []
        walk = _walk(self._files, with_times=self.on_device is not None)
        # In short steps, so that other leases' work never waits long for a thread of the pool.
        while step := await asyncio.to_thread(list, itertools.islice(walk, _ENTRIES_PER_STEP)):
            files += filter(None, step)
        if self._removes_excess and not _fits(files):
            files = await asyncio.to_thread(self._remove_excess, files)
        if self._stopped_downloads:
            files = [file for file in files if not self._remove_if_left_empty(file)]
        self._sizes = {file.name: file.size for file in files}
        self._stored_bytes = sum(self._sizes.values())
        return files

    def _remove_excess(self, files: list[LeaseFile]) -> list[LeaseFile]:
        """Keeps the oldest files that fit, and returns them."""
        kept: list[LeaseFile] = []
        room = limits.LEASE_FILES_BYTES
        for file in sorted(files, key=lambda file: file.modified_at or 0):
            if file.size <= min(room, limits.FILE_BYTES) and len(kept) < limits.LEASE_FILES:
                kept.append(file)
                room -= file.size
            else:
                with contextlib.suppress(OSError, SimleaseError):
                    self._discard(file.name)
        return kept

    def _remove_if_left_empty(self, file: LeaseFile) -> bool:
        if file.size or file.name not in self._stopped_downloads:
            return False
        self._stopped_downloads.remove(file.name)
        with contextlib.suppress(OSError, SimleaseError):
            self.path(file.name).unlink()
        return True

    def _discard(self, name: str) -> None:
        """A browser goes on writing to a deleted file, so one in progress is kept to be emptied."""
        path = self.path(name)
        if name.endswith(PARTIAL_SUFFIX):
            self._stopped_downloads.add(name.removesuffix(PARTIAL_SUFFIX))
            with contextlib.suppress(OSError):
                self._discarded.mkdir(parents=True, exist_ok=True)
                path.rename(self._discarded / os.urandom(8).hex())
        path.unlink(missing_ok=True)


def _fits(files: list[LeaseFile]) -> bool:
    sizes = [file.size for file in files]
    return (
        len(sizes) <= limits.LEASE_FILES
        and sum(sizes) <= limits.LEASE_FILES_BYTES
        and max(sizes, default=0) <= limits.FILE_BYTES
    )


def _empty_files(folder: Path) -> None:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False) and entry.stat().st_size:
                os.truncate(entry, 0)


def _walk(root: Path, *, with_times: bool) -> Iterator[LeaseFile | None]:
    """One item for each entry, which is None unless it is a regular file with a UTF-8 name."""
    folders = [""]
    while folders:
        folder = folders.pop()
        yield None
        with contextlib.suppress(OSError), os.scandir(root / folder) as entries:
            for entry in entries:
                file, name = None, folder + entry.name
                with contextlib.suppress(OSError, UnicodeError):
                    name.encode()
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(f"{name}/")
                    elif stat.S_ISREG(status.st_mode):
                        executable = bool(status.st_mode & stat.S_IXUSR)
                        modified_at = status.st_mtime_ns // 1_000_000 if with_times else None
                        file = LeaseFile(name, status.st_size, executable or None, modified_at)
                yield file


def _too_large(message: str) -> SimleaseError:
    return SimleaseError("TOO_LARGE", message, hint="Send less, or delete files first.")


def _unknown(name: str) -> SimleaseError:
    return SimleaseError("UNKNOWN_FILE", f"The lease's folder has no file {name!r}.")


def _unwritable(name: str, error: OSError) -> SimleaseError:
    if error.errno in NO_SPACE:
        return SimleaseError(
            "INSUFFICIENT_DISK_SPACE",
            f"The worker has no room for {name!r}.",
            hint="Free some space on the worker, where `simlease doctor` names the largest file.",
        )
    if error.errno == errno.EFBIG:
        return SimleaseError(
            "INSUFFICIENT_DISK_SPACE",
            f"{name!r} is larger than the worker's system lets a file be.",
            hint="Raise `ulimit -f` for the worker, or move its home to another file system.",
        )
    if error.errno in (errno.EEXIST, errno.EISDIR, errno.ENOTDIR):
        hint = "A file and a folder cannot share a name; delete the one in the way."
        return SimleaseError("BAD_REQUEST", f"Cannot store {name!r}: {error.strerror}.", hint=hint)
    return _disk_failed("store", name, error)


def _disk_failed(verb: str, name: str, error: OSError) -> SimleaseError:
    message = f"Cannot {verb} {name!r}: {error.strerror or error}."
    if error.errno == errno.ENAMETOOLONG:
        return SimleaseError("BAD_REQUEST", message, hint="Use a shorter path.")
    hint = "Check the worker's disk, and the permissions in the lease's folder."
    return SimleaseError("INTERNAL", message, hint=hint)
