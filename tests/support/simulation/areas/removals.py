"""An operator who removes workers that are away. They come back, with their leases."""

import asyncio

from support.simulation.agents import Client
from support.simulation.areas.area import Area

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError


class _Remover(Client):
    async def visit(self):
        world = self.world
        worker = self.rng.choice([held.machine for held in self.checker.live()] or world.workers)
        if worker.process and self.rng.random() < 0.5:
            world.faults.inject(worker.process, "partition", self.rng.uniform(0.3, 1.5))
            await asyncio.sleep(self.rng.uniform(0, 0.4))
        if await self._remove(worker):
            await asyncio.sleep(self.rng.uniform(0, 0.5))
            await self._check_is_gone(worker)
            await self._list_until_back(worker)

    async def _remove(self, worker):
        async def operate(api):
            worker.removed_at.append(now := self.world.timeline.now)
            self._dials = worker.dials
            self._had_link = bool(worker.process and worker.process.sockets)
            try:
                answer = await api.service.remove_worker(self.caller, m.ById(worker.name))
            except SimleaseError as error:
                if error.code == "WORKER_CONNECTED":
                    worker.removed_at.remove(now)
                raise
            if not answer.removed:
                worker.removed_at.remove(now)
            return answer.removed

        if removed := await self.call("remove_worker", operate, lambda answer: None, tries=1):
            has_leases = any(h.machine is worker and not h.local for h in self.checker.live())
            self.world.paths["worker removed" + " with leases" * has_leases] += 1
        return removed

    async def _check_is_gone(self, worker):
        def listed(answer):
            may_be_back = self._had_link or worker.dials > self._dials
            is_listed = any(each.label == worker.name for each in answer.value.workers)
            if is_listed and not (may_be_back or self.checker.is_stale(answer)):
                self.checker.fail("lost", f"the removal of {worker.name} was acknowledged")

        await self.ask("list_workers", on_success=listed)

    async def _list_until_back(self, worker):
        """Once it has reported, its leases must be listed again."""

        def listed(answer):
            self.checker.listed([lease.id for lease in answer.value.leases], answer)

        for _ in range(15):
            if not any(held.machine is worker and held.ask for held in self.checker.live()):
                return
            await asyncio.sleep(0.2)
            await self.ask("list_leases", on_success=listed)


class Removals(Area):
    name = "removals"

    def operators(self):
        return [_Remover(self.world, "remover", "operator")] if self.world.gateways else []
