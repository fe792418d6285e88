"""Makes, sends, receives and drops the copies of baselines that this worker has."""

import asyncio
import contextlib
import copy
from collections.abc import Iterator
from pathlib import Path

from simlease.contract import messages as m
from simlease.contract.driver import BaselineDriver, ImportingDriver, Offer
from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import BaselineCopy, CaptureBaseline, ConvertBaseline, size_limit
from simlease.contract.records import Caller, Spec
from simlease.core.matching import build_of, no_baselines
from simlease.core.state import DriverKey
from simlease.worker.baseline_files import check_size, receive, sha256_of, size_of
from simlease.worker.driver_results import as_failure
from simlease.worker.pool.state import StoredCopy
from simlease.worker.runtime import WorkerRuntime


class BaselineCopies:
    """Those of one gateway, or with no prefix, the worker's own. None can reach another's."""

    def __init__(self, runtime: WorkerRuntime, owner_prefix: str = "") -> None:
        self._runtime = runtime
        self._pool = runtime.pool
        self._files = runtime.baseline_files
        self._prefix = owner_prefix

    async def capture_baseline(self, caller: Caller, params: CaptureBaseline) -> BaselineCopy:
        runtime = self._runtime
        async with runtime.engine.transaction():
            device = self._pool.devices[runtime.lease(caller, params.id, change=True).device_id]
        if (known := runtime.drivers.offer_of(device)) and known.builds:
            await runtime.drivers.refresh([device.driver])
        driver, offer = runtime.drivers.of(device), runtime.drivers.offer_of(device)
        if not (offer and "baselines" in offer.abilities and isinstance(driver, BaselineDriver)):
            raise no_baselines(device.driver.platform)
        if not device.at_rest:
            raise SimleaseError("DEVICE_BUSY", f"{device.name} is restarting.", hint="Try again.")
        handle = copy.deepcopy(device.handle)
        with _as_failed_save():
            async with self._files.draft() as path:
                await runtime.steps.between_steps(device, lambda: driver.save(handle, path))
                return await self._keep_new(path, params, device.kind.spec, offer)

    async def convert_baseline(
        self, caller: Caller, params: ConvertBaseline, body: m.Blob
    ) -> BaselineCopy:
        key = DriverKey(params.platform, physical=False)
        driver = self._runtime.drivers.get(key)
        await self._runtime.drivers.refresh([key])
        if (offer := self._pool.offer(key)) is None:
            raise self._runtime.drivers.refusal(key)
        if not (offer.kinds and isinstance(driver, ImportingDriver)):
            message = f"A baseline for {params.platform} cannot be made from a file."
            raise SimleaseError("CAPABILITY_MISSING", message, hint="Save one from a lease.")
        with _as_failed_save():
            async with self._files.draft() as source, self._files.draft() as path:
                await receive(body, source, params.max_bytes)
                await driver.import_baseline(source, path)
                return await self._keep_new(path, params, offer.kinds[0].spec, offer)

    async def read_baseline(self, caller: Caller, params: m.ById) -> m.Blob:
        async with self._runtime.engine.transaction():
            found = self._own(params.id)
            if found is None or found.sha256 is None:
                raise SimleaseError("UNKNOWN_BASELINE", "This worker has no such copy to send.")
        return m.Blob(self._files.read(found.id), found.size_bytes)

    async def write_baseline(self, caller: Caller, params: BaselineCopy, body: m.Blob) -> None:
        with _as_failed_save():
            async with self._files.draft() as path:
                await receive(body, path, params.size_bytes)
                if await asyncio.to_thread(sha256_of, path) != params.sha256:
                    raise SimleaseError("TOOL_FAILED", "The copy does not match its checksum.")
                if self._own(params.id) is None:
                    await self._keep(path, params)

    async def drop_baseline(self, caller: Caller, params: m.ById) -> None:
        async with self._runtime.engine.transaction() as now:
            if self._own(params.id):
                self._pool.drop_copy(params.id, now)
                self._runtime.drivers.revision += 1

    def _own(self, baseline_id: str) -> BaselineCopy | None:
        found = self._pool.copies.get(baseline_id)
        return found.copy if found and found.owner_prefix == self._prefix else None

    async def _keep_new(
        self, path: Path, params: CaptureBaseline | ConvertBaseline, spec: Spec, offer: Offer
    ) -> BaselineCopy:
        size = await asyncio.to_thread(size_of, path)
        check_size(size, *size_limit(params, spec))
        portable = "portable-baselines" in offer.abilities
        sha256 = await asyncio.to_thread(sha256_of, path) if portable else None
        new = BaselineCopy(
            id=params.baseline_id,
            spec=spec,
            size_bytes=size,
            sha256=sha256,
            build=build_of(spec, offer),
        )
        await self._keep(path, new)
        return new

    async def _keep(self, path: Path, new: BaselineCopy) -> None:
        if new.id in self._pool.copies:
            raise SimleaseError("BAD_REQUEST", f"The id {new.id} belongs to another baseline.")
        await self._files.keep(path, new.id)
        async with self._runtime.engine.transaction():
            self._pool.add_copy(StoredCopy(new, self._prefix))
            self._runtime.drivers.revision += 1  # This sends the gateway the list of copies.


@contextlib.contextmanager
def _as_failed_save() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failure = as_failure(error, "writing the baseline")
        if failure.code != "TOOL_FAILED":
            raise failure from None
        raise SimleaseError("BASELINE_SAVE_FAILED", failure.message, hint=failure.hint) from None
