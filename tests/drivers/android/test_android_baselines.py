"""Baselines and seeds, which are both copies of an AVD."""

import asyncio

import pytest
from support import android_sdk
from support.android_sdk import SPEC, boot
from support.api import take
from support.waiting import until

from simlease.drivers import Handle, SimleaseError

pytestmark = pytest.mark.outside


async def setting(adb, device, value=None):
    command = f"settings put global user {value}" if value else "settings get global user"
    return (await adb(device, "shell", command)).stdout.decode().strip()


def cold_boots(sdk):
    return len(sdk.calls("-no-snapshot-load"))


async def test_a_baseline_has_the_last_writes_and_its_copies_start_from_its_snapshot(
    sdk, make, adb, host, tmp_path
):
    driver, path = make(), tmp_path / "saved"
    first = await boot(driver)
    await setting(adb, first, "ada")
    sdk.fail("never-powers-off", 1)
    with pytest.raises(SimleaseError, match="did not power off"):
        await make(snapshot_timeout_ms=100).save(first, path)
    await driver.save(first, path)

    booted = cold_boots(sdk)
    second = await driver.restore(await driver.create(Handle(id="dev_2", spec=SPEC)), path)
    assert await setting(adb, second) == "ada"
    await setting(adb, second, "bob")
    pid = sdk.emulator_pid(second.name)
    second = await driver.restore(second, path)
    assert (await setting(adb, second), sdk.emulator_pid(second.name)) == ("ada", pid)
    assert cold_boots(sdk) == booted

    # A load that fails must not leave the last holder's disk, and other flags need another boot.
    await adb(second, "shell", "touch /sdcard/left")
    sdk.fail("load-does-nothing", 1)
    for each in (driver, make(gpu="host")):
        second = await each.restore(second, path)
        assert await setting(adb, second) == "ada"
        assert not (await adb(second, "shell", "ls /sdcard/left")).ok
    assert cold_boots(sdk) == booted + 1

    assert await setting(adb, await driver.reset(first)) == "null"
    sdk.add_image("35", "google_apis", revision=2)
    with pytest.raises(SimleaseError, match=r"revision 1.*revision 2") as raised:
        await driver.restore(second, path)
    assert raised.value.code == "BASELINE_STALE"


def test_a_fleets_baseline_is_stale_once_the_emulator_is_updated(fleet, tmp_path):
    gateway = fleet.start("[baselines]\nmaxBytes = 1\n").gateway
    env = android_sdk.install(tmp_path / "android")
    worker = fleet.worker("mac", android_sdk.config(), env=env)
    sdk = android_sdk.Sdk(tmp_path / "android")
    lease = take(gateway, platform="android")
    saved = gateway.cli("baseline", "save", "login", "--lease", lease["id"])
    assert saved.code == 0, saved
    take(gateway, platform="android", baseline="login")

    (sdk.root / "emulator/source.properties").write_text("Pkg.Revision=36.1.9\n")
    refused = gateway.cli("lease", "--platform", "android", "--baseline", "login", "--detach")
    assert "BASELINE_STALE" in refused.stderr, refused

    def listed_as_stale():
        worker.http("GET", "/v1/catalog")
        [baseline] = gateway.http("GET", "/v1/baselines").json["baselines"]
        return baseline.get("staleReason")

    assert "now has emulator 36.1.9" in until(listed_as_stale)
    worker.cli("nuke", "--delete-devices", "--yes")
    worker.cli("daemon", "stop")
    sdk.close()


async def test_devices_are_copied_from_a_seed_until_it_is_outdated(sdk, make, adb, host):
    driver = make()
    sdk.fail("save-ko", 1)
    with pytest.raises(SimleaseError, match="saved no snapshot"):
        await driver.seed(SPEC)
    (seed_id, first), (same_id, second) = await asyncio.gather(driver.seed(SPEC), driver.seed(SPEC))
    assert (seed_id, {first, second}) == (same_id, {False, True})
    assert (sdk.servers(), await driver.inventory(), host.ledger.names()) == ({}, [], [])

    booted = cold_boots(sdk)
    one = await boot(driver)
    await adb(one, "shell", "touch /sdcard/left")
    two = await boot(driver, "dev_2")
    assert not (await adb(two, "shell", "ls /sdcard/left")).ok
    assert cold_boots(sdk) == booted
    assert (await adb(await driver.start(await driver.stop(one)), "shell", "ls /sdcard/left")).ok

    seed = host.folder("android") / ".seeds" / seed_id
    assert seed.is_dir()
    sdk.add_image("35", "google_apis", revision=2)
    await driver.create(Handle(id="dev_3", spec=SPEC))
    assert not seed.exists()
