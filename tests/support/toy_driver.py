"""A small correct driver for tests to break: a device is a folder and a sleeping process."""

import asyncio
import shutil
from pathlib import Path

from msgspec.structs import replace

from simlease.drivers import (
    Command,
    Handle,
    Health,
    Kind,
    Offer,
    SimleaseError,
    Spec,
    confine_arguments,
)

SPEC = Spec("toy", "Toy", "1", False)
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\0IEND\xaeB`\x82"


class Toy:
    platform = "toy"

    def __init__(self, host):
        self.host = host
        self.root = host.folder("toy")

    def disk(self, device):
        return self.root / device.id / "disk"

    def scope(self, device):
        return self.host.ledger.scope(device.id)

    async def offer(self):
        return Offer(kinds=(Kind(SPEC),), max_running=2, max_devices=2, tools=("cat",))

    async def create(self, device):
        (self.root / device.id).mkdir(parents=True, exist_ok=True)
        await asyncio.sleep(0.05)  # Gives a test time to cancel.
        self.disk(device).touch()
        return replace(device, name=device.id)

    async def start(self, device):
        if not self.scope(device).spawned():
            await self.scope(device).spawn(["sleep", "600"], env={}, log=self.root / "log")
        return replace(device, address=str(self.disk(device)))

    async def reset(self, device):
        self.disk(device).write_text("")
        return await self.start(device)

    async def check(self, device):
        return Health("running" if self.scope(device).spawned() else "stopped")

    async def stop(self, device):
        await self.scope(device).end(grace_ms=0)
        return device

    async def destroy(self, device):
        await self.scope(device).end(grace_ms=0)
        shutil.rmtree(self.root / device.id, ignore_errors=True)

    async def screenshot(self, device):
        return PNG

    def command(self, device, tool, args, *, confine_to):
        if tool != "cat":
            raise SimleaseError("UNKNOWN_PASSTHROUGH_TOOL", "It has only cat.")
        confine_arguments(args, confine_to)
        return Command(["cat", *args], {})

    async def diagnose(self):
        return []

    async def inventory(self):
        return [Handle(id=path.name, spec=SPEC) for path in self.root.glob("*") if path.is_dir()]

    async def close(self):
        pass


class DiskProbe:
    async def plant(self, device, mark):
        Path(device.handle.address).write_text(mark)

    async def read(self, device):
        return await device.run("cat", device.handle.address)
