"""A home whose disk can be filled."""

import contextlib
import errno
import functools
import os
import resource
import subprocess
import sys
import unittest

_INSIDE = "SIMLEASE_TEST_IN_MOUNT_NAMESPACE"


class Tmpfs:
    kind = "a tmpfs, with real ENOSPC"

    def __init__(self, folder):
        self._ballast = folder / "ballast"

    def fill(self, pid=None):
        with open(self._ballast, "ab", 0) as ballast:
            try:
                while True:
                    ballast.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self):
        self._ballast.unlink()


class SizeLimit:
    """Stops one process from growing any file. A restarted process is not limited."""

    kind = "a file size limit, since mounting is not allowed here"

    def fill(self, pid):
        self._pid = pid
        self._limit(0)

    def free(self):
        self._limit(resource.RLIM_INFINITY)

    def _limit(self, size):
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(self._pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@contextlib.contextmanager
def make_disk(folder, *, megabytes):
    """A small file system over `folder` where mounting is allowed, and otherwise a size limit."""
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=0700", "tmpfs", folder]
    try:
        subprocess.run(mount, capture_output=True)
        yield Tmpfs(folder) if folder.is_mount() else SizeLimit()
    finally:
        if folder.is_mount():
            subprocess.run(["umount", "--lazy", folder], check=True)


def in_mount_namespace(test):
    """Run a test that has no fixtures in a pytest of its own, whose mounts nobody else sees."""

    @functools.wraps(test)
    def run():
        if _INSIDE in os.environ:
            return test()
        unshare = ["unshare", "--map-root-user", "--mount"]
        if sys.platform != "linux" or subprocess.run([*unshare, "true"]).returncode:
            raise unittest.SkipTest("mount namespaces are not allowed here")
        node = f"{test.__code__.co_filename}::{test.__name__}"
        done = subprocess.run(
            [*unshare, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", node],
            env={"PATH": os.environ["PATH"], _INSIDE: "1"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        if "1 skipped" in done.stdout:
            raise unittest.SkipTest(done.stdout)
        return None

    return run
