"""A lab that stands for another machine: it has its own network and mount namespaces.

bubblewrap makes the namespaces and nsenter runs commands in them. Process ids are shared, so a
test can signal and measure those processes as it does any others.
"""

import functools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from support.lab import SIMLEASE, Background, Lab, Result
from support.waiting import until

import simlease

DECOY_TEXT = "served by the worker's own port"

_CHECKOUT = Path(__file__).resolve().parents[2]

# Keeps the namespaces alive until the other end of its standard input closes. First it sends out
# a listening socket, which stays in the network namespace where it was made.
_KEEPER = """
import os, socket
channel, listener = socket.socket(fileno=0), socket.create_server(("127.0.0.1", 0))
socket.send_fds(channel, [b"%d" % os.getpid()], [listener.fileno()])
listener.close()
channel.recv(1)
"""


@functools.cache
def why_unavailable():
    """None if this machine can make the namespaces."""
    for program in ("bwrap", "nsenter"):
        if not shutil.which(program):
            return f"An isolated worker needs Linux and {program}."
    probe = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "true"]
    done = subprocess.run(probe, capture_output=True, text=True, timeout=30)
    return f"Namespaces are not allowed here: {done.stderr.strip()}" if done.returncode else None


class IsolatedLab(Lab):
    """It sees the system and simlease's installation, and the paths in `shared`.

    It does not see this process's temp folders, its working folder or the rest of the checkout.
    Its own files are at `root` for the test and at `root_inside` for its processes, so a path
    from one side is useless on the other, as between two machines.
    """

    def __init__(self, shared=()):
        super().__init__()
        self.root_inside = self.root.with_name(f"{self.root.name}i")
        for name in ("HOME", "TMPDIR", "SIMLEASE_HOME"):
            self.env[name] = str(self.inside(self.env[name]))
        self.env.pop("SSL_CERT_FILE", None)  # It names a file in the checkout.
        self._channel, theirs = socket.socketpair()
        with theirs:
            argv = ["bwrap", "--unshare-net", *self._mounts(shared), "--chdir", "/"]
            argv += [sys.executable, "-S", "-c", _KEEPER]
            self._bwrap = subprocess.Popen(argv, stdin=theirs, start_new_session=True)
        self._channel.settimeout(30)
        try:
            pid, descriptors, _, _ = socket.recv_fds(self._channel, 32, 1)
            assert descriptors, "bubblewrap could not make the namespaces, for the reason above"
        except BaseException:
            self.close()
            raise
        self._keeper_pid = int(pid)
        self.listener = socket.socket(fileno=descriptors[0])
        """Listens on the loopback inside. Accepting from it is the only way across."""

    def inside(self, path):
        """What its processes call a path under `root`, such as that of a `script`."""
        return self.root_inside / Path(path).relative_to(self.root)

    def file(self, path):
        """The path by which the test reads or writes what its processes know as `path`."""
        return Path(f"/proc/{self._keeper_pid}/root", Path(path).relative_to("/"))

    def run(self, *argv, env=None, stdin="", timeout=90, cwd=None):
        """Run any program inside."""
        done = subprocess.run(
            self._entering(argv, cwd),
            env=self.env | (env or {}),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def run_in_background(self, *argv, env=None, **options):
        folder = self.root / f"job{len(self._background)}"
        job = Background(self._entering(argv), folder, env=self.env | (env or {}), **options)
        self._background.append(job)
        return job

    def cli(self, *args, **options):
        return self.run(SIMLEASE, *args, **options)

    def spawn(self, *args, **options):
        return self.run_in_background(SIMLEASE, *args, **options)

    def serve_decoy(self, port):
        """Answer `GET /` on its own port with DECOY_TEXT. The job's stderr lists each request."""
        site = self.root / "decoy"
        site.mkdir(exist_ok=True)
        (site / "index.html").write_text(DECOY_TEXT)
        server = [sys.executable, "-u", "-m", "http.server", "--bind", "127.0.0.1"]
        job = self.run_in_background(*server, "--directory", self.inside(site), port)
        until(lambda: "Serving" in job.stdout or not job.running)
        assert job.running, job.stderr
        return job

    def processes(self):
        # bubblewrap has the lab's folder in its command line, and must outlive the others.
        return [process for process in super().processes() if process.pid != self._bwrap.pid]

    def close(self):
        try:
            super().close()
        finally:
            self._channel.close()
            self._bwrap.wait(30)

    def _entering(self, argv, cwd=None):
        enter = ["nsenter", f"--target={self._keeper_pid}", "--net", "--mount"]
        if os.readlink(f"/proc/{self._keeper_pid}/ns/user") != os.readlink("/proc/self/ns/user"):
            enter += ["--user", "--preserve-credentials"]
        return [*enter, "env", f"--chdir={cwd or self.root_inside}", *map(str, argv)]

    def _mounts(self, shared):
        mounts = ["--dev-bind", "/", "/"]
        hidden = ["/tmp", "/var/tmp", "/dev/shm", tempfile.gettempdir(), Path.cwd(), _CHECKOUT]
        folders = {Path(folder).resolve() for folder in hidden if os.path.isdir(folder)}
        # Each is replaced by an empty folder on disk, since a tmpfs would keep downloads in memory.
        for number, folder in enumerate(sorted(folders - {Path("/")})):
            empty = self.root / f"mount{number}"
            empty.mkdir()
            empty.chmod(folder.stat().st_mode)
            mounts += ["--bind", empty, folder]
        installation = [sys.base_prefix, sys.prefix, Path(simlease.__file__).parents[1]]
        installation += [entry for entry in sys.path if entry.endswith("site-packages")]
        for path in [*installation, _CHECKOUT / ".tools", *shared]:
            if os.path.exists(path) and folders.intersection(Path(path).parents):
                mounts += ["--bind", path, path]
        return [*mounts, "--bind", self.root, self.root_inside]
