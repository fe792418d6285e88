"""What `status` says about the platforms that cannot be used."""

import os

import pytest
from support.boards import with_boards
from support.lab import SIMLEASE
from support.waiting import until

MOBILE = "[ios]\n[android]\n"
MISSING = {"agent-device", "ios", "ios-physical", "android", "android-physical"}


@pytest.fixture(autouse=True)
def no_vendor_tools(lab):
    lab.env["PATH"] = os.path.dirname(SIMLEASE)


def status_text(lab, unavailable):
    """The text of `status`, once its JSON lists these capabilities as unavailable."""

    def listed():
        capabilities = lab.cli("status", "--json").json["capabilities"]
        return {c["name"] for c in capabilities if c["state"] == "unavailable" and c["reason"]}

    until(lambda: listed() == unavailable)
    return lab.cli("status").stdout


def test_tools_that_are_not_installed_are_left_to_doctor(lab):
    assert "unavailable" not in status_text(with_boards(lab, MOBILE), MISSING)
    findings = lab.cli("doctor").stdout
    assert all(tool in findings for tool in ("xcrun", "Android SDK", "adb", "agent-device"))


@pytest.mark.parametrize(
    ("toml", "broken", "reason"),
    [
        ("[web]\nexecutable = './gone'\n[android]", {"web"}, "web.executable is './gone'"),
        ("[android]\nsdk = '/gone'", {"android", "android-physical"}, "no Android SDK at /gone"),
    ],
)
def test_a_driver_that_is_broken_is_shown(lab, toml, broken, reason):
    text = status_text(with_boards(lab, f"[ios]\n{toml}"), MISSING | broken)
    assert {line.split()[0] for line in text.splitlines() if " is unavailable: " in line} == broken
    assert reason in text


def test_every_reason_is_shown_when_there_is_nothing_to_lend(lab):
    lab.configure(MOBILE)
    text = status_text(lab, MISSING)
    assert [name for name in MISSING if f"\n{name} is unavailable: " not in text] == []
