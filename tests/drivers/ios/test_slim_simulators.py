"""Slim simulators, on a stand-in whose launchd has its folders under the test's own."""

import plistlib
import stat
from typing import get_args

import pytest
from support.waiting import until
from support.xcode import Xcode, install

import simlease
from simlease.config.settings import IosSlim
from simlease.contract.driver import Setup
from simlease.contract.modes import SlimCategory
from simlease.core.modes import except_option
from simlease.drivers import Handle, Spec
from simlease.drivers.ios import slim_launchd
from simlease.drivers.ios.slim_labels import ALWAYS_ON, KNOWN, LABELS

UDID = "0A1B2C3D-0000-4000-8000-00000000000A"
EVERY = KNOWN - ALWAYS_ON


def new(*kept, mode="slim"):
    spec = Spec("ios", "iPhone 16", "18.5", False, mode=mode)
    return Handle(id="dev_1", spec=spec, setup=Setup(options=except_option(kept)))


def folder(root, udid):
    return root / f"com.apple.CoreSimulator.SimDevice.{udid}"


@pytest.fixture
def root(xcode):
    return xcode.allow_slim()


async def test_only_ios_from_18_5_can_be_slim_and_counts_half(make, root):
    offer = await make(default_mode="slim").offer()
    slim = [(kind.spec.model, kind.spec.os_version) for kind in offer.kinds if kind.can_be_slim]
    assert (slim, offer.modes) == ([("iPhone 16", "18.5")], ("slim", "full"))
    assert 2 * offer.slim_memory_bytes == offer.memory_bytes
    assert tuple(LABELS) == get_args(SlimCategory)


async def test_each_clone_is_slimmed_and_no_folder_outlasts_its_simulator(make, xcode, root):
    driver = make(slim=IosSlim(launchd_folder=str(root)))
    first = await driver.start(await driver.create(new()))
    assert (first.not_slim, xcode.turned_off(first.name)) == (None, EVERY)
    second = await driver.reset(first)
    assert (second.not_slim, xcode.turned_off(second.name)) == (None, EVERY)
    assert not folder(root, first.name).exists()
    await driver.destroy(second)
    assert set(root.iterdir()) <= {folder(root, seed) for seed in xcode.simulators("src")}


async def test_what_is_kept_wins_and_a_failed_check_means_full_until_the_next_boot(
    make, xcode, root
):
    settings = IosSlim(
        categories=("widgets", "connectivity", "search"),
        include=("searchd",),
        exclude=("com.example.agent", "com.apple.gamed"),
        launchd_folder=str(root),
    )
    driver = make(slim=settings, max_seeds=0)
    xcode.fault("boot", "overrides")
    device = await driver.start(await driver.create(new("widgets")))
    assert "launchd ignored" in device.not_slim
    device = await driver.start(await driver.stop(device))
    kept = {"com.apple.navd", "com.apple.searchd"}
    expected = {"com.example.agent"} | (LABELS["connectivity"] | LABELS["search"]) - kept
    assert (device.not_slim, xcode.turned_off(device.name)) == (None, expected)
    xcode.fault("spawn", "fail")
    assert "could not be listed" in (await driver.start(device)).not_slim


async def test_an_erase_does_not_pass_on_the_services_that_a_holder_turned_off(make, xcode, root):
    driver = make(slim=IosSlim(launchd_folder=str(root)), max_seeds=0)
    device = await driver.create(new(mode=None))
    slim_launchd.write_disabled(root, device.name, {"com.apple.apsd": True})
    again = await driver.reset(device)
    assert (again.name, xcode.turned_off(again.name)) == (device.name, set())


async def test_a_list_that_cannot_be_written_means_full(make, root):
    driver = make(slim=IosSlim(launchd_folder=str(root / "missing")), max_seeds=0)
    assert "could not be written" in (await driver.start(await driver.create(new()))).not_slim


@pytest.mark.parametrize(
    ("before", "kept"),
    [
        (plistlib.dumps({"a": True, "b": True}, fmt=plistlib.FMT_BINARY), {"a": True}),
        (b"<?xml version='1.0'?><plist><dict><key>", {}),
        (plistlib.dumps([1]), {}),
    ],
)
def test_the_list_is_merged_into_what_is_there(tmp_path, before, kept):
    path = folder(tmp_path, UDID) / "disabled.plist"
    path.parent.mkdir()
    path.write_bytes(before)
    slim_launchd.write_disabled(tmp_path, UDID, {"b": False})
    assert plistlib.loads(path.read_bytes(), fmt=plistlib.FMT_XML) == {**kept, "b": False}
    assert (stat.S_IMODE(path.stat().st_mode), list(path.parent.iterdir())) == (0o644, [path])


def test_a_link_in_place_of_the_folder_is_not_followed(tmp_path):
    (other := tmp_path / "other").mkdir()
    folder(tmp_path, UDID).symlink_to(other)
    with pytest.raises(PermissionError):
        slim_launchd.write_disabled(tmp_path, UDID, {"a": True})
    assert list(other.iterdir()) == []


def test_both_of_launchctls_formats_are_read():
    printed = b'{\n\t"a" => disabled\n\t"b" => enabled\n\t"c" => true\n\t"d" => false\n}'
    assert slim_launchd.parse_disabled(printed) == {"a", "c"}


def test_slim_leases_and_their_baseline_through_a_gateway(fleet, tmp_path):
    env = install(tmp_path / "xcode")
    xcode, gateway = Xcode(tmp_path / "xcode"), fleet.gateway
    settings = f"[ios]\nmaxSeeds = 0\nslim.launchdFolder = '{xcode.allow_slim()}'\n"
    fleet.start()
    fleet.worker("mac", settings + "[warmPool]\nlearn = false\n", env=env)
    [ios] = gateway.http("GET", "/v1/catalog?platform=ios").json["platforms"]
    assert (ios["modes"], ios["slimRuntimes"]) == (["full", "slim"], ["18.5"])

    agent, line = fleet.agent(), ("lease", "--platform", "ios", "--detach")
    grant = agent.cli(*line, "--mode", "slim", "--except", "store,photos").json
    assert (grant["lease"]["mode"], grant["device"]["mode"]) == ("slim", "slim")
    assert xcode.turned_off(grant["lease"]["udid"]) == EVERY - LABELS["store"] - LABELS["photos"]
    until(lambda: gateway.events("device.slimmed"))
    saved = agent.cli("baseline", "save", "app", "--lease", grant["lease"]["id"], "--json")
    assert saved.json["baseline"]["mode"] == "slim"
    refused = agent.cli(*line, "--baseline", "app", "--mode", "full")
    assert refused.error["code"] == "BASELINE_MISMATCH"

    xcode.fault("boot", "overrides*")
    done = agent.cli(*line, "--baseline", "app")
    assert done.json["lease"]["mode"] == "full"
    assert "is full, not slim: launchd ignored" in done.stderr
    assert xcode.state["unknown"] == []


def test_python_passes_the_mode_of_each_member():
    other = {"platform": "ios", "mode": "slim", "slim_except": "siri"}
    where = {"url": "http://127.0.0.1:1", "token": "unused"}
    body = simlease.leases("ios", mode="slim", slim_except=["web"], others=[other], **where).body
    assert (body["mode"], body["except"]) == ("slim", ["web"])
    assert body["and"] == [{"platform": "ios", "mode": "slim", "except": ["siri"]}]
