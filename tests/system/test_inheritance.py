"""The daemon does not belong to the job that started it."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile

import psutil
import pytest
from support.boards import BOARD, process_in, with_boards
from support.lab import OFFLINE_BROWSER, SIMLEASE, Background, json_lines
from support.waiting import until

from simlease.client.local import LocalEndpoint
from simlease.system.identity import identify

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def is_serving(lab):
    with contextlib.suppress(OSError):
        return lab.http("GET", "/v1/healthz").status == 200
    return False


def on_the_device(lab, script):
    """What a tool prints, which gets what the daemon has."""
    lease = lab.lease("board")["lease"]["id"]
    done = lab.cli("exec", lease, "sh", script)
    assert done.code == 0, done
    return done.stdout


def notices(result):
    return [line["notice"] for line in json_lines(result.stderr) if "notice" in line]


@pytest.mark.parametrize("how", ["start", "run"])
@pytest.mark.outside
def test_a_browser_starts_after_the_starters_temporary_folder_is_removed(lab, how):
    lab.configure(f"[web]\n{OFFLINE_BROWSER}\n")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        starter = lab.spawn("daemon", how, env={"TMPDIR": folder})
        until(lambda: is_serving(lab))
        assert lab.cli("run", "--platform", "web", "true").code == 0
        until(lambda: lab.status()["devices"][0]["state"] == "ready")
        assert bool(os.listdir(folder)) == (how == "run"), starter.stderr
        lab.http("POST", "/v1/nuke", {"deleteDevices": True})
    done = lab.cli("run", "--platform", "web", "true")
    assert done.code == 0, done


def test_nothing_that_a_runner_kills_or_that_is_the_jobs_own_reaches_the_daemon(lab):
    names = "RUNNER_TRACKING_ID JENKINS_NODE_COOKIE BUILD_ID VSTS_PROCESS_LOOKUP_ID MAKEFLAGS"
    names += " GITLAB_CI CI_JOB_TOKEN TMP"
    job = dict.fromkeys(names.split(), "job-a") | {"GITHUB_TOKEN": "the-users-own"}
    assert with_boards(lab).cli("daemon", "start", env=job).code == 0

    assert "job-a" not in psutil.Process(lab.daemon.pid).environ().values()
    variables = on_the_device(lab, "env")
    assert "job-a" not in variables
    assert "GITHUB_TOKEN=the-users-own" in variables


def test_a_daemon_restarted_inside_a_run_gets_neither_its_device_nor_its_ending(lab):
    with_boards(lab, "start = 'echo CARD=first > $SIMLEASE_OUTPUT'")
    script = "simlease daemon stop && simlease daemon start && echo $$ > pid && exec sleep 600"
    job = lab.spawn("run", *BOARD, "sh", "-c", script)
    process_in(lab.root / "pid")
    daemon = lab.daemon
    assert "CARD" not in psutil.Process(daemon.pid).environ()

    lab.http("DELETE", "/v1/leases")
    assert (job.wait().code, daemon.is_alive()) == (14, True)


def as_a_job_would():
    os.umask(0o277)
    for signum in (signal.SIGQUIT, signal.SIGUSR1, signal.SIGCHLD):
        signal.signal(signum, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    resource.setrlimit(resource.RLIMIT_CPU, (500, resource.getrlimit(resource.RLIMIT_CPU)[1]))


@linux_only
def test_a_device_gets_none_of_the_starters_umask_signals_limits_folder_or_descriptors(lab):
    with_boards(lab).start().cli("daemon", "stop")  # The home's files exist, with usual modes.
    with (lab.root / "jobs-lock").open("w") as lock:
        lab.spawn("daemon", "start", preexec_fn=as_a_job_would, pass_fds=[lock.fileno()]).wait()
    daemon = psutil.Process(lab.daemon.pid)
    assert daemon.cwd() == "/"
    assert not any("jobs-lock" in file.path for file in daemon.open_files())

    script = "umask; ulimit -t; exec grep -E '^Sig(Ign|Blk)' /proc/self/status"
    umask, seconds, _, blocked, _, ignored = on_the_device(lab, script).split()
    assert (umask, int(blocked, 16), int(ignored, 16) & (2**31 - 1)) == ("0022", 0, 0)
    assert seconds != "500"


def test_a_foreground_daemon_keeps_what_it_was_given_and_still_sees_exit_codes(lab):
    def as_a_supervisor_would():
        os.umask(0o027)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    given = {"BUILD_ID": "7", "TZ": "Asia/Tokyo"}
    with_boards(lab).spawn("daemon", "run", env=given, preexec_fn=as_a_supervisor_would)
    until(lambda: is_serving(lab))
    asked = lab.cli("lease", *BOARD, "--detach")
    done = lab.cli("exec", asked.json["lease"]["id"], "sh", "umask; echo $BUILD_ID $TMPDIR; exit 9")
    assert (done.code, done.stdout.split()) == (9, ["0027", "7", lab.env["TMPDIR"]])
    assert notices(asked) == []


def test_what_the_daemon_kept_is_shown_without_secrets_and_a_caller_that_differs_is_told(lab):
    with_boards(lab, "reset = 'test -n \"$RELAY_KEY\"'\nenv.LANG = 'C'")
    first = {"TZ": "Asia/Tokyo", "HTTPS_PROXY": "http://a:hush@127.0.0.1:9", "RELAY_KEY": "hush"}
    assert notices(lab.cli("run", *BOARD, "true", env=first)) == []
    assert notices(lab.cli("run", *BOARD, "true", env=first | {"LANG": "x", "OTHER": "1"})) == []

    for command in (["run", *BOARD, "true"], ["lease", *BOARD, "--detach"]):
        other = lab.cli(*command, env={"TZ": "UTC", "RELAY_KEY": "hush too"})
        [notice] = notices(other)
        assert (other.code, "HTTPS_PROXY, RELAY_KEY, TZ than" in notice) == (0, True)

    shown = lab.cli("daemon", "status", "--json").json["inherited"]
    assert lab.cli("status", "--json").json["inherited"] == shown
    assert {"TZ=Asia/Tokyo", "RELAY_KEY is set"} <= set(lab.cli("status").stdout.splitlines())
    assert shown["variables"].items() >= {"TZ": "Asia/Tokyo", "RELAY_KEY": None}.items()
    assert shown["process"]["umask"] == "022"
    assert "hush" not in json.dumps(shown) + notice + (lab.home / "daemon.inherited").read_text()


def test_a_python_caller_whose_variable_differs_gets_a_warning(lab):
    with_boards(lab).start()
    program = "import simlease\nwith simlease.lease('board'): pass"
    env = lab.env | {"TZ": "Asia/Tokyo"}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert (done.returncode, "another TZ than yours" in done.stderr) == (0, True), done


def test_a_holder_whose_virtual_environment_is_gone_leaves_the_restart_to_others(lab):
    lab.start().crash()
    endpoint = LocalEndpoint(str(lab.home))
    endpoint.command = (str(lab.root / "removed" / "python"), *endpoint.command[1:])
    assert endpoint.recover_daemon(even_if_stopped=False) is False


@linux_only
def test_as_pid_1_it_reaps_orphans_ends_those_of_a_lease_and_stops_on_sigterm(lab):
    unshare = [shutil.which("unshare") or "unshare", "-Urpf", "--mount-proc", "--kill-child"]
    if subprocess.run(["env", *unshare, "true"]).returncode:
        pytest.skip("needs unshare and user namespaces")
    with_boards(lab, "reset = '(true &); (true &)'")
    container = Background([*unshare, SIMLEASE, "daemon", "run"], lab.root / "box", env=lab.env)
    try:
        until(lambda: is_serving(lab))
        [first] = psutil.Process(container.pid).children()
        lease = lab.lease("board")["lease"]["id"]
        script = "(setsid sleep 600 >/dev/null 2>&1 &); exit 9"
        assert lab.cli("exec", lease, "sh", script).code == 9
        until(lambda: "sleep" in [process.name() for process in first.children()])
        lab.cli("release", lease)
        until(lambda: lab.status()["devices"][0]["state"] == "ready")

        def left():
            with contextlib.suppress(psutil.NoSuchProcess):
                return [p for p in first.children(True) if p.name() in ("sh", "sleep", "true")]
            return True

        until(lambda: not left(), timeout=10)
        identify(first.pid).send(signal.SIGTERM)
        assert container.wait().code == 0
    finally:
        container.process.kill()
        container.process.wait()
        until(lambda: not lab.processes())
        # Its claim names a pid of the namespace, which means nothing out here.
        (lab.home / "simlease.db").unlink(missing_ok=True)
