"""Where a server's files are. Every client imports this, so it imports next to nothing."""

import os
import stat
import sys

from ._errors import UnusableHome

_SOCKET_PATH_BYTES = 107 if sys.platform == "linux" else 103
DRAFT_NAME_BYTES = 7
"""A socket is bound under a name of this length, then renamed into place."""


class Home:
    """A private directory, and what a server and its clients agree on. Making one does no I/O.

    It holds `database`, `<name>.sock`, `<name>.log` and `<name>.start`. `hello` is the path of an
    HTTP GET that the server answers with 200 while it serves, and with 503 while it stops.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        name: str = "server",
        database: str = "state.db",
        hello: str = "/healthz",
    ) -> None:
        if not (hello.startswith("/") and all("!" <= char <= "~" for char in hello)):
            raise ValueError(f"hello must be a URL path such as /healthz, not {hello!r}")
        self.directory = os.path.abspath(os.path.expanduser(directory))
        self.name = name
        self.hello = hello
        self.database = os.path.join(self.directory, database)
        self.log = os.path.join(self.directory, f"{name}.log")

    @property
    def socket(self) -> str:
        """See `socket_path`."""
        return socket_path(os.path.join(self.directory, f"{self.name}.sock"))

    def prepare(self) -> None:
        """Make the directory, or narrow it to mode 0700. Raises `UnusableHome`."""
        hint = "Choose a directory of your own."
        try:
            os.makedirs(self.directory, mode=0o700, exist_ok=True)
            status = os.stat(self.directory)
            if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
                raise UnusableHome(f"{self.directory} is another user's, or shared", hint=hint)
            if stat.S_IMODE(status.st_mode) & 0o077:
                os.chmod(self.directory, 0o700)
        except OSError as error:
            raise UnusableHome(
                f"cannot make the directory {self.directory}: {error.strerror}", hint=hint
            ) from error

    def __repr__(self) -> str:
        return f"Home({self.directory!r}, name={self.name!r})"


def socket_path(wanted: str | os.PathLike[str], *, short_root: str = "/tmp") -> str:
    """`wanted`, or if that is too long for a unix socket, a path in a short private directory.

    The answer depends only on the real path and the user: not on TMPDIR, which may differ between
    a client and its server. Raises `UnusableHome` if the short directory is not the user's alone.
    """
    directory, name = os.path.split(os.path.abspath(wanted))
    directory = os.path.realpath(directory)
    path = os.path.join(directory, name)
    longest_name = max(len(os.fsencode(name)), DRAFT_NAME_BYTES)
    if len(os.fsencode(directory)) + 1 + longest_name <= _SOCKET_PATH_BYTES:
        return path

    import hashlib

    short = os.path.join(short_root, f"resident-{os.geteuid()}")
    hint = f"Remove {short}, or choose a directory with a shorter path than {directory}."
    try:
        if not os.path.lexists(short):
            os.makedirs(short, mode=0o700, exist_ok=True)
        status = os.lstat(short)
    except OSError as error:
        raise UnusableHome(f"cannot make {short}: {error.strerror}", hint=hint) from error
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise UnusableHome(f"{short} is not a directory that only you can use", hint=hint)
    return os.path.join(short, f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:24]}.sock")
