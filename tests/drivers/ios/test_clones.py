"""Clones share nothing with their seed or with each other, and leave nothing behind."""

import asyncio
import plistlib
import shutil
from pathlib import Path

import pytest
from support.simulators import (
    boots_seen_by,
    create,
    cut_short,
    folder,
    logs,
    new,
    note,
    running,
    simctl,
)
from support.waiting import eventually

from simlease.config.settings import IosModels
from simlease.contract.records import Want
from simlease.core.matching import resolve
from simlease.core.views import catalog_view
from simlease.drivers import Handle, SimleaseError

pytestmark = pytest.mark.outside


async def test_a_clone_writes_only_into_its_own_folders(make, xcode):
    driver = make()
    first, second = await asyncio.gather(running(driver), running(driver, "dev_2"))
    note(first, "secret")
    assert (note(first), note(second)) == ("secret", "")
    for device in (first, second):
        assert boots_seen_by(device) == [device.name] * 7
    assert note(await driver.reset(first)) == ""
    booted = {call[1] for call in xcode.calls("boot")}
    assert len(seeds := xcode.simulators("src")) == 1
    assert booted.isdisjoint(seeds)


async def test_a_clone_outlives_its_seed_and_leaves_no_logs(make, xcode):
    device = await running(driver := make())
    await driver.close()
    await (driver := make(max_seeds=0)).offer()
    await eventually(lambda: sum(map(len, xcode.state["sets"].values())) == 1)
    await driver.start(await driver.stop(device))
    assert logs() == {device.name}


async def test_logs_go_with_an_erase_and_a_delete(make):
    device = await running(driver := make(max_seeds=0))
    (held := Path.home() / "Library/Logs/CoreSimulator" / device.name / "app.log").touch()
    device = await driver.reset(device)
    assert not held.exists()
    await driver.destroy(device)
    assert logs() == set()


async def test_a_clone_that_a_crash_left_unrepaired_never_boots(make, xcode):
    device = await (driver := make()).create(new())
    await cut_short(xcode, "clone", driver.reset(device))
    simctl(folder(device).parent, "delete", device.name)
    with pytest.raises(SimleaseError, match="no longer exists"):
        await driver.start(device)


async def test_the_first_releases_seed_is_not_cloned_and_stays_while_its_clone_does(
    make, xcode, host
):
    root = host.folder("ios")
    seed = create(root / "seeds", "simlease-seed-1-0123456789abcdef")
    for verb in ("boot", "shutdown"):
        simctl(root / "seeds", verb, seed)
    for name in ("ready", "set"):
        (root / name).mkdir()
    (root / "ready" / seed).touch()
    udid = simctl(root / "seeds", "clone", seed, "simlease-dev_1", root / "set")
    environment = {"SIMLEASE_IOS_DEVICE_SET": str(root / "set")}
    old = Handle(id="dev_1", spec=new().spec, name=udid, environment=environment)

    driver = make(device_set="default")
    await driver.destroy(await driver.create(new("dev_2")))
    old = await driver.start(old)
    assert folder(old).parent == root / "set"
    assert (await driver.check(old)).state == "running"
    assert [each.name for each in await driver.inventory()] == [udid]
    with pytest.raises(SimleaseError, match=r"0\.1\.0 made this simulator"):
        await driver.save(old, root / "baseline")
    assert xcode.simulators("seeds").keys() == {seed}

    moved = await driver.reset(old)
    assert boots_seen_by(moved) == [moved.name] * 7
    await eventually(lambda: not (root / "seeds").exists())
    assert (xcode.simulators("seeds"), xcode.simulators(), logs()) == ({}, {}, {moved.name})


async def test_first_boot_work_is_finished_before_the_seed_is_taken(make, xcode):
    with xcode.edit() as state:
        state["first_boot_work_s"] = 0.4
    device = await make(settle_timeout_ms=3000).create(new())
    assert (folder(device) / "data/first-boot-done").exists()


async def test_a_seed_is_taken_at_the_deadline_and_settled_on_request(make, xcode):
    with xcode.edit() as state:
        state["first_boot_work_s"] = 50
    device = await make(settle_timeout_ms=100).create(new())
    assert not (folder(device) / "data/first-boot-done").exists()

    driver = make(settle_timeout_ms=0)
    await driver.create(new("dev_2", "iPhone 15"))
    quick = xcode.calls("clone")[-1][1]
    spec = new(model="iPhone 15").spec
    settled, was_there = await driver.seed(spec)
    assert (settled != quick, was_there) == (True, False)
    assert await driver.seed(spec) == (settled, True)
    await driver.create(new("dev_3", "iPhone 15"))
    assert xcode.calls("clone")[-1][1] == settled
    await eventually(lambda: quick not in xcode.simulators("src"))
    with pytest.raises(SimleaseError, match="maxSeeds is 0"):
        await make(max_seeds=0).seed(spec)


async def test_a_runtime_for_one_unusual_model_does_not_make_that_the_default(make, xcode):
    async def best(driver, **want):
        spec = resolve(Want("ios", **want), await driver.offer()).best.spec
        return f"{spec.model} {spec.os_version}"

    xcode.add_runtime("27.1", "24B1", ["iPhone Duo"])
    assert await best(driver := make()) == "iPhone 16 18.4"
    assert catalog_view("ios", await driver.offer()).class_defaults["phone"] == "iPhone 16"
    assert await best(driver, os_version="27") == "iPhone Duo 27.1"
    assert await best(make(default_models=IosModels(phone="iPhone 15"))) == "iPhone 15 18.4"


def test_a_repair_copes_with_what_apps_leave_in_their_folders(tmp_path):
    from simlease.drivers.ios.repair import prepare_source, repair_copy

    origin, copy = (tmp_path / "Zo\u00eb" / (digit * 36) for digit in "AB")
    (locked := origin / "data/locked").mkdir(parents=True)
    (locked / "a.plist").write_bytes(plistlib.dumps([str(origin)], fmt=plistlib.FMT_BINARY))
    (locked / "a.plist").chmod(0o400)
    (locked / "empty").touch()
    (locked / "encrypted.db").write_bytes(b"\x07" * 4096)
    (locked / "encrypted.db-wal").write_bytes(b"unsaved")
    (locked / "orphan-wal").write_text(str(origin))
    (outside := tmp_path / "users file").write_text(str(origin))
    (locked / "link").symlink_to(outside)
    locked.chmod(0o500)

    index = prepare_source(origin / "data", [origin])
    assert (index.files, index.links) == (("locked/a.plist",), {})
    shutil.copytree(origin, copy, symlinks=True)
    repair_copy(copy, index)
    assert plistlib.loads((copy / "data/locked/a.plist").read_bytes()) == [str(copy)]
    assert (copy / "data/locked/encrypted.db-wal").read_bytes() == b"unsaved"
    assert outside.read_text() == str(origin)
    shutil.copytree(origin, longer := tmp_path / "longer path" / copy.name, symlinks=True)
    with pytest.raises(ValueError, match="another length"):
        repair_copy(longer, index)
