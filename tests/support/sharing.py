"""Agents that compete for devices without pause, on a worker alone or on a fleet.

Both sites run the real decisions in virtual time, inside the models that judge every input. This
adds the judgements that need a whole history: no deadlock, no starvation, and teams' limits.
"""

import contextlib
import random
from collections import Counter
from dataclasses import dataclass

from support.fleet_world import FleetWorld
from support.world import World, created, fixed

from simlease.contract.errors import SimleaseError
from simlease.contract.messages import AskForDevices
from simlease.gateway.fleet.state import request_of

TICK_MS = 1_000
HOUR = 3_600_000
QUIET = {"health": {"enabled": False}}
LEASE = {"abandonAfterMs": HOUR, "defaultTtlMs": HOUR, "maxRequestRecords": 20}


def split(boards, browsers, parts):
    """The offers of `parts` workers that have that many devices between them."""
    names = [f"b{number}" for number in range(1, boards + 1)]
    for part in range(parts):
        own, most = names[part::parts], len(range(part, browsers, parts))
        yield ({"board": fixed(*own)} if own else {}) | (
            {"web": created("web", most, memory_bytes=1)} if most else {}
        )


class Alone:
    def __init__(self, boards=0, browsers=0, teams=None, capacity=None, **lease):
        self.policy = {"lease": LEASE | lease, "teams": teams or {}, "capacity": capacity or {}}
        [offers] = split(boards, browsers, 1)
        self.world = World(self.policy | QUIET, **offers)

    def ask(self, platform, **more):
        request_id = self.world.ask(platform, **more)
        self.settle()
        return request_id

    def view(self, request_id):
        self.world.poll(request_id)
        return self.world.view(request_id)

    def leases(self, request_id):
        """Those that its caller has been told of."""
        if leases := self.world.leases(request_id):
            self.world.poll(request_id)
        return leases

    def devices(self, request_id):
        return [self.world.devices[x.device_id].name for x in self.leases(request_id)]

    def is_waiting(self, request_id):
        return request_id in self.world.waiting

    def release(self, request_id):
        for lease in self.world.leases(request_id):
            self.world.release(lease.id)

    def cancel(self, request_id):
        self.world.cancel(request_id)

    def held(self):
        return list(self.world.held.values())

    def set_teams(self, teams):
        self.world.reconfigure(self.policy | QUIET | {"teams": teams})

    def settle(self):
        self.world.settle()

    def wait(self, ms):
        self.world.wait(ms)
        self.settle()

    def crash(self):
        self.world.crash()
        self.world.offer_again()

    def step(self, rng):
        if self.world.steps:
            self.world.finish(rng.choice(list(self.world.steps)))

    def fault(self, rng):
        if self.world.steps and rng.random() < 0.5:
            self.world.fail(rng.choice(list(self.world.steps)))
        else:
            self.crash()

    def mend(self):
        pass

    @property
    def scheduler(self):
        return self.world.pool


class Behind:
    """Two workers behind a gateway."""

    def __init__(self, boards=0, browsers=0, teams=None, capacity=None, workers=2, **lease):
        self.world = FleetWorld(LEASE | lease, teams)
        for number, offers in enumerate(split(boards, browsers, workers)):
            self.world.add(f"wrk_{number}", policy=QUIET | {"capacity": capacity or {}}, **offers)

    def ask(self, platform, **more):
        asker = self.world.ask(platform, **more)
        self.settle()
        if asker.error:
            raise asker.refusal or SimleaseError.from_wire(asker.shown.error)
        return asker

    def view(self, asker):
        self.world.poll(asker)
        self.settle()
        return asker.shown

    def leases(self, asker):
        request = self.world.fleet.requests.find(asker.request_id)
        if asker.waiting and not (request and request.state == "waiting"):
            self.world.poll(asker)
            while self.world.unstored:
                self.world.commit()
        return [lease for _, lease in self.world.holding(asker.request_id)] if asker.lease else []

    def devices(self, asker):
        self.leases(asker)
        members = [member.lease for member in asker.shown.members] or [asker.lease]
        return [lease.udid for lease in members if lease]

    def is_waiting(self, asker):
        self.leases(asker)
        return asker.waiting

    def release(self, asker):
        self.world.release(asker)

    def cancel(self, asker):
        self.world.cancel(asker)

    def held(self):
        leases = (x for machine in self.world.machines.values() for x in machine.leases.values())
        return [lease for lease in leases if lease.request_id not in self.world.abandoned]

    def set_teams(self, teams):
        self.world.set_teams(teams)

    def settle(self):
        self.world.settle()

    def wait(self, ms):
        self.world.wait(ms)
        self.settle()

    def crash(self):
        self.world.crash()
        self.mend()

    def step(self, rng):
        if moves := self.world.moves():
            rng.choice(moves)()

    def fault(self, rng):
        machine = rng.choice(list(self.world.machines.values()))
        if machine.steps and rng.random() < 0.3:
            machine.finish(rng.choice(list(machine.steps)), broken=True)
        else:
            rng.choice([self.world.crash, machine.restart, lambda: self.world.cut(machine)])()

    def mend(self):
        for machine in self.world.machines.values():
            if machine.link is None or machine.link is not self.world.links.get(machine.id):
                self.world.dial(machine)

    @property
    def scheduler(self):
        return self.world.fleet


