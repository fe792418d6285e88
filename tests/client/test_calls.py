"""What the client does about lost replies and outages, against a server that stages them."""

import itertools
import json
import queue
import shutil
import ssl
import subprocess

import pytest
from support.canned import GRANTED, HANG_UP, LEASE, QUEUED, Canned, refusal, reply, stream
from support.renewing import renewing
from support.waiting import until

from simlease.client.calls import Client
from simlease.client.history import follow_events, read_events
from simlease.client.remote import RemoteEndpoint
from simlease.client.request import LeaseRequest, release
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError

SUBMIT, WATCH = "POST /v1/lease-requests", "GET /v1/lease-requests/req_1/events"
CANCEL, RELEASE = "DELETE /v1/lease-requests/req_1", "DELETE /v1/leases/lse_1"
RENEW = "POST /v1/leases/lse_1/renew"
HELLO = {"GET /v1/healthz": [reply({"ok": True})]}


def client_of(server):
    return Client(RemoteEndpoint(server.url, "slk_secret"))


def failure(call, *args):
    with pytest.raises(SimleaseError) as caught:
        call(*args)
    return caught.value


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_lost_grant_is_asked_for_again_under_the_same_key():
    replies = [HANG_UP, refusal("DAEMON_STOPPING", 503), reply({"request": GRANTED}, 201)]
    with Canned({SUBMIT: replies}) as server:
        assert LeaseRequest(client_of(server), {}).wait(print).lease == LEASE
    keys = [seen.headers["Idempotency-Key"] for seen in server.seen]
    assert keys == [keys[0]] * 3


def test_a_waiter_whose_stream_drops_opens_it_again():
    booting = {"id": "req_1", "state": "booting"}
    streams = [stream(("booting", booting)), HANG_UP, stream(("granted", GRANTED))]
    with Canned({SUBMIT: [reply({"request": QUEUED}, 201)], WATCH: streams}) as server:
        progress = []
        assert LeaseRequest(client_of(server), {}).wait(progress.append).lease == LEASE
    assert progress == [QUEUED, booting]


def test_a_cancel_that_comes_too_late_releases_the_lease():
    too_late = refusal("REQUEST_NOT_CANCELLABLE", 409, leaseId="lse_1")
    replies = {SUBMIT: [reply({"request": QUEUED}, 201)], CANCEL: [too_late], RELEASE: [reply({})]}
    with Canned(replies) as server:
        request = LeaseRequest(client_of(server), {})
        with pytest.raises(KeyboardInterrupt):
            request.wait(interrupt)
        request.withdraw()
    assert [seen.line for seen in server.seen] == [SUBMIT, CANCEL, RELEASE]


def test_an_interruption_before_the_reply_still_finds_the_grant_and_releases_it():
    replies = {SUBMIT: [HANG_UP, reply({"request": GRANTED}, 201)], RELEASE: [reply({})]}
    with Canned(replies) as server:
        request = LeaseRequest(client_of(server), {})
        with pytest.raises(KeyboardInterrupt):
            request.wait(print, tick=interrupt)
        request.withdraw()
    assert [seen.line for seen in server.seen] == [SUBMIT, SUBMIT, RELEASE]


def test_a_release_whose_reply_was_lost_is_not_mistaken_for_somebody_elses():
    ended = refusal("LEASE_ENDED", 410, reason="released")
    with Canned({RELEASE: [HANG_UP, ended]}) as server:
        release(client_of(server), "lse_1")
        assert failure(release, client_of(server), "lse_1").code == "LEASE_ENDED"


def test_a_call_that_must_not_be_repeated_is_not():
    with Canned(HELLO) as server:
        error = failure(client_of(server).call_once, "POST", "/tokens", {})
    assert (error.code, len(server.asked("POST /v1/tokens"))) == ("REMOTE_UNREACHABLE", 1)


def test_a_holder_retries_whatever_a_gateway_says_short_of_the_end():
    overdue = LEASE | {"ttlMs": 3_000, "remainingMs": 0}
    recovered = {"event": "device_recovered", "attempts": 1}
    replies = [
        refusal("UNKNOWN_LEASE", 404),
        refusal("WORKER_UNREACHABLE", 503),
        b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>",
        reply({"lease": LEASE, "notices": [recovered]}),
    ]
    notices = queue.Queue()
    with (
        Canned({RENEW: replies}) as server,
        renewing(client_of(server), overdue, notices.put) as held,
    ):
        assert (notices.get(timeout=30), held.lost) == (recovered, None)


def test_a_holder_gives_up_after_a_ttl_without_a_renewal_and_says_why():
    lease, notices = LEASE | {"ttlMs": 600, "remainingMs": 0}, []
    with (
        Canned({RENEW: [refusal("UNAUTHENTICATED", 401)]}) as server,
        renewing(client_of(server), lease, notices.append) as holder,
    ):
        until(lambda: notices)
    assert holder.lost == "unreachable"
    assert [(n["event"], n["cause"]) for n in notices] == [("lease_lost", "Refused.")]


def test_history_is_read_page_by_page():
    four, five = ({"id": f"evt_{seq}", "seq": seq} for seq in (4, 5))
    pages = [reply({"events": [four], "more": True}), reply({"events": [four, five]})]
    with Canned({"GET /v1/events": pages}) as server:
        assert [event["seq"] for event in read_events(client_of(server), 1_000)] == [4, 5]
    assert server.seen[1].line.endswith("&after=3")


def test_following_misses_and_repeats_nothing_when_the_stream_drops():
    one, two, three = ({"id": f"evt_{seq}", "seq": seq} for seq in (1, 2, 3))
    streams = [stream(), stream(("e", one), ("e", two)), stream(("e", three))]
    pages = [reply({"events": [one]}), reply({"events": [two, three]})]
    replies = {"GET /v1/events/stream": streams, "GET /v1/events": pages}
    with Canned(HELLO | replies) as server:
        followed = list(itertools.islice(follow_events(client_of(server)), 3))
    assert followed == [(True, one), (True, two), (True, three)]
    assert server.asked("GET /v1/events/stream")[-1].line.endswith("?after=2")


def test_a_name_stays_one_path_segment():
    assert route("/a/{}", "x/../y?z é", q="1&2", no=None) == "/a/x%2F..%2Fy%3Fz%20%C3%A9?q=1%262"
    for name in ("", ".", "..", "x" * 201):
        assert failure(route, "/leases/{}", name).code == "USAGE"


@pytest.mark.parametrize(
    "url",
    [
        *("", "host:4701", "ftp://127.0.0.1", "https://", "https://a:port", "https://[::1"),
        *("https://a b", "https://me:hunter2@host", "https://host/?x=1"),
        *("http://lab.invalid", "http://127.0.0.1.invalid"),
    ],
)
def test_a_url_that_cannot_be_used_safely_is_refused_before_any_connection(url):
    error = failure(RemoteEndpoint, url, "slk_secret")
    assert error.code == "USAGE"
    assert "hunter2" not in json.dumps(error.to_wire())


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_sends_the_token_only_to_a_server_that_the_trust_store_knows(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    argv = ["openssl", *make.split(), "-keyout", key, "-out", certificate]
    subprocess.run(argv, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Canned({"GET /lab/v1/identity": [reply({"name": "ci"})]}, tls=tls) as server:
        client = Client(RemoteEndpoint(f"{server.url}/lab/", "slk_secret\n"))
        assert "certificate" in failure(client.call, "GET", "/identity").message
        assert server.seen == []
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert client.call("GET", "/identity") == {"name": "ci"}
    assert server.seen[0].headers["Authorization"] == "Bearer slk_secret"
