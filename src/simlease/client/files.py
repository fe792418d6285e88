"""Moves files and folders between this machine and a lease's folder, a block at a time."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from simlease.client.calls import DEFAULT_POLICY, SLOW_WORK, Client, Json, RetryPolicy
from simlease.client.device_calls import stream_for
from simlease.client.urls import escape, route
from simlease.contract import limits
from simlease.contract.errors import SimleaseError

if TYPE_CHECKING:
    from simlease.client.streams import Stream

_BLOCK_BYTES = 1 << 18


class _Source(NamedTuple):
    path: str
    name: str
    size: int
    executable: bool
    modified_ns: int
    changed_ns: int


class LeaseFiles:
    def __init__(self, client: Client, lease_id: str, policy: RetryPolicy = DEFAULT_POLICY) -> None:
        self._client = client
        self._lease_id = lease_id
        self._policy = policy
        self._route = route("/leases/{}/files", lease_id)

    def listing(self) -> list[Json]:
        files: list[Json] = self._client.call("GET", self._route, policy=self._policy)["files"]
        return files

    def folder_on_device(self) -> str | None:
        """The path at which the device sees these files, if it does."""
        folder = self._client.call("GET", self._route, policy=self._policy).get("folder")
        return folder if isinstance(folder, str) else None

    def under(self, name: str) -> dict[str, Json]:
        """The file `name` as "", or the files in the folder `name` by their paths within it."""
        return {
            file["name"][len(name) + 1 :]: file
            for file in self.listing()
            if f"{file['name']}/".startswith(f"{name}/")
        }

    def write(
        self,
        name: str,
        blocks: Iterable[bytes],
        *,
        executable: bool = False,
        modified_at: int | None = None,
    ) -> Json:
        options: Json = {"executable": True} if executable else {}
        options |= {} if modified_at is None else {"modifiedAt": modified_at}
        query = "&".join(f"{key}={str(value).lower()}" for key, value in options.items())
        path = self._path(name) + (f"?{query}" if query else "")
        with self._stream("put_file", {"name": name, **options}) as stream:
            if stream is None:
                return self._client.call_once("PUT", path, blocks, policy=self._policy)
            stream.write_all(blocks)
            stream.write_end()
            return next(stream.records(), {})

    def upload(self, path: str, name: str) -> list[Json]:
        """Send a file or a folder. What could never be stored is refused before any is sent."""
        sources = self._sources(path, name)
        return [self.write(s.name, _Blocks(s.path), executable=s.executable) for s in sources]

    def mirror(self, path: str, parent: str) -> str:
        """Copy a file or a folder to below `parent`, with its own name and modification times.

        Returns the copy's name. Each version has another, so a copy in use never changes, and
        what has been sent before is not sent again.
        """
        with file_errors("read", path):
            path = os.path.abspath(path)
            if not stat.S_ISDIR(mode := os.stat(path).st_mode) and not stat.S_ISREG(mode):
                raise _cannot_send(path, "it is neither a file nor a folder")
        sources = self._sources(path, os.path.basename(path))
        parent = f"{parent}/{hashlib.sha256(ascii(sources).encode()).hexdigest()[:12]}"
        stored = self.under(parent)
        for source in sources:
            if source.name not in stored:
                modified_at = max(0, source.modified_ns // 1_000_000)
                self.write(f"{parent}/{source.name}", _Blocks(source.path), modified_at=modified_at)
        return f"{parent}/{os.path.basename(path)}"

    def download(self, files: Mapping[str, Json], folder: str) -> None:
        """Save entries of the listing at these paths within `folder`, once all have arrived."""
        with file_errors("write in", folder):
            root = os.path.realpath(folder)
            for name in files:
                _check_destination(root, name)
            staging = tempfile.mkdtemp(prefix=".simlease-", dir=root)
            try:
                for name, file in files.items():
                    self.fetch(file, os.path.join(staging, name))
                _merge(staging, root)
            finally:
                shutil.rmtree(staging, ignore_errors=True)

    def delete(self, name: str) -> None:
        self._client.call_once("DELETE", self._path(name), policy=SLOW_WORK)

    def discard(self, name: str) -> None:
        """`delete`, ignoring failure: the file is removed with the lease anyway."""
        with suppress(SimleaseError):
            self._client.call_once("DELETE", self._path(name), policy=RetryPolicy(silence_ms=5_000))

    def fetch(self, file: Json, path: str) -> None:
        """Save an entry of the listing at `path`, where nothing may be yet."""
        os.makedirs(os.path.dirname(path), exist_ok=True)
        mode = 0o777 if file.get("executable") else 0o666
        with (
            open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as saved,
            self._read(file["name"]) as blocks,
        ):
            for block in blocks:
                with file_errors("save", file["name"]):
                    saved.write(block)

    def _sources(self, path: str, name: str) -> list[_Source]:
        sources: list[_Source] = []
        total = 0
        with file_errors("read", path):
            for source in _walk(path, name, os.path.realpath(path), ()):
                self._path(source.name)
                sources.append(source)
                total += source.size
                _check_limits(source, len(sources), total)
        if not sources:
            raise SimleaseError("USAGE", f"The folder {path!r} has no files to send.")
        return sources

    @contextmanager
    def _read(self, name: str) -> Iterator[Iterator[bytes]]:
        path = self._path(name)
        with self._stream("get_file", {"name": name}) as stream:
            if stream is not None:
                yield stream.blocks()
            else:
                with self._client.open("GET", path, policy=self._policy) as reply:
                    yield reply.parts()

    def _stream(self, operation: str, params: Json) -> AbstractContextManager[Stream | None]:
        return stream_for(self._client, self._lease_id, operation, params, self._policy)

    def _path(self, name: str) -> str:
        if not _is_plain(name):
            raise SimleaseError(
                "USAGE",
                f"{name[:200]!r} cannot be a name in a lease's folder.",
                hint="Use a relative path in UTF-8, with no '..' and no control characters.",
            )
        return "/".join([self._route, *map(escape, name.split("/"))])


def destination(path: str) -> tuple[str, str]:
    """The folder and the name at which to save something that the user wants at `path`."""
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise SimleaseError("USAGE", f"{path!r} is neither a file nor a folder.")
    folder, name = os.path.split(os.path.realpath(path))
    if not (path and os.path.isdir(folder)):
        raise SimleaseError("USAGE", f"There is no folder to save {path!r} in.", hint="Make it.")
    return folder, name


def _is_plain(name: str) -> bool:
    return not {"", ".", ".."} & set(name.split("/")) and not any(
        c < " " or c == "\x7f" or "\ud800" <= c <= "\udfff" for c in name
    )


def _is_inside(path: str, root: str) -> bool:
    return os.path.commonpath([root, os.path.realpath(path)]) == root


def _walk(path: str, name: str, root: str, parents: tuple[str, ...]) -> Iterator[_Source]:
    """A link is sent as what it points to, so one that leaves the folder is refused."""
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        if (real := os.path.realpath(path)) in parents:
            raise _cannot_send(path, "it is a link to a folder that holds it")
        for child in sorted(os.listdir(path)):
            inner = os.path.join(path, child)
            if os.path.islink(inner) and not _is_inside(inner, root):
                raise _cannot_send(inner, "it is a link that leads out of the folder")
            yield from _walk(inner, f"{name}/{child}", root, (*parents, real))
    elif stat.S_ISREG(status.st_mode) or not parents:
        executable = bool(status.st_mode & stat.S_IXUSR)
        yield _Source(
            path, name, status.st_size, executable, status.st_mtime_ns, status.st_ctime_ns
        )
    else:
        raise _cannot_send(path, "it is neither a file nor a folder")


def _cannot_send(path: str, why: str) -> SimleaseError:
    return SimleaseError("USAGE", f"Cannot send {path!r}: {why}.", hint="Replace or remove it.")


def _check_limits(source: _Source, count: int, total: int) -> None:
    if source.size > limits.FILE_BYTES:
        excess = f"{source.path!r} is over the limit of {limits.FILE_BYTES >> 30} GiB for a file."
    elif count > limits.LEASE_FILES or total > limits.LEASE_FILES_BYTES:
        most = f"{limits.LEASE_FILES} files and {limits.LEASE_FILES_BYTES >> 30} GiB"
        excess = f"A lease's folder holds at most {most}."
    else:
        return
    raise SimleaseError("TOO_LARGE", excess, hint="Send less.")


class _Blocks:
    """A file's content, which can be read again if the daemon is too busy for it at first."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __iter__(self) -> Iterator[bytes]:
        with file_errors("read", self._path), open(self._path, "rb") as file:
            while block := file.read(_BLOCK_BYTES):
                yield block


