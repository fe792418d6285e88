"""The suite of examples/chat under `pytest -n 2`, with only two browsers in all."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import browser_clients
from support.web_app import LOCAL_BROWSER

FOLDER = Path(__file__).resolve().parents[2] / "examples" / "chat"


def browsers(count):
    browser_clients.chromium()
    return f"[web]\nmaxRunning = {count}\n{LOCAL_BROWSER}\n[capacity]\nmemoryBytes = '8GiB'"


def run_suite(lab):
    # With loadgroup, the two tests go to different workers. Other plugins take seconds to load.
    flags = "-n2", "--dist=loadgroup", "-v", "-pxdist", "-psimlease", "-pno:cacheprovider"
    done = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", *flags, FOLDER],
        env=lab.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        cwd=lab.root,
        capture_output=True,
        text=True,
        timeout=170,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert ["[gw0]" in done.stdout, "[gw1]" in done.stdout, "2 passed" in done.stdout] == [True] * 3


@pytest.mark.outside
def test_two_tests_of_two_browsers_each_share_two_local_browsers(lab):
    lab.configure(browsers(2))
    run_suite(lab)
    assert len(lab.events("lease.granted")) == 4
    assert lab.status()["leases"] == []


@pytest.mark.outside
def test_they_share_two_workers_of_one_browser_each(fleet):
    fleet.start()
    workers = [fleet.worker(label, browsers(1)) for label in ("w1", "w2")]
    run_suite(fleet.agent())
    assert [len(worker.events("lease.granted")) for worker in workers] == [2, 2]
    assert [worker.status()["leases"] for worker in workers] == [[], []]
