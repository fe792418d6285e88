"""Each check fails for a driver with the fault that it is there to find."""

import asyncio
import os
import shutil
import subprocess
import tempfile

import psutil
import pytest
from msgspec.structs import replace
from support.toy_driver import PNG, SPEC, DiskProbe, Toy
from support.waiting import until

from simlease.drivers import Command, Finding, Health, Kind, SimleaseError
from simlease.testing import check_driver

BROKEN = []


def fails(check, words):
    return lambda driver: BROKEN.append((driver, check, words)) or driver


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(psutil.Process().children())
    yield
    assert os.listdir(tmp_path) == []
    until(lambda: all(p.status() == "zombie" for p in set(psutil.Process().children()) - before))


@fails("offer", "max_running")
class RunsMoreThanItHas(Toy):
    async def offer(self):
        return replace(await super().offer(), max_running=3)


@fails("diagnose", "No SDK")
class LacksItsTools(Toy):
    async def diagnose(self):
        return [Finding(kind="driver", severity="error", message="No SDK.")]


@fails("create", "changed the device's id")
class ChoosesItsOwnId(Toy):
    async def create(self, device):
        return replace(await super().create(device), id="mine")


@fails("start", "check says stopped right after start")
class ReturnsBeforeItIsUp(Toy):
    async def start(self, device):
        return device


@fails("screenshot", "whole PNG")
class CutsTheImage(Toy):
    async def screenshot(self, device):
        return PNG[:-1]


@fails("unknown-tool", "gets a command")
class RunsAnyTool(Toy):
    def command(self, device, tool, args, *, confine_to):
        return super().command(device, "cat", args, confine_to=confine_to)


@fails("host-paths", "link.apk")
class FollowsLinks(Toy):
    def command(self, device, tool, args, *, confine_to):
        if "/" not in args[0] and tool == "cat":
            return Command(["cat", *args], {})
        return super().command(device, tool, args, confine_to=confine_to)


@fails("stop", "processes run on")
class NeverStops(Toy):
    async def stop(self, device):
        return device


@fails("stop", "check says running after stop")
class SeesNoCrash(Toy):
    async def check(self, device):
        return Health("running")


@fails("keeps-state", "gone after stop and start")
class WipesOnStop(Toy):
    async def stop(self, device):
        self.disk(device).write_text("")
        return await super().stop(device)


@fails("adopt", "new instance")
class RemembersOnlyInMemory(Toy):
    has_started = False

    async def start(self, device):
        self.has_started = True
        return await super().start(device)

    async def check(self, device):
        return await super().check(device) if self.has_started else Health("missing")


@fails("isolation", "has the first one's state")
class SharesOneDisk(Toy):
    def disk(self, device):
        return self.root / "disk"


@fails("isolation", "went with another device's")
class ResetsThemAll(Toy):
    async def reset(self, device):
        for other in await self.inventory():
            self.disk(other).write_text("")
        return await self.start(device)


class Exposes(Toy):
    async def expose(self, device, port, target):
        return {f"PORT_{port}": str(await target.listen())}


@fails("expose", "not a mapping of names to strings")
class ReturnsANumber(Toy):
    async def expose(self, device, port, target):
        return {"PORT": await target.listen()}


@fails("expose", "FileExistsError")
class ExposesOnlyOnce(Toy):
    async def expose(self, device, port, target):
        (self.root / device.id / str(port)).touch(exist_ok=False)
        return {}


@fails("expose", "next holder still gets PORT_")
class KeepsTheLastHoldersPort(Exposes):
    variables = {}

    async def expose(self, device, port, target):
        self.variables = await super().expose(device, port, target)
        return self.variables

    def command(self, device, tool, args, *, confine_to):
        command = super().command(device, tool, args, confine_to=confine_to)
        return command._replace(env=self.variables)


@fails("reset", "there after reset")
class OnlyRestarts(Toy):
    async def reset(self, device):
        return await self.start(await self.stop(device))


@fails("inventory", "leaves out")
class ListsNothing(Toy):
    async def inventory(self):
        return []


@fails("repeat", "FileExistsError")
class CreatesOnlyOnce(Toy):
    async def create(self, device):
        (self.root / device.id).mkdir(parents=True)
        return await super().create(device)


@fails("cancel-create", "still lists it")
class DestroysByName(Toy):
    async def destroy(self, device):
        if device.name:
            await super().destroy(device)


@fails("cancel-create", "still lists it")
class DestroysOnlyWhatWasFinished(Toy):
    async def create(self, device):
        (self.root / device.id).mkdir(parents=True, exist_ok=True)
        await asyncio.sleep(0.2)
        return await super().create(device)

    async def destroy(self, device):
        if self.disk(device).exists():
            await super().destroy(device)


