"""`simlease doctor --deep` on each driver, on devices that leak, and when it is cut short."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import android_sdk, real_agent_device, xcode
from support.lab import OFFLINE_BROWSER, json_lines
from support.waiting import until

from simlease.config.settings import Pool, Settings
from simlease.deep_check.privacy import Scrubber

pytestmark = pytest.mark.outside

PROBE = ("--plant", 'echo "$SIMLEASE_MARK" >> "$DISK"', "--read", 'cat "$DISK"')
VM = """
[pools.vm]
max = 2
create = 'echo "DISK=$SIMLEASE_DEVICE_DIR/disk" > "$SIMLEASE_OUTPUT"'
save = 'cp "$DISK" "$SIMLEASE_BASELINE_DIR/disk"'
restore = 'cp "$SIMLEASE_BASELINE_DIR/disk" "$DISK"'
"""
START = """start = 'touch "$DISK"'\n"""
WIPE = """reset = ': > "$DISK"'\n"""
BOARD = "[pools.board]\ndevices = ['b1']\nreset = 'echo reset >> ~/hooks'\n"


def deep(lab, platform, *flags):
    """The exit code, and the steps that did not pass."""
    before = sorted(os.listdir(lab.home))
    done = lab.cli("doctor", "--deep", "--platform", platform, *flags, timeout=170)
    assert done.stdout, done.stderr
    lab.report = json.loads((lab.root / f"simlease-doctor-{platform}.json").read_text())
    assert json.loads(done.stdout) == lab.report
    ended = [line for line in json_lines(done.stderr) if line["status"] != "started"]
    assert ended == lab.report["steps"]
    assert (sorted(os.listdir(lab.home)), os.listdir(lab.root / "tmp")) == (before, [])
    assert str(lab.root) not in done.stdout
    print(done.stdout)
    return done.code, {s["step"]: s["status"] for s in ended if s["status"] != "passed"}


def not_checked(*steps):
    return dict.fromkeys(steps, "not checked")


def test_real_chromium_passes_with_the_real_agent_device(lab):
    lab.configure(f"[web]\n{OFFLINE_BROWSER}\n{real_agent_device.config()}")
    assert deep(lab, "web") == (0, {})
    assert "Chrom" in str(lab.report["versions"]["tools"])


def test_the_android_stand_in_passes_with_the_real_agent_device(lab):
    lab.env |= android_sdk.install(lab.root / "android")
    lab.configure(android_sdk.config() + real_agent_device.config())
    try:
        assert deep(lab, "android") == (0, {})
    finally:
        android_sdk.Sdk(lab.root / "android").close()


def test_the_ios_stand_in_passes_in_the_default_set_and_leaves_it_empty(lab):
    lab.env |= xcode.install(lab.root / "xcode")
    lab.configure("[ios]\ndeviceSet = 'default'\nsettleTimeoutMs = 0")
    assert deep(lab, "ios") == (0, not_checked("agent-device"))
    stand_in = xcode.Xcode(lab.root / "xcode")
    assert (stand_in.state["unknown"], stand_in.simulators("Devices")) == ([], {})
    assert stand_in.calls("clone")


@pytest.mark.parametrize(
    ("hooks", "failed"),
    [
        (START + WIPE, []),
        (START + "reset = 'true'", ["reset", "baseline"]),
        # Each device writes into the image that new ones are copied from.
        (
            WIPE + """start = 'test -f "$DISK" || { touch ~/seed; cp ~/seed "$DISK"; }'\n"""
            """stop = 'cat "$DISK" >> ~/seed'""",
            ["seed"],
        ),
        (
            START + WIPE + """stop = 'cat "$DISK" >> "$SIMLEASE_HOME/devices/vm/.left"'""",
            ["delete"],
        ),
    ],
    ids=["clean", "into the next holder", "into the seed", "into a file that remains"],
)
def test_a_pool_fails_only_if_it_leaks(lab, hooks, failed):
    lab.configure(VM + hooks)
    expected = not_checked("screenshot", "agent-device", "expose") | dict.fromkeys(failed, "failed")
    assert deep(lab, "vm", *PROBE) == (int(bool(failed)), expected)


def test_fixed_devices_are_left_alone_while_a_daemon_or_a_lease_has_them(lab):
    lab.configure(BOARD)
    command = ("doctor", "--deep", "--platform", "board")
    lease = lab.lease("board")["lease"]
    before = lab.lines("../hooks")
    assert lab.cli(*command).error["code"] == "DEVICE_BUSY"
    assert lab.cli("daemon", "stop").code == 0
    assert "has a lease on one" in lab.cli(*command).error["message"]
    assert lab.lines("../hooks") == before

    assert lab.cli("release", lease["id"]).code == lab.cli("daemon", "stop").code == 0
    done = lab.cli(*command).json
    passed = [step["step"] for step in done["steps"] if step["status"] == "passed"]
    assert (passed, done["ok"]) == (["catalog", "tools", "boot", "clean-up"], True)


def test_a_failure_is_reported_with_its_tools_output_and_nothing_private(lab):
    said = "no boot: $API_TOKEN $RIG $USER $(uname -n) $HOME/x $SIMLEASE_HOME"
    lab.configure(f"{VM}env.RIG = 'rig-seven'\nstart = 'echo {said} >&2; exit 3 # inline-secret'")
    lab.env |= {"API_TOKEN": "hunter2-hush", "USER": "carol"}
    code, steps = deep(lab, "vm")
    assert (code, steps["boot"], steps["reset"]) == (1, "failed", "not checked")
    [tool] = next(s for s in lab.report["steps"] if s["step"] == "boot")["failedTools"]
    assert (tool["exitCode"], tool["stderr"].startswith("no boot: [redacted]")) == (3, True)
    for private in ("hunter2", "rig-seven", "carol", "inline-secret", socket.gethostname() + " "):
        assert private not in json.dumps(lab.report)


def test_ctrl_c_deletes_the_device_and_still_writes_the_report(lab):
    lab.configure(f"{VM}start = 'touch ~/booting; sleep 600'\ndestroy = 'touch ~/destroyed'")
    job = lab.spawn("doctor", "--deep", "--platform", "vm", "--report", "cut.json")
    until((lab.root / "booting").exists)
    os.killpg(job.pid, signal.SIGINT)
    assert job.wait().code == 130
    report = json.loads((lab.root / "cut.json").read_text())
    steps = {step["step"]: step["status"] for step in report["steps"]}
    assert (report["ok"], steps["boot"], steps["clean-up"]) == (False, "not checked", "passed")
    assert ((lab.root / "destroyed").exists(), lab.processes()) == (True, [])
    assert os.listdir(lab.root / "tmp") == []


def test_ctrl_c_leaves_no_marker_on_a_fixed_device(lab):
    lab.configure("[pools.board]\ndevices = ['b1']\nreset = ': > ~/disk'")
    probe = ("--plant", "echo $SIMLEASE_MARK > ~/disk", "--read", "touch ~/reading; sleep 600")
    job = lab.spawn("doctor", "--deep", "--platform", "board", *probe)
    until((lab.root / "reading").exists)
    job.send(signal.SIGINT)
    assert (job.wait().code, (lab.root / "disk").read_text()) == (130, "")


def test_the_workflow_fits_githubs_schema(pytestconfig):
    workflow = pytestconfig.rootpath / ".github/workflows/real-devices.yml"
    schema = ("--builtin-schema", "vendor.github-workflows")
    subprocess.run([sys.executable, "-m", "check_jsonschema", *schema, workflow], check=True)


def test_bad_flags_are_refused_before_a_device_is_made(lab):
    lab.configure(VM)
    for flags, said in {
        "--platform vm": "needs --deep",
        "--deep": "needs --platform",
        "--deep --platform vm --plant true": "go together",
        "--deep --platform vm --report no/such.json": "Cannot write",
        "--deep --platform vn": "Platforms: vm",
    }.items():
        assert said in lab.cli("doctor", *flags.split()).error["message"]


def test_what_is_private_goes_and_what_explains_a_failure_stays(monkeypatch):
    monkeypatch.setenv("HOME", "/Users/al")
    monkeypatch.setattr(socket, "gethostname", lambda: "Als-MacBook.fritz.box")
    settings = Settings(pools={"p": Pool(env={"KEY": "two\nlines"})})
    scrub = Scrubber(settings, Path("/srv/lease"), {"USER": "al", "GH_TOKEN": "ghp_1234"})
    for text, clean in {
        "all of /Users/al/Library, /Users/alice/x": "all of ~/Library, ~/x",
        "/srv/lease/config.toml of AL on als-macbook": "[SIMLEASE_HOME]/config.toml of [user] on "
        "[host]",
        "xghp_1234x, two lines, slk_abc-1": "x[redacted]x, [redacted], [redacted]",
        "https://bob:pw@ci.example.com/a?token=abc": "https://[host]/a?token=[redacted]",
        'Authorization: Basic YWJj {"password": "a b"}': 'Authorization: [redacted] {"password": '
        "[redacted]}",
        "bob@example.com 192.168.1.20 rack.local": "[user]@[host] [host] [host]",
        "exited with code 1: ...cret-half and more": "exited with code 1: ... and more",
    }.items():
        assert scrub(text) == clean
    kept = "Emulator 35.2.10.0 at http://127.0.0.1:9222/json /data/local/tmp agent-device@0.21.36"
    assert scrub(kept) == kept
