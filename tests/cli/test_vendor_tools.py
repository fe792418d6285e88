"""`simlease adb`, `simctl`, `devicectl` and `device`, for a holder on another machine."""

import json
import os
import subprocess
import sys

import pytest
from support import android_sdk, xcode
from support.lab import SIMLEASE

from simlease.cli.host_paths import host_paths

pytestmark = pytest.mark.outside

# Prints its arguments and the lease's files, and writes what WRITES in its home lists.
SPY = """
import json, os, pathlib, sys
files = [str(path) for path in pathlib.Path().rglob("*") if path.is_file()]
print(json.dumps({"args": sys.argv[1:], "files": sorted(files)}))
writes = pathlib.Path.home() / "WRITES"
for ending in writes.read_text().split() if writes.exists() else ():
    path = pathlib.Path(sys.argv[-1] + ending)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("new")
sys.exit(7 if "fail" in sys.argv else 0)
"""


class Remote:
    """An agent that has a token, a folder of its own and one lease."""

    def __init__(self, lab, platform, *flags):
        self.lab, self.folder = lab, lab.root / "agent"
        self.folder.mkdir(exist_ok=True)
        self.env = {"SIMLEASE_URL": lab.url, "SIMLEASE_TOKEN": lab.token("agent")}
        self.grant = self("lease", "--platform", platform, "--detach", *flags).json

    def __call__(self, *args, **options):
        return self.lab.cli(*args, env=self.env, cwd=self.folder, **options)

    def ok(self, *args):
        done = self(*args)
        assert done.code == 0, done
        return done.stdout

    def write(self, name, data=b"x"):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(data)

    def files(self):
        return sorted(
            str(p.relative_to(self.folder)) for p in self.folder.rglob("*") if p.is_file()
        )


@pytest.fixture
def spied(lab):
    (lab.home / "spy.py").write_text(SPY)
    lab.configure(f"[pools.board]\ndevices = ['b1']\ntools.adb = ['{sys.executable}', './spy.py']")
    remote = Remote(lab.start(), "board")
    remote.env["SIMLEASE_LEASE_ID"] = remote.grant["lease"]["id"]
    return remote


@pytest.mark.parametrize(
    ("line", "reads", "writes"),
    [
        ("adb install -r --user 0 a.apk", "a.apk", None),
        ("adb -s x wait-for-device install A.APK", "A.APK", None),
        ("adb install-multiple -r a.apk b.apk a.dm", "a.apk b.apk a.dm", None),
        ("adb push -z lz4 --sync a b /sdcard", "a b", None),
        ("adb push a", "", None),
        ("adb shell install a.apk", "", None),
        ("adb pull -a /a /b out", "", "out"),
        ("adb pull -z any /a", "", "."),
        ("adb bugreport", "", "."),
        ("adb bugreport --stream", "", None),
        ("simctl install UDID A.app", "A.app", None),
        ("simctl addmedia a.png b.mov", "a.png b.mov", None),
        ("simctl io screenshot a.png --type png", "", "a.png"),
        ("simctl io screenshot --type=png -", "", None),
        ("simctl io screenshot --type png", "", None),
        ("simctl launch A.app", "", None),
        ("devicectl device install app --device U A.app -t 9", "A.app", None),
        ("devicectl device uninstall app A.app", "", None),
    ],
)
def test_only_what_a_verb_takes_as_a_host_path_is_one(line, reads, writes):
    tool, *args = line.split()
    paths = host_paths(tool, args)
    assert [args[index] for index in paths.reads] == reads.split()
    assert (None if paths.writes is None else [*args, "."][paths.writes]) == writes


def test_nothing_after_the_first_tool_argument_is_ours(spied):
    for args in (
        ["fail", "--lease", "x", "--stdin", "--url", "--json", "--", "-h"],
        ["-d", "fail"],
    ):
        done = spied("adb", "--stdin", *args)
        assert (done.code, json.loads(done.stdout)["args"]) == (7, args)


