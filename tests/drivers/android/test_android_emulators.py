import asyncio
import os
import shutil
import signal
import socket

import psutil
import pytest
from stand_ins.android_tools.guest import PNG
from support.android_sdk import SPEC, boot
from support.waiting import eventually

from simlease.drivers import Handle, SimleaseError, Spec
from simlease.drivers.android import ports

pytestmark = pytest.mark.outside


async def soil(adb, device):
    assert (await adb(device, "shell", "touch /sdcard/left")).ok


async def is_soiled(adb, device):
    done = await adb(device, "shell", "ls /sdcard/left")
    assert not done.stderr
    return done.ok


async def test_without_an_sdk_the_offer_names_the_fix_and_starts_nothing(sdk, make, host):
    (sdk.root / "emulator/emulator").unlink()
    with pytest.raises(SimleaseError, match="--install emulator") as raised:
        await make().offer()
    assert raised.value.code == "NO_DRIVER"
    shutil.rmtree(sdk.root)
    assert "ANDROID_HOME" in (await make().diagnose())[0].hint
    assert (sdk.calls(), host.folder("android").exists()) == ([], False)


async def test_the_catalog_has_only_pairs_that_suit_best_first_and_asks_java_once(sdk, make):
    sdk.add_image("34", "android-tv")
    sdk.add_image("34-ext8", "google_apis")
    sdk.add_image("33", "google_apis", abi="mips")
    sdk.fail("no-java", 1)
    with pytest.raises(SimleaseError, match="install a JDK"):
        await make().offer()
    offer = await make().offer()
    assert offer.kinds[0].spec == SPEC
    assert (offer.kinds[0].device_class, offer.kinds[0].aliases) == ("phone", ("pixel_8",))
    assert {(k.device_class, k.spec.os_version, k.spec.image_tag) for k in offer.kinds} == {
        ("tv", "34", "android-tv"),
        *((c, api, "google_apis") for c in ("phone", "tablet") for api in ("34", "35")),
        *((c, "35", "google_apis_playstore") for c in ("phone", "tablet")),
    }
    assert '--install "system-images;android-{os};{tag};' in offer.install_hint
    chosen = await make(default_models={"phone": ("Pixel 0", "pixel_2", "Pixel 8")}).offer()
    assert chosen.kinds[0].spec.model == "Pixel 2"
    assert (len(sdk.calls("list device")), sdk.servers()) == (2, {})


async def test_an_emulator_lives_its_whole_life_and_leaves_nothing(sdk, make, adb, host, alerts):
    sdk.add_image("36.1", "google_apis")
    sdk.fail("old-emulator")
    driver = make()
    device = await boot(driver, spec=Spec("android", "Nexus 9", "36.1", False, "google_apis"))
    [port] = sdk.servers()
    assert device.environment == {
        "ANDROID_SERIAL": device.name,
        "ANDROID_ADB_SERVER_PORT": str(port),
    }
    assert (device.address, device.tunnel) == (device.name, f"127.0.0.1:{int(device.name[9:]) + 1}")
    assert "target=android-36.1" in next(host.home.rglob("simlease_dev_1.ini")).read_text()
    assert await driver.screenshot(device) == PNG
    sdk.fail("screencap", 1)
    with pytest.raises(SimleaseError, match="Capturing failed"):
        await driver.screenshot(device)

    await soil(adb, device)
    await driver.stop(await driver.stop(device))
    assert ((await driver.check(device)).state, sdk.servers()) == ("stopped", {})
    with pytest.raises(SimleaseError, match="not running"):
        await adb(device, "emu", "rotate")
    device = await driver.start(await driver.start(await driver.create(device)))
    assert await is_soiled(adb, device)
    assert len(sdk.calls("emulator -avd")) == 2
    assert [handle.id for handle in await driver.inventory()] == ["dev_1"]

    await driver.destroy(Handle(id="dev_1", spec=SPEC))
    await driver.destroy(device)
    assert (await driver.check(device)).state == "missing"
    assert (await driver.inventory(), sdk.servers(), host.ledger.names()) == ([], {}, [])
    assert alerts.empty()


async def test_a_reset_loads_the_snapshot_and_cuts_off_only_its_own_holder(sdk, make, adb):
    driver = make()
    device, other = await asyncio.gather(boot(driver), boot(driver, "dev_2"))
    first, second = (psutil.Process(sdk.emulator_pid(d.name)).environ() for d in (device, other))
    assert first["XDG_RUNTIME_DIR"] != second["XDG_RUNTIME_DIR"]
    await soil(adb, device)
    await adb(device, "forward", "tcp:1", "tcp:1")
    await adb(other, "forward", "tcp:2", "tcp:2")
    stream = asyncio.create_task(adb(device, "logcat"))
    await eventually(lambda: sdk.calls("following"))
    assert await driver.reset(device) == device
    assert not (await stream).timed_out
    assert not await is_soiled(adb, device)
    forwards = (await adb(device, "forward", "--list")).stdout.decode()
    assert forwards.split() == [other.name, "tcp:2", "tcp:2"]
    assert len(sdk.calls("emulator -avd")) == 2
    await driver.destroy(device)
    assert (await driver.check(other)).state == "running"


