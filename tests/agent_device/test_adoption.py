"""A gateway's restart keeps the device. The numbers continue those of test_unreachable.py."""

import asyncio
import contextlib
import hashlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.agent_device_fleet import (
    CLOCKS,
    HostingFleet,
    address_of,
    assert_command_arrives,
    assert_ended_by_host,
    assert_heartbeat_renews,
    assert_try_again,
    assert_try_again_plainly,
    listed,
    renewed_at,
)
from support.agent_device_wire import Session
from support.api import take
from support.fleet import lease_ids
from support.rig import end_reason, lease_of
from support.waiting import until

from simlease.system.identity import identify

pytestmark = pytest.mark.outside

HOURS_AHEAD = {"first": 0, "ahead": 1, "behind": -1}


@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(HostingFleet()) as fleet:
        yield fleet.start()


@pytest.fixture
def fleet(shared):
    yield shared
    shared.gateway.configure("")
    shared.rest()


@pytest.fixture
def worker(fleet):
    return fleet.host()


def is_not_yours(answer, session):
    refusal = f"refused: lease {session.id} is not one of yours on this gateway"
    return answer.refusal["message"] == refusal


def is_foreign_device(answer):
    return answer.refusal["message"].startswith("refused: simlease picks the device")


def hours_ahead(epoch_ms):
    return round((epoch_ms / 1000 - time.time()) / 3600)


def test_10_after_a_restart_a_heartbeat_reaches_the_daemon_and_renews_and_a_command_works(
    fleet, worker
):
    session = fleet.opened(worker, ttlMs=120_000)
    daemon = worker.stand_in.daemons()[-1]["pid"]
    fleet.restart(worker)

    session.ttl_ms = None  # As during an upload, so that the lease's own must be kept.
    assert_heartbeat_renews(session, worker)
    assert lease_of(worker, session.id)["ttlMs"] == 120_000
    assert_command_arrives(session, worker)
    assert [request.pid for request in worker.stand_in.received()] == [daemon, daemon]


def test_11_a_command_a_release_devices_and_an_upload_each_work_as_the_first_request(fleet, worker):
    commands, releases, lists, uploads = (fleet.opened(worker) for _ in range(4))
    fleet.restart(worker)

    assert_command_arrives(commands, worker)
    assert releases.release().data["released"] is True
    assert end_reason(worker, releases.id) == "released"
    assert listed(lists) == [address_of(worker, lists)]
    uploaded = {"uploadedArtifactId": uploads.upload(b"an app").json["uploadId"]}
    installed = uploads.command("install", "app", "app.apk", meta=uploaded)
    assert installed.data["uploaded"]["sha256"] == hashlib.sha256(b"an app").hexdigest()


def test_12_an_adopted_lease_on_a_tv_has_target_tv_and_a_sharded_test_uses_it(fleet, worker):
    phone = fleet.opened(worker)
    tv = fleet.opened(worker, phone.token, target="tv")
    address = address_of(worker, tv)
    fleet.restart(worker)

    sharded = phone.command("test", "suite", flags={"target": "tv", "shardAll": 1}, leased=False)
    assert sharded.data["passed"] == 1
    [request] = worker.stand_in.received("test")
    assert request.params["flags"]["serial"] == address
    assert request.headers["x-agent-device-tenant"] == tv.id
    both = phone.command("test", "suite", flags={"target": "tv", "shardAll": 2}, leased=False)
    assert both.refusal["code"] == "DEVICE_NOT_FOUND"
    targets = {device["id"]: device["target"] for device in tv.devices().data["devices"]}
    assert targets == {address: "tv", address_of(worker, phone): "mobile"}
    assert tv.command("snapshot", flags={"target": "tv", "device": "Television (1080p)"}).data
    assert is_foreign_device(tv.command("snapshot", flags={"device": "Pixel 8"}))


def test_13_an_adopted_lease_takes_the_first_device_key_and_refuses_another(fleet, worker):
    session, raced = fleet.opened(worker), fleet.opened(worker)
    key = session.device_key
    fleet.restart(worker)
    assert listed(session)  # Adopted, by a call that names no key.

    assert key
    assert_command_arrives(session, worker)
    session.device_key = "android:mobile:another"
    for answer in (session.heartbeat(), session.command("snapshot"), session.release()):
        assert is_foreign_device(answer)
    assert worker.stand_in.keys() == ["snapshot"]
    session.device_key = key
    assert_heartbeat_renews(session, worker)

    def is_refused(named):
        answer = raced.heartbeat(deviceKey=named)
        return "error" in answer.envelope and is_foreign_device(answer)

    keys = [raced.device_key, "android:mobile:another"]
    with ThreadPoolExecutor() as threads:
        at_once = list(threads.map(is_refused, keys))
    assert sorted(at_once) == [False, True]
    assert [is_refused(named) for named in keys] == at_once


