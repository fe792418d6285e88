"""Slim and full devices in a pool and in a fleet. support.world judges the memory budget."""

import os
import random

import pytest
from msgspec.structs import replace
from support.fleet_world import FleetWorld
from support.world import World, created, simulators

from simlease.contract.errors import SimleaseError
from simlease.contract.messages import AskForDevices, ForgetLearned
from simlease.core.outcome import Moment

FULL, SLIM = 4, 2
POLICY = {"capacity": {"memoryBytes": 2 * FULL}, "warmPool": {"learn": False}}


def mac(policy=None, **more):
    return World(POLICY | (policy or {}), ios=simulators(8, FULL, SLIM, **more))


def shown(world, lease):
    return world.pool.views.device_of(world.pool.leases[lease.id], Moment(world.ms))


def used(world):
    return world.pool.views.capacity()["ramBudget"]["usedBytes"]


def boot_full(world):
    while world.steps:
        world.finish(next(iter(world.steps)), full=True)


def refusal(world, **ask):
    with pytest.raises(SimleaseError) as raised:
        world.ask("ios", **ask)
    return raised.value.code


@pytest.mark.parametrize(("mode", "most"), [("slim", 4), ("full", 2), (None, 2)])
def test_more_slim_devices_run_than_full_ones_also_after_a_restart(mode, most):
    world = mac()
    leases = [world.take("ios", mode=mode) for _ in range(most - 1)]
    world.crash()
    assert used(world) == (most - 1) * 2 * FULL // most
    world.offer_again()
    leases.append(world.take("ios", mode=mode))
    assert [shown(world, lease).mode for lease in leases] == [mode or "full"] * most
    assert world.events.count("device.slimmed") == (most if mode == "slim" else 0)
    assert world.view(world.ask("ios", mode=mode)).cause == "memory"
    world.drain()


def test_a_full_request_never_gets_an_idle_slim_device_and_evicts_as_many_as_it_needs():
    world = mac()
    leases = [world.take("ios", mode="slim") for _ in range(4)]
    for lease in leases:
        world.release(lease.id)
    world.settle()
    assert shown(world, world.take("ios")).mode == "full"
    assert world.states() == ["leased", "ready", "ready", "shutdown", "shutdown"]


def test_slim_requests_do_not_starve_an_earlier_full_one():
    world = mac()
    leases = [world.take("ios", mode="slim") for _ in range(4)]
    full, slim = world.ask("ios"), world.ask("ios", mode="slim")
    for lease in leases[:2]:
        world.release(lease.id)
        world.settle()
    assert (bool(world.lease(full)), world.lease(slim)) == (True, None)


def test_what_cannot_be_slim_is_given_full_and_counts_as_full():
    world = mac()
    world.offer("android", created("android", memory_bytes=FULL))
    for lease in world.take("ios", device="b", mode="slim"), world.take("android", mode="slim"):
        assert (shown(world, lease).mode, shown(world, lease).mode_reason) == ("full", None)
    assert used(world) == 2 * FULL


def test_a_mode_that_is_not_lent_is_refused():
    assert refusal(mac(modes=("full",)), mode="slim") == "MODE_UNAVAILABLE"
    assert refusal(mac(modes=("slim",)), mode="full") == "MODE_UNAVAILABLE"
    assert refusal(mac(), slim_except=("siri",)) == "BAD_REQUEST"


def test_other_exceptions_take_a_reset_and_the_same_ones_in_any_order_do_not():
    world = mac()
    world.release(world.take("ios", mode="slim").id)
    world.settle()
    waiter = world.ask("ios", mode="slim", slim_except=("store", "siri"))
    assert world.running() == ["reset"]
    world.settle()
    world.release(world.lease(waiter).id)
    world.settle()
    assert world.lease(world.ask("ios", mode="slim", slim_except=("siri", "store", "siri")))


def test_a_device_that_comes_up_full_is_granted_as_full_if_there_is_room():
    world = mac()
    waiter = world.ask("ios", mode="slim")
    boot_full(world)
    device = shown(world, world.lease(waiter))
    assert (device.mode, device.mode_reason, used(world)) == ("full", "It is full.", FULL)
    assert "device.slim-failed" in world.events
    assert "device.slimmed" not in world.events
    world.release(world.lease(waiter).id)
    world.settle()
    assert used(world) == SLIM


def test_a_device_that_comes_up_full_with_no_room_is_stopped_until_there_is():
    world = mac()
    leases = [world.take("ios", mode="slim") for _ in range(3)]
    waiter = world.ask("ios", mode="slim")
    boot_full(world)
    assert (world.view(waiter).cause, used(world)) == ("memory", 3 * SLIM)
    world.release(leases[0].id)
    world.settle()
    assert world.lease(waiter)


