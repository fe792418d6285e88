"""Real processes of release 0.1.0 work in one fleet with those of this version."""

import contextlib
import filecmp

import pytest
from release import source
from support.api import ask, open_stream, outcome, read_until, take
from support.live_view import WEB, Control
from support.waiting import until

import simlease

pytestmark = pytest.mark.outside

_POOL = '[pools.{}]\ndevices = ["one"]\nreset = "true"\ntools.sh = ["sh", "-c"]\n'


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The variables with which `simlease` runs the release's code."""
    if reason := source.why_missing():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("release") / "source"
    source.extract(folder, "src")
    return {"PYTHONPATH": str(folder / "src")}


@pytest.mark.parametrize("old_gateway", [True, False], ids=["old gateway", "new gateway"])
def test_clients_and_workers_of_both_versions_share_a_gateway(fleet, released, old_gateway):
    fleet.gateway.env |= released if old_gateway else {}
    fleet.start()
    old_worker = fleet.worker("old", _POOL.format("old"), env=released)
    new_worker = fleet.worker("new", _POOL.format("new"))
    versions = [
        lab.status()["daemon"]["version"] for lab in (fleet.gateway, old_worker, new_worker)
    ]
    gateway_version = source.VERSION if old_gateway else simlease.__version__
    assert versions == [gateway_version, source.VERSION, simlease.__version__]

    # Each client uses the other version's worker.
    old_client, new_client = fleet.agent(), fleet.agent()
    old_client.env |= released
    leases = {old_client: use(old_client, "new"), new_client: use(new_client, "old")}

    fleet.restart(old_worker, new_worker)
    for client, lease_id in leases.items():
        assert client.cli("lease", "renew", lease_id).code == 0
        assert client.cli("release", lease_id).code == 0
        assert client.cli("lease", "renew", lease_id).error["code"] == "LEASE_ENDED"
    until(lambda: len(fleet.gateway.events("lease.released")) == 2)


@pytest.mark.parametrize("old_gateway", [True, False], ids=["old gateway", "old worker"])
def test_sharing_works_as_far_as_the_older_side_allows(fleet, released, old_gateway):
    gateway, limit = fleet.gateway, "[lease]\nmaxHoldMs = 1500\n"
    gateway.env |= released if old_gateway else {}
    fleet.start("" if old_gateway else limit)
    pool = _POOL.format("board").replace('"one"', '"one", "two"')
    if old_gateway:
        fleet.worker("new", pool + limit)
        path = f"/v1/leases/{take(gateway)['id']}/renew"
        refusal = until(lambda: (reply := gateway.http("POST", path, {})).status != 200 and reply)
        assert refusal.error["reason"] == "max-hold"
        until(lambda: not gateway.status()["leases"])
        assert not gateway.events("worker.disconnected")
    else:
        fleet.worker("old", pool, env=released)
        group = outcome(gateway, ask(gateway, count=2, runId="r1").json["request"])
        renewed = gateway.http("POST", f"/v1/leases/{group['lease']['id']}/renew", {}).json
        assert (len(group["members"]), renewed["lease"]["runId"]) == (2, "r1")
        assert len(gateway.http("DELETE", "/v1/runs/r1").json["leaseIds"]) == 2
        assert b"ends no lease at maxHoldMs" in gateway.http("POST", "/v1/doctor", {}).body


def test_an_old_daemon_is_still_shown_and_is_said_to_lack_teams(lab, released):
    lab.configure(_POOL.format("old"))
    assert (
        lab.cli("lease", "--platform", "old", "--detach", "--label", "job", env=released).code == 0
    )
    assert lab.status()["daemon"]["version"] == source.VERSION
    for command, shown in (("status", "job"), ("stats", "old"), ("stats --csv", '"old"')):
        assert shown in lab.cli(*command.split()).stdout
    refused = lab.cli("token", "create", "--role", "agent", "--team", "web")
    assert (refused.code, "too old to know teams" in refused.error["message"]) == (2, True)
    for line in ("baseline list", "run --platform board --save-baseline a -- true"):
        assert "too old to have baselines" in lab.cli(*line.split()).error["message"]
    for line, what in (("artifacts list", "recordings"), ("alerts test ops", "alerts")):
        assert f"too old for {what}" in lab.cli(*line.split()).error["message"]
    for flag in ("--baseline=login", "--option=a=b", "--mode=slim"):
        error = lab.cli("lease", "--platform", "old", flag).error
        assert (flag.partition("=")[0] in error["message"], error["hint"][:7]) == (True, "Upgrade")


