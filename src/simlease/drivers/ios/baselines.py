"""A baseline is a folder with a copy of a simulator's data, and a record of where it came from.

It is no simulator, so CoreSimulator keeps nothing about it, and deleting the folder removes all.
"""

import asyncio
from pathlib import Path

import msgspec

from simlease.contract.errors import SimleaseError
from simlease.drivers.copying import copy_tree
from simlease.drivers.ios.catalog import Pairing
from simlease.drivers.ios.device_set import DeviceSet
from simlease.drivers.ios.repair import Index, prepare_source
from simlease.drivers.running import failing_as
from simlease.system.ledger import Scope

_RECORD = "simulator.v1.json"


class _Record(msgspec.Struct, frozen=True):
    model_id: str
    runtime_id: str
    builds: tuple[str, ...]
    index: Index


class Baselines:
    def __init__(self, scope: Scope, timeout_ms: int) -> None:
        self._scope = scope
        self._timeout_ms = timeout_ms

    async def save(self, simulator: Path, pairing: Pairing, path: Path) -> None:
        """`simulator` is the folder of one that is shut down."""
        with failing_as("Writing the baseline"):
            path.mkdir(mode=0o700)
            await copy_tree(simulator / "data", path / "data", self._scope, self._timeout_ms)
            index = await asyncio.to_thread(prepare_source, path / "data", [simulator])
            # They lead out of the baseline, and each copy gets its own from the index.
            for link in index.links:
                (path / "data" / link).unlink()
            record = _Record(pairing.model_id, pairing.runtime_id, pairing.builds, index)
            (path / _RECORD).write_bytes(msgspec.json.encode(record))

    def read(self, path: Path, pairing: Pairing, target: DeviceSet) -> Index:
        """Raises BASELINE_STALE unless a simulator of `pairing` in `target` can start from it."""
        try:
            record = msgspec.json.decode((path / _RECORD).read_bytes(), type=_Record)
        except (OSError, msgspec.DecodeError) as error:
            raise _stale(f"is damaged, or was saved by a later simlease: {error}") from None
        spec = pairing.kind.spec
        if (record.model_id, record.runtime_id) != (pairing.model_id, pairing.runtime_id):
            raise _stale(f"was not saved on {spec.model} with OS {spec.os_version}")
        if record.builds != pairing.builds:
            then, now = ", ".join(record.builds), ", ".join(pairing.builds)
            raise _stale(f"was saved on build {then} of OS {spec.os_version}, which is now {now}")
        for origin in record.index.origins:
            if (saved_in := Path(origin).parent) != target.folder:
                raise _stale(f"was saved in the device set {saved_in}, not in {target.folder}")
        return record.index

    async def restore(self, path: Path, index: Index, udid: str, target: DeviceSet) -> None:
        """`udid` is a new simulator that has not booted."""
        with failing_as("Restoring the baseline"):
            data = target.folder / udid / "data"
            await copy_tree(path / "data", data, self._scope, self._timeout_ms)
        await target.repair(udid, index)


def _stale(why: str) -> SimleaseError:
    return SimleaseError("BASELINE_STALE", f"The baseline {why}.", hint="Save it again.")
