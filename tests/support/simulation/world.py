"""One seed's fleet: its machines, and its run from the first fault to the last check."""

import asyncio
import contextlib
import functools
import math
import random
import tempfile
import traceback
from collections import Counter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from support.simulation.agents import LONG_TTL, Agent, HostedAgent
from support.simulation.areas import alerts
from support.simulation.areas.baselines import Baselines
from support.simulation.areas.claims import Claims
from support.simulation.areas.exceptions import Exceptions
from support.simulation.areas.phones import Phones
from support.simulation.areas.removals import Removals
from support.simulation.areas.spares import Spares
from support.simulation.areas.transfers import Transfers
from support.simulation.checker import Checker, Violation
from support.simulation.devices import CREATED, FIXED, RIVAL
from support.simulation.edges import simulated
from support.simulation.faults import Faults
from support.simulation.group_agents import GroupAgent
from support.simulation.leftovers import leftovers, tasks_of
from support.simulation.machines import Machine
from support.simulation.operators import Operator, evict_abandoned_leases, keep_changing_settings
from support.simulation.rush import Rush
from support.simulation.storage import Bucket
from support.simulation.teams import NO_TEAMS, PRIORITY_STEP_MS, TEAMS, random_teams
from support.simulation.timeline import Clock, Loop, Timeline

from simlease.config.settings import Settings
from simlease.contract.errors import SimleaseError
from simlease.contract.records import LOCAL

_FAULT_SECONDS = 5
# Each is several times the longest wait in the product: a worker's 30 s cooldown.
_SERVED_SECONDS = 150
_CLEANUP_SECONDS = 90
_RUSH_SECONDS = 1.5
"""How long before the end of the faults a rush begins."""
RUSH_EVERY = 7
GROUPS_EVERY = 3
"""In the seeds that are multiples of this, nearly all agents ask for groups, and are in teams."""
_TODAY = 1_800_000_000
# A worker alone; one gateway; two on a store; one that moves into a store; a worker with a twin.
_SHAPES = ["single", "shared"] * 7 + ["alone", "single", "moving", "single", "moving", "twin"]
AREAS = (alerts.Alerts, Baselines, Claims, Exceptions, Phones, Removals, Spares, Transfers)


class Result(NamedTuple):
    violation: Violation | None
    counts: Counter
    faults: Counter
    paths: Counter
    trace: list


