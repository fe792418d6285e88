"""A watch link opens one lease's live view, and nothing else."""

import http.client

import pytest
from support.api import open_stream, take
from support.fleet import BOARD
from support.live_view import Control, Live, Screen, link_for, press
from support.waiting import until
from websocket import WebSocketBadStatusException

from simlease.contract import operations

TABLES = [table for name, table in vars(operations).items() if name.endswith("_OPERATIONS")]
OPERATIONS = [operation for table in TABLES for operation in table]
OTHER_ROUTES = [
    *(("GET", path) for path in ("/metrics", "/v1/openapi.json", "/v1/uplink", "/v1/cdp")),
    ("POST", "/v1/agent-device/rpc"),
    ("GET", "/v1/cdp/json/version?token={secret}"),
]


def make_link(lab, lease_id, token=None):
    return lab.http("POST", f"/v1/leases/{lease_id}/watch-links", {}, token=token).json["secret"]


def status_of(lab, method, path, secret):
    connection, response = open_stream(lab, method, path, token=secret)
    connection.close()
    return response.status


def test_a_link_opens_three_routes_of_its_lease_and_nothing_else(farm, web, board):
    url, secret = link_for(farm.agent, web.id)
    assert url.startswith(f"{farm.url}/console/watch.html#")

    def opened(lease_id):
        names = {"id": lease_id, "name": "x", "platform": "x", "version": "1", "secret": secret}
        routes = [(each.method, each.path) for each in OPERATIONS] + OTHER_ROUTES
        return {
            path.rpartition("/")[2]
            for method, path in routes
            if status_of(farm.gateway, method, path.format(**names), secret) != 401
        }

    assert (opened(web.id), opened(board)) == ({"screen", "live", "control"}, set())
    with Live(farm.url, web.id, secret) as viewer, Control(farm.url, web.id, secret) as control:
        assert viewer.state(lambda x: "controller" in x)["controller"].endswith(" (watch link)")
        control.send(*press("a"))
        viewer.frame((0, 0, 0))
    stored = [path for path in farm.gateway.home.rglob("*") if path.is_file()]
    assert not [path for path in stored if secret.encode() in path.read_bytes()]


def test_a_read_only_link_cannot_take_control(farm, web):
    _, secret = link_for(farm.agent, web.id, "--read-only")
    with Screen(farm.url, web.id, secret) as screen:
        assert screen.frame()
    with pytest.raises(WebSocketBadStatusException, match="403"):
        Control(farm.url, web.id, secret)


def test_only_the_holder_and_operators_make_links(farm, board):
    path = f"/v1/leases/{board}/watch-links"
    tokens = {role: farm.gateway.token(role) for role in ("agent", "viewer", "operator")}
    answers = {role: farm.gateway.http("POST", path, {}, token=x) for role, x in tokens.items()}
    assert {role: x.status for role, x in answers.items()} == {
        "agent": 404,
        "viewer": 403,
        "operator": 201,
    }


def test_a_link_dies_with_the_token_that_made_it(farm, board):
    made = farm.gateway.http("POST", "/v1/tokens", {"role": "operator"}).json
    secret = make_link(farm.gateway, board, made["secret"])
    with Screen(farm.url, board, secret) as screen:
        farm.gateway.http("DELETE", f"/v1/tokens/{made['token']['id']}")
        with pytest.raises(http.client.IncompleteRead):
            screen.response.read()
    assert status_of(farm.gateway, "GET", f"/v1/leases/{board}/screen", secret) == 401


def test_a_local_link_outlives_the_daemon_but_not_the_lease_even_if_its_id_is_reused(lab):
    lab.configure(f"{BOARD}\n[lease]\nendedIdRetentionMs = 1000\n")
    lab.lease("board", "--lease-id", "job")
    printed = lab.cli("watch", "--no-open").stdout
    secret, path = printed.strip().rpartition("token=")[2], "/v1/leases/job/screen"
    lab.crash()
    lab.start()
    assert lab.http("GET", path, token=secret).error["code"] == "CAPABILITY_MISSING"
    lab.http("DELETE", "/v1/leases/job")
    assert lab.http("GET", path, token=secret).error["code"] in ("LEASE_ENDED", "UNKNOWN_LEASE")
    until(lambda: lab.http("GET", "/v1/leases/job").status == 404)
    take(lab, leaseId="job")
    assert lab.http("GET", path, token=secret).status == 401
