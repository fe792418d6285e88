"""`devices.autoEnroll`, through the real daemon."""

import pytest
from support import android_sdk, xcode
from support.api import take
from support.waiting import until

pytestmark = pytest.mark.outside

ADDRESS = "127.0.0.1:5999"


def phones(lab):
    return {each["driverDeviceId"]: each for each in lab.status()["devices"]}


def test_lab_phones_are_enrolled_and_personal_or_removed_ones_are_not(lab):
    lab.env |= android_sdk.install(lab.root / "android")
    sdk = android_sdk.Sdk(lab.root / "android")
    lab.configure(
        android_sdk.config(f"phoneWaitMs = 200\nnetworkDevices = ['{ADDRESS}']")
        + "[health]\nprobeIntervalMs = 200\n[devices]\nforgetAfterMs = 0\n"
    )

    def after_a_whole_look(name):
        """Phones are tried in the order in which they were first attached."""
        sdk.plug(name)
        until(lambda: name in phones(lab))
        return set(phones(lab)) - {name}

    sdk.plug("PERSONAL", accounts=1)
    sdk.plug("LAB1")
    lab.start()
    assert (phones(lab), sdk.calls("adb")) == ({}, [])
    assert lab.cli("config", "set", "devices.autoEnroll", "true").code == 0
    assert after_a_whole_look("LAB1") == set()

    # One that was away keeps what it gained meanwhile.
    sdk.unplug("LAB1")
    until(lambda: not phones(lab))
    with sdk.world as state:
        state["phones"]["LAB1"]["disk"]["packages"].append("org.example.owners")
    after_a_whole_look("LAB1")
    lease = take(lab, platform="android", physical=True)
    reconnects = sdk.calls("reconnect")
    again = lab.http("POST", "/v1/devices", {"platform": "android", "id": "LAB1"})
    assert "enrolled already" in again.error["message"]
    assert sdk.calls("reconnect") == reconnects
    lab.http("DELETE", f"/v1/leases/{lease['id']}")
    lease = take(lab, platform="android", physical=True)
    assert sdk.packages("LAB1") == ["org.example.owners"]

    # Neither one that left uncleaned nor one that was removed comes back, by any name.
    sdk.unplug("LAB1")
    lab.http("DELETE", f"/v1/leases/{lease['id']}")
    until(lambda: not phones(lab))
    sdk.plug("LAB1")
    assert after_a_whole_look("LAB2") == set()
    assert lab.http("DELETE", "/v1/devices/LAB2").status == 200
    sdk.join_network(ADDRESS, "LAB2")
    lab.cli("daemon", "stop")
    lab.start()
    assert after_a_whole_look("LAB3") == set()

    for name in ("PERSONAL", "LAB2"):
        assert lab.http("POST", "/v1/devices", {"platform": "android", "id": name}).status == 201
    twice = lab.http("POST", "/v1/devices", {"platform": "android", "id": ADDRESS})
    assert "LAB2 is enrolled already" in twice.error["message"]
    lab.cli("daemon", "stop")
    sdk.close()


def test_an_iphone_is_enrolled_when_it_is_plugged_in(lab):
    lab.env |= xcode.install(lab.root / "xcode")
    lab.configure("[ios]\n[health]\nprobeIntervalMs = 200\n[devices]\nautoEnroll = true\n")
    lab.start()
    assert list(until(lambda: phones(lab))) == [xcode.PHONE]
