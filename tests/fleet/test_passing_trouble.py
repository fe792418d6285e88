"""Trouble that passes costs a waiter and a holder nothing, and leaves no alarm in the log."""

import signal
import socket
from urllib.parse import urlsplit

import pytest
from support.canned import Canned, refusal, reply
from support.fleet_world import FleetWorld
from support.world import created

from simlease.client.calls import Client, RetryPolicy
from simlease.client.remote import RemoteEndpoint
from simlease.client.request import release
from simlease.contract import fleet as wire
from simlease.contract.errors import SimleaseError


def test_a_waiter_outlasts_a_worker_that_could_not_store_its_dispatch():
    world = FleetWorld()
    machine = world.add("wrk_a", web=created("web"))
    asker = world.ask("web")
    [dispatch] = world.fleet._dispatches.by_id
    with world.transaction() as now:
        world.fleet.refused(dispatch, SimleaseError("STORE_FAILED", "The disk is full."), now)
    world.cut(machine)
    machine.restart()
    world.dial(machine)
    world.settle()
    world.poll(asker)
    world.settle()
    assert asker.lease.worker_id == "wrk_a"


def test_a_release_is_tried_again_while_the_worker_cannot_store_it():
    full, route = refusal("STORE_FAILED", 503), "DELETE /v1/leases/{}".format
    replies = {route("lse_1"): [full, reply({"released": True})], route("lse_2"): [full]}
    with Canned(replies) as gateway:
        client = Client(RemoteEndpoint(gateway.url, "slk_secret"))
        release(client, "lse_1", RetryPolicy(is_holder=True))
        with pytest.raises(SimleaseError) as raised:
            release(client, "lse_2", RetryPolicy(outage_ms=50, is_holder=True))
    assert raised.value.code == "STORE_FAILED"


def test_a_gateway_whose_machine_is_off_is_left_sooner_when_there_is_another(monkeypatch):
    waited = []

    def unanswered(address, seconds):
        waited.append(seconds)
        raise TimeoutError

    monkeypatch.setattr(socket, "create_connection", unanswered)
    for url in ("http://127.0.0.1:1", "http://127.0.0.1:1,http://127.0.0.1:2"):
        with pytest.raises(SimleaseError, match="Cannot reach"):
            Client(RemoteEndpoint(url, "slk_secret")).call("GET", "/status")
    assert waited == [10, 2, 2]


def test_a_worker_that_hung_up_on_a_frozen_gateway_leaves_no_traceback(fleet):
    gateway = fleet.start().gateway
    headers = {
        "Host": "gateway",
        "Authorization": f"Bearer {gateway.token('worker')}",
        wire.KEY_HEADER: "k" * 32,
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    lines = [f"GET {wire.UPLINK_PATH} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
    daemon = gateway.daemon
    daemon.send(signal.SIGSTOP)
    try:
        with socket.create_connection(("127.0.0.1", urlsplit(fleet.url).port)) as dialled:
            dialled.sendall("\r\n".join([*lines, "", ""]).encode())
    finally:
        daemon.send(signal.SIGCONT)
    assert gateway.http("GET", "/v1/status", token=gateway.token("agent")).status == 200
    assert "Traceback" not in (gateway.home / "daemon.log").read_text()