def test_an_old_worker_has_no_live_view_and_gives_a_viewer_no_address(fleet, released):
    gateway = fleet.start().gateway
    start = """start = 'echo SIMLEASE_DEVICE_ADDRESS=board.test:1 > "$SIMLEASE_OUTPUT"'\n"""
    worker = fleet.worker("old", _POOL.format("board") + start, env=released)
    lease_id = take(gateway)["id"]
    path, viewer = f"/v1/leases/{lease_id}", gateway.token("viewer")
    assert gateway.http("GET", path).json["lease"]["address"] == "board.test:1"
    assert "address" not in gateway.http("GET", path, token=viewer).json["lease"]
    assert (
        gateway.http("GET", f"/v1/leases/{lease_id}/screen").error["hint"] == "Upgrade the worker."
    )
    refused = worker.cli("watch", lease_id, "--no-open", env={"PYTHONPATH": ""})
    assert "too old to have a live view" in refused.error["message"]


def test_control_on_a_worker_costs_no_renewal_through_an_old_gateway(fleet, released):
    gateway = fleet.gateway
    gateway.env |= released
    worker = fleet.start().worker("new", WEB)
    lease_id = take(gateway, platform="web")["id"]
    connection, stream = open_stream(gateway, "GET", f"/v1/leases/{lease_id}/events")
    with contextlib.closing(connection), Control(worker.url, lease_id, worker.token("operator")):
        read_until(stream, "event: control_taken")  # A stream is passed on without being read.
    until(lambda: gateway.events("lease.control-returned"))
    with Control(worker.url, lease_id, worker.token("operator")):
        renewed = gateway.http("POST", f"/v1/leases/{lease_id}/renew", {})
    assert (renewed.status, renewed.json["notices"]) == (200, [])
    assert not gateway.events("worker.disconnected")


def test_an_old_gateway_that_takes_over_the_store_takes_no_watch_link_for_a_token(fleet, released):
    gateway = fleet.gateway
    fleet.start(f'[gateway]\nstore = "sqlite://{gateway.root}/shared.db"\n')
    worker = fleet.worker("new", _POOL.format("board"))
    token = gateway.token("agent")
    path = f"/v1/leases/{take(gateway, token)['id']}"
    secret = gateway.http("POST", f"{path}/watch-links", {}, token=token).json["secret"]
    assert gateway.cli("daemon", "stop").code == 0
    gateway.env |= released
    gateway.start()
    fleet.until_ready(worker)
    assert gateway.status()["daemon"]["version"] == source.VERSION
    assert gateway.http("GET", path, token=token).status == 200
    assert gateway.http("GET", path, token=secret).status == 401


def use(client, platform):
    """Lease a device, and move more than one frame's worth of bytes each way."""
    lease_id = client.lease(platform)["lease"]["id"]
    text = "".join(f"{number}\n" for number in range(300_000))
    (client.root / "sent").write_text(text)
    assert client.cli("files", "put", "sent", "--lease", lease_id).code == 0
    printed = client.cli("exec", lease_id, "sh", "cat sent; cp sent copy; exit 7")
    assert (printed.code, printed.stdout == text) == (7, True), printed.stderr
    assert client.cli("files", "get", "copy", "--lease", lease_id).code == 0
    assert filecmp.cmp(client.root / "sent", client.root / "copy", shallow=False)
    return lease_id