SITES = [Alone, Behind]


@dataclass
class Agent:
    """Asks, holds, releases, and asks again at once."""

    team: str | None
    ask: dict
    hold_ticks: int
    request: object = None
    asked_at: int = 0
    held_since: int | None = None
    grants: int = 0


class Competition:
    def __init__(self, site, agents, teams, rng=None):
        self.site, self.agents, self.teams = site, agents, teams
        self.rng = rng or random.Random(0)
        self.tick = self.last_held = 0
        self.device_ticks = Counter()
        self._seen = set()

    def run(self, ticks, *, faults=0, patience=None):
        """With `patience`, each agent must be served within that many ticks."""
        began = self.last_held = self.tick
        for _ in range(ticks):
            self.tick += 1
            self.site.world.wait(TICK_MS)
            for agent in self.agents:
                self._act(agent)
                self._step(faults)
            if self.rng.random() > faults:
                self.site.mend()
                self.site.settle()
            self._judge_limits()
            self.device_ticks.update(lease.team for lease in self.site.held())
            if patience:
                self._judge_progress(began, patience)

    def _act(self, agent):
        site = self.site
        if agent.held_since is not None and self.tick - agent.held_since >= agent.hold_ticks:
            site.release(agent.request)
            agent.request = agent.held_since = None
        if agent.request is None:
            agent.asked_at = self.tick
            with contextlib.suppress(SimleaseError):
                agent.request = site.world.ask(team=agent.team, **agent.ask)
        elif agent.held_since is None and site.leases(agent.request):
            agent.held_since, agent.grants = self.tick, agent.grants + 1
        elif agent.held_since is None and not site.is_waiting(agent.request):
            agent.request = None

    def _step(self, faults):
        """Faults come between any two messages, so also in the middle of a group's grant."""
        for _ in range(self.rng.randrange(8) if faults else 0):
            self.site.step(self.rng)
            if self.rng.random() < faults / 20:
                self.site.fault(self.rng)
            self._judge_limits()

    def _judge_limits(self):
        held = Counter(lease.team for lease in self.site.held())
        for name, team in self.teams.items():
            assert held[name] <= team.get("maxLeases", held[name]), "a team is over its limit"
        shown = Counter(request_of(x.request_id) for x in self.site.scheduler.leases.values())
        for request_id in shown.keys() - self._seen:
            request = self.site.scheduler.requests.find(request_id)
            assert request is None or request.state == "granted", "a partial group is listed"
        self._seen = set(shown)

    def _judge_progress(self, began, patience):
        if any(agent.held_since is not None for agent in self.agents):
            self.last_held = self.tick
        assert self.tick - self.last_held < patience // 2, "a deadlock: all wait, and none holds"
        for agent in self.agents:
            waited = self.tick - max(agent.asked_at, began)
            assert agent.held_since is not None or waited < patience, f"starved: {agent.ask}"


def random_competition(site_class, seed):
    rng = random.Random(seed)
    teams = rng.choice(
        [
            {},
            {"red": {"weight": 3}, "blue": {}},
            {"red": {"maxLeases": 3}, "blue": {"weight": 2, "maxLeases": 3}},
        ]
    )
    capacity = rng.choice([None, {"maxRunning": 3}])
    site = site_class(3, 3, teams, capacity, priorityStepMs=TICK_MS)
    agents = []
    for _ in range(rng.randint(5, 8)):
        platform, other = rng.sample(["board", "web"], 2)
        ask = rng.choice(
            [
                *[{}] * 5,
                {"device": "b1" if platform == "board" else "b"},
                {"count": 2},
                {"count": 3},
                {"others": (AskForDevices(other, count=2),)},
                {"others": (AskForDevices("board", device=rng.choice(["b1", "b2"])),)},
            ]
        )
        ask = {"platform": platform, "priority": rng.choice([0, 0, 0, 10, -10]), **ask}
        agents.append(Agent(rng.choice(["red", "blue", None]), ask, rng.randint(1, 3)))
    return Competition(site, agents, teams, rng)


def compete(site_class, seed):
    """Under faults, and then without. The agents never let up, so nobody is served by a lull."""
    competition = random_competition(site_class, seed)
    competition.run(25, faults=0.3)
    competition.run(130, patience=120)
    return competition
