"""Names the file that takes most of the home's disk, and the device or lease that it belongs to."""

import asyncio
from pathlib import Path
from typing import NamedTuple

from simlease.contract.errors import SimleaseError
from simlease.system import disk
from simlease.worker.pool.pool import Pool


class DiskUse(NamedTuple):
    sentence: str
    device_id: str | None = None
    lease_id: str | None = None


async def largest_use(home: Path, pool: Pool) -> DiskUse | None:
    largest = await asyncio.to_thread(disk.largest_file, home)
    if largest is None:
        return None
    found = f"The largest file in the home is {largest}"
    top, *below = Path(largest.path).relative_to(home).parts
    if top in ("leases", "hosted"):
        for lease in pool.leases.values():
            if below[:1] == [str(lease.fence)]:
                return DiskUse(f"{found}, of lease {lease.id}.", lease.device_id, lease.id)
    elif top == "devices":
        for part in below:
            if device := pool.devices.get(Path(part).stem):
                held = f", which lease {device.lease_id} holds" if device.lease_id else ""
                name = device.name
                return DiskUse(f"{found}, of device {name}{held}.", device.id, device.lease_id)
    return DiskUse(f"{found}.")


async def with_full_disk_named(failure: SimleaseError, home: Path, pool: Pool) -> SimleaseError:
    """Add the likely cause to a step's failure: a tool seldom says that it ran out of space."""
    if disk.is_full(home) and (use := await largest_use(home, pool)):
        message = f"{failure.message} The disk is full. {use.sentence}"
        return SimleaseError(failure.code, message, hint=failure.hint, **failure.details)
    return failure
