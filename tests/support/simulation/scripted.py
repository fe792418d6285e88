"""A simulated fleet with no fault but those that a test brings about."""

import asyncio

from support.simulation.agents import LONG_TTL, Agent, Client, HostedAgent
from support.simulation.devices import CREATED
from support.simulation.world import World, until


class ScriptedFleet:
    def __init__(self, world, standby):
        self.world, world.faults_over = world, True
        self.gateway = world.add_gateway(shared=standby)
        if standby:
            world.timeline.later(0.5, world.add_gateway(shared=True).start)
        self.worker = world.add_worker({CREATED: 2})
        self.operator = Client(world, "operator", "operator")
        self.gateway.start()
        self.worker.start()

    async def call(self, name, params=None, client=None, **options):
        return await (client or self.operator).ask(name, params, **options)

    async def until_linked(self):
        while True:
            if any(w.platforms and w.version for w in (await self.call("list_workers")).workers):
                return
            await asyncio.sleep(0.1)

    def keep_worker_away(self, seconds):
        self.worker.isolated_until = self.world.timeline.now + seconds
        for socket in list(self.worker.process.sockets):
            socket.abort()

    async def restart_gateway(self):
        self.gateway.process.die()
        await until(lambda: self.gateway.process and self.gateway.process.api)

    def ask(self, agent):
        key, ask = agent.new_ask(agent.name if isinstance(agent, Agent) else None)
        ask.ttl, ask.chosen_id = LONG_TTL, key if isinstance(agent, HostedAgent) else None
        return key, ask


def run_scenario(scenario, *, standby=False, teams=None, areas=()):
    """Runs the coroutine function `scenario` under the checker, once the worker has joined."""

    async def tell(world):
        world.sharing = {**world.sharing, "teams": teams or {}}
        fleet = ScriptedFleet(world, standby)
        async with asyncio.timeout(200):
            await fleet.until_linked()
            await asyncio.sleep(1)
            await scenario(fleet)

    if violation := World(1, areas).run(tell).violation:
        raise violation
