"""Random histories of a fleet. FLEET_SEEDS=FIRST:LAST runs other seeds, or one that failed."""

import os
import random
import re
from collections import Counter

import pytest
from msgspec.structs import replace
from support.fleet_world import FleetWorld
from support.world import created, fixed

from simlease.contract.messages import AskForDevices
from simlease.core.queue import Queue
from simlease.gateway.fleet.dispatches import Dispatches
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.state import SendAbandon
from simlease.gateway.fleet.views import FleetViews

FIRST, LAST = map(int, os.environ.get("FLEET_SEEDS", "1:300").split(":"))
STEPS = 400
HOUR = 3_600_000
OTHERS = [AskForDevices("ios"), AskForDevices("board", device="b1"), AskForDevices("web", count=2)]


def play(seed):
    rng, world = random.Random(seed), FleetWorld()
    for number in range(rng.randint(1, 3)):
        offers = {
            "web": created("web", rng.randint(1, 2), memory_bytes=1),
            "ios": created("ios", 1, memory_bytes=1),
            "board": fixed(*["b1", "b2"][: rng.randint(1, 2)]),
        }
        world.add(
            f"wrk_{number}",
            skew=rng.choice([0, HOUR, -HOUR]),
            policy={"health": {"enabled": False}, "capacity": {"maxRunning": rng.randint(1, 3)}},
            **{name: offer for name, offer in offers.items() if rng.random() < 0.8},
        )
    # Each history has its own mix, so that some are calm enough to get far.
    weights = [weight * rng.choice([0, 1, 1, 3]) for weight in INPUTS.values()]
    for _ in range(STEPS):
        moves = world.moves()
        if moves and rng.random() < 0.75:
            rng.choice(moves)()
        else:
            [happen] = rng.choices([ask, *INPUTS], [6, *weights])
            happen(world, rng, rng.choice(list(world.machines.values())))
    world.wind_up()
    return world.seen


def ask(world, rng, machine):
    platform = rng.choice(["web", "web", "ios", "board"])
    members = rng.choice([{}, {}, {}, {"count": 2}, {"others": (rng.choice(OTHERS),)}])
    world.ask(
        platform,
        **members,
        device=rng.choice([None, None, "b1" if platform == "board" else "b"]),
        no_wait=rng.random() < 0.2,
        timeout_ms=rng.choice([None, None, None, 5_000]),
        ttl_ms=rng.choice([4 * HOUR, 4 * HOUR, 20_000]),
        lease_id=f"mine-{rng.randint(1, 8)}" if rng.random() < 0.4 and not members else None,
    )


def by_a_waiter(act):
    def happen(world, rng, machine):
        if waiting := [asker for asker in world.askers if asker.waiting]:
            act(world, rng.choice(waiting))

    return happen


def by_a_holder(act):
    def happen(world, rng, machine):
        if holders := [a for a in world.askers if a.lease and world.holding(a.request_id)]:
            act(world, rng.choice(holders))

    return happen


def vanish(world, asker):
    asker.gone = True


def redial(world, rng, machine):
    if machine.link is None or machine.link is not world.links.get(machine.id):
        world.dial(machine)


def break_a_step(world, rng, machine):
    if machine.steps:
        machine.finish(rng.choice(list(machine.steps)), broken=True)


INPUTS = {
    by_a_waiter(FleetWorld.poll): 12,
    by_a_waiter(lambda world, asker: world.poll(asker, hang_up=True)): 2,
    by_a_waiter(FleetWorld.cancel): 1,
    by_a_waiter(vanish): 0.5,
    by_a_holder(FleetWorld.use): 3,
    by_a_holder(FleetWorld.release): 6,
    redial: 12,
    break_a_step: 1,
    lambda world, rng, machine: world.wait(rng.choice([100, 1_000, 3_000, 11_000])): 4,
    lambda world, rng, machine: world.wait(61_000): 0.3,
    lambda world, rng, machine: world.notice_cut(machine): 1.5,
    lambda world, rng, machine: setattr(machine, "link", None): 1,
    lambda world, rng, machine: machine.restart(): 0.7,
    lambda world, rng, machine: world.crash(): 0.8,
    lambda world, rng, machine: world.drain(machine, rng.random() < 0.3): 1,
}


def play_all(seeds):
    seen = Counter()
    for seed in seeds:
        try:
            seen += play(seed)
        except Exception as error:
            raise AssertionError(f"FLEET_SEEDS={seed}:{seed}: {error!r}") from error
    return seen


def complaint(seed):
    try:
        play(seed)
    except AssertionError as error:
        return str(error)
    return ""


def test_no_history_of_faults_breaks_a_promise():
    seen = play_all(range(FIRST, LAST + 1))
    if LAST - FIRST >= 100:
        assert all(seen[kind] > 20 for kind in ("granted", "group", "refused", "recalled"))
        assert seen["taken back"] > 20


def test_a_seed_always_plays_the_same_history():
    assert play(7) == play(7)


def take_a_cut_for_a_refusal(self, worker_id, now):
    if (worker := self.workers.get(worker_id)) and not worker.reachable:
        for dispatch in self._dispatches.on(worker):
            self._lost(dispatch)


def abandon_in_memory_only(self, dispatch, real=Dispatches.abandon):
    real(self, dispatch)
    del self._outcome.changes[dispatch.kind, dispatch.id]


def forget_to_recall_on_return(self, *args, real=Fleet._reconcile):
    real(self, *args)
    self._outcome.effects[:] = [e for e in self._outcome.effects if not isinstance(e, SendAbandon)]


def take_silence_for_an_ending(self, *args, real=FleetViews.grant):
    shown = real(self, *args)
    unheard = shown.state == "queued"
    return replace(shown, state="failed", error={"code": "LEASE_ENDED"}) if unheard else shown


def walk_backwards(self, blocked):
    present = [request for request in self._requests.values() if not request.away]
    return sorted(present, key=self.rank, reverse=True)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "caught_as"),
    [
        (Fleet, "_look_elsewhere", take_a_cut_for_a_refusal, "two leases|an orphan"),
        (Dispatches, "abandon", abandon_in_memory_only, "not stored as abandoned|two workers"),
        (Fleet, "_reconcile", forget_to_recall_on_return, "an orphan"),
        (Fleet, "_take_back", lambda *_: None, "an orphan"),
        (Fleet, "abandon_confirmed", lambda *_: None, "left over"),
        (Fleet, "_lost", lambda self, dispatch: self._dispatches.close(dispatch), "starved|unfair"),
        (FleetViews, "grant", take_silence_for_an_ending, "called ended"),
        (Queue, "walk", walk_backwards, "unfair"),
    ],
)
def test_the_model_catches_a_broken_gateway(monkeypatch, owner, name, broken, caught_as):
    monkeypatch.setattr(owner, name, broken)
    assert any(re.search(caught_as, complaint(seed)) for seed in range(1, 500))
