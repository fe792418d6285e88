"""Each of the model's checks must catch a pool that is broken on purpose."""

import pytest
from msgspec.structs import replace
from support.world import WITH_SETUPS, World, created

from simlease.contract.driver import Setup
from simlease.core.outcome import Outcome
from simlease.core.queue import Queue
from simlease.worker.pool import leases, lifecycle
from simlease.worker.pool.fitting import Fits
from simlease.worker.pool.inventory import Inventory
from simlease.worker.pool.leases import Leases
from simlease.worker.pool.lifecycle import Lifecycle
from simlease.worker.pool.plan import Grant, Plan


def history(capacity):
    web, sim = created("web", 2, memory_bytes=1, setup=Setup()), created("sim", memory_bytes=3)
    world = World({"capacity": capacity}, web=web, sim=sim)
    first, second = world.take("web"), world.take("web")
    world.wait(1_000)
    world.ask("sim")
    world.ask("web")
    world.ask("web")
    world.crash()
    world.offer_again()
    world.release(first.id)
    world.settle()
    world.release(second.id)
    world.ask("web", owner="local")
    world.drain()
    world.release(world.take("web").id)
    world.settle()
    world.take("web", owner="local")


def grants_from(group):
    def serve(real, self, driver, *args):
        device = next(iter(driver.groups[group].values()), None)
        return Grant(device) if device else real(self, driver, *args)

    return Plan, "serve", serve


def no_limit(name, shared):
    def limit(real, self, resource):
        ignored = (resource.name, resource.driver is None) == (name, shared)
        return None if ignored else real(self, resource)

    return Inventory, "limit", limit


def skips_the_reset(real, self, device, fence, now, lost):
    self.move(device, "ready", now, lease_id=None)


def serves_only_at_first(real, self, driver, need, now):
    return None if need.checked_after else real(self, driver, need, now)


def ignores_the_setup(real, self, *args, answering, setup=None):
    return real(self, *args, answering=answering)


def shortens(real, self, lease_id, request, *args):
    real(self, lease_id, replace(request, ttl_ms=500), *args)


def stores_no_lease(real, self, name, *args):
    if name != "lease":
        real(self, name, *args)


MEMORY = {"memoryBytes": 3}
BROKEN = [
    ("two holders", MEMORY, grants_from("leased")),
    ("mid-step", MEMORY, grants_from("resetting")),
    ("granted dirty", {}, (Lifecycle, "reclaim", skips_the_reset)),
    ("cut-off", MEMORY, (leases, "EndResources", lambda real, fence: real(-1))),
    ("fence", {}, (Leases, "restore", lambda real, self, stored, _: real(self, stored, 0))),
    ("platform's capacity", {}, no_limit("running", shared=False)),
    ("overall capacity", {"maxRunning": 2}, no_limit("running", shared=True)),
    ("memory budget", MEMORY, no_limit("memory", shared=True)),
    ("could use that", {}, (Queue, "walk", lambda real, *args: reversed(list(real(*args))))),
    ("waits for that capacity", MEMORY, (Plan, "_is_closed", lambda *_: False)),
    ("another kind of holder", {}, (Plan, "_ready", ignores_the_setup)),
    ("store differs", {}, (Outcome, "store", stores_no_lease)),
    ("ended early", {}, (Leases, "grant", shortens)),
    ("starved", MEMORY, (Plan, "serve", serves_only_at_first)),
    ("left over", {}, (Lifecycle, "idle_deadline", lambda *_: None)),
]


@pytest.mark.parametrize(("complaint", "capacity", "fault"), BROKEN, ids=[b[0] for b in BROKEN])
def test_a_broken_pool_is_caught(complaint, capacity, fault, monkeypatch):
    history(capacity)
    owner, name, broken = fault
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **more: broken(real, *args, **more))
    with pytest.raises(AssertionError, match=complaint):
        history(capacity)


def history_of_setups():
    idle = {"shutdownAfterMs": 1_000}
    policy = {"idle": idle, "warmPool": {"learn": False}}
    world = World(policy, web=created("web", spare=1, **WITH_SETUPS))
    world.save("login")
    for more in ({"baseline": "login"}, {"options": {"size": "s"}}, {"baseline": "login"}):
        held = world.take("web", **more)
        waiter = world.ask("web", **more)
        world.settle()
        world.release(held.id)
        world.release(world.lease(waiter).id)
        world.settle()
        world.wait(1_000)
        world.settle()
        assert world.states() == ["shutdown"] * 2
        world.release(world.take("web").id)
    world.drain()


def starts_a_stopped_device_as_it_is(real, device, setup):
    new = real(device, setup)
    return replace(new, dirty=device.dirty) if device.state == "shutdown" else new


BROKEN_SETUPS = [
    ("another baseline's state", lifecycle, "with_setup", starts_a_stopped_device_as_it_is),
    ("other options", Plan, "_ready", ignores_the_setup),
    ("other options", Fits, "setup_for", lambda real, *args: replace(real(*args), options=())),
    ("more leases than", Plan, "_has_no_lease_left", lambda *_: False),
]


@pytest.mark.parametrize(("complaint", "owner", "name", "broken"), BROKEN_SETUPS)
def test_a_pool_that_mixes_up_setups_or_spares_is_caught(
    complaint, owner, name, broken, monkeypatch
):
    history_of_setups()
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **more: broken(real, *args, **more))
    with pytest.raises(AssertionError, match=complaint):
        history_of_setups()
