"""The callers that look after the fleet."""

import asyncio
import contextlib
import math

import msgspec
from msgspec.structs import replace
from support.simulation.agents import Client
from support.simulation.teams import NO_TEAMS, random_teams

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.policy import TeamPolicy


class Operator(Client):
    def __init__(self, world):
        super().__init__(world, "operator", "operator")
        self._drained = {}
        """Whether each worker is drained, by label. None while a call's outcome is unknown."""

    async def live(self):
        await super().live()
        for label in list(self._drained):
            try:
                await self._drain(label, False)
            except SimleaseError as error:
                if error.code != "UNKNOWN_WORKER" or not self.world.machines[label].removed_at:
                    raise

    async def visit(self):
        acts = [
            self._list_leases,
            self._list_workers,
            self._release_all,
            self._nuke,
            self._clean_up,
        ]
        await self.rng.choices(acts, [12, 4, 1.5, 0.5, 1])[0]()

    async def _list_leases(self):
        def listed(answer):
            self.checker.listed([lease.id for lease in answer.value.leases], answer)
            self.checker.groups.listed(answer.value.leases, None)

        await self.ask("list_leases", on_success=listed)

    async def _release_all(self):
        self.checker.sweeps += 1
        await self.ask("release_all", on_success=self._swept, tries=2)

    async def _nuke(self):
        self.checker.sweeps += 1
        await self.ask("nuke", m.Nuke(delete_devices=True), self._swept, tries=1)

    def _swept(self, answer):
        self.checker.listed(answer.value.unreachable, answer)

    async def _clean_up(self):
        await self.ask("cleanup", m.CleanUp(), tries=1)

    async def _list_workers(self):
        def listed(answer):
            for worker in () if self.checker.is_stale(answer) else answer.value.workers:
                if self.world.machines[worker.label].removed_at:
                    continue  # Its mark went with it.
                if self._drained.get(worker.label) not in (None, worker.drained):
                    self.checker.fail("lost", f"the drain mark of {worker.label} was acknowledged")

        workers = (await self.ask("list_workers", on_success=listed)).workers
        if workers and not self.world.faults_over:
            worker = self.rng.choice(workers)
            await self._drain(worker.label, not worker.drained and self.rng.random() < 0.5)

    async def _drain(self, label, drained):
        self._drained[label] = None
        await self.ask("drain" if drained else "undrain", m.ById(label))
        self._drained[label] = drained


async def keep_changing_settings(world):
    """While the faults last, reload daemons with other teams, limits and pools."""
    rng = world.rng
    while True:
        await asyncio.sleep(rng.uniform(0.3, 2))
        if world.faults_over:
            return
        if world.gateways and rng.random() < 0.5:
            sharing = _other_teams(rng)
            for gateway in world.gateways:
                gateway.reload(sharing(gateway.settings))
            continue
        worker = rng.choice(world.workers)
        if worker.lends and rng.random() < 0.7:
            worker.lends[rng.choice(list(worker.lends))] = rng.randint(1, 3)
            world.paths["pool resized"] += 1
        capacity = replace(worker.settings.capacity, max_running=rng.choice([None, None, 1, 2]))
        settings = replace(worker.settings, capacity=capacity)
        worker.reload(_other_teams(rng)(settings) if rng.random() < 0.5 else settings)


def _other_teams(rng):
    """A function that gives settings the same new teams, each time that it is called."""
    sharing = random_teams(rng) if rng.random() < 0.8 else NO_TEAMS
    teams = msgspec.convert(sharing["teams"], dict[str, TeamPolicy])
    return lambda old: replace(
        old, teams=teams, lease=replace(old.lease, max_hold_ms=sharing["maxHoldMs"])
    )


async def evict_abandoned_leases(world):
    """Release the leases that only expiry would end, so that a run need not wait a long TTL."""
    while True:
        await asyncio.sleep(0.5)
        for held in world.checker.live():
            if _is_abandoned(world, held):
                with contextlib.suppress(SimleaseError):
                    await _evict(Client(world, "evictor", "operator", held.machine), held)


def _is_abandoned(world, held):
    """Its holder has left it, or a restart has hidden whether its caller ever heard of it."""
    if world.checker.groups.was_refused(held):
        return False
    if held.ask is not None:
        return held.ask.left and held.ask.closed_at == math.inf
    owners = [machine.process for machine in ([held.machine] if held.local else world.gateways)]
    return any(each and each.api and each.serving_since > held.stored_at for each in owners)


async def _evict(evictor, held):
    def operate(api):
        return api.service.release(evictor.caller, m.ById(held.id))

    held.evicted = True
    await evictor.call("evict", operate, lambda answer: None, tries=1)
