"""A lease that was not made through the front is none of agent-device's."""

import contextlib

from support.agent_device_fleet import HostingFleet, listed
from support.agent_device_wire import Session
from support.api import take


def test_a_plain_lease_that_is_named_after_its_requester_is_not_among_the_devices():
    with contextlib.closing(HostingFleet()) as fleet:
        worker = fleet.start().host()
        for lab, name in ((worker, "near"), (fleet.gateway, "far")):
            session = Session(lab.url, lab.token("agent"))
            before = listed(session)
            with fleet.granting(worker):
                lease = take(lab, session.token, platform="android", leaseId=name, requesterId=name)
            assert listed(session) == before
            lab.http("DELETE", f"/v1/leases/{lease['id']}")
