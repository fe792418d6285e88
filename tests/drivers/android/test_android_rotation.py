import pytest
from support.android_sdk import free_port

from simlease.config.settings import Android
from simlease.drivers import Handle, SimleaseError
from simlease.drivers.android.driver import EmulatorDriver
from simlease.drivers.android.phones import AndroidPhoneDriver


def system_settings(sdk):
    with sdk.world as state:
        return state["phones"]["P"]["disk"].get("system")


async def test_a_phone_turns_and_gets_its_settings_back_even_from_a_new_daemon(sdk, host):
    sdk.plug("P")
    with sdk.world as state:
        state["phones"]["P"]["disk"]["system"] = {"accelerometer_rotation": "1"}
    settings = Android(phone_adb_port=free_port())
    driver = AndroidPhoneDriver(settings, host)
    phone, _ = await driver.enrol("dev_1", "P")
    await driver.rotate(phone, "landscape_left")
    assert system_settings(sdk) == {"accelerometer_rotation": "0", "user_rotation": "1"}
    with sdk.world as state:
        state["phones"]["P"]["size"] = "2560x1600"  # A tablet, whose rotation 0 is landscape.
    await driver.rotate(phone, "portrait")
    assert system_settings(sdk)["user_rotation"] == "3"

    await AndroidPhoneDriver(settings, host).reset(phone)
    assert system_settings(sdk) == {"accelerometer_rotation": "1"}

    sdk.fail("settings-refused")
    with pytest.raises(SimleaseError, match="WRITE_SETTINGS"):
        await driver.rotate(phone, "landscape_left")
    with sdk.world as state:
        state["phones"]["P"]["props"]["ro.build.characteristics"] = "nosdcard,tv"
    with pytest.raises(SimleaseError) as refusal:
        await driver.rotate(phone, "landscape_left")
    assert refusal.value.code == "ROTATION_UNSUPPORTED"


async def test_an_emulator_turns_until_its_reset(sdk, host):
    driver = EmulatorDriver(Android(), host)
    device = Handle(id="dev_1", spec=(await driver.offer()).kinds[0].spec)

    async def rotation():
        words = ["shell", "settings get system user_rotation"]
        argv, env = driver.command(device, "adb", words, confine_to=None)
        return (await host.ledger.scope("holder").run(argv, timeout_ms=30_000, env=env)).stdout

    try:
        device = await driver.start(await driver.create(device))
        await driver.rotate(device, "landscape_right")
        assert await rotation() == b"3\n"
        device = await driver.reset(device)
        assert await rotation() == b"null\n"
    finally:
        await driver.destroy(device)
        await driver.close()
