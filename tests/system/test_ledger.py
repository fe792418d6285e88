import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest
import uvloop
from support.waiting import eventually

from simlease.system import process_trees, tools
from simlease.system.exits import exited
from simlease.system.identity import ProcessId, identify
from simlease.system.ledger import Ledger
from simlease.system.ledger_entries import Entry
from simlease.system.process_scans import Rows
from simlease.system.process_table import Row

ENV = {"PATH": os.environ["PATH"]}
PATIENT = 30_000
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs the tag's second form")

# Forks twice around a new session, prints the grandchild's pid, and becomes its arguments.
DETACH = [
    sys.executable,
    "-Sc",
    "import os, sys\n"
    "if os.fork(): os.wait(); os._exit(0)\n"
    "os.setsid()\n"
    "if pid := os.fork(): print(pid, flush=True); os._exit(0)\n"
    "os.execvp(sys.argv[1], sys.argv[1:])",
]


def sh(script, *args):
    return ["/bin/sh", "-c", script, "sh", *map(str, args)]


async def process_in(path):
    await eventually(lambda: path.exists() and path.read_text().endswith("\n"))
    process = identify(int(path.read_text()))
    assert process is not None
    return process


@pytest.fixture
async def ledger(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    yield ledger
    for name in ledger.names():
        await ledger.scope(name).end(grace_ms=0)


@pytest.fixture
def scope(ledger):
    return ledger.scope("dev_1")


@pytest.fixture
def start():
    """Starts processes that the ledger did not."""
    with contextlib.ExitStack() as stack:

        def start(argv, **options):
            popen = stack.enter_context(subprocess.Popen(argv, **options))
            stack.callback(popen.kill)
            return popen

        yield start


def daemon_argv(tmp_path, body):
    """Another daemon on the same ledger, under uvloop."""
    source = (
        "import asyncio, os, pathlib, sys, uvloop\n"
        "from simlease.system.ledger import Ledger\n"
        f"os.chdir({str(tmp_path)!r})\n"
        "ledger = Ledger(pathlib.Path('ledger')); scope = ledger.scope('dev_1')\n"
        "env = dict(os.environ); sh = lambda script: ['sh', '-c', script]\n"
        f"async def main():\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
        "uvloop.run(main())"
    )
    return [sys.executable, "-c", source]


async def test_a_tool_gets_its_input_and_returns_its_outputs_apart(ledger, scope, tmp_path):
    data = os.urandom(300_000)
    script = 'cat; echo "$1 $X $(pwd -P)" >&2; exit 3'
    done = await scope.run(
        sh(script, "$(a) b"), timeout_ms=PATIENT, env={**ENV, "X": "x"}, cwd=tmp_path, stdin=data
    )
    assert (done.code, done.stdout, done.timed_out) == (3, data, False)
    assert done.stderr.decode() == f"$(a) b x {tmp_path.resolve()}\n"
    assert ledger.names() == []


async def test_output_is_bounded(scope, monkeypatch):
    monkeypatch.setattr(tools, "STDOUT_BYTES", 1000)
    script = "echo first; yes | head -c 500000; yes | head -c 500000 >&2; echo last >&2"
    done = await scope.run(sh(script), timeout_ms=PATIENT, env=ENV, stdin=bytes(1 << 20))
    assert (len(done.stdout), len(done.stderr), done.truncated) == (1000, tools.STDERR_BYTES, True)
    assert done.stdout.startswith(b"first")
    assert done.stderr.endswith(b"last\n")


async def test_a_program_that_cannot_run_raises_and_leaves_no_record(ledger, scope, tmp_path):
    (tmp_path / "text").touch()
    for program, error in [("no-such", FileNotFoundError), ("./text", PermissionError)]:
        with pytest.raises(error, match=program):
            async with scope.stream([program], env=ENV, cwd=tmp_path, stdin=None):
                pass
    assert ledger.names() == []


async def test_a_process_that_cannot_be_recorded_never_runs(tmp_path):
    (tmp_path / "file").touch()
    scope = Ledger(tmp_path / "file" / "ledger").scope("dev_1")
    with pytest.raises(NotADirectoryError):
        await scope.run(["touch", str(tmp_path / "ran")], timeout_ms=PATIENT, env=ENV)
    assert not (tmp_path / "ran").exists()


async def test_a_tool_past_its_deadline_dies_but_the_device_does_not(scope, tmp_path):
    device = await scope.spawn(["sleep", "300"], env=ENV, log=tmp_path / "log")
    done = await scope.run(["sleep", "300"], timeout_ms=100, env=ENV)
    assert (done.timed_out, done.ok, done.code) == (True, False, 137)
    assert scope.spawned() == [device]


async def test_a_cancelled_tool_and_its_children_are_dead_on_return(ledger, scope, tmp_path):
    script = '"$@" sleep 300 > pid; sleep 300'
    task = asyncio.create_task(
        scope.run(sh(script, *DETACH), timeout_ms=PATIENT, env=ENV, cwd=tmp_path)
    )
    child = await process_in(tmp_path / "pid")
    while not task.done():
        task.cancel()
        await asyncio.sleep(0)
    assert task.cancelled()
    assert not child.is_alive()
    assert ledger.names() == []


async def test_what_a_failed_tool_leaves_is_killed(scope):
    done = await scope.run(sh("sleep 300 & echo $!; exit 1"), timeout_ms=PATIENT, env=ENV)
    assert identify(int(done.stdout)) is None


@pytest.mark.parametrize(
    "argv",
    [
        pytest.param(sh("sleep 300 & echo $!"), id="background"),
        pytest.param(sh("env -i sleep 300 & echo $!"), id="no environment"),
        pytest.param([*DETACH, "sleep", "300"], id="detached"),
        pytest.param([*DETACH, "env", "-i", "sleep", "300"], id="both", marks=linux_only),
    ],
)
async def test_what_a_tool_leaves_ends_with_the_scope(ledger, scope, tmp_path, argv):
    children = psutil.Process().children()
    child = identify(int((await scope.run(argv, timeout_ms=PATIENT, env=ENV)).stdout))
    await Ledger(tmp_path / "ledger").end_tools()
    assert child.is_alive()
    assert await scope.is_running()
    await scope.end(grace_ms=PATIENT)
    assert not child.is_alive()
    assert list((tmp_path / "ledger").iterdir()) == []
    assert set(psutil.Process().children()) <= set(children)


async def test_records_of_what_has_gone_do_not_pile_up(ledger, scope):
    done = await scope.run(sh("sleep 300 >&- 2>&- & echo $!"), timeout_ms=PATIENT, env=ENV)
    child = identify(int(done.stdout))
    child.send(signal.SIGKILL)
    await exited(child)
    assert not await scope.is_running()
    await scope.run(["true"], timeout_ms=PATIENT, env=ENV)
    assert ledger.names() == []


async def test_after_a_crash_tools_die_and_devices_go_on_writing(ledger, scope, tmp_path, start):
    body = """
        await scope.spawn(sh('echo $$ > device; exec sleep 300'), env=env, log=pathlib.Path('log'))
        chatty = 'until [ -e go ]; do sleep .02; done; head -c 999999 /dev/zero && echo x >&2'
        await scope.run(sh(f'({chatty} && touch wrote) &'), timeout_ms=30000, env=env)
        await scope.run(sh('sleep 300 & echo $! > tool; wait'), timeout_ms=30000, env=env)
    """
    daemon = start(daemon_argv(tmp_path, body))
    tool, device = await process_in(tmp_path / "tool"), await process_in(tmp_path / "device")
    daemon.kill()
    daemon.wait()
    await ledger.end_tools()
    assert not tool.is_alive()
    assert scope.spawned() == [device]
    (tmp_path / "go").touch()
    await eventually((tmp_path / "wrote").exists)
    await asyncio.gather(exited(device), scope.end(grace_ms=PATIENT))
    assert ledger.names() == []


async def test_a_daemon_started_by_a_tool_spares_itself_and_its_devices(ledger, scope, tmp_path):
    body = """
        other = ledger.scope('dev_2')
        await other.spawn(['sleep', '300'], env=env, log=pathlib.Path('log'))
        await ledger.end_tools()
        await scope.end(grace_ms=0)
        pathlib.Path('survived').write_text(str(len(other.spawned())))
    """
    argv = sh('"$@"; sleep 300', *daemon_argv(tmp_path, body))
    async with scope.stream(argv, env=ENV) as tool:
        await exited(tool.process)
        await eventually(lambda: "".join(p.read_text() for p in tmp_path.glob("survived")))
    assert (tmp_path / "survived").read_text() == "1"


async def test_a_stranger_with_a_recorded_pid_is_left_alone(ledger, scope, tmp_path, start):
    stranger = identify(start(["sleep", "300"], start_new_session=True).pid)
    boot, _, _ = stranger.started.rpartition(":")
    scope.adopt(ProcessId(stranger.pid, f"{boot}:1"))
    (record,) = (tmp_path / "ledger").glob("*/*")
    record.write_text(json.dumps({**json.loads(record.read_text()), "role": "device"}))
    record.with_name("torn.json").write_text('{"version": 1, "ro')
    await scope.end(grace_ms=0)
    assert stranger.is_alive()
    assert ledger.names() == []


async def test_an_adopted_process_takes_its_children_but_not_its_session(scope, tmp_path, start):
    script = "(sleep 300 & echo $! > peer); (trap '' TERM; exec sleep 300) & echo $! > child; wait"
    leader = identify(start(sh(script), cwd=tmp_path, start_new_session=True).pid)
    peer, child = await process_in(tmp_path / "peer"), await process_in(tmp_path / "child")
    try:
        scope.adopt(leader)
        await scope.end(grace_ms=100)
        assert [p.is_alive() for p in (leader, child, peer)] == [False, False, True]
    finally:
        peer.send(signal.SIGKILL)


async def test_a_frozen_process_still_gets_to_clean_up(scope, tmp_path):
    script = "trap 'sleep .2 && touch clean; exit' TERM; echo $$ > pid; while :; do sleep .1; done"
    await scope.spawn(sh(script), env=ENV, cwd=tmp_path, log=tmp_path / "log")
    (await process_in(tmp_path / "pid")).send(signal.SIGSTOP)
    await scope.end(grace_ms=PATIENT)
    assert (tmp_path / "clean").exists()


async def test_a_process_that_will_not_die_is_an_error_and_stays_recorded(scope, tmp_path):
    device = await scope.spawn(["sleep", "300"], env=ENV, log=tmp_path / "log")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(process_trees, "_KILL_TIMEOUT_MS", 50)
        patch.setattr(ProcessId, "send", lambda *_: True)
        with pytest.raises(TimeoutError, match=str(device.pid)):
            await scope.end(grace_ms=0)
    assert scope.spawned() == [device]


async def test_scope_names_stay_apart_on_any_file_system(ledger, tmp_path):
    names = sorted(["lease-A", "lease-a", "../x", "lease-%41", "é"])
    for name in names:
        ledger.scope(name).adopt(ProcessId(2**30, "gone"))
    assert ledger.names() == names
    assert len({path.name.lower() for path in (tmp_path / "ledger").iterdir()}) == len(names)


async def test_a_stream_ends_with_its_tool_though_a_child_floods_the_pipe(scope, tmp_path):
    (tmp_path / "in").write_bytes(data := os.urandom(500_000))
    argv = sh("yes >&2 & cat; kill -TERM $$")
    async with scope.stream(argv, env=ENV, cwd=None, stdin=tmp_path / "in") as tool:
        chunks = [chunk async for channel, chunk in tool.output() if channel == "stdout"]
        assert await tool.wait() == 143
    assert b"".join(chunks) == data
    assert await scope.is_running()


async def test_an_unread_stream_holds_its_tool_back_and_leaving_kills_it(ledger, scope, tmp_path):
    argv = sh("head -c 5000000 /dev/zero; touch finished")
    async with scope.stream(argv, env=ENV, cwd=tmp_path, stdin=None) as tool:
        await anext(tool.output())
        await scope.run(sh("head -c 50000000 /dev/zero"), timeout_ms=PATIENT, env=ENV)
    assert not (tmp_path / "finished").exists()
    assert not tool.process.is_alive()
    assert ledger.names() == []


def test_many_tools_under_uvloop_leave_no_descriptor_or_record(tmp_path):
    async def main():
        ledger = Ledger(tmp_path)
        scope = ledger.scope("dev_1")
        await scope.run(["true"], timeout_ms=PATIENT, env=ENV)
        before = psutil.Process().num_fds()
        runs = [
            scope.run(sh("cat; sleep 300 &"), timeout_ms=PATIENT, env=ENV, stdin=b"%d" % n * 70_000)
            for n in range(20)
        ]
        for n, done in enumerate(await asyncio.gather(*runs)):
            assert done.stdout == b"%d" % n * 70_000
        await scope.end(grace_ms=PATIENT)
        await eventually(lambda: psutil.Process().num_fds() <= before)
        assert ledger.names() == []

    uvloop.run(main())


def test_a_launch_of_this_daemon_is_spared_even_if_a_former_one_recorded_it(tmp_path):
    tool, device, orphan = (ProcessId(pid, "then") for pid in (2**22 + 1, 2**22 + 2, 2**22 + 3))
    entry = Entry(tmp_path, "tools", "tool", tool)._replace(descendants=frozenset({device, orphan}))
    tree = process_trees.ProcessTree(entry)
    rows = Rows(
        Row(process, os.getpid(), process.pid, frozenset({tag}))
        for process, tag in ((device, "its own"), (orphan, "tools"))
    )
    tree.update(rows)
    assert tree.members == {orphan}
