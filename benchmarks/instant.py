"""A driver whose steps take no time, so that what is measured is the daemon."""

import asyncio
from pathlib import Path

from simlease.contract.driver import Handle, Health, Kind, Offer
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Spec

PLATFORM = "board"


class InstantDriver:
    platform = PLATFORM

    def __init__(self, count, boot_seconds=0):
        self._boot_seconds = boot_seconds
        spec = Spec(PLATFORM, PLATFORM, "1", False)
        fixed = tuple(Handle(id=f"b{n}", name=f"b{n}", spec=spec) for n in range(count))
        self._offer = Offer(kinds=(Kind(spec),), fixed=fixed, max_running=count, max_devices=count)

    async def offer(self):
        return self._offer

    async def check(self, device):
        return Health("running")

    async def start(self, device):
        if self._boot_seconds:
            await asyncio.sleep(self._boot_seconds)
        return device

    async def reset(self, device):
        return device

    create = destroy = stop = reset

    def command(self, *_, **__):
        raise NotImplementedError

    async def screenshot(self, device):
        raise SimleaseError("CAPABILITY_MISSING", "An instant device has no screen.")

    async def inventory(self):
        return []

    diagnose = close = inventory


def plug_in(table, host):
    return InstantDriver(table["devices"], table.get("bootSeconds", 0))


def install(lab, devices, more=""):
    """Has the lab's daemon lend that many, found through an entry point like any plug-in."""
    package = lab.root / "site" / "instant-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: instant\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        f"[simlease.drivers]\n{PLATFORM} = benchmarks.instant:plug_in\n"
    )
    lab.env["PYTHONPATH"] = f"{package.parent}:{Path(__file__).resolve().parents[1]}"
    lab.configure(f"[drivers.{PLATFORM}]\ndevices = {devices}\n{more}")
