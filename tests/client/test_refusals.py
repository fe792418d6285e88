"""What clients and workers do about a proxy's own answers, a busy daemon and a cut transfer."""

import itertools
import queue

import pytest
from support.canned import LEASE, Canned, head, refusal, reply, stream
from support.renewing import renewing
from support.waiting import until

from simlease.client.calls import Client, RetryPolicy
from simlease.client.files import LeaseFiles
from simlease.client.history import follow_events, read_events
from simlease.client.remote import RemoteEndpoint
from simlease.contract.errors import SimleaseError

HELLO = {"GET /v1/healthz": [reply({})]}
RENEW = "POST /v1/leases/lse_1/renew"


def client_of(server):
    return Client(RemoteEndpoint(server.url, "slk_secret"))


def from_proxy(status, location="https://me:hidden@login.invalid/in?state=hidden"):
    return f"HTTP/1.1 {status} X\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n".encode()


@pytest.mark.parametrize("status", [302, 401, 403, 407, 413])
def test_a_proxys_refusal_is_reported_after_one_attempt(status):
    with Canned({"GET /v1/status": [from_proxy(status)]}) as server:
        with pytest.raises(SimleaseError, match=f"proxy .* HTTP {status}") as caught:
            client_of(server).call("GET", "/status")
        assert len(server.seen) == 1
    assert ("https://login.invalid/in" in str(caught.value)) == (status == 302)
    assert "hidden" not in str(caught.value)


def test_a_holder_says_once_that_a_proxy_refuses_and_keeps_its_lease():
    notices, renewed = queue.Queue(), reply({"lease": LEASE, "notices": []})
    due = LEASE | {"ttlMs": 15_000, "remainingMs": 10_000}
    with (
        Canned({RENEW: [from_proxy(403), from_proxy(403), renewed]}) as server,
        renewing(client_of(server), due, notices.put) as holder,
    ):
        until(lambda: len(server.asked(RENEW)) == 3)
    assert [notice["event"] for notice in notices.queue] == ["renewal_refused"]
    assert holder.lost is None


def test_join_names_a_redirect_and_sends_nothing_to_its_target(lab):
    with Canned({}) as other, Canned({"GET /v1/uplink": [from_proxy(307, other.url)]}) as server:
        error = lab.cli("join", server.url, "--token", "slk_secret").error
    assert other.seen == []
    assert f"a redirect to {other.url}" in error["message"]


def test_a_busy_daemon_is_asked_again_until_the_deadline():
    busy = refusal("TOO_MANY_REQUESTS", 429)
    with Canned(HELLO | {"POST /v1/tokens": [busy, reply({"id": 1}), busy]}) as server:
        assert client_of(server).call_once("POST", "/tokens", {}) == {"id": 1}
        with pytest.raises(SimleaseError) as caught:
            client_of(server).call_once("POST", "/tokens", {}, policy=RetryPolicy(900))
    assert caught.value.exit_code == 11


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (refusal("LEASE_ENDED", 410, reason="released"), "LEASE_ENDED"),
        (reply({"lease": {"state": "unreachable"}}), "WORKER_UNREACHABLE"),
        (reply({"lease": {"state": "live"}}), "REMOTE_UNREACHABLE"),
        (b"", "REMOTE_UNREACHABLE"),
    ],
    ids=["released", "worker-away", "live", "gateway-away"],
)
def test_a_cut_transfer_or_command_says_what_became_of_the_lease(tmp_path, answer, code):
    half = head() + b"Content-Length: 9\r\n\r\nhalf"
    replies = {"GET /v1/leases/l/files/a": [half], "POST /v1/leases/l/exec": [half]}
    with Canned(HELLO | replies | {"GET /v1/leases/l": [answer]}) as server:
        files = LeaseFiles(client := client_of(server), "l")
        for use in (
            lambda: files.download({"a": {"name": "a"}}, str(tmp_path)),
            lambda: files.write("a", [b"content"]),
            lambda: list(client.frames("POST", "/leases/l/exec", {})),
        ):
            with pytest.raises(SimleaseError, match="cut short") as caught:
                use()
            assert caught.value.code == code
            assert "Check the URL" not in str(caught.value)


def events(**numbers):
    return [{"id": name, "seq": seq} for name, seq in numbers.items()]


def test_paging_starts_over_when_another_gateway_answers():
    first = reply({"events": events(a=7, b=8), "more": True})
    pages = [first, reply({"events": []}), reply({"events": events(b=1, c=2)})]
    with Canned({"GET /v1/events": pages}) as server:
        assert [event["id"] for event in read_events(client_of(server), 1_000)] == list("abc")


def test_following_does_not_resume_by_the_seq_of_another_gateway():
    [a], (b, c), [d] = events(a=7), events(b=1, c=2), events(d=8)
    streams = [stream(("e", a)), stream(("e", d))]
    pages = [reply({"events": []}), reply({"events": [a | {"seq": 0}, b, c]})]
    with Canned(HELLO | {"GET /v1/events/stream": streams, "GET /v1/events": pages}) as server:
        followed = itertools.islice(follow_events(client_of(server)), 2)
        assert [event["id"] for _, event in followed] == ["a", "b"]


def test_a_release_during_a_download_is_named(lab):
    lab.configure('[pools.board]\ndevices = ["b1"]\nreset = "true"\n')
    lease_id = lab.lease("board")["lease"]["id"]
    client = Client(RemoteEndpoint(lab.url, lab.token("operator")))
    LeaseFiles(client, lease_id).write("big", [bytes(64 << 20)])
    with (  # noqa: PT012
        pytest.raises(SimleaseError, match=r"cut short.*has ended \(released\)"),
        client.open("GET", f"/leases/{lease_id}/files/big") as download,
    ):
        assert lab.http("DELETE", f"/v1/leases/{lease_id}").status == 202
        download.read()
