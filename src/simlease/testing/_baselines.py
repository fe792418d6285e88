"""The checks of a `BaselineDriver`."""

import hashlib
import tempfile
from pathlib import Path

from simlease.contract.driver import BaselineDriver, Handle
from simlease.testing._bench import Bench
from simlease.testing._report import NotRun, require


async def baseline(bench: Bench) -> str:
    path, mark = await _save(bench)
    saved = _fingerprint(path)
    # A save may leave the device stopped, so the second restore is the one of a running device.
    device, later = await bench.step("stop", bench.first), None
    for kind in ("stopped", "running"):
        device = await bench.step("restore", device, path)
        require(await bench.has(device, mark), f"A {kind} device lacks the saved state.")
        is_left = later and await bench.has(device, later)
        require(not is_left, "The last holder's state is there after restore.")
        later = await bench.plant(device)
        await bench.end_lease()
        require(_fingerprint(path) == saved, "The device has changed the baseline.")
    device = await bench.step("reset", await bench.step("restore", device, path))
    require(not await bench.has(device, mark), "The baseline's state is there after reset.")
    require(_fingerprint(path) == saved, "A reset has changed the baseline.")
    return "A stopped or running device gets the saved state, and a reset leaves none of it."


async def baseline_copies(bench: Bench) -> str:
    if bench.offer.max_running < 2:
        raise NotRun("It runs only one device at a time.")
    # The worker restores only to devices of the kind that was saved.
    alike = [d for d in bench.offer.fixed or () if d.spec == bench.first.spec]
    if bench.is_fixed and len(alike) < 2:
        raise NotRun("There is no second device of the same model.")
    path, mark = await _save(bench)
    first = await bench.step("restore", bench.first, path)
    second = await _second_device(bench, alike)
    try:
        second = await bench.step("restore", second, path)
        require(await bench.has(second, mark), "A new device lacks the saved state.")
        later = await bench.plant(second)
        require(not await bench.has(first, later), "What one copy does reaches another.")
        require(await bench.has(first, mark), "One copy lost its state when another was made.")
    finally:
        await bench.retire(await bench.step("reset", second))
        await bench.step("reset", first)
    return "A new device gets the saved state, and two copies share nothing."


async def _save(bench: Bench) -> tuple[Path, str]:
    driver = bench.driver
    assert isinstance(driver, BaselineDriver)
    if "baselines" not in bench.offer.abilities:
        raise NotRun("As it is configured, it has no baselines.")
    mark = await bench.plant(device := await bench.running())
    path = Path(tempfile.mkdtemp(prefix="baseline-", dir=bench.root), "state")
    await driver.save(device, path)
    require(path.exists(), "save wrote nothing.")
    is_portable = "portable-baselines" in bench.offer.abilities
    require(path.is_file() or not is_portable, "Its baseline is portable, but not one file.")
    return path, mark


async def _second_device(bench: Bench, fixed: list[Handle]) -> Handle:
    if not bench.is_fixed:
        return await bench.step("create", bench.another())
    # An earlier check may have used it and put it away.
    used = (bench.devices[d.id] for d in fixed if d.id in bench.devices and d.id != bench.first.id)
    device = next(used, None) or bench.another()
    bench.destroyed.discard(device.id)
    return device


def _fingerprint(path: Path) -> dict[Path, bytes]:
    digests = {}
    for each in filter(Path.is_file, (path, *path.rglob("*"))):
        with each.open("rb") as file:
            digests[each] = hashlib.file_digest(file, "sha256").digest()
    return digests
