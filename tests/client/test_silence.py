"""What the client does when a gateway is frozen or out of reach, and closes no connection."""

import contextlib
import time

import pytest
from support.canned import GRANTED, LEASE, Canned, refusal, reply, stream

import simlease
from simlease.client import calls
from simlease.client.calls import Client, RetryPolicy
from simlease.client.remote import RemoteEndpoint
from simlease.contract.errors import SimleaseError

READY, WHO, FOLLOW = "GET /v1/readyz", "GET /v1/identity", "GET /v1/lease-requests/req_1/events"
SERVING = {READY: [reply({"ok": True})], WHO: [reply({"name": "ci"})]}
SHORT = RetryPolicy(silence_ms=3_500)


class Lingering(Canned):
    """Keeps each connection open after its reply, and says no more."""

    def __enter__(self):
        self._open = contextlib.ExitStack()
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        self._open.close()

    def _answer(self, peer, request):
        self._open.enter_context(peer.dup())
        super()._answer(peer, request)


def client_of(*servers):
    return Client(RemoteEndpoint(",".join(server.url for server in servers), "slk_secret"))


def test_a_call_leaves_a_frozen_gateway_for_the_one_that_took_over():
    with Lingering({}) as frozen, Canned(SERVING) as successor:
        client = client_of(frozen, successor)
        with pytest.raises(SimleaseError, match="another gateway serves"):
            next(client.frames("GET", "/identity", policy=SHORT))
        assert client.call("GET", "/identity") == {"name": "ci"}
    assert len(frozen.asked(WHO)) == 1


def test_a_waiter_leaves_a_frozen_gateway_when_a_keepalive_is_overdue(monkeypatch):
    monkeypatch.setattr(calls, "_OVERDUE_MS", 200)
    with Lingering({FOLLOW: [stream()]}) as frozen, Canned(SERVING) as successor:
        frames = client_of(frozen, successor).frames(
            "GET", "/lease-requests/req_1/events", policy=SHORT
        )
        with pytest.raises(SimleaseError, match="another gateway serves"):
            list(frames)


@pytest.mark.parametrize(
    ("own", "other"),
    [({}, {READY: [refusal("GATEWAY_STANDBY", 503)]}), ({READY: SERVING[READY]}, SERVING)],
    ids=["beside a standby", "behind two URLs"],
)
def test_a_gateway_that_is_only_slow_is_waited_for(own, other):
    with Lingering(own) as slow, Canned(other) as second:
        frames = client_of(slow, second).frames("GET", "/identity", policy=RetryPolicy(1_800))
        with pytest.raises(SimleaseError, match="no answer in"):
            next(frames)
    assert second.asked(READY)


def test_a_check_that_the_worker_confirmed_puts_off_giving_up():
    granted = {**GRANTED, "lease": {**LEASE, "ttlMs": 2_000}}
    replies = {
        "POST /v1/lease-requests": [reply({"request": granted}, 201)],
        "POST /v1/leases/lse_1/renew": [reply({"lease": LEASE, "notices": []}), b""],
        "GET /v1/leases/lse_1/tunnel": [refusal("CAPABILITY_MISSING", 422)],
        "DELETE /v1/leases/lse_1": [reply({"released": True})],
    }
    with Canned(replies) as gateway, simlease.lease("b", url=gateway.url, token="slk_x") as device:
        device.check()
        time.sleep(2.5)  # Past the grant's TTL, with no other renewal.
        assert device.lost is None
