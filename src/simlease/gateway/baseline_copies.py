"""Has workers make the copies of this gateway's baselines, and passes them from one to another."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import BaselineCopy, CaptureBaseline, ConvertBaseline, size_limit
from simlease.contract.journal import Journal
from simlease.contract.records import Caller
from simlease.core.state import DriverKey
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.workers import KnownWorker
from simlease.gateway.routing import route
from simlease.runtime.engine import Engine
from simlease.uplink.calls import Remote


class BaselineCopies:
    def __init__(
        self,
        fleet: Fleet,
        engine: Engine[Any],
        journal: Journal,
        remote: Callable[[KnownWorker], Remote],
    ) -> None:
        self._fleet = fleet
        self._engine = engine
        self._journal = journal
        self._remote = remote
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def capture_baseline(self, caller: Caller, params: CaptureBaseline) -> BaselineCopy:
        async with self._engine.transaction() as now:
            remote = self._remote(
                route(self._fleet, self._journal, caller, params.id, now, change=True)
            )
        return _checked(await remote.ask("capture_baseline", caller, params, BaselineCopy), params)

    async def convert_baseline(
        self, caller: Caller, params: ConvertBaseline, body: m.Blob
    ) -> BaselineCopy:
        key = DriverKey(params.platform, physical=False)
        async with self._engine.transaction():
            self._fleet.views.catalog(params.platform)  # Raises if no worker lends the platform.
            lending = [worker for worker in self._fleet.workers.values() if key in worker.offers]
            able = [each for each in lending if "portable-baselines" in each.offers[key].abilities]
            if not able:
                message = f"No worker can make a baseline for {params.platform} from a file."
                raise SimleaseError("CAPABILITY_MISSING", message, hint="Save one from a lease.")
            remote = self._remote(min(able, key=lambda w: (not w.reachable, w.stored.drained)))
        made = await remote.ask("convert_baseline", caller, params, BaselineCopy, body)
        return _checked(made, params)

    async def copy_to(self, worker: KnownWorker, caller: Caller, copy: BaselineCopy) -> None:
        """From any worker that has it. Those who need the same copy wait for the first."""
        async with self._locks.setdefault((worker.id, copy.id), asyncio.Lock()):
            failure = SimleaseError("NO_CAPACITY", "No worker that has the baseline is connected.")
            for source in self._fleet.views.having(copy.id):
                if copy.id in worker.baselines:
                    return
                try:
                    await self._pass_on(source, worker, caller, copy)
                except SimleaseError as error:
                    # A source that has gone away, or has dropped it, is no fault of the request.
                    if error.code not in ("WORKER_UNREACHABLE", "UNKNOWN_BASELINE"):
                        names = f"from {source.stored.label} to {worker.stored.label}"
                        message = f"The baseline could not be copied {names}. {error.message}"
                        failure = SimleaseError("PROVISION_FAILED", message, hint=error.hint)
                else:
                    return
            raise failure

    async def _pass_on(
        self, source: KnownWorker, target: KnownWorker, caller: Caller, copy: BaselineCopy
    ) -> None:
        blob = await self._remote(source).blob("read_baseline", caller, m.ById(copy.id))
        async with contextlib.aclosing(blob.chunks):
            await self._remote(target).ask("write_baseline", caller, copy, type(None), blob)


def _checked(copy: BaselineCopy, params: CaptureBaseline | ConvertBaseline) -> BaselineCopy:
    if copy.id != params.baseline_id or copy.size_bytes > size_limit(params, copy.spec)[0]:
        raise SimleaseError("BASELINE_SAVE_FAILED", "The worker answered for another baseline.")
    return copy
