"""Silence is not an ending: lost links, restarts and wrong clocks."""

import contextlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.api import ask, outcome, take
from support.boards import process_in
from support.clocks import faked_time_of_day
from support.fleet import Fleet, assert_unreachable, lease_ids, pool
from support.rig import end_reason, lease_of, waiters
from support.waiting import until

RESET = "reset = 'echo reset >> resets'"


@pytest.fixture(scope="module")
def shared():
    with contextlib.closing(Fleet().start()) as fleet:
        fleet.one = one = fleet.machine("one")
        one.script("linger", f"cd {one.home}; echo ran >> runs; echo $$ > pid; exec sleep 100")
        one.configure(pool("board", more=f"{RESET}\ntools.linger = ['./linger']") + one.joining)
        fleet.until_ready(one.start())
        fleet.two = fleet.worker("two", pool("other", more=RESET))
        fleet.user = fleet.agent()
        yield fleet


@pytest.fixture
def both(shared):
    yield shared
    shared.clear(shared.one, shared.two)


def renew(fleet, lease_id):
    return fleet.gateway.http("POST", f"/v1/leases/{lease_id}/renew", {})


def until_renewed(worker, lease_id):
    before = lease_of(worker, lease_id)["lastRenewedAt"]
    until(lambda: lease_of(worker, lease_id)["lastRenewedAt"] > before)


def run_until_done(fleet, platform, ttl):
    """A `simlease run` that succeeds once the file `done` is there, and its lease's id."""
    (fleet.user.root / "done").unlink(missing_ok=True)
    wait = "echo $SIMLEASE_LEASE_ID; for _ in $(seq 1200); do [ -e done ] && exit; sleep 0.05; done"
    flags = "--platform", platform, "--ttl", ttl, "--agent-id", platform
    job = fleet.user.spawn("run", *flags, "--", "sh", "-c", wait)
    return job, until(lambda: job.stdout.strip())


@pytest.mark.parametrize("chosen", [{}, {"leaseId": "chosen"}])
def test_a_lease_is_unreachable_until_its_worker_has_been_read_and_says_otherwise(both, chosen):
    gateway, worker = both.gateway, both.one
    granted = take(gateway, **chosen)
    lease, request = granted["id"], f"/v1/lease-requests/{granted['requestId']}"
    path = f"/v1/leases/{lease}"

    def assert_every_call_is_told_to_retry():
        for method, rest in [("GET", ""), ("DELETE", ""), ("GET", "/events"), ("GET", "/files")]:
            assert_unreachable(gateway.http(method, path + rest))
        assert_unreachable(gateway.http("POST", f"{path}/exec", {"tool": "sh"}))
        assert_unreachable(renew(both, lease))

    both.cut(worker)
    assert worker.http("DELETE", path).status == 202
    assert_every_call_is_told_to_retry()
    assert [shown["state"] for shown in gateway.status()["leases"]] == ["unreachable"]
    assert gateway.http("DELETE", "/v1/leases").json["unreachable"] == [lease]
    assert gateway.http("POST", "/v1/nuke", {}).json["unreachable"] == [lease]
    both.restart()
    assert_every_call_is_told_to_retry()
    assert gateway.http("GET", request).json["request"]["state"] == "queued"

    worker.relay.stall_after_handshake = True
    worker.relay.restore()
    both.until_connection(worker, "connecting")
    until(lambda: not worker.relay.stall_after_handshake)
    assert_every_call_is_told_to_retry()
    both.restore(worker)
    assert end_reason(gateway, lease) == "killed"


def test_an_unknown_lease_is_unreachable_until_the_grace_period_is_over(fleet):
    began = time.monotonic()
    fleet.start("[gateway]\ngraceMs = 3000")
    assert_unreachable(renew(fleet, "nobodys"))
    until(lambda: renew(fleet, "nobodys").error["code"] == "UNKNOWN_LEASE")
    assert time.monotonic() - began >= 3


def test_a_silent_command_that_outlasts_its_ttl_keeps_the_device_from_a_waiter(both):
    user = both.user
    holder = user.spawn("lease", "--platform", "board", "--ttl", "1500ms")
    lease = holder.first_json()["lease"]["id"]
    waiter = user.spawn("run", "--platform", "board", "--agent-id", "waiter", "--", "true")
    command = user.spawn("exec", lease, "sh", "sleep 4.5")
    until(lambda: waiters(both.gateway))

    def over():
        assert lease_ids(both.gateway) == lease_ids(both.one) == [lease]
        return not command.running

    until(over)
    assert (command.wait().code, waiter.running) == (0, True)
    holder.send(signal.SIGTERM)
    assert waiter.wait().code == 0


def test_holders_keep_their_devices_through_a_gateway_crash_and_a_newcomer_waits(both):
    gateway = both.gateway
    run, running = run_until_done(both, "board", "6s")
    holder = both.user.spawn("lease", "--platform", "other", "--ttl", "6s")
    held = holder.first_json()["lease"]["id"]
    resets = both.one.lines("resets"), both.two.lines("resets")

    both.restart()
    newcomer = ask(gateway).json["request"]
    until_renewed(both.one, running)
    until_renewed(both.two, held)
    assert lease_ids(gateway) == sorted([running, held])
    assert (both.one.lines("resets"), both.two.lines("resets")) == resets
    assert (gateway.status()["queueDepth"], holder.running) == (1, True)
    (both.user.root / "done").touch()
    assert run.wait().code == 0
    assert outcome(gateway, newcomer)["state"] == "granted"


