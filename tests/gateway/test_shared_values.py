import msgspec
from support.fleet_world import FleetWorld
from support.world import fixed

from simlease.gateway.shared_values import with_shared_values
from simlease.uplink.calls import decode_report


def test_reports_say_the_same_and_keep_one_copy_of_what_they_repeat():
    world = FleetWorld()
    machine = world.add("one", board=fixed("b1"))
    world.take("board")
    data = msgspec.json.encode(machine.reports.everything(machine.now))

    first, second = (with_shared_values(decode_report(data)) for _ in range(2))

    assert first == second == decode_report(data)
    assert first.devices[0].spec is second.devices[0].spec
    assert first.leases[0].lease.owner_id is second.leases[0].lease.owner_id
    assert first.leases[0].lease.id is first.devices[0].lease_id
