"""Everything that one holder's browser writes, kept under one folder."""

import contextlib
import os
import re
import secrets
from pathlib import Path

from simlease.drivers.files import remove_tree, temp_folder

_TEMP_NAME = re.compile(r"simlease-[0-9a-f]{12}")
# A socket's path is limited to 103 bytes. Our folder's name takes 22, and Chromium adds about 50.
_TEMP_BASE_BYTES = 28


class Profile:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.user_data = folder / "user-data"
        self.home = folder / "home"
        """Downloads, certificate databases and caches go under HOME, not the user data."""
        self.log = folder / "browser.log"
        self._temp_link = folder / "tmp"

    def prepare(self) -> Path:
        """Get ready for a launch, with no browser running. Returns a new, short TMPDIR."""
        self.remove_temp()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.user_data, self.home / "Downloads"):
            folder.mkdir(parents=True, exist_ok=True)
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
