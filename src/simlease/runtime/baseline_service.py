"""The operations on baselines, which are the same on a worker and on a gateway."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Protocol

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import BaselineCopy, CaptureBaseline, ConvertBaseline
from simlease.contract.policy import BaselinePolicy
from simlease.contract.records import Baseline, Caller
from simlease.core.scheduler import Scheduler
from simlease.runtime.engine import Engine
from simlease.system.ids import new_id


class CopyMaker(Protocol):
    """Has a worker write the files of a new version."""

    async def capture_baseline(self, caller: Caller, params: CaptureBaseline) -> BaselineCopy: ...

    async def convert_baseline(
        self, caller: Caller, params: ConvertBaseline, body: m.Blob
    ) -> BaselineCopy: ...


class BaselineService:
    def __init__(
        self,
        engine: Engine[Any],
        scheduler: Scheduler[Any, Any],
        maker: CopyMaker,
        release: Callable[[Caller, m.ById], Awaitable[object]],
    ) -> None:
        self.policy = BaselinePolicy()
        self._engine = engine
        self._baselines = scheduler.baselines
        self._maker = maker
        self._release = release

    async def list_baselines(self, caller: Caller, params: m.Params) -> m.Baselines:
        async with self._engine.transaction():
            return m.Baselines(self._baselines.listing(caller))

    async def save_baseline(self, caller: Caller, params: m.SaveBaseline) -> m.OneBaseline:
        """The lease ends last, so that after any failure it can be saved again."""
        async with self._saving(caller, params) as baseline_id:
            limits = self.policy.max_bytes, self.policy.max_device_bytes
            capture = CaptureBaseline(params.lease_id, baseline_id, *limits)
            saved = await self._add(
                caller, params, await self._maker.capture_baseline(caller, capture)
            )
        with contextlib.suppress(SimleaseError):  # It has ended, or else it will at its TTL.
            await self._release(caller, m.ById(params.lease_id))
        return m.OneBaseline(saved, params.lease_id)

    async def import_baseline(
        self, caller: Caller, params: m.ImportBaseline, body: m.Blob
    ) -> m.OneBaseline:
        async with self._saving(caller, params) as baseline_id:
            platform = params.platform.strip().lower()
            convert = ConvertBaseline(platform, baseline_id, self.policy.max_bytes)
            copy = await self._maker.convert_baseline(caller, convert, body)
            return m.OneBaseline(await self._add(caller, params, copy))

    async def share_baseline(self, caller: Caller, params: m.ShareBaseline) -> m.OneBaseline:
        async with self._engine.transaction() as now:
            changed = self._baselines.share(caller, params.name, params.shared, now)
            return m.OneBaseline(changed)

    async def remove_baseline(self, caller: Caller, params: m.ByBaseline) -> m.RemovedBaseline:
        async with self._engine.transaction() as now:
            removed = self._baselines.remove(caller, params.name, now)
            return m.RemovedBaseline(removed.name, [removed.version], [])

    @contextlib.asynccontextmanager
    async def _saving(self, caller: Caller, new: m.NewBaseline) -> AsyncIterator[str]:
        """Yields the new version's id. If it is not added meanwhile, its files are deleted."""
        baseline_id = new_id("bsl")
        try:
            async with self._engine.transaction():
                self._baselines.check_room(caller, new.name, self.policy.max_per_team)
                self._baselines.begin_saving(baseline_id)
            yield baseline_id
        finally:
            with self._engine.deferred() as now:
                self._baselines.end_saving(baseline_id, now)

    async def _add(self, caller: Caller, new: m.NewBaseline, copy: BaselineCopy) -> Baseline:
        async with self._engine.transaction() as now:
            self._baselines.check_room(caller, new.name, self.policy.max_per_team)
            return self._baselines.save(caller, new, copy, now)