async def test_whatever_goes_wrong_with_a_snapshot_the_next_holder_gets_a_wiped_device(
    sdk, make, adb
):
    driver = make()
    device = await boot(driver)

    async def wipes_after(driver):
        before = len(sdk.calls("-wipe-data"))
        clean = await driver.reset(device)
        assert not await is_soiled(adb, clean)
        await soil(adb, clean)
        return len(sdk.calls("-wipe-data")) - before

    await soil(adb, device)
    for fault in ("load-ko", "load-does-nothing", "load-cold-boots", "foreign-console"):
        sdk.fail(fault, 1)
        assert await wipes_after(driver) == 1, fault
    await driver.stop(device)
    assert await wipes_after(driver) == 0
    await driver.stop(device)
    sdk.fail("launch-ignores-snapshot", 1)
    assert await wipes_after(driver) == 1
    sdk.add_image("35", "google_apis", revision=2)
    sdk.fail("save-ko", 1)
    assert await wipes_after(driver) == 1
    assert "could not save a snapshot" in (await driver.diagnose())[-1].message
    assert await wipes_after(driver) == 1
    sdk.fail("load-hangs", 1)
    assert await wipes_after(make(snapshot_timeout_ms=500)) == 1


async def test_a_crash_is_alerted_and_the_restart_keeps_the_holders_disk(sdk, make, adb, alerts):
    first = make()
    device = await boot(first)
    await soil(adb, device)
    await first.close()
    driver = make()
    await driver.offer()
    os.kill(sdk.emulator_pid(device.name), signal.SIGKILL)
    assert await asyncio.wait_for(alerts.get(), 30) == device.id
    assert (await driver.check(device)).state == "stopped"
    assert await is_soiled(adb, await driver.start(await driver.stop(device)))


async def test_only_a_long_silence_of_the_emulator_itself_counts_as_a_crash(sdk, make, adb):
    driver, impatient = make(), make(boot_timeout_ms=100)
    device = await boot(driver)

    async def becomes(driver, state):
        async def reads():
            return (await driver.check(device)).state == state

        await eventually(reads)

    for fault, reason in {
        "boot-incomplete": "not finished booting",
        "boot-animation": "boot animation",
        "no-package-manager": "package manager",
    }.items():
        sdk.fail(fault)
        health = await driver.check(device)
        assert (health.state, reason in health.reason) == ("unknown", True)
        sdk.fail(fault, 0)

    await adb(device, "reboot")
    sdk.fail("offline")
    assert (await driver.check(device)).state == "unknown"
    await becomes(impatient, "stopped")
    sdk.fail("adb-fails")
    assert (await impatient.check(device)).state == "unknown"
    sdk.fail("adb-fails", 0)
    sdk.fail("offline", 0)
    await becomes(driver, "running")

    [(port, pid)] = sdk.servers().items()
    os.kill(pid, signal.SIGKILL)
    await eventually(lambda: not sdk.servers())
    await becomes(driver, "running")
    assert list(sdk.servers()) == [port]

    os.kill(sdk.servers()[port], signal.SIGKILL)
    await eventually(lambda: ports.is_free(port))
    with socket.create_server(("127.0.0.1", port)):
        assert (await driver.check(device)).state == "stopped"
        moved = await driver.start(await driver.stop(device))
    assert list(sdk.servers()) == [int(moved.environment["ANDROID_ADB_SERVER_PORT"])] != [port]


@pytest.mark.parametrize(
    ("fault", "timeout_ms", "said"),
    [
        ("no-kvm", 600_000, "hardware acceleration.*/dev/kvm"),
        ("create-does-nothing", 600_000, "exited 0 but made no AVD"),
        ("boot-incomplete", 300, "not ready within"),
    ],
)
async def test_a_failed_boot_names_its_cause_and_leaves_no_process(
    sdk, make, host, fault, timeout_ms, said
):
    sdk.fail(fault)
    with pytest.raises(SimleaseError, match=said):
        await boot(make(boot_timeout_ms=timeout_ms))
    assert not [name for name in host.ledger.names() if host.ledger.scope(name).spawned()]


async def test_a_first_boot_that_was_cut_short_is_done_again(sdk, make, adb):
    driver = make()
    device = await driver.create(Handle(id="dev_1", spec=SPEC))
    sdk.fail("offline")
    starting = asyncio.create_task(driver.start(device))
    await eventually(lambda: sdk.calls("emulator -avd"))
    starting.cancel()
    await asyncio.wait([starting])
    sdk.fail("offline", 0)
    device = await make().start(device)
    await soil(adb, device)
    assert not await is_soiled(adb, await driver.reset(device))
    assert len(sdk.calls("-wipe-data")) == 2


async def test_doctor_names_the_commands_that_mend_the_sdk(sdk, make):
    assert [f.severity for f in await make().diagnose()] == ["info"]
    (sdk.add_image("33", "default") / "package.xml").unlink()
    sdk.fail("no-kvm")
    findings = await make(default_models={"tablet": "Pixel 8"}).diagnose()
    assert [f.severity for f in findings] == ["info", "error", "warning", "warning"]
    assert '--install "system-images;android-33;default;' in findings[-1].hint
    shutil.rmtree(sdk.root / "system-images")
    assert "--install" in (await make().diagnose())[0].hint
