"""The real agent-device, which scripts/prepare.py installs under .tools."""

import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

from support.lab import Background, Result

from simlease.config.agent_device import AGENT_DEVICE_VERSION, find_installation
from simlease.contract.errors import SimleaseError

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
PACKAGES = TOOLS / f"agent-device-{AGENT_DEVICE_VERSION}"
NODE = TOOLS / "node" / "bin" / "node"


@functools.cache
def find():
    """Raises CAPABILITY_MISSING. The demo and the benchmarks use this, and have no pytest."""
    return find_installation(str(TOOLS), str(NODE) if NODE.exists() else None, str(PACKAGES))


def installation():
    """Skips the test when it is absent."""
    try:
        return find()
    except SimleaseError as error:
        import pytest

        pytest.skip(f"{error.message} scripts/test installs it.")


def config(more=""):
    """The table for a worker's config.toml."""
    found = installation()
    node, packages = json.dumps(found.node), json.dumps(found.packages)
    return f"[agentDevice]\nnode = {node}\npackages = {packages}\n{more}\n"


def sample_apk():
    helper = Path(installation().packages, "node_modules/agent-device/android/ime-helper/dist")
    return next(helper.glob("*.apk"))


class Agent:
    """One user of the real CLI. Its HOME is inside `lab`, so the lab cleans up after it."""

    def __init__(self, lab, session="agent"):
        found = installation()
        self.home = Path(tempfile.mkdtemp(prefix="a", dir=lab.root))
        self.env = {
            "PATH": os.pathsep.join([os.path.dirname(found.node), "/usr/bin", "/bin"]),
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "LANG": "C.UTF-8",
            "AGENT_DEVICE_STATE_DIR": str(self.home / "state"),
            "AGENT_DEVICE_SESSION": session,
            "AGENT_DEVICE_NO_UPDATE_NOTIFIER": "1",
        }
        if "PYTEST_CURRENT_TEST" in os.environ:  # A benchmark times the CLI as users have it.
            self.env["NODE_COMPILE_CACHE"] = str(TOOLS / "node-cache")
        self._command = [found.node, found.cli]
        self._jobs = 0

    def connect(self, url, token, platform, *flags):
        """Connect to simlease at `url`. Without this, the CLI would act on this machine."""
        self.env["AGENT_DEVICE_DAEMON_AUTH_TOKEN"] = token
        if platform == "web":
            flags = ("--lease-backend", "ios-simulator", *flags)
        base = f"{url}/v1/agent-device"
        self.ok("connect", "proxy", "--daemon-base-url", base, "--platform", platform, *flags)
        return self

    def run(self, *args, timeout=120):
        done = subprocess.run(
            [*self._command, *map(str, args)],
            env=self.env,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def ok(self, *args, **options):
        """The output of a command that must succeed."""
        result = self.run(*args, **options)
        assert result.code == 0, result
        return result.stdout

    def spawn(self, *args):
        self._jobs += 1
        argv = [*self._command, *map(str, args)]
        return Background(argv, self.home / f"job{self._jobs}", env=self.env, cwd=self.home)