def test_14_before_the_reconnect_a_lease_is_unreachable_until_the_grace_is_over(fleet, worker):
    session, second = fleet.opened(worker), fleet.host("second")
    fleet.restart_alone()
    for answer in (session.heartbeat(), session.command("snapshot"), session.release()):
        assert answer.status == 503
        assert_try_again(answer)
    assert_try_again_plainly(session.upload())

    fleet.gateway.configure("[gateway]\ngraceMs = 2500")
    began = time.monotonic()
    fleet.restart_alone()
    fleet.restore(second)
    until(lambda: session.heartbeat().reason != "WORKER_UNREACHABLE")
    assert time.monotonic() - began >= 2.5
    own = session.heartbeat()
    assert (own.status, is_not_yours(own, session)) == (403, True)
    assert "worker has not returned" in own.refusal["hint"]
    assert "may still be live" in own.refusal["hint"]
    # Nothing tells another token, or an id that was never leased, that such a lease exists.
    for stranger in (fleet.session(lease_id=session.id), fleet.session(session.token)):
        refused = stranger.heartbeat()
        assert is_not_yours(refused, stranger)
        assert refused.refusal["hint"].startswith("Run `agent-device connect --force")
    assert worker.stand_in.keys() == second.stand_in.keys() == []

    # That refusal ended nothing.
    fleet.restore(worker)
    assert_heartbeat_renews(session, worker)


def test_15_another_tokens_lease_is_not_adopted(fleet, worker):
    owner = fleet.opened(worker)
    other = fleet.session(lease_id=owner.id)
    other.device_key, renewed = owner.device_key, renewed_at(worker, owner)
    fleet.restart(worker)

    # Ownership comes from the token that authenticates, not from one in the body.
    for answer in (other.heartbeat(token=owner.token), other.command("back"), other.release()):
        assert is_not_yours(answer, other)
    assert other.upload().json["ok"] is False
    assert listed(other) == []
    assert (worker.stand_in.keys(), renewed_at(worker, owner)) == ([], renewed)
    assert_heartbeat_renews(owner, worker)
    assert is_not_yours(other.heartbeat(), other)


def test_16_a_lease_whose_requester_is_not_its_own_id_is_not_adopted(fleet, worker):
    session, daemons = fleet.session(), worker.stand_in.daemons()
    with fleet.granting(worker):
        take(fleet.gateway, session.token, platform="android", leaseId=session.id, requesterId="me")
    renewed = renewed_at(worker, session)
    fleet.restart(worker)

    for answer in (session.heartbeat(), session.command("snapshot"), session.release()):
        assert is_not_yours(answer, session)
    assert listed(session) == []
    assert (lease_ids(worker), renewed_at(worker, session)) == ([session.id], renewed)
    assert worker.stand_in.daemons() == daemons


@pytest.mark.parametrize("label", HOURS_AHEAD)
def test_17_the_grant_of_a_failed_allocate_is_never_adopted(fleet, label):
    worker, session = fleet.host(label), fleet.session()
    stand_in = worker.stand_in
    with (
        ThreadPoolExecutor() as threads,
        fleet.granting(worker),
        stand_in.blocking("lease.allocate"),
    ):
        allocate = threads.submit(session.allocate)
        until(lambda: stand_in.received("lease.allocate"))
        worker.relay.cut()
        assert_try_again(allocate.result())
    assert hours_ahead(lease_of(worker, session.id)["grantedAt"]) == HOURS_AHEAD[label]

    def assert_not_adopted():
        assert listed(session) == []
        for answer in (session.heartbeat(), session.command("snapshot")):
            assert answer.refusal["code"] == "UNAUTHORIZED"

    # The worker is read, and lists the lease, before the gateway's release can reach it.
    fleet.reconnect_unread(worker)
    worker.relay.stall("down")
    worker.relay.resume("up")
    fleet.until_connection(worker, "connected")
    assert_not_adopted()
    assert lease_ids(worker) == [session.id]

    fleet.restore(worker)
    assert until(lambda: end_reason(worker, session.id)) == "released"
    assert_not_adopted()
    assert stand_in.keys() == ["lease.allocate"]


def test_17_can_hold_back_the_gateways_calls_however_late_the_relay_is(fleet, worker, monkeypatch):
    down = worker.relay._flowing["down"]

    async def wait_late(wait=down.wait):
        await asyncio.sleep(0.3)  # As the relay's thread is on a loaded machine.
        await wait()

    fleet.cut(worker)
    monkeypatch.setattr(down, "wait", wait_late)
    fleet.reconnect_unread(worker)
    worker.relay.stall("down")
    worker.relay.resume("up")
    fleet.until_connection(worker, "connected")


@pytest.mark.parametrize("label", CLOCKS)
def test_18_a_lease_is_adopted_whatever_its_workers_clock_says(fleet, label):
    worker = fleet.host(label)
    session = fleet.opened(worker)
    assert hours_ahead(lease_of(worker, session.id)["grantedAt"]) == HOURS_AHEAD[label]
    fleet.restart(worker)

    assert listed(session) == [address_of(worker, session)]
    assert_command_arrives(session, worker)
    assert_heartbeat_renews(session, worker)


@pytest.mark.parametrize("how", ["crash", "stop"])
def test_19_a_workers_restart_ends_the_lease_and_nothing_is_adopted(fleet, worker, how):
    relayed, direct = fleet.opened(worker), Session(worker.url, worker.token("agent"))
    assert direct.allocate().data
    daemons = worker.stand_in.daemons()
    running = [identify(daemon["pid"]) for daemon in daemons[-2:]]
    if how == "crash":
        worker.crash()
    else:
        assert worker.cli("daemon", "stop").code == 0
    fleet.until_connection(worker, "disconnected")
    worker.stand_in.forget()
    fleet.until_ready(worker.start())

    for session in (direct, relayed):
        assert_ended_by_host(session.heartbeat())
        assert listed(session) == []
    assert (lease_ids(worker), worker.stand_in.keys()) == ([], [])
    until(lambda: not any(daemon.is_alive() for daemon in running))
    assert worker.stand_in.daemons() == daemons
