"""Leases that have an agent-device daemon of their own."""

import pytest
from support.world import World, created, fixed

from simlease.contract.hosting import DAEMON_BYTES, AskForHostedLease

HOSTED = {"shape": AskForHostedLease}


def with_memory_for(devices, daemons):
    budget = devices * 1_000 + daemons * DAEMON_BYTES
    return World({"capacity": {"memoryBytes": budget}}, web=created("web", 3, memory_bytes=1_000))


def test_a_daemon_counts_in_memory_until_its_lease_ends():
    world = with_memory_for(devices=1, daemons=1)
    hosted, waiter = world.take("web", **HOSTED), world.ask("web", device="b")
    world.settle()
    assert world.lease(waiter) is None
    world.release(hosted.id)
    world.settle()
    assert world.lease(waiter)
    assert world.take("web")
    assert world.take("web")


def test_requests_that_come_together_do_not_share_the_memory_for_one_daemon():
    world = with_memory_for(devices=2, daemons=1)
    first, second = world.ask("web", **HOSTED), world.ask("web", **HOSTED)
    world.settle()
    assert (bool(world.lease(first)), world.lease(second)) == (True, None)
    world.release(world.lease(first).id)
    world.settle()
    assert world.lease(second)


def test_one_hosted_lease_may_run_however_little_memory_there_is():
    assert with_memory_for(devices=1, daemons=0).take("web", **HOSTED)


def test_a_restart_ends_hosted_leases_and_requests_and_no_others():
    world = World(board=fixed("b1", "b2"))
    hosted, plain = world.take("board", **HOSTED), world.take("board")
    gone, waiter = world.ask("board", **HOSTED), world.ask("board")
    world.given_up.add(hosted.id)
    world.crash()
    assert world.find("ended", hosted.id).reason == "device-lost"
    assert world.find("request", gone).state == "cancelled"
    assert world.pool._inventory.hosted_bytes == 0
    world.offer_again()
    assert world.running() == ["reset"]
    world.settle()
    assert list(world.held) == [plain.id, world.lease(waiter).id]


def test_stopping_ends_hosted_leases_and_no_others():
    world = World(board=fixed("b1", "b2"))
    hosted, plain = world.take("board", **HOSTED), world.take("board")
    world.given_up.add(hosted.id)
    with world.transaction() as now:
        world.pool.wind_down(now)
    assert list(world.held) == [plain.id]


def test_a_device_that_crashes_ends_a_hosted_lease_and_is_restarted_under_a_plain_one():
    world = World(web=created("web", 2))
    hosted, plain = world.take("web", **HOSTED), world.take("web")
    for lease in (hosted, plain):
        world.kill(lease.device_id, alert=True)
    world.answer_probes()
    assert list(world.held) == [plain.id]
    assert world.find("ended", hosted.id).reason == "device-lost"


@pytest.mark.parametrize("device_bytes", [0, 1_000])
def test_hosted_leases_on_warm_devices_wait_for_memory(device_bytes):
    budget = DAEMON_BYTES + 3 * device_bytes
    boards = fixed("b1", "b2", "b3", memory_bytes=device_bytes)
    world = World({"capacity": {"memoryBytes": budget}}, board=boards)
    for lease in [world.take("board") for _ in range(3)]:
        world.release(lease.id)
    world.settle()
    assert world.states() == ["ready"] * 3
    first, second = world.take("board", **HOSTED), world.ask("board", **HOSTED)
    world.settle()
    assert world.lease(second) is None
    world.release(first.id)
    world.settle()
    assert world.lease(second)


def test_an_idle_device_is_shut_down_to_make_room_for_a_daemon():
    web = created("web", 2, memory_bytes=DAEMON_BYTES)
    world = World({"capacity": {"memoryBytes": 2 * DAEMON_BYTES}}, web=web)
    for lease in [world.take("web"), world.take("web")]:
        world.release(lease.id)
    world.settle()
    assert world.take("web", **HOSTED)
    assert world.states() == ["leased", "shutdown"]