class World:
    def __init__(self, seed, areas=(), *, traced=False):
        self.seed, self.rng = seed, random.Random(seed)
        self.timeline = Timeline(self.crashed)
        self.counts, self.paths, self.trace = Counter(), Counter(), []
        self.checker, self.faults, self.bucket = Checker(self), Faults(self), Bucket()
        self.callers = Loop(self.timeline, Clock())
        self.machines, self.gateways, self.workers = {}, [], []
        self.faults_over = False
        self.sharing = NO_TEAMS
        """The teams and limits that each new machine is given."""
        self._slowness = self.rng.choice([0.002, 0.01, 0.04])
        self._traced = traced
        self.areas = {area.name: area(self) for area in AREAS if area.name in areas}
        self.folder = None
        """For the workers' homes, in the seeds that need files."""

    def latency(self):
        return 0.0005 + self.rng.random() ** 2 * self._slowness

    def note(self, who, *what):
        if self._traced and self.timeline.running:
            self.trace.append((self.timeline.now, who, *what))

    def crashed(self, message, error):
        process = self.timeline.current.process
        if process and process.is_broken:  # It is about to exit, and its memory is not sound.
            self.note(process.machine.name, "logs", message, repr(error))
            return
        told = "".join(traceback.format_exception(error)) if error else ""
        self.checker.fail("error", f"{message}\n{told}")

    def platforms(self, worker=None):
        return sorted(
            {name for each in ([worker] if worker else self.workers) for name in each.lends}
        )

    def most_leases(self, team):
        limits = (each.settings.teams.get(team) for each in self.machines.values())
        return min([each.max_leases for each in limits if each and each.max_leases] or [math.inf])

    def add_gateway(self, *, shared, **settings):
        name = f"g{len(self.gateways) + 1}"
        settings = self.settings(store="simulated:" if shared else None, **settings)
        self.machines[name] = machine = Machine(self, name, settings, self._clock(name))
        self.gateways.append(machine)
        return machine

    def add_worker(self, lends):
        name = f"w{len(self.workers) + 1}"
        urls = [f"ws://{gateway.name}" for gateway in self.gateways]
        settings = self.settings(url=urls or None, label=name)
        self.machines[name] = Machine(self, name, settings, self._clock(name), lends=lends)
        self.workers.append(self.machines[name])
        return self.machines[name]

    def settings(self, **gateway):
        """Times are short, so that what takes minutes in use happens within one seed."""
        rng = self.rng
        waits = {"graceMs": 5_000, "redispatchMs": rng.choice([300, 1_500]), "nodeTtlMs": 2_500}
        table = {
            "http": {"enabled": False},
            "capacity": {"memoryBytes": 1 << 40, "maxRunning": rng.choice([None, 2])},
            "lease": {
                "abandonAfterMs": rng.choice([1_500, 4_000]),
                "maxTtlMs": LONG_TTL * 1000,
                "maxHoldMs": self.sharing["maxHoldMs"],
                "priorityStepMs": PRIORITY_STEP_MS,
            },
            "teams": self.sharing["teams"],
            "idle": {"shutdownAfterMs": rng.choice([1_000, 600_000]), "deleteAfterMs": 600_000},
            "health": {"probeIntervalMs": 1_500, "recoveryBackoffMs": 300},
            "warmPool": {
                "learn": not self.faults_over,  # A scripted history says which devices are warm.
                "quarantine": {"retryBackoffMs": 300, "maxRetryBackoffMs": 2_000},
                "targets": [{"platform": CREATED}] * (rng.random() < 0.2),
            },
            "agentDevice": {"holdMs": rng.choice([0, 0, 1_000])},
            "gateway": waits | gateway,
            "alerts": alerts.SETTINGS if "alerts" in self.areas else {},
        }
        return msgspec.convert(table, Settings)

    def _clock(self, name):
        rng = self.rng
        clock = Clock(1.0, rng.uniform(10, 1e6), _TODAY)
        if not self.faults_over and rng.random() < 0.5:
            clock.wall += rng.choice([-1, 1]) * rng.choice([2, 3_600, 400 * 86_400])
            clock.rate = rng.choice([1.0, 1.0, 1.0, 0.7, 1.4])
            self.faults.count(name, "clock skew", clock.rate)
            self.checker.clocks_are_accurate &= clock.rate == 1 or not name.startswith("g")
        return clock

    def run(self, scenario):
        """Runs `scenario` on the callers' event loop, until it ends or a check fails."""

        async def tell():
            try:
                await scenario(self)
            except Exception as error:
                self.crashed("the scenario failed", error)
            self.timeline.running = False

        with contextlib.ExitStack() as stack:
            if any(area.needs_files for area in self.areas.values()):
                self.folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="simulation"))
            stack.enter_context(simulated(self))
            self.callers.create_task(tell())
            self.timeline.run()
        for machine in self.machines.values():
            machine.disk.discard()
        self.counts.update(seeds=1, steps=self.timeline.steps, seconds=self.timeline.now)
        return Result(
            self.checker.verdict, self.counts, self.faults.counts, +self.paths, self.trace
        )


def areas_of(seed):
    """Each is drawn by itself, so that they also meet. A copy of a worker's home has none."""
    rng, is_twin = random.Random(f"areas {seed}"), _SHAPES[seed % len(_SHAPES)] == "twin"
    return [area.name for area in AREAS if rng.random() < area.share and not is_twin]


def simulate(seed, *, traced=False):
    # Fill the cache first, because one simulation cannot run inside another.
    for gateways in range(3):
        for workers in range(1, 4):
            _idle_tasks(gateways, workers)
    return World(seed, areas_of(seed), traced=traced).run(_run_with_faults)