@fails("destroy", "processes run on")
class DestroysOnlyFiles(Toy):
    async def destroy(self, device):
        shutil.rmtree(self.root / device.id, ignore_errors=True)


@fails("destroy", "destroy left devices/toy/dev_")
class LeavesALock(Toy):
    async def start(self, device):
        (self.root / f"{device.id}.lock").touch()
        return await super().start(device)


class Saves(Exposes):
    async def offer(self):
        return replace(await super().offer(), abilities=("baselines", "portable-baselines"))

    async def save(self, device, path):
        shutil.copy(self.disk(device), path)

    async def restore(self, device, path):
        shutil.copy(path, self.disk(device))
        return await self.start(device)


@fails("baseline", "lacks the saved state")
class SavesAnEmptyFile(Saves):
    async def save(self, device, path):
        path.touch()


@fails("baseline", "not one file")
class SavesAFolderAsPortable(Saves):
    async def save(self, device, path):
        path.mkdir()


@fails("baseline", "changed the baseline")
class LinksToTheBaseline(Saves):
    async def restore(self, device, path):
        self.disk(device).unlink()
        self.disk(device).symlink_to(path)
        return await self.start(device)


@fails("baseline", "last holder's state")
class RestoresOverTheLastHolder(Saves):
    async def restore(self, device, path):
        self.disk(device).write_text(self.disk(device).read_text() + path.read_text())
        return await self.start(device)


@fails("baseline", "check says stopped right after restore")
class RestoresOnlyRunningDevices(Saves):
    async def restore(self, device, path):
        shutil.copy(path, self.disk(device))
        return device


@fails("baseline", "there after reset")
class ResetsToTheBaseline(Saves):
    clean = ""

    async def restore(self, device, path):
        self.clean = path.read_text()
        return await super().restore(device, path)

    async def reset(self, device):
        self.disk(device).write_text(self.clean)
        return await self.start(device)


@fails("baseline-copies", "new device lacks")
class RestoresOnlyWhereItSaved(Saves):
    async def save(self, device, path):
        self.saved_on = device.id
        await super().save(device, path)

    async def restore(self, device, path):
        return await (
            super().restore(device, path) if device.id == self.saved_on else self.reset(device)
        )


@fails("baseline-copies", "reaches another")
class CopiesShareOneDisk(Saves):
    async def restore(self, device, path):
        shutil.copy(path, self.root / "copy")
        self.disk(device).unlink()
        self.disk(device).symlink_to(self.root / "copy")
        return await self.start(device)


@fails("clean-up", "was left: sleep 601")
class StartsAProcessOffTheRecord(Toy):
    strays = []

    async def screenshot(self, device):
        self.strays.append(subprocess.Popen(["sleep", "601"], cwd=self.root))  # noqa: ASYNC220
        return PNG


@pytest.mark.parametrize(("driver", "check", "words"), BROKEN)
async def test_a_fault_fails_its_check(driver, check, words):
    report = await check_driver(driver, probe=DiskProbe())
    failed = {result.check: result.detail for result in report.results if result.status == "failed"}
    assert (report.ok, next(iter(failed), None)) == (False, check), report
    assert words in failed[check]


async def test_the_sound_driver_passes_every_check_and_each_has_a_fault_above():
    report = await check_driver(Saves, probe=DiskProbe())
    assert {result.status for result in report.results} == {"passed"}, report
    assert {result.check for result in report.results} == {check for _, check, _ in BROKEN}


async def test_without_a_probe_a_dirty_reset_is_not_run_rather_than_passed():
    report = await check_driver(OnlyRestarts)
    not_run = [result.check for result in report.results if result.status == "not run"]
    assert not_run == ["keeps-state", "isolation", "reset"]


async def test_a_probe_that_sees_nothing_does_not_pass_the_reset():
    class Blind(DiskProbe):
        async def read(self, device):
            return ""

    report = await check_driver(OnlyRestarts, probe=Blind())
    assert {result.check: result.status for result in report.results}["reset"] == "failed"


async def test_a_step_that_hangs_fails_and_stops_the_checks_that_need_it():
    class Hangs(Toy):
        async def create(self, device):
            await asyncio.Event().wait()

    results = (await check_driver(Hangs, timeout_s=0.5)).results
    assert [result.status for result in results[2:4]] == ["failed", "not run"]
    assert "did not finish" in results[2].detail


async def test_a_driver_of_phones_is_refused():
    class Enrols(Toy):
        async def enrol(self, device_id, name):
            pass

    class OffersPhones(Toy):
        async def offer(self):
            return replace(await super().offer(), kinds=(Kind(replace(SPEC, physical=True)),))

    for driver in (Enrols, OffersPhones):
        with pytest.raises(SimleaseError, match="phones"):
            await check_driver(driver)
