"""Starting and stopping the daemon, and clients whose daemon crashes, freezes or is stopped."""

import contextlib
import signal

import psutil
import pytest
from support.boards import BOARD, held, process_in, queued, with_boards
from support.lab import json_lines
from support.waiting import until

from simlease.system.clocks import wall_ms


def daemon(lab, verb):
    return lab.cli("daemon", verb, "--json").json


def is_serving(lab):
    with contextlib.suppress(OSError):
        return lab.http("GET", "/v1/healthz").status == 200
    return False


def test_start_status_logs_and_stop(lab):
    assert daemon(lab, "status") == daemon(lab, "stop") == {"status": "not-running"}
    assert daemon(lab, "logs") == {"logs": ""}
    assert not (lab.home / "simlease.db").exists()

    pid = daemon(lab, "start")["pid"]
    assert f"pid {pid}" in lab.cli("daemon", "start").stdout
    assert daemon(lab, "status")["daemon"]["pid"] == pid
    assert "Applied lease.maxWaiting" in lab.cli("config", "set", "lease.maxWaiting", "5").stderr
    process = lab.daemon
    assert daemon(lab, "stop") == {"status": "stopped", "pid": pid, "killed": False}
    assert not process.is_alive()


def test_logs_are_followed_through_a_rotation(lab):
    log = lab.home / "daemon.log"
    log.write_text("".join(f"{number}\n" for number in range(150)))
    follower = lab.spawn("daemon", "logs", "--follow")
    until(lambda: follower.stdout.endswith("149\n"))
    log.rename(lab.home / "old.log")
    log.write_text("fresh\n")
    until(lambda: follower.stdout.endswith("fresh\n"))
    assert follower.stdout.split() == [*map(str, range(50, 150)), "fresh"]
    follower.send(signal.SIGTERM)


def test_a_spawned_daemon_inherits_nothing_of_its_starters_lease(lab):
    names = ("SIMLEASE_LEASE_ID", "SIMLEASE_DEVICE", "SIMLEASE_TOKEN", "SIMLOCK_TOKEN")
    private = dict.fromkeys((*names, "SIMLEASE_AGENT_ID", "ANDROID_SERIAL"), "private")
    assert lab.cli("status", env=private | {"SIMLEASE_HOME": "home", "KEPT": "1"}).code == 0
    env = psutil.Process(lab.daemon.pid).environ()
    assert "private" not in env.values()
    assert (env["SIMLEASE_HOME"], env["KEPT"]) == (str(lab.home), "1")


def test_a_daemon_that_cannot_start_gives_one_error_with_the_cause_and_the_log(lab):
    (lab.root / "uvloop.py").write_text("raise SystemExit('no event loop today')")
    failed = lab.cli("status", env={"PYTHONPATH": "."})
    assert (failed.code, len(failed.stderr.splitlines())) == (1, 1)
    assert failed.error["code"] == "DAEMON_STARTUP_FAILED"
    assert "no event loop today" in failed.error["message"]
    assert str(lab.home / "daemon.log") in failed.error["hint"]

    not_a_folder = lab.cli("status", env={"SIMLEASE_HOME": str(lab.home / "config.toml")})
    assert "SIMLEASE_HOME" in not_a_folder.error["message"]


def test_a_holder_and_a_waiter_restart_a_crashed_daemon_and_carry_on(lab):
    script = "echo $$ > pid; until test -e done; do sleep 0.05; done"
    job = with_boards(lab).spawn("run", *BOARD, "sh", "-c", script)
    process_in(lab.root / "pid")
    waiter = lab.spawn("lease", *BOARD, "--detach")
    queued(lab)
    lab.crash()
    until(lambda: is_serving(lab))
    (lab.root / "done").touch()
    assert job.wait().code == 0
    assert waiter.wait().json["lease"]["fence"] == 2


def test_a_daemon_that_a_run_restarted_can_be_stopped_and_stays_stopped(lab):
    job = with_boards(lab).spawn("run", *BOARD, "sh", "-c", "echo up; exec sleep 600")
    until(lambda: job.stdout)
    lab.crash()
    until(lambda: is_serving(lab))
    assert daemon(lab, "stop")["killed"] is False

    foreground = lab.spawn("daemon", "run")
    until(lambda: is_serving(lab))
    assert (lab.daemon.pid, job.running) == (foreground.pid, True)
    job.send(signal.SIGTERM)
    assert (job.wait().code, held(lab)) == (143, [])
    foreground.send(signal.SIGTERM)
    assert foreground.wait().code == 0


@pytest.mark.parametrize("in_good_order", [True, False])
def test_a_holder_gives_up_on_a_daemon_that_was_stopped_for_a_whole_ttl(lab, in_good_order):
    holder = with_boards(lab).spawn("lease", *BOARD, "--ttl", "2s")
    holder.first_json()
    if in_good_order:
        lab.daemon.send(signal.SIGTERM)
    else:
        holder.send(signal.SIGSTOP)
        lab.crash()
        daemon(lab, "stop")
        holder.send(signal.SIGCONT)
    lost = holder.wait()
    assert (lost.code, json_lines(lost.stderr)[-1]["reason"]) == (14, "unreachable")
    assert daemon(lab, "status") == {"status": "not-running"}


def test_a_client_has_a_frozen_daemon_replaced_and_gets_its_lease(lab):
    frozen = with_boards(lab).start().daemon
    frozen.send(signal.SIGSTOP)
    assert daemon(lab, "status") == {"status": "unresponsive", "pid": frozen.pid}
    lease = lab.lease("board")["lease"]
    assert ([row["id"] for row in held(lab)], frozen.is_alive()) == ([lease["id"]], False)


def test_stop_works_on_a_frozen_daemon(lab):
    frozen = lab.start().daemon
    frozen.send(signal.SIGSTOP)
    assert (daemon(lab, "stop")["status"], frozen.is_alive()) == ("stopped", False)


def test_a_holder_that_slept_with_its_daemon_keeps_the_lease_and_says_nothing(lab):
    holder = with_boards(lab).spawn("lease", *BOARD, "--ttl", "2s")
    lease, sleeper = holder.first_json()["lease"], lab.daemon
    said = holder.stderr
    holder.send(signal.SIGSTOP)
    sleeper.send(signal.SIGSTOP)
    asleep_at = wall_ms()
    until(lambda: wall_ms() > asleep_at + lease["ttlMs"] + 500)
    holder.send(signal.SIGCONT)
    sleeper.send(signal.SIGCONT)
    until(lambda: held(lab)[0]["lastRenewedAt"] > asleep_at + lease["ttlMs"])
    assert (holder.running, holder.stderr, lab.daemon) == (True, said, sleeper)
