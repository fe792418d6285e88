"""`python -m simlease.testing` on each driver that simlease has."""

import os
import signal
import subprocess
import sys

import pytest
from support import android_sdk, xcode
from support.lab import OFFLINE_BROWSER, Background
from support.waiting import until

pytestmark = pytest.mark.outside

COMMAND = [sys.executable, "-m", "simlease.testing", "--platform"]
PROBE = ("--plant", 'echo "$SIMLEASE_MARK" > "$DISK"', "--read", 'cat "$DISK"')
START = """
start = '''
touch "$DISK"; sleep 600 > /dev/null 2>&1 &
echo "DISK=$DISK" > "$SIMLEASE_OUTPUT"
'''
tools.cat = ["cat"]
save = 'cp "$DISK" "$SIMLEASE_BASELINE_DIR/disk"'
restore = 'cp "$SIMLEASE_BASELINE_DIR/disk" "$DISK"'
"""
CREATED = """
[pools.vm]
max = 2
create = 'echo "DISK=$SIMLEASE_DEVICE_DIR/disk" > "$SIMLEASE_OUTPUT"'
"""
FIXED = """
[pools.board]
devices = ["b1", "b2"]
model = "board"
reset = "./wipe"
stop = 'echo stop >> ~/hooks'
"""


@pytest.fixture
def bench(lab):
    lab.script("wipe", 'echo reset >> ~/hooks; : > "$DISK"')
    lab.configure(FIXED + START.replace("touch", "DISK=~/$SIMLEASE_DEVICE; touch"))
    return lab


def start(lab, *args):
    job = lab.root / f"suite{len(list(lab.root.glob('suite*')))}"
    return Background([*COMMAND, *args], job, env=lab.env, cwd=lab.root)


def finish(lab, job):
    done = job.wait(170)
    assert os.listdir(lab.root / "tmp") == []
    return done


def not_run(lab, *args, checks=20):
    """The checks that did not run, in a run where all the others passed."""
    before = sorted(os.listdir(lab.home))
    done = finish(lab, start(lab, *args))
    assert (done.code, done.stderr) == (0, ""), done.stdout + done.stderr
    assert (sorted(os.listdir(lab.home)), lab.processes()) == (before, [])
    *lines, summary = done.stdout.splitlines()
    assert (len(lines), "0 failed" in summary) == (checks, True)
    return [line.split()[2] for line in lines if not line.startswith("PASSED")]


def test_web_conforms(lab):
    lab.configure(f"[web]\n{OFFLINE_BROWSER}")
    assert not_run(lab, "web") == ["host-paths"]


def test_a_pool_that_creates_its_devices_conforms(lab):
    lab.configure(CREATED + START)
    assert not_run(lab, "vm", *PROBE) == ["screenshot"]


def test_a_fixed_pool_conforms(bench):
    assert not_run(bench, "board", *PROBE) == ["create", "screenshot", "cancel-create", "destroy"]


def test_ios_conforms_and_keeps_out_of_the_users_device_set(lab):
    lab.env |= xcode.install(lab.root / "xcode")
    lab.configure(f"[ios]\nmaxRunning = 2\ndeviceRoot = '{lab.root}/mine'")
    assert not_run(lab, "ios") == []
    state = xcode.Xcode(lab.root / "xcode").state
    assert (state["unknown"], (lab.root / "mine").exists()) == ([], False)
    assert [call for call in state["calls"] if xcode.PHONE in call] == []
    states = {device["state"] for found in state["sets"].values() for device in found.values()}
    assert states <= {"Shutdown"}


def test_android_conforms_and_leaves_the_phones_alone(lab):
    lab.env |= android_sdk.install(lab.root / "android")
    lab.configure(android_sdk.config())
    sdk = android_sdk.Sdk(lab.root / "android")
    sdk.plug("R58M")
    try:
        assert not_run(lab, "android") == []
        assert sdk.calls("R58M") == []
    finally:
        sdk.close()


def test_a_reset_hook_that_leaves_state_fails_the_run(bench):
    bench.script("wipe", "true")
    done = finish(bench, start(bench, "board", "--device", "b2", *PROBE))
    assert (done.code, (bench.root / "b1").exists()) == (1, False)
    failed = [line.split()[1] for line in done.stdout.splitlines() if "FAILED" in line]
    assert failed == ["reset", "baseline"]


def test_fixed_devices_are_left_alone_while_a_daemon_runs_or_a_lease_outlives_it(bench):
    bench.lease("board")
    for words in ("is running", "has a lease"):
        done = finish(bench, start(bench, "board"))
        assert (done.code, words in done.stderr) == (11, True), done
        assert bench.cli("daemon", "stop").code == 0
    assert not (bench.root / "hooks").exists()


def test_no_hook_runs_once_a_daemon_has_started_meanwhile(bench):
    plant = 'echo "$SIMLEASE_MARK" > "$DISK"; touch ~/planting;'
    plant += "until test -e ~/go; do sleep 0.05; done"
    job = start(bench, "board", "--plant", plant, *PROBE[2:])
    until((bench.root / "planting").exists)
    bench.start()
    hooks = (bench.root / "hooks").read_text()
    (bench.root / "go").touch()
    assert (finish(bench, job).code, (bench.root / "hooks").read_text()) == (11, hooks)


def test_a_signal_ends_the_run_and_its_devices(lab):
    lab.configure(CREATED + START + "destroy = 'touch ~/destroyed'")
    job = start(lab, "vm", "--plant", "touch ~/planting; sleep 600", *PROBE[2:])
    until((lab.root / "planting").exists)
    job.send(signal.SIGTERM)
    assert (finish(lab, job).code, lab.processes()) == (128 + signal.SIGTERM, [])
    assert (lab.root / "destroyed").exists()


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("bord", 12, "board"),
        ("board --device b9", 12, "among: board"),
        ("board --plant true", 2, "--read"),
        ("board --probe os:sep", 2, "plant and read"),
    ],
)
def test_a_bad_command_line_is_explained(bench, line, code, words):
    done = finish(bench, start(bench, *line.split()))
    assert (done.code, words in done.stderr, "Traceback" in done.stderr) == (code, True, False)


def test_importing_the_package_loads_nothing_more():
    code = "import sys, simlease.testing; print(*(m for m in sys.modules if 'simlease' in m))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    parts = ["", "._lazy", "._version", ".testing"]
    assert sorted(loaded.split()) == [f"simlease{part}" for part in parts]
