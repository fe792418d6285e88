"""`daemon restart`, the keys that need it, and SIGHUP from a terminal that closes."""

import os
import shlex
import signal
from pathlib import Path

import pytest
from release import source
from support.boards import BOARD, held, queued, with_boards
from support.lab import SIMLEASE
from support.terminal import Terminal
from support.waiting import until
from support.web_app import free_port

from simlease.client.local import LocalEndpoint

SYSTEMCTL = f"""
echo "$*" >> "$SIMLEASE_HOME/calls"
if [ "$2" = restart ]; then {SIMLEASE} daemon run > /dev/null 2>&1 & fi
"""


def test_a_new_port_is_named_until_a_restart_that_keeps_a_job_and_a_waiter(lab):
    script = "echo {}; until [ -e go ]; do sleep 0.05; done"
    job = with_boards(lab).spawn("run", *BOARD, "--", "sh", "-c", script)
    job.first_json()
    waiter = lab.spawn("run", *BOARD, "--", "true")
    queued(lab)
    former, port, leases = lab.daemon, free_port(), [lease["id"] for lease in held(lab)]
    assert "A restart is needed for http.port" in lab.cli("config", "set", "http.port", port).stderr
    assert "A restart is needed for http.port" in lab.cli("doctor").stdout

    good = (file := lab.home / "config.toml").read_text()
    file.write_text("[")
    assert (lab.cli("daemon", "restart").error["code"], former.is_alive()) == ("BAD_CONFIG", True)
    file.write_text(good)
    assert lab.cli("daemon", "restart", "--json").json["pid"] == lab.daemon.pid != former.pid
    assert (lab.url.endswith(f":{port}"), [lease["id"] for lease in held(lab)]) == (True, leases)
    assert "restart" not in lab.cli("doctor").stdout
    (lab.root / "go").touch()
    assert (job.wait().code, waiter.wait().code) == (0, 0)


def test_a_service_is_restarted_by_its_manager_and_reloaded_by_its_unit(lab):
    lab.script("systemctl", SYSTEMCTL)
    env = {"PATH": str(lab.home)}
    unit = Path(lab.cli("daemon", "install", "--json", env=env).json["path"])
    assert lab.cli("daemon", "reload", "--json").json == {"status": "not-running"}
    on_demand = lab.start().daemon
    assert lab.cli("daemon", "restart", "--json", env=env).json["pid"] != on_demand.pid
    assert lab.lines("calls")[-1] == f"--user restart {unit.name}"
    assert lab.cli("status", "--json").json["inherited"]["onDemand"] is False
    [command] = [x[11:] for x in unit.read_text().splitlines() if x.startswith("ExecReload=")]
    assert shlex.split(command)[-3:] == ["simlease", "daemon", "reload"]


def test_a_foreground_daemon_reloads_on_sighup_and_stops_when_its_terminal_closes(lab):
    with Terminal(lab, "daemon", "run") as terminal:
        until(LocalEndpoint(str(lab.home)).answers)
        assert "what runs it must restart it" in lab.cli("daemon", "restart").error["message"]
        with_boards(lab)
        terminal.process.send_signal(signal.SIGHUP)
        until(lambda: lab.events("config.changed"))
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), terminal._master)  # Closes the terminal.
        assert terminal.process.wait(30) == 0


def test_a_daemon_of_the_first_release_is_named_as_needing_a_restart(lab, tmp_path):
    if reason := source.why_missing():
        pytest.skip(reason)
    source.extract(tmp_path / "release", "src")
    assert lab.cli("daemon", "start", env={"PYTHONPATH": str(tmp_path / "release/src")}).code == 0
    saved = lab.cli("config", "set", "lease.defaultTtlMs", "1m")
    assert (saved.code, "`simlease daemon restart`" in saved.stderr) == (0, True)
    assert lab.cli("daemon", "reload").error["code"] == "CAPABILITY_MISSING"
    assert lab.cli("daemon", "restart").code == 0
    assert lab.cli("daemon", "reload").code == 0
