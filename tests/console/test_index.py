"""The overview's index, which is told only of changes, agrees with one that is built afresh."""

import asyncio
import contextlib
import random
from types import SimpleNamespace

import pytest
from support.fleet_world import EPOCH_MS, FleetWorld
from support.world import created, fixed

from simlease.contract.overview import ReadOverview
from simlease.contract.records import LOCAL, DaemonInfo
from simlease.core.outcome import Moment
from simlease.gateway.fleet.by_key import FleetRecords
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.state import KNOWN_DEVICE, StoredDevice
from simlease.runtime.overview.changes import KEPT_UNREAD_MS, Changes, OnDemand
from simlease.runtime.overview.current import CurrentIndex
from simlease.runtime.overview.table import Table, Text, words_of

DAEMON = DaemonInfo(health="running", mode="gateway", version="1", pid=1, epoch=1, url=None)
FILTERS = ["", "leased", "wrk_a b1", "drained", "unreachable", "busy", "team blue"]


def new_index(fleet):
    return CurrentIndex(FleetRecords(fleet.workers, fleet.leases, fleet.views), fleet)


async def read(index, text, now):
    await index.search(words_of(text))
    index.recheck_queue()
    while index.changes:
        index.refresh(index.changes.take(), now)
    return index.read(LOCAL, ReadOverview(), words_of(text), DAEMON, now)


@pytest.fixture
def indexes(monkeypatch):
    """For each `Fleet`, an index that is told what its decisions touch, as the engine tells it."""
    kept, conclude = {}, Fleet.conclude

    def telling(fleet, now):
        outcome = conclude(fleet, now)
        if fleet in kept:
            kept[fleet].changes.add(outcome.touched)
        return outcome

    monkeypatch.setattr(Fleet, "conclude", telling)
    return kept


def random_step(world, rng):
    machine = rng.choice(list(world.machines.values()))
    asker = rng.choice(world.askers) if world.askers else None
    is_linked = machine.id in world.links
    steps = [
        (12, lambda: [rng.choice(moves)() for _ in range(4) if (moves := world.moves())]),
        (3, lambda: world.ask(rng.choice(["board", "web"]), rng.choice(["blue", None]))),
        (1, lambda: world.ask("board", count=2)),
        (2, lambda: asker and asker.waiting and world.poll(asker)),
        (3, lambda: asker and asker.lease and world.release(asker)),
        (1, lambda: asker and world.cancel(asker)),
        (1, lambda: machine.id in world.fleet.workers and world.drain(machine, rng.random() < 0.4)),
        (0.5, lambda: world.cut(machine)),
        (3, lambda: is_linked or world.dial(machine)),
        (0.3, lambda: remove(world, machine)),
        # A report that is under way meanwhile would shift its worker's times of day.
        (0.3, lambda: world.settle() or world.wait(rng.choice([1_000, 700_000]))),
        (0.3, world.crash),
    ]
    rng.choices([step for _, step in steps], [weight for weight, _ in steps])[0]()


def remove(world, machine):
    world.cut(machine)
    if machine.id in world.fleet.workers and not machine.leases:
        with world.transaction() as now:
            world.fleet.remove(machine.id, now)


@pytest.mark.parametrize("seed", range(4))
def test_through_grants_outages_and_restarts_no_change_is_missed(indexes, seed):
    rng, world = random.Random(seed), FleetWorld()
    for name in ("wrk_a", "wrk_b"):
        world.add(name, board=fixed("b1", "b2"), web=created("web", 2))
    states = set()

    async def walk():
        for _ in range(250):
            random_step(world, rng)
            fleet, now, text = world.fleet, Moment(world.ms, EPOCH_MS), rng.choice(FILTERS)
            kept = await read(indexes.setdefault(fleet, new_index(fleet)), text, now)
            assert kept == await read(new_index(fleet), text, now)
            assert kept.devices.total == len(fleet.views.devices())
            assert kept.leases.total + kept.unreachable.total == len(fleet.leases)
            states.update(kept.device_states)

    asyncio.run(walk())
    assert {"leased", "unreachable"} <= states
    world.settle()
    stored = {(d.worker_id, d.id) for d in world.store.load(KNOWN_DEVICE, StoredDevice)}
    assert stored == {(d.worker_id, d.id) for d in world.fleet.views.devices()}


def test_a_change_in_a_large_fleet_indexes_only_what_it_touched(indexes):
    world = FleetWorld()
    for number in range(20):
        world.add(f"wrk_{number}", board=fixed(*(f"b{n}" for n in range(5))))
    index = indexes[world.fleet] = new_index(world.fleet)
    assert asyncio.run(read(index, "", Moment(world.ms, EPOCH_MS))).devices.total == 100
    world.take("board")
    assert 0 < len(index.changes) <= 5


def test_a_lease_may_have_a_workers_id_for_its_own():
    world = FleetWorld()
    world.add("wrk_a", board=fixed("b1"))
    world.take("board", lease_id="wrk_a")
    for _ in ("connected", "restarted"):
        index = new_index(world.fleet)
        for _ in range(10):
            if index.changes:
                index.refresh(index.changes.take(), Moment(world.ms, EPOCH_MS))
        assert not index.changes
        shown = asyncio.run(read(index, "", Moment(world.ms, EPOCH_MS)))
        assert (shown.workers.total, shown.leases.total + shown.unreachable.total) == (1, 1)
        world.crash()


def test_a_short_word_finds_names_and_a_long_one_also_ids():
    table = Table(10)
    table.put("named", 1, Text.of(["B1"], ["lse_00000000"]))
    table.put("by chance", 2, Text.of(["b2"], ["lse_77b1c9d0"]))

    async def found(text):
        await table.search(words_of(text))
        return table.page(words_of(text), 99, str).rows

    assert asyncio.run(found("b1")) == ["named"]
    assert asyncio.run(found("77B1C9")) == ["by chance"]


def test_an_index_that_nobody_reads_is_dropped_and_built_again():
    engine = SimpleNamespace(listeners=[], now=lambda: Moment(0), guard=contextlib.nullcontext)
    on_demand = OnDemand(engine, lambda: SimpleNamespace(changes=Changes()))

    async def index():
        async with on_demand.reading() as current:
            return current

    assert engine.listeners == []
    first = asyncio.run(index())
    engine.listeners[0]({"lse_1"}, Moment(KEPT_UNREAD_MS - 1))
    assert first.changes.take() == "lse_1"
    engine.listeners[0]({"lse_1"}, Moment(KEPT_UNREAD_MS))
    assert engine.listeners == []
    assert asyncio.run(index()) is not first
