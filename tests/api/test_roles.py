import http.client
import socket
from urllib.parse import urlsplit

import pytest
from support.api import ask, open_stream, take

from simlease.contract.operations import (
    AGENT_DEVICE_OPERATIONS,
    DAEMON_OPERATIONS,
    SERVICE_OPERATIONS,
)

OPERATIONS = SERVICE_OPERATIONS + DAEMON_OPERATIONS + AGENT_DEVICE_OPERATIONS
OPERATOR_ONLY = {
    "release_all",
    "add_device",
    "remove_device",
    "doctor",
    "cleanup",
    "nuke",
    "forget_learned",
}
OPERATOR_ONLY |= {"create_token", "list_tokens", "revoke_token", "attach_process"}
OPERATOR_ONLY |= {"drain", "undrain", "remove_worker"}
OPERATOR_ONLY |= {"install_component", "remove_component", "seed"}
FLEET_READS = {"list_workers", "list_requests", "list_devices", "read_events", "follow_events"}
FLEET_READS |= {"stats", "overview", "history"}


def refused(api, token):
    """The names of the operations that answer 401 or 403 to this token."""
    names = set()
    for operation in OPERATIONS:
        path = operation.path.format(id="nothing", name="x", port=1, platform="x", version="1")
        connection, response = open_stream(api, operation.method, path, token=token)
        connection.close()
        if response.status in (401, 403):
            names.add(operation.name)
    return names


@pytest.mark.parametrize("token", ["", "slk_wrong"])
def test_tcp_serves_nothing_but_health_without_a_good_token(api, token):
    assert refused(api, token) == {operation.name for operation in OPERATIONS}
    assert api.http("GET", "/v1/healthz", token=token).json == {"ok": True}


def test_each_role_is_refused_what_is_not_its_own(api):
    assert refused(api, api.token("agent")) == OPERATOR_ONLY | FLEET_READS
    assert refused(api, api.token("operator")) == {"attach_process"}
    assert refused(api, api.token("worker")) == {operation.name for operation in OPERATIONS}
    not_for_viewers = refused(api, api.token("viewer"))
    allowed = [op for op in OPERATIONS if op.name not in not_for_viewers]
    assert {operation.method for operation in allowed} == {"GET"}
    assert {operation.name for operation in allowed} >= FLEET_READS


def test_an_agent_sees_and_changes_nothing_of_another(api):
    ana, bo = api.token("agent"), api.token("agent")
    lease = take(api, ana)
    path, request = f"/v1/leases/{lease['id']}", f"/v1/lease-requests/{lease['requestId']}"
    assert api.http("GET", path, token=bo).status == 404
    for method, target, body in [
        ("DELETE", path, None),
        ("POST", f"{path}/renew", None),
        ("POST", f"{path}/exec", {"tool": "cat"}),
        ("GET", f"{path}/files", None),
        ("GET", request, None),
        ("DELETE", request, None),
    ]:
        assert api.http(method, target, body, token=bo).status == 403
    assert api.http("GET", "/v1/leases", token=bo).json == {"leases": []}
    assert b"board.test" not in api.http("GET", "/v1/status", token=bo).body
    assert b"board.test" in api.http("GET", "/v1/status", token=ana).body


def test_a_viewer_is_told_no_address_with_which_it_could_drive_a_device(api):
    ana, viewer = api.token("agent"), api.token("viewer")
    lease = take(api, ana)
    paths = ["status", "leases", f"leases/{lease['id']}", f"lease-requests/{lease['requestId']}"]
    for path in paths:
        assert b"board.test" in api.http("GET", f"/v1/{path}", token=ana).body, path
        shown = api.http("GET", f"/v1/{path}", token=viewer).body
        assert lease["id"].encode() in shown, path
        assert b"board.test" not in shown, path


def test_requesters_and_keys_are_scoped_to_their_token(api):
    ana, bo = api.token("agent"), api.token("agent")
    first = ask(api, ana, key="k", requesterId="same").json["request"]
    second = ask(api, bo, key="k", requesterId="same").json["request"]
    assert first["id"] != second["id"]
    assert ask(api, ana, requesterId="same").error["code"] == "REQUESTER_ALREADY_LEASED"
    assert ask(api, ana, requesterId="other").status == 201


def test_a_release_by_an_operator_counts_as_killed(api):
    ana = api.token("agent")
    path = f"/v1/leases/{take(api, ana)['id']}"
    api.http("DELETE", path, token=api.token("operator"))
    assert api.http("POST", f"{path}/renew", token=ana).error["reason"] == "killed"


def test_revoking_a_token_refuses_it_and_closes_its_streams(api):
    made = api.http("POST", "/v1/tokens", {"role": "viewer", "label": "wall"}).json
    secret, path = made["secret"], f"/v1/tokens/{made['token']['id']}"
    assert api.http("GET", "/v1/identity", token=secret).json["name"] == "wall"
    connection, stream = open_stream(api, "GET", "/v1/events/stream", token=secret)
    assert api.http("DELETE", path).json == {"revoked": True}
    with pytest.raises(http.client.IncompleteRead):
        stream.read()
    connection.close()
    assert api.http("GET", "/v1/status", token=secret).status == 401
    assert api.http("DELETE", path).json == {"revoked": False}


def test_a_secret_is_in_no_file_even_after_a_garbled_request(api):
    secret = api.token("agent")
    take(api, secret)
    url = urlsplit(api.url)
    with socket.create_connection((url.hostname, url.port), timeout=30) as raw:
        raw.sendall(f"GET /v1/status HTTP/1.1\r\nAuthorization : Bearer {secret}\r\n\r\n".encode())
        assert b" 400 " in raw.recv(100)
    files = [path for path in api.home.rglob("*") if path.is_file()]
    assert api.home / "daemon.log" in files
    assert not [path for path in files if secret.encode() in path.read_bytes()]