def _check_destination(root: str, name: str) -> None:
    path = os.path.join(root, name)
    if not (_is_plain(name) and _is_inside(path, root)):
        raise SimleaseError(
            "USAGE",
            f"Nothing was saved, because {name[:200]!r} would land outside {root!r}.",
            hint="Save to an empty folder, or fetch the other files by name.",
        )
    obstacle = path if os.path.exists(path) and not os.path.isfile(path) else None
    while (path := os.path.dirname(path)) != root:
        if os.path.lexists(path) and not os.path.isdir(path):
            obstacle = path
    if obstacle:
        raise SimleaseError(
            "USAGE", f"Nothing was saved, because {obstacle!r} is in the way.", hint="Move it."
        )


def _merge(source: str, target: str) -> None:
    for name in os.listdir(source):
        new, place = os.path.join(source, name), os.path.join(target, name)
        if os.path.isdir(new) and os.path.isdir(place):
            _merge(new, place)
        else:
            os.replace(new, place)


@contextmanager
def file_errors(verb: str, path: str) -> Iterator[None]:
    """Converts `OSError`, which inside a call would be taken for a network error."""
    try:
        yield
    except OSError as error:
        path = error.filename if verb == "read" and error.filename else path
        raise SimleaseError("USAGE", f"Cannot {verb} {path!r}: {error.strerror}.") from None
