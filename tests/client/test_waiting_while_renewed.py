"""A stream is not given up after one TTL of outage if its lease is still being renewed."""

from types import SimpleNamespace

import pytest
from support.canned import LEASE, UPGRADED, Canned, refusal, reply

from simlease.client import calls, streams
from simlease.client.calls import Client, holder_policy
from simlease.client.device_calls import run_tool
from simlease.client.remote import RemoteEndpoint
from simlease.client.renewer import Renewer
from simlease.contract.errors import SimleaseError

PAUSE_MS = LEASE["ttlMs"] // 2


@pytest.mark.parametrize("opening", [[], [UPGRADED]], ids=["opening", "resuming"])
@pytest.mark.parametrize(
    ("renewer", "ttls"), [("running", 3), ("closed", 1), ("lost", 1), ("of another lease", 1)]
)
def test_how_long_a_stream_waits_for_its_worker(monkeypatch, opening, renewer, ttls):
    waited = []
    monkeypatch.setattr(calls, "_sleep", lambda *_: waited.append(PAUSE_MS))
    monkeypatch.setattr(calls, "ListeningClock", lambda: SimpleNamespace(now=lambda: sum(waited)))
    monkeypatch.setattr(streams.os, "urandom", bytes)  # So that the stream's name is known.
    route = f"GET /v1/leases/lse_1/streams/{bytes(12).hex()}"
    replies = {
        "GET /v1/healthz": [reply({})],
        route: [*opening, refusal("WORKER_UNREACHABLE", 503)],
    }
    with Canned(replies) as server:
        client = Client(RemoteEndpoint(server.url, "slk_secret"))
        lease = LEASE | {"id": "lse_2"} if renewer == "of another lease" else LEASE
        renewing = Renewer(client, lease, print)
        renewing.start()
        if renewer == "closed":
            renewing.close()
        elif renewer == "lost":
            renewing.lose_if_ended(SimleaseError("LEASE_ENDED", "It has ended."))
        try:
            with pytest.raises(SimleaseError) as caught:
                run_tool(client, "lse_1", {"tool": "use", "args": []}, print, holder_policy(LEASE))
        finally:
            renewing.close()
    assert (caught.value.code, sum(waited)) == ("WORKER_UNREACHABLE", ttls * LEASE["ttlMs"])
