"""A stream of urgent requests for one platform, which goes on until every other caller is served.

It begins during the faults. When they end, one caller of low priority asks for a group.
"""

import asyncio
import contextlib
import math

from support.simulation.agents import LONG_TTL
from support.simulation.group_agents import GroupAgent
from support.simulation.teams import TEAMS

from simlease.contract.errors import SimleaseError

_RECENT_SECONDS = 10


class Rush:
    def __init__(self, world):
        self._world, rng = world, world.rng
        # A worker serves its own callers first, so a stream of those may starve a gateway's.
        local_to = None if world.gateways else world.workers[0]
        self._platform = rng.choice(world.platforms())
        devices = sum(worker.lends.get(self._platform, 0) for worker in world.workers)
        teams = [*TEAMS, None]
        self._priority, team = rng.choice([0, 2]), rng.choice(teams)
        self._size = min(rng.choice([1, 1, 1, 2]), devices)
        self._rivals = [
            GroupAgent(
                world, f"r{number}", local_to=local_to, team=rng.choice([team, team, *teams])
            )
            for number in range(devices + 2)
        ]
        self.latecomer = GroupAgent(world, "late", local_to=local_to, team=rng.choice(teams))
        self._granted_at, self._over, self._tasks = -math.inf, False, []

    @property
    def is_being_served(self):
        return self._world.timeline.now - self._granted_at < _RECENT_SECONDS

    def begin(self):
        self._tasks = [asyncio.create_task(self._keep_asking(each)) for each in self._rivals]

    def end(self):
        """Returns the rivals' tasks, each of which ends after the request that it has made."""
        self._over = True
        return dict(zip(self._tasks, self._rivals, strict=True))

    async def ask_late(self):
        """Refusals are retried, since the last fault may still cause them."""
        agent, rng, paths = self.latecomer, self._world.rng, self._world.paths
        most = min(rng.choice([1, 2, 2, 3, 6]), self._world.most_leases(agent.caller.team))
        wanted = agent.some_devices(most, self._platform if rng.random() < 0.7 else None)
        priority, began = rng.choice([-2, 0]), self._world.timeline.now
        while not await self._visit(agent, wanted, priority, 0):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        paths["served during a rush"] += self._granted_at > began

    async def _keep_asking(self, agent):
        while not self._over:
            hold = self._world.rng.uniform(0.4, 1.4)
            wanted = [(self._platform, None)] * self._world.rng.randint(1, self._size)
            if await self._visit(agent, wanted, self._priority, hold):
                self._granted_at = self._world.timeline.now
            else:
                await asyncio.sleep(0.5)

    async def _visit(self, agent, wanted, priority, hold):
        """Whether it was granted."""
        with agent.visiting(), contextlib.suppress(SimleaseError):
            if len(wanted) > 1:
                key, group = agent.new_group(wanted)
                if leases := await agent.take_group(key, group, priority=priority):
                    await asyncio.sleep(0 if self._over else hold)
                    await agent.release_group(group, leases)
                return bool(leases)
            (platform, name), (key, ask) = wanted[0], agent.new_ask()
            ask.ttl = LONG_TTL
            if lease := await agent.take(platform, key, ask, device=name, priority=priority):
                await asyncio.sleep(0 if self._over else hold)
                with contextlib.suppress(SimleaseError):
                    await agent.release(ask, lease)
                return True
        return False