def describe(trace):
    return "\n".join(f"{at:9.4f} {who:8} {' '.join(map(str, what))}" for at, who, *what in trace)


async def _run_with_faults(world):
    rng, later = world.rng, world.timeline.later
    shape = _SHAPES[world.seed % len(_SHAPES)]
    world.note("world", "is", shape, *world.areas)
    world.paths[f"world {shape}"] += 1
    if world.seed % GROUPS_EVERY == 0 or rng.random() < 0.4:
        world.sharing = random_teams(rng)
    for number in range({"alone": 0, "shared": 2, "moving": 2}.get(shape, 1)):
        world.add_gateway(shared=shape == "shared" or number > 0)
    for number in range(1 if shape == "alone" else rng.choice([1, 2, 2, 2, 3])):
        chances = {
            CREATED: 0.7 if number and "baselines" not in world.areas else 1,
            FIXED: 0.7,
            RIVAL: 0.25,
        }
        world.add_worker({p: rng.randint(1, 2) for p in chances if rng.random() < chances[p]})
    for machine in world.machines.values():
        later(rng.uniform(0, 0.2), machine.start)
    extra_scenario = {"moving": _move, "twin": _copy_a_worker}.get(shape)
    extras = [asyncio.create_task(extra_scenario(world))] if extra_scenario else []
    if shape != "twin" and rng.random() < 0.35:
        extras.append(asyncio.create_task(keep_changing_settings(world)))
    world.faults.plan(_FAULT_SECONDS, gentle=shape == "twin")
    clients = _clients(world)
    living = {asyncio.create_task(client.live()): client for client in clients}
    clock = asyncio.create_task(_check_as_time_passes(world))
    rush = Rush(world) if world.seed % RUSH_EVERY == 0 else None
    await asyncio.sleep(_FAULT_SECONDS - _RUSH_SECONDS)
    if rush:
        rush.begin()
    await asyncio.sleep(_RUSH_SECONDS)
    world.note("world", "has no more faults")
    world.faults_over = True
    world.faults.end()
    evictor = asyncio.create_task(evict_abandoned_leases(world))
    if rush:
        living[asyncio.create_task(rush.ask_late())] = rush.latecomer
    await all_finish(world, living | dict.fromkeys(extras), rush)
    if rush:
        await all_finish(world, rush.end())
    await _newcomers_are_served(world)
    await _finish_areas(world)
    await _nothing_is_left(world)
    evictor.cancel()
    clock.cancel()


async def _check_as_time_passes(world):
    while True:
        await asyncio.sleep(0.25)
        world.checker.teams.check_holds()
        world.checker.groups.check_overdue(since=_FAULT_SECONDS)


def _clients(world):
    rng, clients = world.rng, [Operator(world)] if world.gateways else []
    groups = world.seed % GROUPS_EVERY == 0
    kinds = [1, 0, 4] if groups else [6, 4, 1]
    locals_share = rng.choice([0.15, 0.15, 0.8]) if groups else 0.15
    special = [area.agent for area in world.areas.values() if area.agent] * 2
    for number in range(max(rng.randint(3, 5), len(special) + 1)):
        local = not world.gateways or rng.random() < locals_share
        (kind,) = rng.choices([Agent, HostedAgent, GroupAgent], kinds)
        kind = special.pop() if special else kind
        local_to, team = (
            world.workers[0] if local else None,
            rng.choice([*TEAMS, *TEAMS[:1] * 2, None]),
        )
        clients.append(kind(world, f"a{number}", local_to=local_to, team=team))
        if local and kind in (Agent, GroupAgent) and rng.random() < 0.6:
            clients[-1].caller = LOCAL
    return clients + [each for area in world.areas.values() for each in area.operators()]


async def until(condition, every=0.1):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(every)


