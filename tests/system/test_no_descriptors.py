"""A daemon that has run out of file descriptors cannot read /proc. Its processes still run."""

import asyncio
import contextlib
import os
import resource
import signal
import subprocess
import sys

import pytest

from simlease.system import process_table
from simlease.system.exits import exited
from simlease.system.identity import identify

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only /proc needs a descriptor")


@contextlib.contextmanager
def no_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.fixture
def process():
    with subprocess.Popen(["sleep", "60"]) as child:
        yield identify(child.pid)
        child.kill()


def test_a_process_that_cannot_be_inspected_counts_as_alive(process):
    with no_descriptors():
        alive = process.is_alive()
    assert alive


def test_identifying_it_fails_instead_of_finding_nothing(process):
    with pytest.raises(OSError, match="Too many open files"), no_descriptors():
        identify(process.pid)


def test_a_pid_that_cannot_be_checked_is_not_signalled(process):
    former_owner = process._replace(started="earlier")
    with pytest.raises(OSError, match="Too many open files"), no_descriptors():
        former_owner.send(signal.SIGKILL)
    assert process.send(signal.SIGTERM)
    assert os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT).si_status == signal.SIGTERM


def test_a_scan_fails_instead_of_leaving_a_process_out(process, monkeypatch):
    # The descriptors run out after /proc has been listed.
    monkeypatch.setattr(process_table, "list_processes", lambda: {(process.pid, None)})
    with pytest.raises(OSError, match="Too many open files"), no_descriptors():
        process_table.scan("UNSET", [process])


async def test_an_exit_is_reported_only_when_it_happens(process):
    with no_descriptors():
        waiting = asyncio.create_task(exited(process))
        await asyncio.sleep(0)  # Lets the task take its first look.
    assert not waiting.done()
    process.send(signal.SIGKILL)
    await asyncio.wait_for(waiting, 5)
