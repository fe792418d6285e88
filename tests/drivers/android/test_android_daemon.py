"""Android through the real daemon, over HTTP."""

import os
import signal
import socket

import pytest
from support import android_sdk
from support.api import ask, expose, outcome, take
from support.waiting import until

pytestmark = pytest.mark.outside


@pytest.fixture
def sdk(lab):
    lab.env |= android_sdk.install(lab.root / "android")
    fast = "[health]\nprobeIntervalMs = 200\n"
    lab.configure(android_sdk.config("maxDevices = 1\nphoneWaitMs = 200") + fast)
    lab.start()
    sdk = android_sdk.Sdk(lab.root / "android")
    yield sdk
    lab.cli("nuke", "--delete-devices", "--yes")
    lab.cli("daemon", "stop")
    sdk.close()


def adb(lab, lease, *args, token=None):
    body = {"tool": "adb", "args": args}
    return lab.http("POST", f"/v1/leases/{lease['id']}/exec", body, token=token)


def install(lab, lease, token=None):
    lab.http("PUT", f"/v1/leases/{lease['id']}/files/org.example.app.apk", b"PK", token=token)
    installed = adb(lab, lease, "install", "-r", "org.example.app.apk", token=token)
    assert installed.frames[-1] == ("exit", {"exitCode": 0})


def test_an_emulator_outlasts_a_broken_adb_and_a_killed_daemon_and_is_then_cleaned(lab, sdk):
    token = lab.token("agent")
    lease = take(lab, token, platform="android")
    assert (lease["device"], lease["os"], lease["imageTag"]) == ("Pixel 8", "35", "google_apis")
    serial, pid = lease["udid"], sdk.emulator_pid(lease["udid"])
    install(lab, lease, token)
    outside = adb(lab, lease, "push", str(lab.home / "config.toml"), "/sdcard/x", token=token)
    assert outside.error["code"] == "PASSTHROUGH_REFUSED"

    sdk.fail("adb-fails")
    listings = len(sdk.calls("devices -l"))
    until(lambda: len(sdk.calls("devices -l")) >= listings + 3)
    sdk.fail("adb-fails", 0)
    servers = sdk.servers()
    lab.crash()
    lab.start()
    assert adb(lab, lease, "shell", "pm path org.example.app").frames[-1][1] == {"exitCode": 0}
    assert lab.events("device.crash-detected") == []

    lab.http("DELETE", f"/v1/leases/{lease['id']}")
    assert take(lab, platform="android")["udid"] == serial
    assert (sdk.packages(serial), sdk.emulator_pid(serial), sdk.servers()) == ([], pid, servers)
    lab.cli("nuke", "--delete-devices", "--yes")
    assert sdk.servers() == {}


def test_an_unplugged_phone_is_never_granted_and_comes_back_without_the_added_app(lab, sdk):
    sdk.plug("PHONE1", packages=["org.example.mine"])
    added = lab.http("POST", "/v1/devices", {"platform": "android", "id": "PHONE1"})
    assert added.status == 201, added
    lease = take(lab, platform="android", physical=True)
    install(lab, lease)
    sdk.unplug("PHONE1")
    lab.http("DELETE", f"/v1/leases/{lease['id']}")

    def phone():
        return lab.status()["devices"][0]

    until(lambda: phone()["state"] == "absent")
    assert "unplugged" in phone()["absentReason"]
    request = ask(lab, platform="android", physical=True).json["request"]
    listings = len(sdk.calls("devices -l"))
    until(lambda: len(sdk.calls("devices -l")) >= listings + 2)
    assert lab.status()["leases"] == []
    sdk.plug("PHONE1")
    assert outcome(lab, request)["state"] == "granted"
    assert sdk.packages("PHONE1") == ["org.example.mine"]


def leads_to_a_listener(sdk, serial, port):
    with socket.socket() as probe:
        here = sdk.reverse_forwards(serial).get(port)
        return here and probe.connect_ex(("127.0.0.1", here)) == 0


def test_an_emulators_exposed_port_lasts_as_long_as_its_lease(lab, sdk):
    token = lab.token("agent")
    lease = take(lab, token, platform="android")
    serial = lease["udid"]
    sdk.fail("device-port-in-use", 1)
    assert expose(lab, lease, 8080, 8080, token).error["code"] == "PORT_IN_USE"
    assert expose(lab, lease, 8081, 8081, token).status == 200
    assert list(sdk.reverse_forwards(serial)) == [8081]
    assert leads_to_a_listener(sdk, serial, 8081)

    assert adb(lab, lease, "reboot", token=token).frames[-1] == ("exit", {"exitCode": 0})
    until(lambda: leads_to_a_listener(sdk, serial, 8081))
    os.kill(sdk.emulator_pid(serial), signal.SIGKILL)
    until(lambda: lab.events("device.recovered"))
    until(lambda: leads_to_a_listener(sdk, serial, 8081))
    lab.crash()
    lab.start()
    until(lambda: leads_to_a_listener(sdk, serial, 8081))

    lab.http("DELETE", f"/v1/leases/{lease['id']}")
    following = take(lab, platform="android")
    assert expose(lab, following, 3000, 5173).status == 200
    listings = len(sdk.calls("reverse --list"))
    until(lambda: len(sdk.calls("reverse --list")) >= listings + 2)
    assert sdk.reverse_forwards(serial) == {3000: 5173}


def test_a_phone_loses_the_exposed_port_of_a_lease_that_ended_with_a_crash(lab, sdk):
    sdk.plug("PHONE1")
    assert lab.http("POST", "/v1/devices", {"platform": "android", "id": "PHONE1"}).status == 201
    lease = take(lab, platform="android", physical=True)
    assert expose(lab, lease, 3000, 5173).status == 200
    assert sdk.reverse_forwards("PHONE1") == {3000: 5173}
    assert adb(lab, lease, "reboot").frames[-1] == ("exit", {"exitCode": 0})
    until(lambda: sdk.reverse_forwards("PHONE1") == {3000: 5173})

    sdk.fail("adb-hangs")
    lab.http("DELETE", f"/v1/leases/{lease['id']}")
    lab.crash()
    sdk.fail("adb-hangs", 0)
    assert sdk.reverse_forwards("PHONE1") == {3000: 5173}
    lab.start()
    take(lab, platform="android", physical=True)
    assert sdk.reverse_forwards("PHONE1") == {}
