import logging
import os
import subprocess
import sys
from unittest import mock

import pytest
from support.lab import OFFLINE_BROWSER, Lab, Result
from support.waiting import until

CONFIG = f"""
[pools.board]
devices = ["b1", "b2"]
reset = "true"
screenshot = "./shoot"
tools.sh = ["sh", "-c"]
tools.flash = ["cat"]
[pools.solo]
devices = ["s1"]
reset = "true"
tools.sh = ["sh", "-c"]
[web]
maxRunning = 2
{OFFLINE_BROWSER}
[capacity]
memoryBytes = "8GiB"
"""


@pytest.fixture(autouse=True)
def _no_live_warnings(monkeypatch):
    """The plugin is loaded in this run too, and would print the warnings that these tests cause."""
    monkeypatch.setattr(logging.getLogger("simlease"), "handlers", [])


@pytest.fixture(scope="module")
def shared_lab():
    lab = Lab()
    try:
        lab.configure(CONFIG)
        lab.script("shoot", r"printf '\211PNG\r\n\032\n'")
        lab.start()
        until(lambda: lab.status()["daemon"]["health"] == "running")
        yield lab
    finally:
        lab.close()


@pytest.fixture
def local(shared_lab):
    """A running daemon, which is this process's own. Every test must leave it with no lease."""
    with mock.patch.dict(os.environ, shared_lab.env, clear=True):
        yield shared_lab
    leases = shared_lab.status()["leases"]
    shared_lab.http("DELETE", "/v1/leases")
    assert leases == []
    until(lambda: all(_is_at_rest(device) for device in shared_lab.status()["devices"]))


@pytest.fixture
def browsers(local):
    [web] = [entry for entry in local.status()["capabilities"] if entry["name"] == "web"]
    if web["state"] != "available":
        pytest.skip(web["reason"])
    return local


@pytest.fixture
def python(tmp_path):
    """Runs Python in `tmp_path`, in a lab's environment."""

    def run(lab, *args, env=None):
        done = subprocess.run(
            [sys.executable, *args],
            env=lab.env | (env or {}),
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    return run


def _is_at_rest(device):
    return device["state"] in ("ready", "shutdown") and "step" not in device
