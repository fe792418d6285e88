"""A gateway says what is true about a worker that is away or was removed."""

import pytest
from support.api import ask, take
from support.fleet import lease_ids


@pytest.mark.parametrize("restart", [False, True], ids=["same gateway", "restarted gateway"])
def test_a_chosen_id_is_listed_and_released_again_when_its_removed_worker_returns(fleet, restart):
    gateway, worker = fleet.start().gateway, fleet.worker("one")
    fleet.worker("two")
    gateway.http("POST", "/v1/workers/two/drain")
    take(gateway, leaseId="job-1")
    gateway.http("DELETE", "/v1/workers/two/drain")
    fleet.cut(worker)
    assert gateway.http("DELETE", "/v1/workers/one").json["removed"]
    if restart:
        fleet.restart()

    refusal = ask(gateway, leaseId="job-1").error
    assert refusal["code"] == "LEASE_ID_TAKEN"
    assert "may still be in use" in refusal["message"]

    fleet.restore(worker)
    assert lease_ids(gateway) == ["job-1"]
    assert gateway.http("DELETE", "/v1/leases").json["leaseIds"] == ["job-1"]
    assert lease_ids(worker) == []
    assert ask(gateway, leaseId="job-1").error["reason"] == "killed"


def test_cleanup_and_nuke_name_the_workers_that_did_not_do_their_part(fleet):
    gateway = fleet.start().gateway
    fleet.worker("here")
    fleet.cut(fleet.worker("away"))
    for command in (["cleanup"], ["nuke", "--delete-devices", "--yes"]):
        error = gateway.cli(*command).error
        assert error["message"].endswith("on 1 of the workers. away: It is not connected.")
