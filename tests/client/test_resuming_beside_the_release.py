"""A stream that has to resume through a 0.1.0 gateway, which has taken over from a newer one."""

import pytest
from support.canned import UPGRADED, Canned, refusal, reply

from simlease.client import streams
from simlease.client.calls import Client
from simlease.client.device_calls import run_tool
from simlease.client.remote import RemoteEndpoint
from simlease.contract.errors import SimleaseError


def test_the_command_fails_with_the_outage_and_not_with_the_unknown_route(monkeypatch):
    monkeypatch.setattr(streams.os, "urandom", bytes)  # So that the stream's name is known.
    route = f"GET /v1/leases/lse_1/streams/{bytes(12).hex()}"
    replies = {"GET /v1/healthz": [reply({})], route: [UPGRADED, refusal("UNKNOWN_REQUEST", 404)]}
    with Canned(replies) as server:
        client = Client(RemoteEndpoint(server.url, "slk_secret"))
        with pytest.raises(SimleaseError, match="may have run in part") as caught:
            run_tool(client, "lse_1", {"tool": "use", "args": []}, print)
        assert len(server.asked(route)) == 2
    assert caught.value.code == "REMOTE_UNREACHABLE"