@pytest.mark.parametrize("fault", ["cut", "crash", "stop"])
def test_a_holder_keeps_its_device_unwiped_while_its_worker_is_away(both, fault):
    worker = both.one
    run, lease = run_until_done(both, "board", "6s")
    assert both.user.cli("exec", lease, "sh", "echo mine > note").code == 0
    resets = worker.lines("resets")

    if fault == "cut":
        worker.relay.cut()
    elif fault == "crash":
        worker.crash()
    else:
        assert worker.cli("daemon", "stop").code == 0
    both.until_connection(worker, "disconnected")
    assert_unreachable(renew(both, lease))
    worker.start()
    both.restore(worker)

    until_renewed(worker, lease)
    assert both.user.cli("exec", lease, "sh", "cat note").stdout == "mine\n"
    assert worker.lines("resets") == resets
    (both.user.root / "done").touch()
    assert run.wait().code == 0


def test_a_command_whose_link_is_cut_goes_on_and_is_not_run_again(both):
    lease, home = take(both.gateway, both.user.secret)["id"], both.one.home
    job = both.user.spawn("exec", lease, "linger")
    command = process_in(home / "pid")
    both.cut(both.one)
    both.restore(both.one)
    assert command.send(signal.SIGTERM)
    assert job.wait().code == 128 + signal.SIGTERM
    assert both.one.lines("runs") == ["ran"]


def test_a_command_that_was_asked_for_over_plain_http_ends_when_its_link_is_cut(both):
    lease, home = take(both.gateway, both.user.secret)["id"], both.one.home
    (home / "pid").unlink(missing_ok=True)
    with ThreadPoolExecutor() as threads:
        path, body = f"/v1/leases/{lease}/exec", {"tool": "linger"}
        reply = threads.submit(both.gateway.http, "POST", path, body, token=both.user.secret)
        command = process_in(home / "pid")
        both.cut(both.one)
        both.restore(both.one)
        assert b"WORKER_UNREACHABLE" in reply.result(30).body
    until(lambda: not command.is_alive())


def test_events_arrive_once_each_whatever_was_down_when_they_happened(both):
    gateway, worker = both.gateway, both.one
    worker_id = both.view(worker)["id"]

    def history(lab):
        return lab.http("GET", "/v1/events").json["events"]

    def happen(times=1):
        lease = take(worker)["id"]
        for _ in range(times):
            assert worker.http("POST", f"/v1/leases/{lease}/renew", {}).status == 200
        assert worker.http("DELETE", f"/v1/leases/{lease}").status == 202

    before = len(history(worker))
    happen()
    worker.relay.stall("up")
    happen()
    both.cut(worker)
    happen(250)
    both.restore(worker)
    gateway.crash()
    happen()
    gateway.start()
    worker.crash()
    worker.start()
    happen()

    made = [event["id"] for event in history(worker)[before:]]

    def relayed():
        events = [event for event in history(gateway) if event["id"] in made]
        return events and events[-1]["id"] == made[-1] and events

    events = until(relayed)
    assert [event["id"] for event in events] == made
    assert {event["payload"]["workerId"] for event in events} == {worker_id}


def test_with_default_settings_a_silent_link_is_found_and_an_idle_one_is_kept(both):
    """One test, since each of the three takes the same quarter of a minute."""
    stalled, kept, dropped = both.one, both.two, both.worker("three", pool("third"))
    lease = take(both.gateway)["id"]
    kept.relay.idle_limit, dropped.relay.idle_limit = 6, 0.3
    connections = kept.relay.connections
    stalled.relay.stall()
    began = time.monotonic()

    assert_unreachable(renew(both, lease))
    until(lambda: not stalled.status()["uplink"]["connected"])
    assert time.monotonic() - began < 15
    until(lambda: dropped.relay.connections > 1)
    dropped.relay.idle_limit = kept.relay.idle_limit = None
    assert kept.relay.connections == connections
    for platform in ("other", "third"):
        done = both.user.cli("run", "--platform", platform, "--", "true")
        assert done.code == 0, done
    both.restore(stalled)
    assert renew(both, lease).status == 200


@pytest.mark.parametrize("offset", ["+1h", "-1h"])
def test_a_worker_whose_clock_is_an_hour_off_is_shown_in_the_gateways_time(both, offset):
    gateway, platform = both.gateway, {"+1h": "ahead", "-1h": "behind"}[offset]
    worker = both.machine(platform)
    worker.configure(pool(platform) + worker.joining)
    worker.spawn("daemon", "run", env=faked_time_of_day(FAKETIME=offset))
    both.until_ready(worker)

    def minutes_off(epoch_ms):
        return round(abs(epoch_ms / 1000 - time.time()) / 60)

    lease = take(gateway, platform=platform, ttlMs=20_000)
    assert minutes_off(lease_of(worker, lease["id"])["grantedAt"]) == 60
    for shown in (lease, lease_of(gateway, lease["id"]), renew(both, lease["id"]).json["lease"]):
        assert minutes_off(shown["grantedAt"]) == minutes_off(shown["ttlDeadline"]) == 0
        assert 0 < shown["remainingMs"] <= 20_000
    assert gateway.http("POST", f"/v1/leases/{lease['id']}/renew", {"ttlMs": 300}).status == 200
    assert until(lambda: end_reason(gateway, lease["id"])) == "expired"

    def expiry():
        events = gateway.http("GET", "/v1/events").json["events"]
        expired = (event for event in events if event["event"] == "lease.expired")
        return next((e for e in expired if e["payload"]["leaseId"] == lease["id"]), None)

    assert minutes_off(until(expiry)["timestamp"]) == 0
