"""Xcode's default set: when it is used, and that only simlease's own simulators are touched."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from support.simulators import boots_seen_by, create, cut_short, folder, logs, new, simctl

from simlease.config.agent_device import PACKAGES
from simlease.config.settings import Ios
from simlease.drivers import Handle, SimleaseError
from simlease.drivers.ios.simulators import SimulatorDriver


@pytest.fixture
def default(xcode):
    return Path.home() / "Library/Developer/CoreSimulator/Devices"


def set_up_agent_device(home):
    for name, version in PACKAGES.items():
        (package := home / "agent-device/node_modules" / name).mkdir(parents=True)
        (package / "package.json").write_text(json.dumps({"version": version}))


def runner_finds(device):
    argv = ["xcrun", "xcodebuild", "test-without-building", "-destination"]
    argv += [f"platform=iOS Simulator,id={device.name}"]
    argv += [f"-DVTSimulatorSetLocation={folder(device).parent}"]
    return subprocess.run(argv, capture_output=True, timeout=60).returncode == 0


async def warnings(driver):
    return [each.message for each in await driver.diagnose() if "private set" in each.message]


async def test_agent_devices_runner_finds_the_simulator_on_any_xcode(make, xcode, host, default):
    early = await (driver := make(max_seeds=0)).create(new())
    assert not runner_finds(early)
    set_up_agent_device(host.home)
    assert runner_finds(await driver.create(new("dev_2")))
    assert "1 from earlier" in (await warnings(driver))[0]
    assert runner_finds(moved := await driver.reset(early))
    assert (xcode.simulators(), await warnings(driver)) == ({}, [])
    assert "agent-device cannot" in (await warnings(make(device_set="private")))[0]

    with xcode.edit() as state:
        state["xcode"] = "27.0"
    assert await warnings(driver) == []
    assert runner_finds(private := await driver.create(new("dev_3")))
    assert (folder(moved).parent, folder(private).parent.name) == (default, "set")


async def test_seeds_serve_the_default_set_from_the_usual_home(xcode, host, default):
    driver = SimulatorDriver(
        Ios(device_set="default"), replace(host, home=Path.home() / ".simlease")
    )
    try:
        device = await driver.reset(await driver.create(new()))
        assert (folder(device).parent, xcode.state["first_boots"]) == (default, 1)
        assert boots_seen_by(device) == [device.name] * 7
        await driver.destroy(device)
    finally:
        await driver.close()
    assert (xcode.simulators("Devices"), logs()) == ({}, set())
    assert list(Path.home().glob(".simlease/devices/ios/claims*/*")) == []


async def test_only_simulators_that_this_home_made_are_seen_or_touched(make, xcode, host, default):
    driver = make(device_set="default")
    device = await driver.create(new())
    real_name = xcode.simulators("Devices")[device.name]["name"]
    others = [create(default, name) for name in ("simlease-dev_1", "simlease-seed-2-0", real_name)]
    simctl(default, "boot", others[0])
    shutil.copytree(host.home, copied := host.home.with_name("copied home"), symlinks=True)
    neighbour = SimulatorDriver(Ios(device_set="default"), replace(host, home=copied))
    assert await neighbour.inventory() == []
    others.append((await neighbour.create(new())).name)
    await neighbour.close()
    before = {udid: xcode.simulators("Devices")[udid] for udid in others}
    calls = len(xcode.state["calls"])

    xcode.simulator(device.name, name="renamed by its holder")
    assert await driver.inventory() == [device]
    forged = Handle(id="dev_9", spec=device.spec, name=others[0], environment=device.environment)
    assert (await driver.check(forged)).state == "missing"
    with pytest.raises(SimleaseError, match="no claim"):
        await driver.screenshot(forged)
    await driver.destroy(await driver.stop(forged))
    await driver.destroy(new())
    assert (xcode.simulators("Devices"), logs()) == (before, {others[0]})
    assert [call for call in xcode.state["calls"][calls:] if set(call) & set(others)] == []


async def test_a_crash_between_creating_and_marking_leaves_an_orphan_that_can_be_purged(
    make, xcode
):
    await cut_short(xcode, "create", make(device_set="default").create(new()))
    [orphan] = await (driver := make(device_set="private")).inventory()
    assert (orphan.id, [orphan.name]) == ("dev_1", list(xcode.simulators("Devices")))
    await driver.destroy(orphan)
    assert xcode.simulators("Devices") == {}


async def test_a_holders_simctl_reaches_no_other_simulator(make, default, tmp_path):
    device = await (driver := make(device_set="default")).create(new())
    users = create(default, "My iPhone")

    def command(text):
        return driver.command(device, "simctl", text.split(), confine_to=tmp_path)

    for text in ("shutdown all", "erase all", "io booted screenshot a", f"listapps {users}",
                 "spawn -s booted log show", "status_bar all clear", "list pairs"):  # fmt: skip
        with pytest.raises(SimleaseError) as error:
            command(text)
        assert error.value.code == "PASSTHROUGH_REFUSED"
    assert command("list devices My").argv == command("list").argv
    listed = simctl(*command("list").argv[3:])
    assert (device.name in listed, users in listed) == (True, False)
