import asyncio
import os
import shutil
from pathlib import Path

import pytest
from support.simulators import cut_short, new, running
from support.waiting import eventually

from simlease.config.settings import IosModels
from simlease.contract.records import Want
from simlease.core.matching import resolve
from simlease.drivers import SimleaseError

pytestmark = pytest.mark.outside


def only(xcode):
    [simulator] = xcode.simulators().values()
    return simulator


async def test_a_request_gets_the_newest_plain_model_or_the_configured_one(make):
    async def best(driver, **want):
        spec = resolve(Want("ios", **want), await driver.offer()).best.spec
        return f"{spec.model} {spec.os_version}"

    driver = make()
    assert await best(driver) == "iPhone 16 18.4"
    assert await best(driver, os_version="17") == "iPhone 15 17.5"
    assert await best(driver, device_class="tv") == "Apple TV 18.5"
    assert await best(driver, model="ipad air 5th generation") == "iPad Air (5th generation) 18.4"
    with pytest.raises(SimleaseError, match=r"-downloadPlatform iOS -buildVersion 16\.4"):
        await best(driver, os_version="16.4")
    listed = make(default_models=IosModels(phone=("iPhone 2", "iPhone 15 Pro", "iPhone 16")))
    assert await best(listed) == "iPhone 15 Pro 18.4"
    assert [finding.severity for finding in await listed.diagnose()] == ["info", "info"]
    chosen = make(default_models=IosModels(phone="iphone 15 pro", tablet="iPad 2"))
    assert await best(chosen) == "iPhone 15 Pro 18.4"
    [warning] = [finding for finding in await chosen.diagnose() if finding.severity == "warning"]
    assert "defaultModels.tablet" in warning.message


@pytest.mark.parametrize("physical", [False, True])
async def test_without_xcode_there_is_no_driver_and_nothing_is_made(
    make, xcode, host, monkeypatch, physical
):
    with xcode.edit() as state:
        state["missing"] = ["simctl", "devicectl"]
    for path in (os.environ["PATH"], str(host.home)):
        monkeypatch.setenv("PATH", path)
        with pytest.raises(SimleaseError, match="xcode-select --switch") as error:
            await make(physical=physical).offer()
        assert error.value.code == "NO_DRIVER"
    assert not host.folder("ios").exists()


async def test_xcrun_is_not_run_where_it_would_ask_to_install_the_tools(make, xcode):
    select = xcode.folder / "bin" / "xcode-select"
    select.write_text("#!/bin/sh\necho unable to get active developer directory >&2; exit 2\n")
    select.chmod(0o755)
    with pytest.raises(SimleaseError, match="active developer directory"):
        await make().offer()
    assert xcode.state["calls"] == []


async def test_devices_share_one_seed_and_a_reset_is_a_fresh_clone(make, xcode):
    driver = make()
    first, second = await asyncio.gather(running(driver), running(driver, "dev_2"))
    xcode.simulator(first.name, apps=["com.example.left"])
    again = await driver.reset(first)
    assert xcode.simulators().keys() == {again.name, second.name}
    assert (xcode.simulators()[again.name]["apps"], xcode.state["first_boots"]) == ([], 1)
    assert again.environment["SIMLEASE_DEVICE_UDID"] == again.name != first.name
    for name in ("DEVICE_UDID", "IOS_DEVICE_SET"):
        assert again.environment[f"SIMLOCK_{name}"] == again.environment[f"SIMLEASE_{name}"]
    assert Path(again.environment["SIMLEASE_IOS_DEVICE_SET"], again.name).is_dir()
    assert [seed["state"] for seed in xcode.simulators("src").values()] == ["Shutdown"]
    assert sorted(await driver.inventory(), key=lambda device: device.id) == [again, second]
    assert (await driver.screenshot(again)).startswith(b"\x89PNG")


async def test_seeds_go_when_their_build_changes_when_too_many_and_when_unused(make, xcode, host):
    def models():
        seeds = xcode.simulators("src").values()
        return [seed["deviceTypeIdentifier"].rpartition(".")[2] for seed in seeds]

    driver = make(max_seeds=1)
    await driver.create(new())
    [stale] = xcode.simulators("src")
    with xcode.edit() as state:
        state["runtimes"][1]["buildversion"] = "22E240"
    await driver.create(new("dev_2"))
    assert xcode.calls("clone")[-1][1] != stale
    await eventually(lambda: stale not in xcode.simulators("src"))
    await driver.create(new("dev_3", "iPhone 15"))
    await eventually(lambda: models() == ["iPhone-15"])
    await driver.close()
    for mark in (host.folder("ios") / "src.ready.v2").iterdir():
        os.utime(mark, (1, 1))
    await make().offer()
    await eventually(lambda: not models())


async def test_a_seed_whose_first_boot_was_cut_short_is_never_cloned(make, xcode):
    driver = make()
    await cut_short(xcode, "bootstatus", driver.create(new()))
    unfinished = xcode.calls("bootstatus")[0][1]
    assert await driver.inventory() == []
    await eventually(lambda: not xcode.simulators())
    await driver.create(new())
    assert xcode.calls("clone")[0][1] != unfinished


