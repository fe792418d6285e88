"""Downloads through a real worker and gateway, with the stand-in for Xcode."""

import shutil
import signal

import pytest
from stand_ins.xcode_tools.downloads import add
from support import xcode
from support.fleet import Fleet
from support.lab import json_lines
from support.waiting import until

import simlease
from simlease.mcp.inputs import LeaseSimulator, read

pytestmark = pytest.mark.outside

IOS = "[ios]\nmaxSeeds = 0\nmaxRunning = 4\nmemoryBytes = 1024\n[warmPool]\nenabled = false\n"
needs_disk = pytest.mark.skipif(shutil.disk_usage("/").free < 9 << 30, reason="needs 9 GiB free")


class Mac:
    def __init__(self, fleet):
        self.gateway, self.lab = fleet.gateway, fleet.machine("mac")
        self.lab.env |= xcode.install(self.lab.root / "xcode")
        self.xcode = xcode.Xcode(self.lab.root / "xcode")
        self.hold = self.xcode.folder / "hold"
        self.lab.configure(f"{IOS}\n{self.lab.joining}")
        self.lab.start()

    def configure(self, downloads=""):
        self.lab.configure(f"{IOS}\n[downloads]\n{downloads}\n{self.lab.joining}")
        assert self.lab.http("POST", "/v1/reload").status == 200

    def ask(self, name, os, **fields):
        body = {"platform": "ios", "os": os, "requesterId": name, **fields}
        return self.lab.http("POST", "/v1/lease-requests", body)

    def download(self, name, os, **fields):
        return self.ask(name, os, allowDownload=True, **fields).json["request"]["id"]

    def request(self, request_id, **expected):
        """The request, once it has these fields."""

        def matching():
            request = self.lab.http("GET", f"/v1/lease-requests/{request_id}").json["request"]
            return request if expected.items() <= request.items() else None

        return until(matching)

    def install(self, version):
        body = {"platform": "ios", "version": version}
        return self.lab.http("POST", "/v1/components/install", body)

    def remove(self, version):
        return self.lab.http("DELETE", f"/v1/components/ios/{version}")

    def ours(self):
        rows = self.lab.http("GET", "/v1/components").json["components"]
        return [row["version"] for row in rows if row["installedBySimlease"]]

    def downloaded(self):
        return [call[-1] for call in self.xcode.state["calls"] if "-downloadPlatform" in call]

    def tools(self):
        return [p for p in self.lab.processes() if "-downloadPlatform" in p.cmdline()]

    def clear(self):
        self.hold.unlink(missing_ok=True)
        assert self.lab.http("POST", "/v1/nuke", {"deleteDevices": True}).status == 200
        until(lambda: not (status := self.lab.status())["installs"] and not status["devices"])


@pytest.fixture(scope="module")
def shared():
    fleet = Fleet()
    try:
        mac = Mac(fleet.start())
        fleet.until_ready(mac.lab)
        yield mac
    finally:
        fleet.close()


@pytest.fixture
def mac(shared):
    with shared.xcode.edit() as state:
        state["calls"] = []
    shared.configure()
    yield shared
    shared.clear()
    assert shared.xcode.state["unknown"] == []


def test_nothing_is_downloaded_unless_it_is_allowed_and_would_help(mac):
    error = mac.ask("a", "16.4").error
    assert (error["code"], error["downloadable"]) == ("RUNTIME_MISSING", True)
    assert "--allow-download" in error["hint"]
    # No installed runtime has this model, but the one that is asked for would.
    assert mac.ask("a", "16.4", device="iPhone X").error["downloadable"]
    for os, fields in [(">=30", {}), ("16.4", {"imageTag": "a"}), ("15.0", {}), ("Beta", {})]:
        assert mac.ask("a", os, allowDownload=True, **fields).error["downloadable"] is False
    assert mac.ask("a", "16.4", allowDownload=True, device="iPhone 61").status == 422
    others = {"and": [{"platform": "ios", "device": "iPhone 61"}]}
    assert mac.ask("a", "16.4", allowDownload=True, **others).error["code"] == "UNKNOWN_MODEL"
    assert mac.install("-license").error["code"] == "BAD_REQUEST"
    mac.configure('policy = "always"')
    assert mac.ask("a", "16.4", noWait=True).error["downloadable"]
    mac.configure('policy = "never"')
    error = mac.ask("a", "16.4", allowDownload=True).error
    assert error["downloadable"] is False
    assert "downloads.policy" in error["hint"]
    assert mac.install("16.4").error["code"] == "DOWNLOADS_DISABLED"
    assert mac.downloaded() == []


