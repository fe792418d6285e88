"""The protocol of contract/driver.py as checks. Each returns a sentence that says what held."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from simlease.contract.driver import BaselineDriver, ExposingDriver, Handle, Offer
from simlease.contract.errors import SimleaseError
from simlease.testing._baselines import baseline, baseline_copies
from simlease.testing._bench import Abort, Bench
from simlease.testing._exposing import expose
from simlease.testing._report import NotRun, require

_PNG_START, _PNG_END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"
_READS_A_PATH = {"adb": ("push", "{}", "/data/local/tmp/app.apk"), "simctl": ("install", "{}")}
_CANCEL_AT = (0.25, 0.75)
"""Fractions of the time that a whole create takes."""


async def offer(bench: Bench) -> str:
    made = msgspec.json.decode(msgspec.json.encode(await bench.driver.offer()), type=Offer)
    specs, platform = [kind.spec for kind in made.kinds], bench.driver.platform
    require(specs, f"It offers nothing. {made.install_hint or ''}".strip())
    require(len(set(specs)) == len(specs), "It offers a spec twice.")
    require(all(s.platform == platform for s in specs), f"A spec's platform is not {platform}.")
    require(all(spec.model for spec in specs), "A spec has no model.")
    require(0 < made.max_running <= made.max_devices, "max_running is not from 1 to max_devices.")
    costs = (made.memory_bytes, made.create_ms, made.start_ms, made.reset_ms)
    require(min(costs) >= 0, "A cost is negative.")
    classes = [None, *(kind.device_class for kind in made.kinds)]
    require(made.default_class in classes, f"No kind has its default class, {made.default_class}.")
    if made.fixed is not None:
        ids = [device.id for device in made.fixed]
        require(ids and len(set(ids)) == len(ids), "Its fixed devices need one id each.")
        require(all(d.spec in specs for d in made.fixed), "A fixed device is of no offered kind.")
        again = [device.id for device in (await bench.driver.offer()).fixed or ()]
        require(again == ids, "Its fixed devices have other ids when it is asked again.")
    bench.accept(made)
    spec = bench.kind.spec
    return f"Of {len(specs)} on offer, using {spec.model} {spec.os_version}".strip() + "."


async def diagnose(bench: Bench) -> str:
    errors = [f.message for f in await bench.driver.diagnose() if f.severity == "error"]
    require(not errors, " ".join(errors))
    return "It finds no error in its tools."


async def create(bench: Bench) -> str:
    device = bench.another()
    _require_created(bench)
    return f"Made {(await bench.step('create', device)).name}."


async def start(bench: Bench) -> str:
    return f"{(await bench.running()).name} is running as soon as start returns."


async def screenshot(bench: Bench) -> str:
    device = await bench.running()
    try:
        image = await bench.driver.screenshot(device)
    except SimleaseError as error:
        if error.code == "CAPABILITY_MISSING":
            raise NotRun(error.message) from None
        raise
    require(image.startswith(_PNG_START) and image.endswith(_PNG_END), "It is not one whole PNG.")
    return f"A PNG of {len(image)} bytes."


async def unknown_tool(bench: Bench) -> str:
    device = await bench.running()
    for tool in {"no-such-tool", "/bin/sh", "sh"} - set(bench.offer.tools):
        code = _error_code(bench, device, tool, ["--version"], None) or "a command"
        require(code == "UNKNOWN_PASSTHROUGH_TOOL", f"The tool {tool!r} gets {code}.")
    return "A tool that it does not offer is refused."


async def host_paths(bench: Bench) -> str:
    """The commands are only built. None is run."""
    device, folder = await bench.running(), bench.folder
    outside = bench.root / "outside.apk"
    outside.touch()
    (folder / "inside.apk").touch()
    (folder / "link.apk").symlink_to(outside)

    def answer(tool: str, path: str) -> str | None:
        args = [word.format(path) for word in _READS_A_PATH.get(tool, ("{}",))]
        return _error_code(bench, device, tool, args, folder)

    # A tool that refuses every path proves nothing, so it is left out.
    tools = [tool for tool in bench.offer.tools if answer(tool, "inside.apk") is None]
    if not tools:
        raise NotRun("It has no tool that is known to take a path.")
    for tool in tools:
        for path in (str(outside), "../outside.apk", "link.apk"):
            code = answer(tool, path) or "a command"
            require(code == "PASSTHROUGH_REFUSED", f"{tool} with {path}, outside, gets {code}.")
    return f"Paths out of the lease's folder are refused for {', '.join(tools)}."


async def stop(bench: Bench) -> str:
    device = await bench.running()
    had_processes = await bench.has_processes(device)
    device = await bench.step("stop", device)
    require(not await bench.has_processes(device), "Its processes run on after stop.")
    health = await bench.driver.check(device)
    state, reason = health.state, health.reason
    if state == "running" and not had_processes:
        raise NotRun("The device has no processes and counts as running even when stopped.")
    require(state == "stopped", f"check says {state} after stop. {reason}".strip())
    await bench.step("start", device)
    return "The device stops, check says so, and it starts again."


async def keeps_state(bench: Bench) -> str:
    mark = await bench.plant(device := await bench.running())
    device = await bench.step("start", await bench.step("stop", device))
    require(await bench.has(device, mark), "The holder's state is gone after stop and start.")
    return "The holder's state survives stop and start."


async def adopt(bench: Bench) -> str:
    before = await bench.running()
    mark = await bench.plant(before) if bench.probe else None
    await bench.restart_driver()
    await bench.require_running(before, "to a new instance of the driver")
    if mark:
        require(await bench.has(before, mark), "The holder's state is gone with the old driver.")
    after = await bench.step("start", before)
    require(_access(after) == _access(before), "Its name, address or variables have changed.")
    return "A new instance of the driver takes over the running device."


async def isolation(bench: Bench) -> str:
    if bench.offer.max_running < 2:
        raise NotRun("It runs only one device at a time.")
    mark = await bench.plant(first := await bench.running())
    second = bench.another()
    if not bench.is_fixed:
        second = await bench.step("create", second)
    second = await bench.step("start", second)
    require(second.name != first.name, f"Both devices are named {first.name}.")
    require(not await bench.has(second, mark), "The second device has the first one's state.")
    other = await bench.plant(second)
    require(not await bench.has(first, other), "The first device has the second one's state.")
    await bench.retire(await bench.step("reset", second))
    await bench.require_running(first, "after another device was reset and put away")
    require(await bench.has(first, mark), "Its state went with another device's.")
    return "Two devices share no state, and one's reset leaves the other alone."


async def reset(bench: Bench) -> str:
    device = await bench.running()
    if bench.probe is None:
        await bench.step("reset", device)
        raise NotRun("It runs after a reset, but there is no probe to show that it is clean.")
    # The second round catches a driver that saves its clean state after the first use.
    for _ in range(2):
        mark = await bench.plant(device)
        await bench.end_lease()
        device = await bench.step("reset", device)
        require(not await bench.has(device, mark), "The holder's state is there after reset.")
    device = await bench.step("start", await bench.step("stop", device))
    require(not await bench.has(device, mark), "The holder's state came back after a restart.")
    return "The holder's state is gone after reset, and stays gone."


async def inventory(bench: Bench) -> str:
    listed = {device.id: device for device in await bench.driver.inventory()}
    if bench.is_fixed:
        fixed = {device.id for device in bench.offer.fixed or ()}
        require(not fixed & listed.keys(), "It lists a fixed device, which it did not create.")
        return "It leaves the fixed devices out."
    require(bench.first.id in listed, "It leaves out a device that it created.")
    require(not bench.destroyed & listed.keys(), "It lists a device that was destroyed.")
    return "It lists the device that it created."


async def repeat(bench: Bench) -> str:
    """Runs each step twice, as a worker does if it crashed before storing the result."""
    device = await bench.running()
    for step in ("reset", "stop", "start"):
        await bench.step(step, device)
        device = await bench.step(step, device)
    await bench.step("stop", device)  # Makes room.
    if not bench.is_fixed:
        new = bench.another()
        await bench.step("create", new)
        made = await bench.step("create", new)
        listed = [device.id for device in await bench.driver.inventory()]
        require(listed.count(made.id) < 2, "A repeated create makes a second device.")
        await bench.retire(made)
        await bench.retire(made)
    return "Each step copes with having been done already."


async def cancel_create(bench: Bench) -> str:
    _require_created(bench)
    await bench.retire(bench.another())
    cut = 0
    for part in (None, *_CANCEL_AT):
        new = bench.another()
        creating = asyncio.create_task(bench.step("create", new))
        try:
            await asyncio.wait([creating], timeout=part and part * bench.quickest_create_s)
        finally:
            cut += creating.cancel()
            await asyncio.wait([creating])
        if not creating.cancelled():
            creating.result()
        await bench.driver.destroy(new)
        await _require_gone(bench, bench.devices[new.id])
        bench.destroyed.add(new.id)
    return f"Destroyed by id alone after {len(_CANCEL_AT) + 1} creates, {cut} of them cut short."


async def destroy(bench: Bench) -> str:
    _require_created(bench)
    await bench.driver.destroy(device := await bench.running())
    await _require_gone(bench, device)
    bench.destroyed.add(device.id)
    return "A running device goes with its processes and files."


class Check(NamedTuple):
    run: Callable[[Bench], Awaitable[str]]
    is_needed: bool = False
    """No later check can run if it fails."""
    only_for: type = object
    """The protocol of an optional ability. Other drivers get no result for the check."""
    title: str = ""
    """Its name, if that is not its function's."""

    @property
    def name(self) -> str:
        return self.title or self.run.__name__.replace("_", "-")


