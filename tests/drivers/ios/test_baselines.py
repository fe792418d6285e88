"""Baselines of simulators. The conformance suite checks what every driver's must do."""

import shutil

import pytest
from support.simulators import boots_seen_by, cut_short, logs, new, note, running

from simlease.drivers import SimleaseError


async def test_a_baseline_is_one_folder_that_needs_nothing_else(make, xcode, tmp_path):
    device = await running(driver := make(max_seeds=0))
    note(device, "logged in")
    await driver.save(device, tmp_path / "draft")
    path = (tmp_path / "draft").rename(tmp_path / "kept")
    await driver.destroy(device)
    assert (xcode.simulators(), logs()) == ({}, set())
    assert [each for each in path.rglob("*") if each.is_symlink()] == []

    await cut_short(xcode, "create", driver.restore(new("dev_2"), path))
    copy = await driver.restore(new("dev_2"), path)
    assert (note(copy), boots_seen_by(copy)) == ("logged in", [copy.name] * 7)
    assert (list(xcode.simulators()), xcode.state["first_boots"]) == ([copy.name], 1)

    async def why_stale(driver):
        with pytest.raises(SimleaseError) as error:
            await driver.restore(copy, path)
        assert error.value.code == "BASELINE_STALE"
        return error.value.message

    assert "saved in the device set" in await why_stale(make(device_set="default"))
    with xcode.edit() as state:
        state["runtimes"][1]["buildversion"] = "22E240"
    assert "build 22E238 of OS 18.4, which is now 22E240" in await why_stale(driver)
    builds = {build.os_version: build.name for build in (await driver.offer()).builds}
    assert builds == {"18.4": "runtime build 22E240", "17.5": "runtime build 21F79"}
    shutil.rmtree(path)
    assert "is damaged" in await why_stale(driver)
    await driver.start(await driver.stop(copy))
    assert note(copy) == "logged in"
