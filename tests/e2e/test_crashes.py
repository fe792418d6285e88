"""The daemon is killed or frozen, and nothing that it acknowledged is lost."""

import itertools
import random
import signal
import subprocess
import time

import psutil
import pytest
from support.rig import Rig, end_reason, findings, lease_of, others, states, until_waiting, waiters
from support.waiting import until

from simlease.system.identity import identify

SLOT = "[pools.slot]\ndevices = ['s1']\n"


def ask_for_slot(lab, name):
    body = {"platform": "slot", "requesterId": name}
    return lab.http("POST", "/v1/lease-requests", body).json["request"]


def reach(step, rig):
    """Drive a new device to `step`. Returns the caller that is then waiting for it, if any."""
    lab = rig.lab
    if step in ("create", "start"):
        return rig.visit("A")
    lab.http("DELETE", f"/v1/leases/{rig.take('earlier')['id']}")
    if step == "reset":
        return rig.visit("A")
    until(lambda: "ready" in states(lab))
    if step == "destroy":
        lab.http("POST", "/v1/cleanup", {})
    lab.spawn("cleanup")
    return None


@pytest.mark.parametrize("step", ["create", "start", "reset", "stop", "destroy"])
def test_a_kill_inside_a_step_loses_nothing_and_the_old_hook_does_not_run_on(lab, step):
    rig = Rig(lab, SLOT, created=1)
    held = lab.lease("slot", "--ttl", "10m")["lease"]
    line = [ask_for_slot(lab, name)["id"] for name in ("w1", "w2", "w3")]
    rig.touch(f"block-{step}")
    caller = reach(step, rig)
    hook = rig.process("blocked")
    if caller:
        until(lambda: "A" in waiters(lab))
    before = lease_of(lab, held["id"])["remainingMs"]
    ask_for_slot(lab, "w4")
    began = len(rig.record)

    lab.crash()
    lab.start()

    assert not hook.is_alive()
    after = lease_of(lab, held["id"])
    assert (after["fence"], after["udid"]) == (held["fence"], "s1")
    assert after["remainingMs"] <= before
    slot = [w for w in lab.status()["waiting"] if w["spec"]["platform"] == "slot"]
    assert [w["id"] for w in slot[:3]] == line
    assert [w["requesterId"] for w in slot] == ["w1", "w2", "w3", "w4"]
    assert (caller or rig.visit("A")).wait().code == 0
    since = list(itertools.dropwhile(f"blocked {step}".__eq__, rig.record[began:]))
    assert f"blocked {step}" not in since
    [device] = [line.split()[1] for line in since if line.startswith("A ")]
    assert since[since.index(f"A {device}") - 1] in (f"end start {device}", f"end reset {device}")
    assert rig.made == [device]
    assert lab.cli("nuke", "--delete-devices", "--yes").code == 0
    assert rig.made == []


def test_restarts_do_not_start_a_ttl_over(lab):
    lease = Rig(lab).take("A", "--ttl", "2s")
    for _ in range(20):
        reply = lab.http("GET", f"/v1/leases/{lease['id']}")
        if reply.status != 200:
            break
        left = reply.json["lease"]["remainingMs"]
        until(lambda: end_reason(lab, lease["id"]) or remaining(lab, lease) < left - 600)  # noqa: B023
        lab.token("viewer")  # Any write stores the clock.
        lab.crash()
        lab.start()
        assert remaining(lab, lease) <= max(left - 600, 0)
    assert end_reason(lab, lease["id"]) == "expired"


def remaining(lab, lease):
    return lab.http("GET", f"/v1/leases/{lease['id']}").json.get("lease", {}).get("remainingMs", 0)


