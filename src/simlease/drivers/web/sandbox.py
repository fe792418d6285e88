"""Builds the command that runs a browser where it sees only its own files and the system's."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from simlease.drivers.web.readable import Readable


class Writable(NamedTuple):
    folders: Sequence[Path] = ()
    temp: Path | None = None
    """One of `folders`, which also stands for /tmp where the tool can do that."""


class Sandbox(Protocol):
    name: str
    hint: str
    """How to make it work."""
    browser_flags: Sequence[str]

    def command(self, readable: Readable, writable: Writable) -> list[str]:
        """What goes before the browser's command. Raises FileNotFoundError without the tool."""

    def nesting_check(self) -> list[str]:
        """A command that succeeds inside if Chromium's own sandbox will, or none if that is off."""


def for_this_platform() -> Sandbox:
    return SandboxExec() if sys.platform == "darwin" else Bubblewrap()


class Bubblewrap:
    name = "bubblewrap"
    hint = (
        "Install bubblewrap (`apt install bubblewrap`), and allow the daemon's user to make user, "
        "mount and process namespaces. If web.executable is a script, name the browser itself."
    )
    browser_flags: Sequence[str] = ()

    def command(self, readable: Readable, writable: Writable) -> list[str]:
        mounts = [(path, _read_only(path)) for path in readable.paths]
        # A private folder may be inside a readable one, such as a home under /usr/share.
        covered = {
            path / hidden.relative_to(real)
            for path, real in ((path, path.resolve()) for path in readable.paths)
            for hidden in readable.hidden
            if hidden.is_relative_to(real) and hidden.is_dir()
        }
        mounts += [(path, ["--tmpfs", str(path)]) for path in covered]
        mounts += [(path, ["--bind", str(path), str(path)]) for path in writable.folders]
        if writable.temp:
            mounts.append((Path("/tmp"), ["--bind", str(writable.temp), "/tmp"]))
        # There is no --die-with-parent, because a browser outlives the daemon.
        argv = [_find("bwrap"), "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
        argv += ["--proc", "/proc", "--dev", "/dev"]
        for _, mount in sorted(mounts):  # A folder comes before what is mounted inside it.
            argv += mount
        argv += ["--dir", "/tmp"]  # A nested bubblewrap needs it.
        # These are in memory, which a download could fill.
        for path in (*map(str, covered), "/dev", "/"):
            argv += ["--remount-ro", path]
        return [*argv, "--"]

    def nesting_check(self) -> list[str]:
        # Chromium's setuid helper cannot work inside, so it needs namespaces of its own there.
        namespaces = ["--unshare-user", "--unshare-pid", "--unshare-net"]
        return [_find("bwrap"), *namespaces, "--dev-bind", "/", "/", "/bin/sh", "-c", ":"]


class SandboxExec:
    name = "sandbox-exec"
    hint = "Run the daemon outside any other sandbox, on a macOS that has /usr/bin/sandbox-exec."
    # macOS does not let a process in one sandbox enter another.
    browser_flags: Sequence[str] = ("--no-sandbox",)

    def command(self, readable: Readable, writable: Writable) -> list[str]:
        # The last rule that matches wins, so a folder comes before what is inside it.
        folders = [(path.resolve(), "allow file-read-data") for path in readable.paths]
        folders += [(path, "deny file-read-data") for path in readable.hidden]
        own = (Path("/dev"), *writable.folders)
        folders += [(path.resolve(), "allow file-read-data file-write*") for path in own]
        rules = [
            "(version 1)",
            "(allow default)",
            "(deny file-read-data file-write*)",
            '(allow file-read-data (literal "/"))',  # The dynamic linker opens it.
            *(f"({action} (subpath {_quoted(path)}))" for path, action in sorted(folders)),
        ]
        return [_find("sandbox-exec"), "-p", "\n".join(rules)]

    def nesting_check(self) -> list[str]:
        return []


def _read_only(path: Path) -> list[str]:
    """/etc/localtime stays a link, because the name of the time zone is read from it."""
    if path.is_symlink() and path.resolve().is_relative_to("/usr/share/zoneinfo"):
        return ["--symlink", str(path.resolve()), str(path)]
    return ["--ro-bind-try", str(path), str(path)]


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)


def _find(tool: str) -> str:
    """A daemon may have been started with a short PATH."""
    if path := shutil.which(tool) or shutil.which(tool, path=os.defpath):
        return path
    raise FileNotFoundError(f"{tool} is not installed")
