"""A worker that is away is not a lease that has ended. test_adoption.py continues the numbers."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.agent_device_fleet import (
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
from support.fleet import lease_ids
from support.rig import end_reason, lease_of
from support.waiting import until

pytestmark = pytest.mark.outside


@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(HostingFleet()) as fleet:
        yield fleet.start()


@pytest.fixture
def fleet(shared):
    yield shared
    shared.rest()


@pytest.fixture
def worker(fleet):
    return fleet.host()


@pytest.fixture
def session(fleet, worker):
    return fleet.opened(worker)


def assert_every_rpc_is_told_to_try_again(session):
    streamed = session.command("snapshot", stream=True)
    for answer in (session.command("snapshot"), streamed, session.heartbeat(), session.release()):
        assert answer.status == 503
        assert_try_again(answer)


def test_01_a_command_a_heartbeat_and_a_release_get_503_and_reach_no_daemon(fleet, worker, session):
    fleet.cut(worker)
    assert_every_rpc_is_told_to_try_again(session)

    # Nor are they kept and delivered late.
    fleet.restore(worker)
    assert session.command("back").data
    assert worker.stand_in.keys() == ["back"]


def test_02_so_do_an_upload_and_devices_when_any_of_the_tokens_leases_is_away(
    fleet, worker, session
):
    second = fleet.host("second")
    nearby, stranger = fleet.opened(second, session.token), fleet.opened(second)
    fleet.cut(worker)

    assert_try_again_plainly(session.upload())
    assert_try_again_plainly(session.preflight())
    assert_try_again_plainly(session.download("/artifacts/any"))
    assert_try_again(session.devices())
    assert_try_again(nearby.devices())
    assert listed(stranger) == [address_of(second, stranger)]
    assert second.stand_in.keys() == []
    assert nearby.upload().json["ok"]

    fleet.restore(worker)
    assert len(listed(session)) == 2
    assert worker.stand_in.keys() == []


def test_03_meanwhile_the_lease_is_not_released_nor_marked_ended(fleet, worker, session):
    renewed, daemons = renewed_at(worker, session), worker.stand_in.daemons()
    fleet.cut(worker)
    assert_every_rpc_is_told_to_try_again(session)
    assert_try_again(session.command("close"))
    assert_try_again(session.devices())
    assert_try_again_plainly(session.upload())
    assert lease_ids(worker) == lease_ids(fleet.gateway) == [session.id]

    fleet.restore(worker)
    assert (lease_ids(worker), renewed_at(worker, session)) == ([session.id], renewed)
    # An entry that had been dropped and adopted anew would take any key.
    foreign = session.heartbeat(deviceKey="android:mobile:another")
    assert foreign.refusal["message"].startswith("refused: simlease picks the device")
    assert_heartbeat_renews(session, worker)
    assert_command_arrives(session, worker)
    assert (end_reason(worker, session.id), worker.stand_in.daemons()) == (None, daemons)


@pytest.mark.parametrize("reply", ["whole", "stream", "stream under way"])
def test_04_an_uplink_that_drops_mid_command_gives_the_same_reply(fleet, worker, session, reply):
    progress = ["half way"] if reply == "stream under way" else []
    with ThreadPoolExecutor() as threads, worker.stand_in.blocking("wait", progress=progress):
        running = threads.submit(session.command, "wait", stream=reply != "whole")
        until(lambda: worker.stand_in.received("wait"))
        if progress:
            until(lambda: session.streamed)
        worker.relay.cut()
        answer = running.result()
    assert_try_again(answer)
    assert answer.progress == progress
    assert reply != "whole" or answer.status == 503

    fleet.restore(worker)
    assert_command_arrives(session, worker)
    assert worker.stand_in.keys() == ["wait", "snapshot"]


def test_05_a_worker_that_is_back_is_unreachable_until_it_has_been_read(fleet, worker, session):
    fleet.cut(worker)
    fleet.reconnect_unread(worker)
    assert_every_rpc_is_told_to_try_again(session)
    assert_try_again(session.devices())
    assert_try_again_plainly(session.upload())
    assert fleet.view(worker)["connection"] == "connecting"

    fleet.restore(worker)
    assert_command_arrives(session, worker)
    assert_heartbeat_renews(session, worker)
    assert worker.stand_in.keys() == ["snapshot", "lease.heartbeat"]


def test_06_a_lease_that_expired_meanwhile_is_ended_only_after_the_reconnect(
    fleet, worker, session
):
    assert session.heartbeat(ttlMs=2_000).data
    fleet.cut(worker)
    worker.stand_in.forget()
    assert until(lambda: end_reason(worker, session.id)) == "expired"
    assert_try_again(session.heartbeat())

    fleet.restore(worker)
    assert_ended_by_host(session.heartbeat())
    assert worker.stand_in.keys() == []


def test_07_a_lease_ended_by_release_all_is_unreachable_once_its_worker_is_away(
    fleet, worker, session
):
    released = fleet.gateway.cli("release", "--all", "--yes")
    assert released.code == 0, released
    until(lambda: lease_ids(worker) == lease_ids(fleet.gateway) == [])
    fleet.cut(worker)
    assert_every_rpc_is_told_to_try_again(session)

    fleet.restore(worker)
    assert_ended_by_host(session.heartbeat())


def test_08_a_running_commands_renewal_that_fails_is_made_again_after_the_reconnect(
    fleet, worker, session
):
    """A dropped link ends a command, unless the front is still waiting for its client to read."""
    ttl = 6_000
    assert session.heartbeat(ttlMs=ttl).data

    def bytes_passed_until_renewed():
        renewed, passed = renewed_at(worker, session), worker.relay.passed
        until(lambda: renewed_at(worker, session) > renewed)
        return worker.relay.passed - passed

    with worker.stand_in.blocking("logs", flood=True), session.never_reading():
        session.command("logs", stream=True)
        until(lambda: bytes_passed_until_renewed() < 50_000)
        fleet.cut(worker)
        # A tick is due when two thirds of the TTL are left.
        until(lambda: lease_of(worker, session.id)["remainingMs"] < ttl * 0.6)
        renewed = renewed_at(worker, session)
        fleet.restore(worker)
        until(lambda: renewed_at(worker, session) > renewed)
    assert_command_arrives(session, worker)


def test_09_an_allocate_does_not_end_the_same_tokens_unreachable_lease(fleet, worker, session):
    second = fleet.host("second")
    fleet.cut(worker)
    newer = fleet.opened(second, session.token)
    assert_try_again(session.heartbeat())

    fleet.restore(worker)
    assert_heartbeat_renews(session, worker)
    assert_command_arrives(session, worker)
    assert lease_ids(fleet.gateway) == sorted([session.id, newer.id])
