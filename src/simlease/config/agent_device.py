"""Finds agent-device, and a Node that can run it."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from simlease.config.home import from_home
from simlease.contract.errors import SimleaseError
from simlease.contract.versions import version_key

# Pinned, because simlease relies on how this version starts its daemon and finds agent-browser.
AGENT_DEVICE_VERSION = "0.21.36"
AGENT_BROWSER_VERSION = "0.39.0"
PACKAGES = {"agent-device": AGENT_DEVICE_VERSION, "agent-browser": AGENT_BROWSER_VERSION}
OLDEST_NODE = (22, 12)

_NODE_TIMEOUT_S = 10


@dataclass(frozen=True)
class Installation:
    node: str
    packages: str
    """The folder that holds node_modules."""

    @property
    def daemon(self) -> str:
        return os.path.join(_package(self.packages, "agent-device"), "dist/src/internal/daemon.js")

    @property
    def cli(self) -> str:
        return os.path.join(_package(self.packages, "agent-device"), "bin/agent-device.mjs")


def find_installation(home: str, node: str | None, packages: str | None) -> Installation:
    """Takes the settings of [agentDevice]. Runs Node, so it blocks. Raises CAPABILITY_MISSING."""
    folder = packages_folder(home, packages)
    check_packages(folder)  # First, so that a machine without them starts no process.
    return Installation(find_node(home, node), folder)


def packages_folder(home: str, packages: str | None) -> str:
    return os.path.abspath(from_home(home, packages or "agent-device"))


def check_packages(folder: str) -> None:
    for name, pinned in PACKAGES.items():
        found = _package_version(folder, name)
        if found is None:
            problem = f"{name} is not installed in {folder}."
        elif found != pinned:
            age = "too old" if version_key(found) < version_key(pinned) else "not supported"
            problem = f"{name} {found} in {folder} is {age}: simlease needs {pinned}."
        else:
            continue
        raise SimleaseError(
            "CAPABILITY_MISSING", problem, hint="Run `simlease agent-device setup`."
        )


def find_node(home: str, node: str | None) -> str:
    """The configured Node, or else the first on PATH that is new enough."""
    if node and os.sep in node:
        candidates = [shutil.which(os.path.abspath(from_home(home, node)))]
    else:
        candidates = [shutil.which(node or "node", path=folder) for folder in os.get_exec_path()]
    problems = []
    for candidate in dict.fromkeys(os.path.abspath(c) for c in candidates if c):
        version = _node_version(candidate)
        if version and version_key(version[1:]) >= OLDEST_NODE:
            return candidate
        problems.append(f"{candidate} {f'is too old ({version})' if version else 'does not run'}")
    absent = f"agentDevice.node ({node}) is not a program" if node else "there is none on PATH"
    raise SimleaseError(
        "CAPABILITY_MISSING",
        f"agent-device needs Node {OLDEST_NODE[0]}.{OLDEST_NODE[1]} or newer, "
        f"and {problems[0] if problems else absent}.",
        hint="Install one, then run `simlease config set agentDevice.node PATH`.",
    )


def _package(folder: str, name: str) -> str:
    return os.path.join(folder, "node_modules", name)


def _package_version(folder: str, name: str) -> str | None:
    try:
        with open(os.path.join(_package(folder, name), "package.json"), "rb") as file:
            return str(json.load(file)["version"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _node_version(node: str) -> str | None:
    try:
        done = subprocess.run(
            [node, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_NODE_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(rb"v\d{1,9}\.\d{1,9}\.\d{1,9}", done.stdout)
    return found[0].decode() if found else None
