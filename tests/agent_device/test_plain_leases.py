"""A lease that was not made through the front is none of agent-device's."""

import contextlib

from support.agent_device_fleet import HostingFleet, listed
from support.agent_device_wire import Session
from support.api import take


def test_a_plain_lease_that_is_named_after_its_requester_cannot_be_listed_or_used():
    with contextlib.closing(HostingFleet()) as fleet:
        worker = fleet.start().host()
        for lab, name in ((worker, "near"), (fleet.gateway, "far")):
            session = Session(lab.url, lab.token("agent"), lease_id=name)
            before = listed(session)
            with fleet.granting(worker):
                lease = take(lab, session.token, platform="android", leaseId=name, requesterId=name)
            assert listed(session) == before
            for answer in (session.heartbeat(), session.command("snapshot"), session.release()):
                assert (answer.status, answer.reason) == (403, "REFUSED")
            assert lab.http("GET", f"/v1/leases/{name}").status == 200
            lab.http("DELETE", f"/v1/leases/{lease['id']}")
