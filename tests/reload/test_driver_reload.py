"""New settings for a driver: a held device keeps the old ones, and nobody else gets them."""

import shutil
from pathlib import Path

from release.surface import RELEASE
from support import android_sdk, xcode
from support.api import ask, outcome, take
from support.waiting import until

MANY = "[lease]\nmaxPerRequester = 9\n[health]\nprobeIntervalMs = 200\n"
# It records which instance, known by its number of drawers, does what.
RECORDING = """
import simlease_cabinet

class Driver(simlease_cabinet.CabinetDriver):
    def note(self, what):
        with open(self._host.home / "calls", "a") as calls:
            print(what, self._drawers, file=calls)

    async def destroy(self, device):
        self.note("destroy")
        await super().destroy(device)

    async def close(self):
        self.note("close")
"""


def succeeds(lab, lease, tool, *args):
    reply = lab.http("POST", f"/v1/leases/{lease['id']}/exec", {"tool": tool, "args": args})
    return reply.frames[-1] == ("exit", {"exitCode": 0})


def until_replaced(lab, lease):
    assert lab.http("DELETE", f"/v1/leases/{lease['id']}").status == 202
    until(lambda: lease["deviceId"] not in [device["id"] for device in lab.status()["devices"]])


def test_a_plug_in_written_for_the_first_release_keeps_its_held_device(lab, reload):
    packages = lab.root / "packages"
    (info := packages / "cabinet-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: cabinet\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[simlease.drivers]\ncabinet = recording:Driver\n")
    shutil.copy(RELEASE / "simlease_cabinet.py", packages)
    (packages / "recording.py").write_text(RECORDING)
    lab.env["PYTHONPATH"] = str(packages)
    lab.configure(f"[drivers.cabinet]\ndrawers = 1\n{MANY}")
    held = take(lab.start(), platform="cabinet")
    waiting = ask(lab, platform="cabinet").json["request"]

    lab.configure(f"[drivers.cabinet]\ndrawers = 'many'\n{MANY}")
    assert "no cabinet device could be lent" in lab.http("POST", "/v1/reload", {}).error["message"]
    assert reload(lab, f"[drivers.cabinet]\ndrawers = 2\n{MANY}") == ["drivers.cabinet.drawers"]
    second = outcome(lab, waiting)["lease"]
    assert succeeds(lab, held, "append", "socks")
    assert lab.lines("calls") == ["close many"]
    until_replaced(lab, held)
    until(lambda: lab.lines("calls")[1:] == ["destroy 1", "close 1"])

    reload(lab, f"[drivers.cabinet]\nenabled = false\n{MANY}")
    assert succeeds(lab, second, "read")
    until_replaced(lab, second)
    until(lambda: lab.lines("calls")[3:] == ["destroy 2", "close 2"])


def test_a_held_simulator_stays_in_its_set_when_the_root_changes(lab, reload):
    lab.env |= xcode.install(lab.root / "xcode")
    settings = MANY + "[ios]\nmaxRunning = 2\nmemoryBytes = 1024\nmaxSeeds = 0\n"
    lab.configure(settings)
    held = take(lab.start(), platform="ios")
    reload(lab, settings + "deviceRoot = 'moved'\ndefaultModels.phone = ['Nokia', 'iPhone 15 Pro']")
    granted = outcome(lab, ask(lab, platform="ios").json["request"])
    assert granted["lease"]["device"] == "iPhone 15 Pro"
    assert Path(granted["environment"]["SIMLEASE_IOS_DEVICE_SET"]).is_relative_to(
        lab.home / "moved"
    )
    assert succeeds(lab, held, "simctl", "listapps")
    assert (folder := lab.home / "devices" / "ios" / "set" / held["udid"]).exists()
    until_replaced(lab, held)
    assert (folder.exists(), lab.events("device.crash-detected")) == (False, [])


def test_a_held_emulator_runs_on_beside_one_with_new_arguments(lab, reload):
    lab.env |= android_sdk.install(lab.root / "android")
    sdk, settings = android_sdk.Sdk(lab.root / "android"), MANY + android_sdk.config()
    try:
        lab.configure(settings)
        held = take(lab.start(), platform="android")
        pid, servers = sdk.emulator_pid(held["udid"]), sdk.servers()
        reload(lab, settings + "gpu = 'host'")
        second = take(lab, platform="android")
        assert len(sdk.calls("-gpu host")) == 1
        assert succeeds(lab, held, "adb", "shell", "sync")
        assert sdk.emulator_pid(held["udid"]) == pid
        until_replaced(lab, held)
        assert succeeds(lab, second, "adb", "shell", "sync")
        assert (sdk.servers(), lab.events("device.crash-detected")) == (servers, [])
    finally:
        lab.cli("nuke", "--delete-devices", "--yes")
        lab.cli("daemon", "stop")
        sdk.close()
