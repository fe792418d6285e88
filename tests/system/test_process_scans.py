"""What a scan costs, counted in reads of /proc, and what it must find all the same."""

import asyncio
import os
import signal
import subprocess
import sys
import threading

import pytest
from support.waiting import eventually

from simlease.system import process_scans
from simlease.system.identity import identify
from simlease.system.ledger import Ledger

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux remembers processes")

ENV = {"PATH": os.environ["PATH"]}
PATIENT = 30_000


@pytest.fixture
async def ledger(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    yield ledger
    await asyncio.gather(*(ledger.scope(name).end(grace_ms=0) for name in ledger.names()))


@pytest.fixture
def read_pids(monkeypatch):
    """The pids that scans have looked up in /proc."""
    pids = []
    monkeypatch.setattr(process_scans, "identify", lambda pid: pids.append(pid) or identify(pid))
    return pids


async def run(scope, script, **options):
    done = await scope.run(["sh", "-c", script], timeout_ms=PATIENT, env=ENV, **options)
    assert done.ok, done
    return done


async def leave_running(scope):
    """A process that a tool left, once it has begun its own program."""
    pid = int((await run(scope, "sleep 300 >&- 2>&- & echo $!")).stdout)
    await runs_sleep(pid)
    return identify(pid)


async def runs_sleep(pid):
    def has_begun():
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return file.read().startswith(b"sleep")

    await eventually(has_begun)


async def scan_everything(ledger):
    """Ending a scope reads all that started after its first process."""
    await ledger.scope("oldest").end(grace_ms=0)


async def test_a_tools_exit_reads_no_process_of_another_launch(ledger, read_pids, tmp_path):
    await leave_running(ledger.scope("oldest"))
    async with ledger.scope("slow").stream(["sleep", "300"], env=ENV) as slow:
        left = [await leave_running(ledger.scope(f"left{n}")) for n in range(5)]
        await scan_everything(ledger)
        own = await ledger.scope("own").spawn(["sleep", "300"], env=ENV, log=tmp_path / "log")
        read_pids.clear()
        await run(ledger.scope("quick"), "true")
        slow.process.send(signal.SIGKILL)
        await slow.wait()
    assert slow.process.pid in read_pids
    assert {process.pid for process in (*left, own)}.isdisjoint(read_pids)
    assert os.getppid() not in read_pids


async def test_scopes_that_end_together_share_their_scans(ledger, monkeypatch):
    scopes = [ledger.scope(f"dev{n}") for n in range(20)]
    left = await asyncio.gather(*map(leave_running, scopes))
    scans, rows = [], process_scans.Rows
    monkeypatch.setattr(process_scans, "Rows", lambda found: scans.append(found) or rows(found))
    await asyncio.gather(*(scope.end(grace_ms=0) for scope in scopes))
    assert not any(process.is_alive() for process in left)
    assert 2 <= len(scans) < len(scopes)  # Alone, each would scan twice.


async def test_a_cancelled_caller_does_not_cancel_the_scan_that_it_shares(ledger):
    scopes = [ledger.scope(name) for name in "ab"]
    _, process = await asyncio.gather(*map(leave_running, scopes))
    cancelled, ending = (asyncio.create_task(scope.end(grace_ms=0)) for scope in scopes)
    await asyncio.sleep(0)
    cancelled.cancel()
    await ending
    assert not process.is_alive()


async def test_a_read_that_hangs_does_not_hold_up_other_scopes(ledger, monkeypatch):
    stuck = await leave_running(ledger.scope("stuck"))
    reading, freed, read_row = threading.Event(), threading.Event(), process_scans.read_row

    def hang_once(pid, *args):
        if pid == stuck.pid and not reading.is_set():
            reading.set()
            freed.wait(60)
        return read_row(pid, *args)

    monkeypatch.setattr(process_scans, "read_row", hang_once)
    monkeypatch.setattr(process_scans, "_STUCK_SECONDS", 0.01)
    ending = asyncio.create_task(ledger.scope("stuck").end(grace_ms=0))
    try:
        await eventually(reading.is_set)
        await run(ledger.scope("other"), "true")
        assert not ending.done()
    finally:
        freed.set()
        await ending


async def test_without_inodes_as_on_macos_every_scan_reads_anew(ledger, read_pids, monkeypatch):
    listed = process_scans.list_processes
    monkeypatch.setattr(process_scans, "list_processes", lambda: {(p, None) for p, _ in listed()})
    process = await leave_running(ledger.scope("dev"))
    await ledger.scope("dev").end(grace_ms=0)
    assert not process.is_alive()
    assert read_pids.count(os.getppid()) >= 3


async def test_a_process_that_other_scans_ruled_out_ends_with_its_own_scope(ledger, tmp_path):
    await leave_running(ledger.scope("oldest"))
    scope = ledger.scope("dev")
    script = "(setsid sleep 300 & echo $! > pid.new); mv pid.new pid; exec sleep 300"
    await scope.spawn(["sh", "-c", script], env=ENV, cwd=tmp_path, log=tmp_path / "log")
    await eventually((tmp_path / "pid").exists)
    orphan = identify(int((tmp_path / "pid").read_text()))
    await runs_sleep(orphan.pid)
    await scan_everything(ledger)
    await scope.end(grace_ms=0)
    assert not orphan.is_alive()


async def test_what_another_launchs_server_starts_with_a_tools_tag_is_found(ledger, tmp_path):
    await leave_running(ledger.scope("oldest"))
    client, options = ledger.scope("client"), {"cwd": tmp_path}
    os.mkfifo(tmp_path / "job")
    send_tag = "(env | grep ^_SIMLEASE_TAG_ > job) & exec sleep 300"
    wait_for_scan = f"until [ -e scanned ]; do sleep .02; done; {send_tag}"
    await client.spawn(["sh", "-c", wait_for_scan], env=ENV, log=tmp_path / "log", **options)
    # The subshell is forked before it learns whose environment it is to pass on.
    server = '(read -r tag < job; exec env "$tag" sleep 300) >&- 2>&- & echo $!'
    forked = identify(int((await run(ledger.scope("server"), server, **options)).stdout))
    await scan_everything(ledger)
    (tmp_path / "scanned").touch()
    await runs_sleep(forked.pid)
    await client.end(grace_ms=0)
    assert not forked.is_alive()


async def test_an_adopted_process_inside_a_launch_takes_its_children(ledger, tmp_path):
    await leave_running(ledger.scope("oldest"))
    holder = "sleep 300 & echo $$ $! > pids.new; mv pids.new pids; wait"
    await run(ledger.scope("job"), f"sh -c '{holder}' >&- 2>&- &", cwd=tmp_path)
    await eventually((tmp_path / "pids").exists)
    parent, child = (identify(int(pid)) for pid in (tmp_path / "pids").read_text().split())
    await runs_sleep(child.pid)
    await scan_everything(ledger)
    ledger.scope("lease").adopt(parent)
    await ledger.scope("lease").end(grace_ms=0)
    assert not child.is_alive()


REUSE_A_PID = """
import asyncio, os, pathlib, subprocess
from simlease.system.ledger import Ledger
from simlease.system.pid1 import fork_if_pid_1

async def main():
    scope = Ledger(pathlib.Path("ledger")).scope("dev")
    run = lambda script: scope.run(["sh", "-c", script], timeout_ms=30000, env=os.environ)
    with subprocess.Popen(["sleep", "300"]) as stranger:
        await run("sleep .02")
        await run("true")
        stranger.kill()
    next_pid = f"echo {stranger.pid - 1} > /proc/sys/kernel/ns_last_pid"
    done = await run(f"{next_pid}; sleep 300 >&- 2>&- & echo $!")
    print(int(done.stdout) == stranger.pid, await scope.is_running())

fork_if_pid_1()
asyncio.run(main())
"""


def test_a_pid_that_was_ruled_out_is_read_again_once_it_is_reused(tmp_path):
    # In a namespace of its own a test can choose the next pid, and all ends with its first process.
    unshare = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this user may not create namespaces")
    argv = [*unshare, sys.executable, "-c", REUSE_A_PID]
    done = subprocess.run(argv, cwd=tmp_path, env=ENV, capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["True", "True"], done
