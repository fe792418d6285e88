"""Brings a remote browser's downloads to the folders that scripts on this machine named.

Each such folder has a counterpart in the lease's folder, in which the browser saves. The lease's
listing says what is there. Events could not: a script may get none, and some name no file.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

from simlease.client.calls import Cancelled, Json
from simlease.client.files import LeaseFiles, file_errors
from simlease.contract import limits
from simlease.contract.cdp import PARTIAL_SUFFIX
from simlease.contract.errors import SimleaseError

GUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")

_POLL_SECONDS = 0.5
_TRANSFERS = 8
# Chromium strips a leading dot, so no page can write a file like .bashrc.
_FILE_NAME = re.compile(r"[^./\x00-\x1f][^/\x00-\x1f]*")


class _Folder(NamedTuple):
    path: str
    uses_guids: bool


class _Copy(NamedTuple):
    """One version of a download, and whether it has reached this machine."""

    modified_at: int
    size: int
    saved: Future[bool]


class _Waiter(NamedTuple):
    progress: Json
    on_done: Callable[[bool], None]


class Downloads:
    """One for all of a tunnel's connections, since each of them hears of every download."""

    def __init__(
        self, files: LeaseFiles, lease_folder: str, report: Callable[[str, SimleaseError], None]
    ) -> None:
        """`report` gets a sentence on what failed, and the cause."""
        self._files, self._lease_folder, self._report = files, lease_folder, report
        self._folders: dict[str, _Folder] = {}
        """By their counterparts' names in the lease's folder."""
        self._copies: dict[str, _Copy] = {}
        self._partial_paths: set[str] = set()
        self._transfers = ThreadPoolExecutor(_TRANSFERS, "simlease-download")
        self._changed = threading.Condition()
        self._waiters: list[_Waiter] = []
        self._pollers = 0
        self._is_closed = False

    def folder_for(self, path: str, *, uses_guids: bool) -> str:
        """The path at which the browser is to save what a script wants in `path`."""
        folder = _Folder(os.path.abspath(path), uses_guids)
        with self._changed:
            if not self._folders:
                threading.Thread(target=self._watch, daemon=True).start()
            name = next((name for name, known in self._folders.items() if known == folder), None)
            name = name or f"downloads/{os.urandom(4).hex()}"
            self._folders[name] = folder
        return f"{self._lease_folder}/{name}"

    def local_path(self, path_on_worker: object) -> str | None:
        """Where that file is saved here, if it is."""
        name = self._name_of(path_on_worker)
        return self._destination(name) if name else None

    def start_polling(self) -> None:
        """For a script that may get no events. Undo it with `stop_polling`."""
        with self._changed:
            self._pollers += 1
            self._changed.notify()

    def stop_polling(self) -> None:
        with self._changed:
            self._pollers -= 1

    def when_saved(self, progress: Json, on_done: Callable[[bool], None]) -> None:
        """Given a download's last event, tell `on_done`, in any thread, whether all went well."""
        with self._changed:
            if self._folders and len(self._waiters) < limits.LEASE_FILES:
                self._waiters.append(_Waiter(progress, on_done))
                self._changed.notify()
            else:
                on_done(not self._folders)

    def close(self) -> None:
        """Removes partial files now, because the process may exit before a transfer notices."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
            for path in self._partial_paths:
                with suppress(OSError):
                    os.unlink(path)
        self._transfers.shutdown(wait=False, cancel_futures=True)

    def _watch(self) -> None:
        is_downloading = has_failed = False
        while True:
            with self._changed:
                if not (self._waiters or self._is_closed):
                    self._changed.wait(_POLL_SECONDS if self._pollers or is_downloading else None)
                if self._is_closed:
                    return
                waiters, self._waiters = self._waiters, []
            try:
                listing = self._files.listing()
                self._start_transfers(listing)
            except (Cancelled, RuntimeError):  # The thread pool raises that once it is shut down.
                return
            except SimleaseError as error:
                if waiters or not has_failed:
                    self._report("Could not look for downloads.", error)
                has_failed, is_downloading = True, False
                for waiter in waiters:
                    waiter.on_done(False)
                continue
            has_failed = False
            is_downloading = any(
                file["name"].endswith(PARTIAL_SUFFIX) and self._is_for_script(file["name"])
                for file in listing
            )
            for waiter in waiters:
                self._answer(waiter, listing)

    def _start_transfers(self, listing: list[Json]) -> None:
        copies, names = {}, {file["name"] for file in listing}
        for file in listing:
            name, version = file["name"], (file.get("modifiedAt", 0), file["size"])
            if not self._is_for_script(name) or name.endswith(PARTIAL_SUFFIX):
                continue
            if not file["size"] and name + PARTIAL_SUFFIX in names:
                continue  # Chromium makes an empty file just before it renames the real one.
            copy = self._copies.get(name)
            if copy is None or copy[:2] != version:
                copy = _Copy(
                    *version, self._transfers.submit(self._save, name, copy and copy.saved)
                )
            copies[name] = copy
        self._copies = copies

    def _answer(self, waiter: _Waiter, listing: list[Json]) -> None:
        progress = waiter.progress
        size = progress.get("receivedBytes") or progress.get("totalBytes")
        name = self._name_of(progress.get("filePath"))
        if progress["state"] != "completed":
            copies = []
        elif "filePath" in progress:
            copies = [self._copies[name]] if name in self._copies else []
        else:
            guid = f"/{progress['guid']}"
            copies = [copy for key, copy in self._copies.items() if key.endswith(guid)]
            copies = copies or [copy for copy in self._copies.values() if copy.size == size]
        if copies:
            newest = max(copies, key=lambda copy: copy.modified_at).saved
            _after_all(
                [copy.saved for copy in copies if not copy.saved.done()],
                lambda: waiter.on_done(not newest.cancelled() and newest.result()),
            )
            return
        cause = _excess(size, listing)
        if cause is None and name:
            cause = SimleaseError("UNKNOWN_FILE", "It is no longer in the lease's folder.")
        if cause:
            self._report(f"Download {progress['guid']} was cancelled.", cause)
        waiter.on_done(cause is None)

    def _name_of(self, path_on_worker: object) -> str | None:
        """Its name in the lease's folder, if it is for a script."""
        name = str(path_on_worker).removeprefix(f"{self._lease_folder}/")
        return name if self._is_for_script(name) else None

    def _is_for_script(self, name: str) -> bool:
        return name.rpartition("/")[0] in self._folders

    def _destination(self, name: str) -> str | None:
        """None if a browser on this machine would never choose that name."""
        parent, _, base = name.rpartition("/")
        folder = self._folders[parent]
        pattern = GUID if folder.uses_guids else _FILE_NAME
        return os.path.join(folder.path, base) if pattern.fullmatch(base) else None

    def _save(self, name: str, earlier_version: Future[bool] | None) -> bool:
        if earlier_version:
            wait([earlier_version])
        try:
            if not (path := self._destination(name)):
                raise SimleaseError("FORBIDDEN", "No browser would give a download that name.")
            with file_errors("write in", os.path.dirname(path)):
                self._fetch(name, path)
        except SimleaseError as error:
            self._report(f"Could not save the download {name[:200]!r}.", error)
        except Cancelled:
            pass
        else:
            return True
        return False

    def _fetch(self, name: str, path: str) -> None:
        """As Chromium does, so that a script that polls its folder never sees half a file."""
        folder = os.path.dirname(path)
        partial = os.path.join(folder, f"Unconfirmed {os.urandom(6).hex()}{PARTIAL_SUFFIX}")
        os.makedirs(folder, exist_ok=True)
        with self._changed:
            if self._is_closed:
                raise Cancelled
            self._partial_paths.add(partial)
        try:
            self._files.fetch({"name": name}, partial)
            os.replace(partial, path)  # If `path` is a link, this replaces the link itself.
        finally:
            with self._changed, suppress(OSError):
                self._partial_paths.remove(partial)
                os.unlink(partial)


def _after_all(futures: list[Future[bool]], then: Callable[[], None]) -> None:
    pending = [future for future in futures if not future.done()]
    if pending:
        pending[-1].add_done_callback(lambda _: _after_all(pending, then))
    else:
        then()


def _excess(size: object, listing: list[Json]) -> SimleaseError | None:
    """The limit for which the worker has removed a download of that size, if there is one."""
    if not isinstance(size, int) or any(file["size"] == size for file in listing):
        return None
    total = size + sum(file["size"] for file in listing)
    if size > limits.FILE_BYTES:
        message = f"A file may have at most {limits.FILE_BYTES >> 30} GiB."
    elif total > limits.LEASE_FILES_BYTES or len(listing) >= limits.LEASE_FILES:
        most = f"{limits.LEASE_FILES} files and {limits.LEASE_FILES_BYTES >> 30} GiB"
        message = (
            f"A lease's folder holds at most {most}. Delete some with `simlease files delete`."
        )
    else:
        return None
    return SimleaseError("TOO_LARGE", message)
