"""A fleet behind a real nginx, set up as the example says, less its certificate."""

import filecmp
import os

import pytest
from support.fleet import BOARD, lease_ids
from support.nginx import needs_nginx, running_nginx
from support.rig import lease_of
from support.waiting import until

pytestmark = [pytest.mark.outside, needs_nginx]


@pytest.fixture
def port(fleet, tmp_path):
    with running_nginx("gateway.conf", tmp_path, fleet.start().url) as port:
        yield port


def test_the_uplink_streams_and_uploads_work_behind_nginx_and_outlast_a_restart(fleet, port):
    worker, user = fleet.machine("one", port=port), fleet.agent()
    worker.configure(BOARD + worker.joining)
    fleet.until_ready(worker.start())
    user.env["SIMLEASE_URL"] = f"http://127.0.0.1:{port}"
    holder = user.spawn("lease", "--platform", "board", "--ttl", "6s")
    lease = holder.first_json()["lease"]["id"]

    streaming = user.spawn("exec", lease, "sh", "echo early; exec sleep 100")
    until(lambda: streaming.stdout == "early\n")
    (user.root / "app").write_bytes(os.urandom(64 << 20))
    assert user.cli("files", "put", "app").code == 0
    assert user.cli("files", "get", "app", "back").code == 0
    assert filecmp.cmp(user.root / "app", user.root / "back", shallow=False)

    # Meanwhile it is nginx that answers, with a page of its own.
    fleet.gateway.crash()
    fleet.gateway.start()
    fleet.until_ready(worker)
    before = lease_of(worker, lease)["lastRenewedAt"]
    until(lambda: lease_of(worker, lease)["lastRenewedAt"] > before)
    assert lease_ids(fleet.gateway) == [lease]
    assert fleet.gateway.http("DELETE", f"/v1/leases/{lease}").status == 202
    assert holder.wait().code == 14
