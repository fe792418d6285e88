"""The steps, in the order of a device's life. Most are checks of the conformance suite."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path

from simlease.contract.driver import BaselineDriver
from simlease.deep_check.ports import expose
from simlease.testing import _baselines, _checks
from simlease.testing._bench import Bench
from simlease.testing._checks import Check
from simlease.testing._report import NotRun, require

_NO_PROBE = "simlease does not know where such a device keeps state. Pass --plant and --read."
_MARK = re.compile(rb"mark[0-9a-f]{16}")
_SIMULATOR_LOGS = Path("~/Library/Logs/CoreSimulator")
_BLOCK_BYTES, _OVERLAP_BYTES = 4 << 20, 32


def steps(agent_device: Callable[[Bench], Awaitable[str]]) -> tuple[Check, ...]:
    return (
        Check(_checks.offer, is_needed=True, title="catalog"),
        Check(_checks.diagnose, title="tools"),
        Check(_checks.create, is_needed=True),
        Check(_checks.start, is_needed=True, title="boot"),
        Check(marker),
        Check(reset),
        Check(seed),
        Check(baseline),
        Check(_checks.screenshot),
        Check(agent_device, title="agent-device"),
        Check(expose),
        Check(delete),
    )


async def marker(bench: Bench) -> str:
    _require_probe(bench)
    await bench.plant(await bench.running())
    return "A holder wrote a marker and read it back."


async def reset(bench: Bench) -> str:
    if bench.probe is None:
        await bench.step("reset", await bench.running())
        raise NotRun(f"It runs after a reset, but may not be clean. {_NO_PROBE}")
    return await _checks.reset(bench)


async def seed(bench: Bench) -> str:
    """Looks at the seed as holders would meet it: through a device that is made from it."""
    if bench.is_fixed:
        raise NotRun("Its devices are fixed, so nothing is made from a seed.")
    _require_probe(bench)
    await bench.plant(used := await bench.running())
    await bench.end_lease()
    used = await bench.step("stop", used)  # A device may write to its disk only now.
    if bench.offer.max_devices < 2:
        await bench.retire(used)
    try:
        new = await bench.step("create", bench.replace_first())
        found = await bench.read(await bench.step("start", new))
    finally:
        await bench.retire(used)
    require(
        not any(mark in found for mark in bench.marks),
        "A new device has an earlier holder's marker, so holders write into its seed.",
    )
    return "A new device has no marker of any earlier holder."


async def baseline(bench: Bench) -> str:
    if not bench.implements(BaselineDriver) or "baselines" not in bench.offer.abilities:
        raise NotRun("As it is configured, it has no baselines.")
    _require_probe(bench)
    return await _baselines.baseline(bench)


async def delete(bench: Bench) -> str:
    if bench.is_fixed:
        raise NotRun("Its devices are fixed.")
    await _checks.destroy(bench)
    listed = [device.name or device.id for device in await bench.driver.inventory()]
    require(not listed, f"The driver still has {', '.join(listed)}.")
    if bench.driver.platform == "ios":
        logs = [_SIMULATOR_LOGS.expanduser() / d.name for d in bench.devices.values() if d.name]
        left = [str(path) for path in logs if path.exists()]
        require(not left, f"A deleted simulator's logs are still in {', '.join(left)}.")
    folder = bench.host.folder(bench.driver.platform)
    left = await asyncio.to_thread(_files_with, bench.marks, folder)
    require(not left, f"A holder's marker is still in {', '.join(left[:3])}.")
    also = " No file that remains, such as a seed's, has a marker." if bench.marks else ""
    return f"The device went with its processes and files.{also}"


def _require_probe(bench: Bench) -> None:
    if bench.probe is None:
        raise NotRun(_NO_PROBE)


def _files_with(marks: Collection[str], folder: Path) -> list[str]:
    wanted = {mark.encode() for mark in marks}
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return [
        str(path.relative_to(folder))
        for path in (paths if wanted else ())
        if not path.is_symlink() and path.is_file() and _has_any(path, wanted)
    ]


def _has_any(path: Path, marks: set[bytes]) -> bool:
    try:
        with path.open("rb") as file:
            end = b""
            while block := file.read(_BLOCK_BYTES):
                if marks.intersection(_MARK.findall(end + block)):
                    return True
                end = block[-_OVERLAP_BYTES:]
    except FileNotFoundError:  # The driver prunes its seeds in the background.
        return False
    except PermissionError:
        raise NotRun(f"The device is gone, but {path} cannot be searched for markers.") from None
    return False
