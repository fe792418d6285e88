"""Who may hold an uplink, and to which gateway."""

import contextlib
import re
import shutil
import sqlite3

import pytest
from support.api import take
from support.fleet import BOARD, Fleet, assert_unreachable, lease_ids
from support.waiting import until

from simlease.contract.operations import DAEMON_OPERATIONS, SERVICE_OPERATIONS


@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(Fleet().start()) as fleet:
        fleet.one = fleet.worker("one")
        yield fleet


def until_refused(worker, why):
    until(lambda: why in worker.status()["uplink"].get("reason", ""))


def joining(fleet, label, token):
    worker = fleet.machine(label, token=token)
    worker.configure(BOARD + worker.joining)
    return worker


def test_a_join_token_opens_the_uplink_and_nothing_else(shared):
    for operation in (*SERVICE_OPERATIONS, *DAEMON_OPERATIONS):
        path = re.sub(r"{\w+}", "x", operation.path)
        reply = shared.gateway.http(operation.method, path, token=shared.one.join_token)
        assert reply.status == 403, operation.name
    for role in ("agent", "viewer", "operator"):
        assert (
            shared.gateway.http("GET", "/v1/uplink", token=shared.gateway.token(role)).status == 403
        )


def test_a_join_token_stays_bound_to_its_first_worker(shared):
    shared.cut(shared.one)
    shared.restart()
    other = joining(shared, "other", shared.one.join_token).start()
    until_refused(other, f"belongs to worker {shared.view(shared.one)['id']}")
    assert shared.view(other) == {}
    shared.restore(shared.one)


def test_a_twin_with_a_copied_home_is_refused_and_disturbs_nothing(shared):
    gateway, one = shared.gateway, shared.one
    twin = joining(shared, "twin", one.join_token)
    assert one.cli("daemon", "stop").code == 0
    copy_database(one.home, twin.home)
    shared.until_ready(one.start())
    lease, connections = take(gateway)["id"], one.relay.connections

    until_refused(twin.start(), "connected from another process")
    assert (lease_ids(gateway), one.relay.connections) == ([lease], connections)
    assert gateway.http("DELETE", f"/v1/leases/{lease}").status == 202
    assert twin.cli("daemon", "stop").code == 0


def test_revoking_a_join_token_closes_its_link_and_ends_no_lease(fleet):
    gateway, worker = fleet.start().gateway, fleet.worker("one")
    lease = take(gateway)["id"]
    [token] = gateway.http("GET", "/v1/tokens").json["tokens"]
    assert gateway.http("DELETE", f"/v1/tokens/{token['id']}").status == 200
    until_refused(worker, "revoked")
    assert fleet.view(worker)["connection"] == "disconnected"
    assert_unreachable(gateway.http("GET", f"/v1/leases/{lease}"))
    assert lease_ids(worker) == [lease]


def test_a_worker_refuses_a_gateway_that_a_later_epoch_has_replaced(fleet):
    gateway, worker = fleet.start().gateway, fleet.worker("one")
    copy_database(gateway.home, gateway.root)
    for _ in range(2):
        fleet.restart(worker)
    gateway.crash()
    copy_database(gateway.root, gateway.home)
    gateway.start()
    until_refused(worker, "it is at epoch 2, and a later one has replaced it")
    assert fleet.view(worker)["connection"] != "connected"
    fleet.restart(worker)


def copy_database(source, target):
    draft = target / "draft.db"
    with (
        contextlib.closing(sqlite3.connect(source / "simlease.db")) as original,
        contextlib.closing(sqlite3.connect(draft)) as copy,
    ):
        original.backup(copy)
    for stale in target.glob("simlease.db*"):
        stale.unlink()
    shutil.move(draft, target / "simlease.db")
