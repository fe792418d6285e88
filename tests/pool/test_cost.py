"""What a plan looks at, counted, so that its cost stays flat."""

import pytest
from support.world import World, created, fixed

from simlease.contract.errors import SimleaseError
from simlease.core.queue import Queue


@pytest.fixture
def looks(monkeypatch):
    """Each request that a walk of the queue came to."""
    seen, real = [], Queue.walk

    def walk(self, blocked):
        for request in real(self, blocked):
            seen.append(request.id)
            yield request

    monkeypatch.setattr(Queue, "walk", walk)
    return seen


@pytest.mark.parametrize("offer", [fixed("b1"), created("board")], ids=["fixed", "created"])
def test_a_grant_does_not_look_at_every_distinct_want(offer, looks):
    world = World(board=offer)
    held = world.take("board")
    first, *_ = (world.ask("board", os=f"<={number}") for number in range(1, 50))
    looks.clear()
    world.release(held.id)
    world.settle()
    assert world.lease(first)
    assert len(looks) <= 4


def test_a_grant_does_not_look_at_those_who_named_other_devices(looks):
    names = [f"b{number}" for number in range(30)]
    world = World(board=fixed(*names))
    held = [world.take("board", device=name) for name in names]
    waiters = [world.ask("board", device=name) for name in names]
    looks.clear()
    world.release(held[-1].id)
    world.settle()
    assert world.lease(waiters[-1]).device_id == names[-1]
    assert set(looks) == {waiters[-1]}


@pytest.mark.parametrize("away", [False, True])
def test_a_waiter_whose_device_is_unlisted_is_told_from_behind_a_blocked_line(away):
    world = World(board=fixed("b1", "b2"))
    world.take("board"), world.take("board"), world.ask("board")
    hopeless = world.ask("board", device="b2")
    world.poll(hopeless, hang_up=away)
    world.offer("board", fixed("b1"))
    world.poll(hopeless)
    assert world.find("request", hopeless).error["code"] == "UNKNOWN_MODEL"


def test_after_a_restart_many_held_devices_are_probed_a_few_at_a_time():
    names = [f"b{number}" for number in range(60)]
    world = World(board=fixed(*names))
    for _ in names:
        world.take("board")
    world.crash()
    world.wait(1)
    assert 0 < len(world.probes) < len(names)
    world.wait(world.policy.health.probe_interval_ms - 1)
    assert sorted(device.id for device in world.probes) == sorted(names)


def test_devices_that_boot_at_once_take_no_walk_of_the_queue(looks):
    world = World(web=created("web", 20))
    waiters = [world.ask("web") for _ in range(25)]
    assert world.running() == ["create"] * 20
    world.finish(list(world.steps)[9])
    world.finish(list(world.steps)[-1])
    assert world.lease(waiters[0]), "the oldest gets whichever is ready first"
    world.settle()
    assert not looks
    assert [bool(world.lease(waiter)) for waiter in waiters] == [True] * 20 + [False] * 5


def test_a_request_that_would_not_wait_keeps_no_capacity_from_the_next():
    web, sim = created("web", 2, memory_bytes=1), created("sim", memory_bytes=3)
    world = World({"capacity": {"memoryBytes": 3}, "warmPool": {"learn": False}}, web=web, sim=sim)
    world.take("web")
    with pytest.raises(SimleaseError, match="No sim device is free"):
        world.ask("sim", no_wait=True)
    world.ask("web")
    assert world.running() == ["create"]


def test_a_waiter_that_is_away_survives_its_device_being_unlisted_for_a_while():
    world = World(board=fixed("b1", "b2"))
    held = world.take("board", device="b2")
    waiter = world.ask("board", device="b2")
    world.poll(waiter, hang_up=True)
    world.offer("board", fixed("b1"))
    world.offer("board", fixed("b1", "b2"))
    world.poll(waiter)
    world.release(held.id)
    world.settle()
    assert world.lease(waiter)
