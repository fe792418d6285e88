"""What a session does with a group when the daemon answers as a healthy one seldom does."""

import contextlib
import json
import time

import pytest
from support.canned import GRANTED, LEASE, QUEUED, Canned, refusal, reply, stream
from support.waiting import until

from simlease.client.calls import DEFAULT_POLICY, Client, do_nothing
from simlease.client.remote import RemoteEndpoint
from simlease.client.renewer import Renewer
from simlease.client.session import LeaseSession
from simlease.contract.errors import SimleaseError

SUBMIT, WATCH = "POST /v1/lease-requests", "GET /v1/lease-requests/req_1/events"
CANCEL = "DELETE /v1/lease-requests/req_1"
RELEASES = ["DELETE /v1/leases/lse_1", "DELETE /v1/leases/lse_2"]
RELEASED = {route: [reply({})] for route in RELEASES}
PAIR = GRANTED | {"members": [GRANTED | {"lease": LEASE | {"id": f"lse_{n}"}} for n in (1, 2)]}


def session_for(server, warn=pytest.fail, **fields):
    client = Client(RemoteEndpoint(server.url, "slk_secret"))
    return LeaseSession(client, {"platform": "board", "count": 2, **fields}, warn)


def interrupt(_):
    raise KeyboardInterrupt


def test_a_cancel_that_comes_too_late_releases_every_member():
    too_late = refusal("REQUEST_NOT_CANCELLABLE", 409, leaseId="lse_1", leaseIds=["lse_1", "lse_2"])
    with Canned({SUBMIT: [reply({"request": QUEUED})], CANCEL: [too_late], **RELEASED}) as server:
        session = session_for(server)
        with pytest.raises(KeyboardInterrupt):
            session.acquire(interrupt, do_nothing)
        session.close()
    assert [seen.line for seen in server.seen] == [SUBMIT, CANCEL, *RELEASES]


def test_when_a_member_ended_before_the_grant_was_read_the_others_are_released():
    error = {"code": "LEASE_ENDED", "message": "Ended.", "leaseIds": ["lse_1", "lse_2"]}
    failed = {"id": "req_1", "state": "failed", "error": error}
    ended = {RELEASES[0]: [refusal("LEASE_ENDED", 410, reason="expired")]}
    with Canned({SUBMIT: [reply({"request": failed})], **RELEASED, **ended}) as server:
        session = session_for(server)
        with pytest.raises(SimleaseError, match="Ended"):
            session.acquire(print, do_nothing)
        session.close()
    assert [seen.line for seen in server.seen] == [SUBMIT, *RELEASES]


@pytest.mark.parametrize(("grant", "size"), [(GRANTED, 1), (PAIR, 2)])
def test_a_grant_that_lacks_members_is_an_error_and_is_given_back(grant, size):
    with Canned({SUBMIT: [reply({"request": grant})], **RELEASED}) as server:
        session = session_for(server, count=3)
        with pytest.raises(SimleaseError, match=f"asked for 3 devices and was granted {size}"):
            session.acquire(print, do_nothing)
        session.close()
    assert [seen.line for seen in server.seen] == [SUBMIT, *RELEASES[:size]]


@pytest.mark.parametrize(("code", "lost"), [("PORT_IN_USE", None), ("LEASE_ENDED", "lse_2")])
def test_a_failure_half_way_through_the_set_up_gives_all_back(code, lost):
    exposing = {
        "POST /v1/leases/lse_1/exposed-ports": [reply({"environment": {}})],
        "POST /v1/leases/lse_2/exposed-ports": [refusal(code, 409)],
    }
    with Canned({SUBMIT: [reply({"request": PAIR})], **exposing, **RELEASED}) as server:
        session = session_for(server, expose=[{"port": 3000, "to": 3000}])
        session.acquire(print, do_nothing)
        with pytest.raises(SimleaseError):
            session.expose()
        session.close()
    assert (session.loss or {}).get("leaseId") == lost
    assert [seen.line for seen in server.seen] == [SUBMIT, *exposing, *RELEASES]


def test_each_warning_is_given_once_however_often_the_request_changes():
    stuck = QUEUED | {"warning": "Use --count.", "priority": 5}
    frames = [("queued", stuck), ("queued", stuck), ("granted", PAIR | {"priority": 5})]
    with Canned({SUBMIT: [reply({"request": stuck})], WATCH: [stream(*frames)]}) as server:
        warnings = []
        session_for(server, warnings.append, priority=9).acquire(print, do_nothing)
    assert [text.partition(" that you")[0] for text in warnings] == [
        "Use --count.",
        "The request has priority 5, not the 9",
    ]


def test_the_end_of_a_hold_is_announced_once_though_two_replies_bring_it():
    ending = {"event": "hold_ending", "leaseId": "lse_1", "remainingMs": 9}
    renewed = {"POST /v1/leases/lse_1/renew": [reply({"lease": LEASE, "notices": [ending]})]}
    with Canned(renewed) as server:
        notices = []
        renewer = Renewer(session_for(server).client, LEASE, notices.append)
        for _ in range(2):
            renewer.renew(DEFAULT_POLICY)
    assert notices == [ending]


def test_a_holder_that_slept_between_its_grant_and_its_first_renewal_does_not_give_up(monkeypatch):
    renewal, real_clock = "POST /v1/leases/lse_1/renew", time.clock_gettime_ns
    replies = {
        SUBMIT: [reply({"request": PAIR})],
        renewal: [refusal("WORKER_UNREACHABLE", 503), reply({"lease": LEASE, "notices": []})],
        "GET /v1/leases/lse_1/events": [stream()],
    }
    with Canned(replies) as server:
        (session := session_for(server)).acquire(print, do_nothing)
        held, notices, slept_ns = session.members[0], [], 2 * LEASE["ttlMs"] * 10**6
        monkeypatch.setattr(time, "clock_gettime_ns", lambda clock: real_clock(clock) + slept_ns)
        held.start(notices.append)
        with contextlib.closing(held.renewer):
            until(lambda: notices or held.renewer.is_within_ttl)
    assert notices == []


def test_only_the_leases_on_the_same_daemon_are_named_as_held(monkeypatch):
    outer = {"LEASE_ID": "a", "LEASE_ID_1": "a", "LEASE_ID_2": "b", "RUN_OUTER_LEASES": "c d"}
    with Canned({SUBMIT: [reply({"request": PAIR})]}) as server:
        for url in (server.url, "http://127.0.0.1:1"):
            for name, value in (outer | {"URL": url, "TOKEN": "slk_secret"}).items():
                monkeypatch.setenv(f"SIMLEASE_{name}", value)
            session_for(server).acquire(print, do_nothing)
    assert [json.loads(seen.body).get("holding") for seen in server.seen] == [list("abcd"), None]