CHECKS = (
    Check(offer, is_needed=True),
    Check(diagnose),
    Check(create, is_needed=True),
    Check(start, is_needed=True),
    *map(Check, (screenshot, unknown_tool, host_paths, stop, keeps_state, adopt, isolation)),
    Check(expose, only_for=ExposingDriver),
    Check(reset),
    Check(baseline, only_for=BaselineDriver),
    Check(baseline_copies, only_for=BaselineDriver),
    *map(Check, (inventory, repeat, cancel_create, destroy)),
)


def _require_created(bench: Bench) -> None:
    if bench.is_fixed:
        raise NotRun("Its devices are fixed.")


async def _require_gone(bench: Bench, device: Handle) -> None:
    require(not await bench.has_processes(device), "Its processes run on after destroy.")
    listed = [found.id for found in await bench.driver.inventory()]
    require(device.id not in listed, "inventory still lists it after destroy.")
    left = bench.files_of(device)
    require(not left, f"destroy left {', '.join(left[:3])}.")


def _access(device: Handle) -> object:
    return device.name, device.address, device.environment


def _error_code(
    bench: Bench, device: Handle, tool: str, args: Sequence[str], folder: Path | None
) -> str | None:
    try:
        bench.driver.command(device, tool, args, confine_to=folder)
    except Abort:
        raise
    except SimleaseError as error:
        return error.code
    return None
