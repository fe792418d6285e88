"""What a gateway makes of its workers' spares and memory pressure."""

from support.fleet_world import FleetWorld
from support.world import created

from simlease.worker.pool.pressure import MemoryReading


def test_a_calm_worker_comes_before_one_under_memory_pressure():
    world = FleetWorld()
    pressed = world.add("wrk_a", web=created("web", 2, memory_bytes=1))
    world.add("wrk_b", web=created("web", 2, memory_bytes=1))
    with pressed.transaction() as now:
        pressed.pool.memory_read(MemoryReading(15), now)
    world.settle()
    workers = [world.take("web").lease.worker_id for _ in range(3)]
    assert workers == ["wrk_b", "wrk_b", "wrk_a"]


def test_a_waiter_gets_the_spare_only_when_the_lease_ends():
    world = FleetWorld()
    world.add("wrk_a", web=created("web", memory_bytes=1, spare=1))
    held, waiter = world.take("web"), world.take("web")
    assert waiter.waiting
    assert not world.fleet.workers["wrk_a"].full, "it was sent a request that it had to refuse"
    former = held.lease.device_id
    world.release(held)
    world.settle()
    world.poll(waiter)
    world.settle()
    assert waiter.lease.device_id != former
