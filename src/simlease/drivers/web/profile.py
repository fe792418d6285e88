"""Everything that one holder's browser writes, kept under one folder."""

import contextlib
import os
import re
import secrets
from pathlib import Path

import msgspec

from simlease.contract.driver import Setup
from simlease.contract.records import Record
from simlease.drivers.files import remove_tree, temp_folder

_TEMP_NAME = re.compile(r"simlease-[0-9a-f]{12}")
# A socket's path is limited to 103 bytes. Our folder's name takes 22, and Chromium adds about 50.
_TEMP_BASE_BYTES = 28


class Launch(Record, frozen=True, kw_only=True):
    """How a browser was launched, for a daemon that finds it running."""

    setup: Setup = Setup()
    socks_port: int | None = None
    listeners: dict[int, int] = {}
    """With no SOCKS server: for each exposed port, the daemon's port that it is mapped to."""
    exposed: tuple[int, ...] = ()
    unconfined: bool = False


class Profile:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.user_data = folder / "user-data"
        self.home = folder / "home"
        """Downloads, certificate databases and caches go under HOME, not the user data."""
        self.files = folder / "files"
        """The lease's folder."""
        self.log = folder / "browser.log"
        self._temp_link = folder / "tmp"
        self._launch = folder / "launch.json"

    def make_files(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.files.mkdir(exist_ok=True)

    def read_launch(self) -> Launch:
        """Release 0.1.0 recorded none, and launched every browser as the default says."""
        try:
            return msgspec.json.decode(self._launch.read_bytes(), type=Launch)
        except (FileNotFoundError, msgspec.DecodeError):  # A power cut may leave it empty.
            return Launch()

    def write_launch(self, launch: Launch) -> None:
        if launch != self.read_launch():
            partial = self._launch.with_suffix(".part")
            partial.touch(mode=0o600)  # It may hold a proxy's password.
            partial.write_bytes(msgspec.json.encode(launch))
            partial.replace(self._launch)

    def prepare(self) -> Path:
        """Get ready for a launch, with no browser running. Returns a new, short TMPDIR."""
        self.remove_temp()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        downloads = self.home / "Downloads"
        for folder in (self.user_data, downloads):
            folder.mkdir(parents=True, exist_ok=True)
        if self.read_launch().setup.by_token:
            # Its holder can then fetch what the browser saves when no script names a folder.
            with contextlib.suppress(OSError):  # It is a link already.
                downloads.rmdir()
                downloads.symlink_to(self.files)
        # After a reboot or a change of host name, Chromium may take its old lock for a live one.
        for stale in (self.log, *self.user_data.glob("Singleton*")):
            stale.unlink(missing_ok=True)
        base = temp_folder()
        if len(os.fsencode(base)) > _TEMP_BASE_BYTES:
            base = "/tmp"
        temp = Path(base, f"simlease-{secrets.token_hex(6)}")
        # The link comes first, so that no crash leaves a folder that nothing points to.
        self._temp_link.symlink_to(temp)
        temp.mkdir(mode=0o700)
        return temp

    def remove_temp(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            temp = self._temp_link.readlink()
            if _TEMP_NAME.fullmatch(temp.name):
                remove_tree(temp)
            self._temp_link.unlink()

    def remove(self) -> None:
        """Blocks."""
        self.remove_temp()
        remove_tree(self.folder)