async def _move(world):
    """A gateway carries its own state into a shared store, and only then is given a standby."""
    first, second = world.gateways
    second.supervised = False
    # A real gateway has tokens. With none, and its workers removed, it would move nothing.
    first.disk.database.execute("INSERT INTO records VALUES ('token', 'tok_1', x'7b7d', NULL)")
    await asyncio.sleep(world.rng.uniform(1, _FAULT_SECONDS - 2))
    first.settings = replace(first.settings, gateway=second.settings.gateway)
    before = first.process
    if before:
        before.stop()
    await until(lambda: first.process not in (None, before) and first.process.api)
    world.paths["state moved to a store"] += 1
    second.supervised = True
    second.start()


async def _copy_a_worker(world):
    """A machine is made from an image of a worker's home, while that worker answers."""
    original = world.workers[0]
    await asyncio.sleep(world.rng.uniform(1.5, _FAULT_SECONDS - 2))
    twin = Machine(world, "twin", original.settings, Clock(wall=_TODAY), lends={}, copy_of=original)
    world.faults.count("twin", "twin")
    twin.start()
    await asyncio.sleep(2)
    twin.supervised = False
    twin.process.die()


async def all_finish(world, clients, rush=None):
    """`clients` are by their tasks. A rush goes on meanwhile."""
    done, stuck = await asyncio.wait(clients, timeout=_SERVED_SECONDS)
    for task in done:
        task.result()
    for task in sorted(stuck, key=hash):
        client = clients[task]
        what = f"{client.name} is still at '{client.doing}'" if client else "a gateway is not back"
        check, why = _why_stuck(world, rush) if client else ("served", "")
        world.checker.fail(check, f"{what}, {_SERVED_SECONDS} s after the last fault{why}")


def _why_stuck(world, rush):
    if rush and rush.is_being_served:
        return "starved", ", while later requests are granted"
    groups = [group.label for group in world.checker.groups.waiting()]
    if groups and not any(held.ask for held in world.checker.live()):
        return "deadlock", f". No caller has a device to release, and groups wait: {groups}"
    return "served", ""


async def _newcomers_are_served(world):
    local_to = None if world.gateways else world.workers[0]
    newcomers = [Agent(world, p, local_to=local_to).take_and_release(p) for p in world.platforms()]
    newcomers.append(_allocate_and_release(HostedAgent(world, "hosted", local_to=local_to)))
    try:
        async with asyncio.timeout(_SERVED_SECONDS):
            await asyncio.gather(*newcomers)
    except TimeoutError:
        world.checker.fail("served", f"a newcomer got no device within {_SERVED_SECONDS} s")


async def _allocate_and_release(agent):
    """Refusals are retried, as the last fault may still cause them."""
    while True:
        key, ask = agent.new_ask()
        ask.chosen_id = key
        with contextlib.suppress(SimleaseError):
            await agent.allocate(ask)
            return await agent.release(ask)
        await asyncio.sleep(0.5)


async def _finish_areas(world):
    for area in world.areas.values():
        try:
            async with asyncio.timeout(2 * _SERVED_SECONDS):
                await area.finish()
        except TimeoutError:
            world.checker.fail("served", f"the last caller for {area.name} is still waiting")


async def _nothing_is_left(world):
    idle = _idle_tasks(len(world.gateways), len(world.workers))
    if "alerts" in world.areas:
        idle = idle + Counter({"Alerts._deliver": len(world.workers) + bool(world.gateways)})
    deadline = world.timeline.now + _CLEANUP_SECONDS
    while left := leftovers(world, idle):
        if world.timeline.now > deadline:
            world.checker.fail("left", f"{_CLEANUP_SECONDS} s after the last caller: {left}")
        await asyncio.sleep(0.37)


@functools.cache
def _idle_tasks(gateways, workers):
    samples = []

    async def idle(world):
        world.faults_over = True
        for _ in range(gateways):
            world.add_gateway(shared=gateways > 1).start()
        for _ in range(workers):
            world.add_worker({FIXED: 1}).start()
        for pause in (3, 0.13, 0.13):
            await asyncio.sleep(pause)
            samples.append(tasks_of(world))

    if violation := World(0).run(idle).violation:
        raise violation
    return samples[0] & samples[1] & samples[2]