@pytest.mark.parametrize("verb", ["clone", "delete", "boot"])
async def test_a_reset_that_was_cut_short_can_be_repeated(make, xcode, verb):
    driver = make()
    device = await running(driver)
    xcode.simulator(device.name, apps=["com.example.left"])
    await cut_short(xcode, verb, driver.reset(device))
    device = await make().reset(device)
    left = only(xcode)
    assert (left["udid"], left["state"], left["apps"]) == (device.name, "Booted", [])


async def test_a_device_is_destroyed_by_its_id_alone_and_twice(make, xcode):
    driver = make(max_seeds=0)
    await cut_short(xcode, "create", driver.create(new()))
    xcode.fault("delete", "lie*")
    with pytest.raises(SimleaseError, match="exited with code 0 but left"):
        await driver.destroy(new())
    xcode.fault("delete")
    await driver.destroy(new())
    await driver.destroy(new())
    assert xcode.simulators() == {}


@pytest.mark.parametrize(("fault", "erased"), [("fail", True), ("lie", False)])
async def test_erase_stands_in_for_a_clone_and_is_not_taken_at_its_word(make, xcode, fault, erased):
    driver = make()
    device = await running(driver)
    xcode.simulator(device.name, apps=["com.example.left"])
    xcode.fault("clone", "fail*")
    xcode.fault("erase", fault)
    again = await driver.reset(device)
    assert (again.name == device.name) == erased
    assert (only(xcode)["apps"], only(xcode)["state"]) == ([], "Booted")


async def test_a_boot_counts_only_once_it_has_migrated_and_the_installer_answers(make, xcode):
    driver = make(max_seeds=0)
    device = await driver.create(new())
    xcode.fault("bootstatus", "migration*")
    with pytest.raises(SimleaseError, match="Data Migration Failed"):
        await driver.start(device)
    assert only(xcode)["state"] == "Shutdown"
    xcode.fault("bootstatus")
    xcode.fault("boot", "timeout")
    with xcode.edit() as state:
        state["installer_lag"] = 1
    assert await driver.start(device) == device
    assert len(xcode.calls("listapps")) == 2
    assert await driver.start(device) == device


async def test_a_tool_that_hangs_lies_or_lacks_room_gives_a_named_error(make, xcode):
    async def failure(step):
        with pytest.raises(SimleaseError) as error:
            await step
        return f"{error.value.code} {error.value}"

    driver = make(max_seeds=0)
    xcode.fault("create", "full", "lie")
    assert "INSUFFICIENT_DISK_SPACE" in await failure(driver.create(new()))
    assert "printed no UDID" in await failure(driver.create(new()))
    device = await running(driver)
    xcode.fault("io", "lie")
    assert "wrote no PNG" in await failure(driver.screenshot(device))
    xcode.fault("shutdown", "lie")
    assert "booted" in await failure(driver.stop(device))
    xcode.fault("io", "hang*")
    said = await failure(make(timeout_ms=300).screenshot(device))
    assert "TOOL_FAILED `simctl io` did not finish within" in said
    assert "RUNTIME_MISSING" in await failure(driver.create(new("dev_2", "iPhone X")))


async def test_checks_share_a_listing_and_a_bad_listing_is_unknown(make, xcode):
    device = await running(driver := make(max_seeds=0))
    before = len(xcode.calls("list"))
    healths = await asyncio.gather(*(driver.check(device) for _ in range(20)))
    assert {health.state for health in healths} == {"running"}
    assert len(xcode.calls("list")) == before + 1
    for fault in ("fail*", "cut*", "empty*", "lie*"):
        xcode.fault("list", fault)
        assert (await make().check(device)).state == "unknown", fault
    xcode.fault("list")
    await driver.stop(await driver.stop(device))
    assert (await driver.check(device)).state == "stopped"
    with xcode.edit() as state:
        state["sets"].clear()
    shutil.rmtree(Path(device.environment["SIMLEASE_IOS_DEVICE_SET"], device.name))
    assert (await driver.check(device)).state == "missing"


async def test_a_simulator_that_its_holder_renamed_is_still_deleted(make, xcode):
    device = await running(driver := make(max_seeds=0))
    xcode.simulator(device.name, name="mine")
    await driver.destroy(device)
    assert xcode.simulators() == {}


async def test_a_device_root_holds_the_set_and_variables_are_not_handed_on(
    make, tmp_path, monkeypatch
):
    monkeypatch.setenv("SIMCTL_CHILD_SECRET", "x")
    driver = make(max_seeds=0, device_root=str(tmp_path / "disk"))
    command = driver.command(await driver.create(new()), "simctl", ["listapps"], confine_to=None)
    assert Path(command.argv[3]).is_relative_to((tmp_path / "disk").resolve())
    assert "SIMCTL_CHILD_SECRET" not in command.env