@pytest.mark.parametrize("seed", [1, 2])
def test_kills_at_random_moments_under_busy_clients_lose_nothing(lab, seed):
    chance = random.Random(seed)
    rig = Rig(lab, SLOT, devices=("b1", "b2"))
    held = lab.lease("slot")["lease"]
    work = lab.script(
        "work",
        f"""cd {lab.home}
        echo "in $SIMLEASE_DEVICE $SIMLEASE_FENCE" >> record
        sleep 0.05
        echo "out $SIMLEASE_DEVICE $SIMLEASE_FENCE" >> record""",
    )
    loop = f"""for _ in $(seq 200); do
        [ -e {lab.home}/enough ] && exit
        simlease run --platform board -- {work} || exit
    done"""
    clients = [
        subprocess.Popen(["sh", "-c", loop], env=lab.env, stderr=subprocess.PIPE, text=True)
        for _ in range(4)
    ]
    line = []
    try:
        for number in range(4):
            done = len(rig.record)
            until(lambda: len(rig.record) > done)  # noqa: B023
            line.append(ask_for_slot(lab, f"w{number}")["id"])
            time.sleep(chance.uniform(0, 0.3))  # Picks the moment; nothing waits on it.
            lab.crash()
            lab.start()
            waiting = lab.status()["waiting"]
            assert [w["id"] for w in waiting if w["spec"]["platform"] == "slot"] == line
    finally:
        rig.touch("enough")
        said = [client.communicate(timeout=60)[1] for client in clients]

    assert [client.returncode for client in clients] == [0] * 4, said
    assert [lease["id"] for lease in lab.status()["leases"]] == [held["id"]]
    turns = [line.split() for line in rig.record]
    for device in ("b1", "b2"):
        own = [words for words in turns if device in words]
        entries = [index for index, words in enumerate(own) if words[0] == "in"]
        for index in entries:
            assert own[index - 1][:2] in (["end", "reset"], ["end", "start"]), own
            assert own[index + 1] == ["out", *own[index][1:]], own
        for earlier, later in itertools.pairwise(entries):
            assert ["end", "reset", device] in own[earlier:later], own
            assert int(own[earlier][2]) < int(own[later][2])
    granted = [e for e in lab.events("lease.granted") if e["leaseId"] != held["id"]]
    assert sorted(e["fence"] for e in granted) == sorted(int(w[2]) for w in turns if w[0] == "in")


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_waiter_that_is_slow_to_come_back_after_a_restart_keeps_its_place(lab, how):
    rig = Rig(lab)
    lease = rig.take("holder")
    jobs = []
    for count, name in enumerate("ABC", 1):
        jobs.append(rig.visit(name))
        until_waiting(lab, *"ABC"[:count])
    jobs[0].send(signal.SIGSTOP)

    lab.crash() if how == "kill" else lab.cli("daemon", "stop")
    assert lab.cli("release", lease["id"]).code == 0
    until(lambda: len(lab.events("lease.granted")) > 1)
    jobs[0].send(signal.SIGCONT)

    assert [job.wait().code for job in jobs] == [0, 0, 0]
    assert [line[0] for line in rig.record if line[0].isupper()] == ["A", "B", "C"]


def test_a_daemon_frozen_halfway_through_a_reset_is_killed_with_its_hook(lab):
    rig = Rig(lab)
    rig.touch("block-reset")
    lab.cli("release", rig.take("A")["id"])
    hook, frozen = rig.process("blocked"), lab.daemon
    frozen.send(signal.SIGSTOP)

    assert rig.visit("B").wait().code == 0

    assert not frozen.is_alive()
    assert not hook.is_alive()
    again = rig.after("begin reset b1")
    again = again[again.index("begin reset b1") :]
    assert again[:3] == ["begin reset b1", "end reset b1", "B b1"]
    assert "blocked reset" not in again
    assert lab.events("daemon.took-over") == [{"previousPid": frozen.pid, "reason": "killed"}]
    assert f"pid {frozen.pid}, which was frozen" in findings(lab)["takeover"]


def test_a_daemon_that_dies_as_it_starts_is_spawned_again_and_says_so(lab):
    (lab.root / "sitecustomize.py").write_text(
        "import os\nif os.environ.get('RESIDENT_ATTEMPT') == '1':\n    os.kill(os.getpid(), 9)\n"
    )

    assert lab.cli("daemon", "start", env={"PYTHONPATH": str(lab.root)}).code == 0

    assert lab.events("daemon.respawned") == [{"attempt": 2}]
    assert "attempt 2" in findings(lab)["respawn"]


SERVER = """
import os, socket, subprocess, time
listener = socket.create_server(("127.0.0.1", 0))
subprocess.Popen(["sleep", "300"])
subprocess.Popen(["sleep", "300"], start_new_session=True)
open(os.environ["SIMLEASE_DEVICE_DIR"] + "/scratch-file", "w").close()
with open(os.environ["SIMLEASE_OUTPUT"], "w") as output:
    print(f"SIMLEASE_DEVICE_ADDRESS={listener.getsockname()[1]}", file=output)
if os.fork() == 0:
    time.sleep(300)
"""


def test_twenty_crashes_leak_no_process_port_or_file_and_spare_a_stranger(lab):
    (lab.home / "server.py").write_text(SERVER)
    lab.configure(
        "[pools.server]\nmax = 1\ncreate = 'python -S server.py'\n"
        f"env.TMPDIR = '{lab.root / 'tmp'}'\n"
        "[idle]\nshutdownAfterMs = 0\ndeleteAfterMs = 0\n"
    )

    def files():
        paths = [*lab.home.glob("*/**/*"), *(lab.root / "tmp").rglob("*")]
        # The spares are made in the background, up to a fixed number.
        return {path for path in paths if not path.is_dir() and path.parent.name != "spares.v1"}

    with subprocess.Popen(["sleep", "300"], env={"PATH": lab.env["PATH"]}) as stranger:
        try:
            lab.start()
            at_first = files()
            for _ in range(20):
                asked = lab.http("POST", "/v1/lease-requests", {"platform": "server"}).json
                path = f"/v1/lease-requests/{asked['request']['id']}/events"
                lease = lab.http("GET", path).frames[-1][1]["lease"]
                family = others(lab)
                assert len(family) == 3
                assert int(lease["address"]) in ports_of(family)
                lab.crash()
                lab.start()
                assert all(process.is_alive() for process in family)
                lab.http("DELETE", f"/v1/leases/{lease['id']}")
                until(lambda: not states(lab))
                assert others(lab) == []
            assert files() == at_first
            assert identify(stranger.pid).is_alive()
        finally:
            stranger.kill()


def ports_of(processes):
    return {c.laddr.port for p in processes for c in psutil.Process(p.pid).net_connections()}
