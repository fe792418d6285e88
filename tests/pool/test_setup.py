"""A device is started with the setup that its next holder needs."""

from support.world import World, created

from simlease.contract.driver import Setup
from simlease.contract.records import ExposedPort

BY_TOKEN = Setup(by_token=True)


def setup_of(world, lease):
    return world.find("device", lease.device_id).handle.setup


def with_idle_devices(*owners):
    world = World(web=created("web", len(owners), setup=Setup(), abilities=("expose",)))
    leases = [world.take("web", owner=owner) for owner in owners]
    for lease in leases:
        world.release(lease.id)
    world.settle()
    return world, leases


def test_an_idle_device_is_reset_before_it_goes_to_another_kind_of_holder():
    world, _ = with_idle_devices("local")
    waiter = world.ask("web", owner="tok_1")
    assert (world.lease(waiter), world.running()) == (None, ["reset"])
    world.settle()
    assert setup_of(world, world.lease(waiter)) == BY_TOKEN


def test_each_holder_gets_the_idle_device_that_suits_it_at_once():
    world, leases = with_idle_devices("local", "tok_1")
    for owner, before in zip(("local", "tok_2"), leases, strict=True):
        assert world.lease(world.ask("web", owner=owner)).device_id == before.device_id


def test_a_device_that_boots_first_is_not_granted_with_the_setup_of_another_request():
    world = World(web=created("web", 2, setup=Setup()))
    by_token, local = world.ask("web", owner="tok_1"), world.ask("web", owner="local")
    while world.steps:
        world.finish(list(world.steps)[-1])
    assert setup_of(world, world.lease(by_token)) == BY_TOKEN
    assert setup_of(world, world.lease(local)) == Setup()


def test_only_a_local_port_that_leads_to_another_one_takes_a_reset():
    world, _ = with_idle_devices("local")
    same = world.lease(world.ask("web", owner="local", expose=(ExposedPort(3000, 3000),)))
    world.release(same.id)
    moved = (ExposedPort(3000, 5173),)
    assert setup_of(world, world.take("web", owner="local", expose=moved)) == Setup(ports=moved)