@needs_disk
def test_equal_requests_share_one_download_which_holds_up_nobody(mac):
    mac.hold.touch()
    first = mac.download("first", "18.1")
    mac.request(first, state="downloading", component="ios 18.1", percent=42, waiting=False)
    flags = "--platform", "ios", "--os", "18.1", "--allow-download", "--detach"
    waiter = mac.lab.spawn("lease", *flags)
    hasty, later = mac.download("hasty", "18.1", timeoutMs=200), mac.download("later", "16.4")
    mac.request(later, state="downloading", waiting=True)
    assert [(each["version"], each.get("percent")) for each in mac.lab.status()["installs"]] == [
        ("18.1", 42),
        ("16.4", None),
    ]
    until(lambda: [each["waiting"] for each in mac.gateway.status()["installs"]] == [False, True])
    error = mac.request(hasty, state="failed")["error"]
    assert error["code"] == "QUEUE_TIMEOUT"
    assert "download of ios 18.1" in error["message"]
    mac.request(mac.ask("other", "17.5").json["request"]["id"], state="granted")
    assert mac.remove("17.5").error["code"] == "COMPONENT_BUSY"
    until(lambda: '"percent":42' in waiter.stderr)
    for request_id in (first, later):
        assert mac.lab.http("DELETE", f"/v1/lease-requests/{request_id}").status == 204
    more = [mac.download(f"many{n}", f"19.{n}") for n in range(7)]
    assert mac.ask("ninth", "19.7", allowDownload=True).error["code"] == "COMPONENT_BUSY"
    for request_id in more:
        assert mac.lab.http("DELETE", f"/v1/lease-requests/{request_id}").status == 204
    assert [each["version"] for each in mac.lab.status()["installs"]] == ["18.1"]
    mac.hold.unlink()

    assert waiter.wait().json["lease"]["os"] == "18.1"
    assert json_lines(waiter.stderr)[0]["stage"] == "downloading"
    until(lambda: not mac.lab.status()["installs"])
    assert mac.downloaded() == ["18.1"]  # Nobody waited for the others when their turn came.
    assert [each["version"] for each in mac.lab.events("component.installed")][-1] == "18.1"
    assert mac.remove("18.1").error["code"] == "COMPONENT_IN_USE"


@needs_disk
def test_a_download_that_fails_or_takes_too_long_fails_its_requests(mac):
    mac.configure('policy = "always"')
    error = mac.request(mac.ask("a", "19.9").json["request"]["id"], state="failed")["error"]
    assert error["code"] == "TOOL_FAILED"
    assert "not available for download" in error["message"]
    mac.configure("timeoutMs = 1000")
    mac.hold.touch()
    name, data = mac.install("16.4").frames[-1]
    assert (name, data["error"]["code"]) == ("error", "DOWNLOAD_TIMEOUT")
    assert mac.tools() == []
    assert "16.4" not in mac.ours()
    codes = [each["code"] for each in mac.lab.events("component.install-failed")]
    assert codes[-2:] == ["TOOL_FAILED", "DOWNLOAD_TIMEOUT"]


