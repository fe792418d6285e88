import os
import signal
import subprocess
import sys

import pytest
from support.boards import BOARD, held, process_in, with_boards
from support.lab import Background, json_lines
from support.waiting import until


def sh(script):
    return ("--", "sh", "-c", script)


def test_the_command_gets_the_device_its_own_arguments_and_standard_input(lab):
    script = (
        'echo $SIMLEASE_DEVICE $SIMLEASE_FENCE ${SIMLEASE_DEVICE_ADDRESS-none} "$@"; cat; exit 7'
    )
    words = ("--url", "x", "--", "--help", "--gateway")
    outer = {"SIMLEASE_DEVICE_ADDRESS": "an outer run's"}
    done = with_boards(lab).cli("run", *BOARD, *sh(script), "sh", *words, stdin="in", env=outer)
    assert (done.code, done.stdout) == (7, "b1 1 none --url x -- --help --gateway\nin")
    assert held(lab) == []

    assert lab.cli("run", *BOARD, "echo", "--local", "--json").stdout == "--local --json\n"
    assert lab.cli("run", *BOARD, *sh("kill -PIPE $$")).code == 128 + signal.SIGPIPE

    (lab.home / "job").write_text("#!/no/such/interpreter\n")
    (lab.home / "job").chmod(0o755)
    broken = lab.cli("run", *BOARD, lab.home / "job")
    assert (broken.code, broken.error["code"], held(lab)) == (127, "COMMAND_NOT_FOUND", [])


def test_one_agents_runs_do_not_block_each_other_unless_it_names_itself(lab):
    with_boards(lab, devices=("b1", "b2"))
    lab.env["SIMLEASE_AGENT_ID"] = "ana"
    inner = ("simlease", "run", *BOARD)
    assert lab.cli("run", *BOARD, *inner, "true").code == 0
    named = ("--agent-id", "ana")
    assert lab.cli("run", *BOARD, *named, *inner, *named, "true").code == 13


def test_signals_are_forwarded_and_the_lease_is_released_however_the_command_ends(lab):
    traps = "".join(f"trap 'echo {name}' {name}; " for name in ("INT", "HUP", "USR1"))
    job = with_boards(lab).spawn(
        "run", *BOARD, *sh(f"{traps}echo up; while :; do sleep 0.05; done")
    )
    until(lambda: job.stdout)
    assert held(lab)[0]["ttlMs"] == 60_000
    for name in ("INT", "HUP", "USR1"):
        job.send(getattr(signal, f"SIG{name}"))
        until(lambda name=name: job.stdout.endswith(f"{name}\n"))
    job.send(signal.SIGTERM)
    assert (job.wait().code, held(lab)) == (143, [])


@pytest.mark.parametrize("over", ["socket", "tcp"])
def test_losing_the_lease_stops_the_command_and_all_its_descendants(lab, over):
    with_boards(lab).start()
    remote = ("--url", lab.url, "--token", lab.token("agent")) if over == "tcp" else ()
    detach = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)"
    deaf = "trap '' TERM; " if over == "tcp" else ""
    script = f"(python -c '{detach}' > orphan &); {deaf}env -i sleep 600 & echo $! > child; wait"
    job = lab.spawn(*remote, "run", *BOARD, *sh(script))
    family = [process_in(lab.root / name) for name in ("orphan", "child")]
    lab.http("DELETE", "/v1/leases")
    lost = job.wait()
    assert (lost.code, [process.is_alive() for process in family]) == (14, [False, False])
    assert [line["reason"] for line in json_lines(lost.stderr) if "leaseId" in line] == ["killed"]


def test_a_command_that_ended_well_on_a_lease_that_had_not_is_a_failure(lab):
    job = with_boards(lab).spawn("run", *BOARD, *sh("trap 'exit 0' TERM; echo $$ > pid; sleep 600"))
    command = process_in(lab.root / "pid")
    job.send(signal.SIGSTOP)
    lab.http("DELETE", "/v1/leases")
    until(lambda: not command.is_alive())
    job.send(signal.SIGCONT)
    assert job.wait().code == 14


def test_background_jobs_end_with_the_command_but_a_detached_server_does_not(lab):
    server = "import os; os.setsid(); print(os.getpid(), flush=True); open('hold').read()"
    script = (
        f'mkfifo hold; python -c "{server}" > server 2>&1 & sleep 600 >/dev/null 2>&1 & '
        "echo $! > child; until test -s server; do sleep 0.02; done"
    )
    assert with_boards(lab).cli("run", *BOARD, *sh(script)).code == 0
    assert process_in(lab.root / "child") is None
    assert process_in(lab.root / "server").send(signal.SIGKILL)


def test_the_command_is_stopped_when_the_bound_process_ends(lab):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as owner:
        bound = ("--bind-pid", owner.pid)
        job = with_boards(lab).spawn("run", *BOARD, *bound, *sh("echo up; exec sleep 600"))
        until(lambda: job.stdout)
    assert (job.wait().code, held(lab)) == (143, [])


def test_the_command_of_a_run_that_was_killed_outright_ends_with_the_lease(lab):
    job = with_boards(lab).spawn("run", *BOARD, *sh("echo $$ > pid; exec sleep 600"))
    command = process_in(lab.root / "pid")
    job.send(signal.SIGKILL)
    job.wait()
    assert command.is_alive()
    lab.http("DELETE", "/v1/leases")
    lab.lease("board")
    assert not command.is_alive()


@pytest.mark.parametrize("restart", [False, True], ids=["same daemon", "next daemon"])
def test_background_jobs_end_before_the_next_holder_though_run_and_its_shell_were_killed(
    lab, restart
):
    # On Linux the tag outlasts a cleared environment.
    clear = "env -i" if restart and sys.platform == "linux" else ""
    script = f"{clear} sleep 600 & echo $! > child; echo $$ > shell; wait"
    job = with_boards(lab).spawn("run", *BOARD, "--ttl", "1s", *sh(script))
    child, shell = process_in(lab.root / "child"), process_in(lab.root / "shell")
    try:
        job.send(signal.SIGKILL)
        shell.send(signal.SIGKILL)
        if restart:
            lab.crash()
        lab.lease("board")
        assert not child.is_alive()
    finally:
        child.send(signal.SIGKILL)


def test_the_end_of_a_killed_run_spares_the_other_processes_of_its_session(lab):
    with_boards(lab, devices=("b1", "b2")).start()
    script = (
        "sleep 600 & echo $! > bystander; "
        "simlease run --platform board sh -c '(sleep 600 & echo $! > other); exec sleep 600' & "
        "simlease run --platform board --lease-id doomed sh -c "
        "'sleep 600 & echo $! > orphan; kill -9 $PPID $$'; wait"
    )
    job = Background(["sh", "-c", script], lab.root / "job", env=lab.env, cwd=lab.root)
    try:
        found = [process_in(lab.root / name) for name in ("orphan", "other", "bystander")]
        lab.cli("release", "doomed")
        lab.lease("board")
        assert [process.is_alive() for process in found] == [False, True, True]
    finally:
        os.killpg(job.pid, signal.SIGKILL)
        job.wait()