def test_a_held_device_that_restarts_full_keeps_its_lease_and_idle_ones_make_room():
    world = mac()
    held, idle, *_ = [world.take("ios", mode="slim") for _ in range(4)]
    world.release(idle.id)
    world.settle()
    world.kill(held.device_id, alert=True)
    world.answer_probes()
    boot_full(world)
    assert world.pool.views.lease(world.pool.leases[held.id], Moment(0)).mode == "full"
    assert (world.states(), used(world)) == (["leased"] * 3 + ["shutdown"], 2 * FULL)


def test_a_group_is_measured_by_its_members_modes():
    world = mac()
    assert refusal(world, count=3) == refusal(world, count=5, mode="slim") == "GROUP_TOO_LARGE"
    group = world.ask("ios", mode="slim", count=2, others=(AskForDevices("ios"),))
    world.settle()
    assert [shown(world, lease).mode for lease in world.leases(group)] == ["slim", "slim", "full"]


def test_a_group_that_fits_only_slim_fails_if_its_devices_come_up_full():
    world = mac()
    group = world.ask("ios", mode="slim", count=4)
    boot_full(world)
    assert world.view(group).error["code"] == "GROUP_TOO_LARGE"
    world.wait(1)
    again = world.ask("ios", mode="slim", count=4)
    world.settle()
    assert [shown(world, lease).mode for lease in world.leases(again)] == ["slim"] * 4


def test_a_warm_target_keeps_its_mode_and_exceptions_ready():
    target = {"platform": "ios", "mode": "slim", "except": ["store"], "count": 4}
    world = mac({"warmPool": {"targets": [target]}})
    world.settle()
    assert world.states() == ["ready"] * 4
    assert world.lease(world.ask("ios", mode="slim", slim_except=("store",)))


def test_each_mode_is_learned_and_forgotten_by_itself():
    world = mac({"warmPool": {"learn": True}})
    for mode in ("slim", "full"):
        world.release(world.take("ios", mode=mode).id)
    assert {kind.spec.mode for kind in world.load("learned-kind").values()} == {"slim", None}
    with world.transaction():
        assert world.pool.forget_learned(ForgetLearned("ios", mode="full")) == 1
    world.settle()
    world.wait(2 * 3_600_000)
    world.settle()
    assert [d.spec.mode for d in world.devices.values() if d.up] == ["slim"]


def test_a_gateway_fills_a_worker_with_slim_devices_and_sends_it_nothing_that_cannot_fit():
    world = FleetWorld()
    world.add("wrk_a", policy=POLICY, ios=simulators(8, FULL, SLIM))
    assert [world.take("ios", mode="slim").lease.mode for _ in range(3)] == ["slim"] * 3
    full = world.take("ios")
    assert full.waiting
    assert not world.fleet.workers["wrk_a"].full, "it was sent a request that it had to refuse"
    world.cancel(full)
    assert world.take("ios", mode="slim").lease.mode == "slim"
    assert world.take("ios", mode="slim").waiting


@pytest.mark.parametrize("held", [0, 1])
def test_a_gateway_places_a_group_of_both_modes(held):
    world = FleetWorld()
    machine = world.add("wrk_a", policy=POLICY, ios=simulators(8, FULL, SLIM))
    for _ in range(held):
        world.take("ios", mode="slim")
    world.take("ios", mode="slim", count=2 - held, others=(AskForDevices("ios"),))
    assert sorted(d.memory_bytes for d in machine.pool.devices.values()) == [SLIM, SLIM, FULL]
    assert len(machine.leases) == 3


def test_a_gateway_sends_a_mode_only_to_a_worker_that_lends_it():
    world, offer = FleetWorld(), simulators(8, FULL, SLIM)
    world.add("wrk_old", ios=created("ios", 8))
    assert world.take("ios", mode="slim").error == "MODE_UNAVAILABLE"
    world.add("wrk_slim", ios=replace(offer, modes=("slim",)))
    for mode, worker in [("slim", "wrk_slim"), ("full", "wrk_old")] * 2:
        assert world.take("ios", mode=mode).lease.worker_id == worker


def test_random_histories_of_both_modes_keep_the_budget_and_starve_nobody():
    """The histories of test_machine.py seldom fill the memory with slim devices."""
    asks = [{}, {"mode": "slim", "slim_except": ("siri",)}, {"mode": "slim", "count": 3}]
    asks += [{"mode": "slim"}] * 4
    for seed in range(int(os.environ.get("SIMLEASE_TEST_EXAMPLES", "10"))):
        rng = random.Random(seed)
        world = mac({"warmPool": {"learn": seed % 2 == 0}})
        for _ in range(80):
            world.wait(1)
            chance = rng.random()
            if chance < 0.2:
                world.ask("ios", **rng.choice(asks))
            elif chance < 0.75 and world.steps:
                world.finish(rng.choice(list(world.steps)), full=rng.random() < 0.3)
            elif chance < 0.9 and world.held:
                world.release(rng.choice(list(world.held)))
            elif chance < 0.97 and world.devices:
                world.kill(rng.choice(list(world.devices)), alert=True)
                world.answer_probes()
            else:
                world.crash()
                world.offer_again()
        world.drain()