@needs_disk
def test_a_gateway_downloads_for_an_operator_and_never_for_a_lease(mac):
    def ask():
        body = {"platform": "ios", "os": "18.3", "allowDownload": True}
        return mac.gateway.http("POST", "/v1/lease-requests", body)

    assert "component install ios 18.3 --all-workers" in ask().error["hint"]
    body = {"platform": "ios", "version": "18.3"}
    assert "--all-workers" in mac.gateway.http("POST", "/v1/components/install", body).error["hint"]
    done = mac.gateway.cli("component", "install", "ios", "18.3", "--all-workers", "--json")
    assert [each["outcome"] for each in done.json["results"]] == ["installed"]
    assert json_lines(done.stderr)[0]["stage"] == "downloading"
    assert mac.install("18.3").frames[-1][1]["outcome"] == "already-installed"
    failed = mac.gateway.cli("component", "install", "ios", "19.9", "--worker", "mac")
    assert failed.code == 1
    assert failed.error["message"].startswith("mac: ")
    listed = mac.gateway.http("GET", "/v1/components").json["components"]
    (row,) = [each for each in listed if each["version"] == "18.3.1"]
    assert row["installedBySimlease"]
    assert row["workerId"] == done.json["results"][0]["workerId"]

    def runtimes():
        return mac.gateway.http("GET", "/v1/catalog").json["platforms"][0]["runtimes"]

    assert "18.3.1" in runtimes()
    path = "/v1/components/ios/18.3?worker=mac&dryRun=true"
    assert mac.gateway.http("DELETE", path).json["outcome"] == "would-remove"
    assert "18.3.1" in mac.ours()
    mac.hold.touch()
    removal = mac.gateway.spawn("component", "remove", "ios", "18.3", "--worker=mac", "--yes")
    until(lambda: "Deleting" in str(mac.xcode.state["images"]))
    assert mac.ask("a", "18.3").error["code"] == "RUNTIME_MISSING"  # simctl still lists it.
    mac.hold.unlink()
    assert removal.wait().code == 0
    assert "18.3.1" not in runtimes()
    assert mac.lab.events("component.removed")[-1]["version"] == "18.3.1"


@needs_disk
def test_only_what_simlease_installed_can_be_removed(mac):
    assert mac.remove("17.5").error["code"] == "COMPONENT_NOT_OWNED"
    assert mac.install("18").frames[-1][1]["component"] == "ios 18.0"
    with mac.xcode.edit() as state:
        mine = {"udid": "1", "name": "Mine", "state": "Shutdown"}
        state["sets"]["/Devices"] = {"1": mine | {"runtime": state["runtimes"][-1]["identifier"]}}
    assert mac.remove("18.0").error["foreignDevices"] == 1
    with mac.xcode.edit() as state:  # Its user deletes it, and downloads it again.
        state["runtimes"].pop()
        state["images"].popitem()
        del state["sets"]["/Devices"]
        add(state, "18.0")
    assert mac.remove("18.0").error["code"] == "COMPONENT_NOT_OWNED"


@needs_disk
def test_a_stop_or_crash_leaves_no_tool_and_no_record_and_the_request_is_still_served(mac):
    mac.hold.touch()
    request_id = mac.download("a", "26.0")
    mac.request(request_id, percent=42)
    daemon = mac.lab.daemon
    daemon.send(signal.SIGTERM)
    until(lambda: not daemon.is_alive())
    assert mac.tools() == []
    mac.lab.start()
    mac.request(request_id, percent=42)
    (orphan,) = mac.tools()
    mac.lab.crash()
    mac.lab.start()
    mac.request(request_id, percent=42)
    assert orphan not in mac.tools()
    assert "26.0" not in mac.ours()
    mac.hold.unlink()
    assert mac.request(request_id, state="granted")["lease"]["os"] == "26.0"
    assert "26.0" in mac.ours()


def test_python_and_mcp_send_the_field_only_if_it_is_set():
    for allowed in (True, False):
        from_mcp = read(LeaseSimulator, {"platform": "ios", "allowDownload": allowed}).body()
        for body in (simlease.leases("ios", allow_download=allowed).body, from_mcp):
            assert body.get("allowDownload") is (allowed or None)