def test_exactly_what_the_verb_reads_is_sent_and_then_deleted(spied):
    for name in ("../elsewhere/a", "dir/a", "dir/sub/b", "sdcard", "secret"):
        spied.write(name)
    seen = spied("adb", "push", "../elsewhere/a", "dir/.", "there", "sdcard").json
    _, first, second, *rest = seen["args"]
    assert (first[-2:], second[-6:], rest) == ("/a", "/dir/.", ["there", "sdcard"])
    assert seen["files"] == [first, f"{second[:-1]}a", f"{second[:-1]}sub/b"]
    assert spied("files", "list").json == {"files": []}
    assert "no file or folder" in spied("adb", "install", spied.folder / "b.apk").error["message"]


def test_what_the_verb_writes_comes_back_and_nothing_beside_it(spied):
    def fetch(writes, *args):
        (spied.lab.root / "WRITES").write_text(writes)
        spied.ok("adb", *args)

    fetch("/a /sub/b .bashrc", "pull", "data", "out")
    fetch(".zip", "bugreport", "report")
    fetch("/today.zip", "bugreport")
    assert spied.files() == ["out/a", "out/sub/b", "report.zip", "today.zip"]
    assert "no folder" in spied("adb", "pull", "a", "missing/a").error["message"]
    assert spied("files", "list").json == {"files": []}


def test_a_remote_holder_uses_an_emulator_and_an_enrolled_phone(lab):
    lab.env |= android_sdk.install(lab.root / "android")
    lab.configure(android_sdk.config() + "[capacity]\nmemoryBytes = 1_000_000_000_000")
    sdk = android_sdk.Sdk(lab.root / "android")
    remote = Remote(lab.start(), "android", "--image-tag", "google_apis_playstore")
    assert remote.grant["device"]["spec"]["imageTag"] == "google_apis_playstore"
    remote.write("app.apk", data := os.urandom(600_000))
    assert "Success" in remote.ok("adb", "install", "-r", "./app.apk")
    assert sdk.packages(remote.grant["device"]["driverDeviceId"]) == ["app"]
    remote.ok("adb", "push", remote.folder / "app.apk", "/sdcard/data")
    remote.ok("adb", "pull", "/sdcard/data")
    remote.ok("adb", "pull", "/sdcard/data", "copy")
    assert [(remote.folder / name).read_bytes() for name in remote.files()] == [data] * 3
    argv = [SIMLEASE, "adb", "exec-out", "cat", "/sdcard/data"]
    assert subprocess.check_output(argv, env=lab.env | remote.env) == data
    assert remote("adb", "shell", "exit", "3").code == 3
    refused = remote("adb", "kill-server")
    assert (refused.code, refused.error["code"]) == (2, "USAGE")
    assert "no ios lease" in remote("simctl", "listapps").error["message"]

    sdk.plug("R58M")
    assert "Enrolled R58M" in lab.cli("device", "add", "--platform", "android", "R58M").stdout
    assert lab.cli("device", "remove", "R58M", "--json").json["driverDeviceId"] == "R58M"
    assert lab.cli("device", "remove", "R58M").error["code"] == "UNKNOWN_DEVICE"
    assert lab.cli("nuke", "--delete-devices", "--yes").code == 0
    sdk.close()


def test_a_remote_holder_installs_an_app_folder_on_a_simulator_and_a_phone(lab):
    lab.env |= xcode.install(lab.root / "xcode")
    lab.configure("[ios]\nmemoryBytes = 1024")
    remote = Remote(lab.start(), "ios")
    remote.write("Foo.app/Info.plist", xcode.info_plist("com.example.foo"))
    remote.ok("simctl", "install", "Foo.app/")
    assert "com.example.foo" in remote.ok("simctl", "listapps")
    remote.ok("simctl", "io", "screenshot", lab.root / "shot.png")
    assert (lab.root / "shot.png").read_bytes().startswith(b"\x89PNG")
    assert remote("simctl", "erase").code == 2

    assert lab.cli("device", "add", "--platform", "ios", xcode.PHONE).code == 0
    Remote(lab, "ios", "--physical").ok("devicectl", "device", "install", "app", "Foo.app")
    assert "com.example.foo" in xcode.Xcode(lab.root / "xcode").state["phones"][xcode.PHONE]["apps"]
    assert lab.cli("device", "remove", xcode.PHONE).error["code"] == "DEVICE_BUSY"
