"""One caller's load leaves room for the others."""

import os
import subprocess
import sys

import psutil
import pytest
from support.api import take
from support.fleet import Fleet, pool
from support.lab import Lab
from support.raw_http import Sockets, readable, reply_on
from support.waiting import until

HANGING_SCREENSHOT = """screenshot = '''
echo "$SIMLEASE_DEVICE" >> shots
while [ -e hang ]; do sleep 0.1; done
printf '\\211PNG\\r\\n\\032\\n\\0\\0\\0\\0IEND\\256B`\\202'
'''"""
STATUS_FROM_ANOTHER_PROCESS = """
import socket, sys
with socket.socket(socket.AF_UNIX) as sock:
    sock.connect(sys.argv[1])
    sock.sendall(b"GET /v1/status HTTP/1.1\\r\\nHost: test\\r\\n\\r\\n")
    print(sock.recv(12).decode())
"""


@pytest.fixture(scope="module")
def large():
    """A daemon whose status is large, because it has many devices."""
    lab = Lab()
    lab.configure(pool("board", [f"{'b' * 50}{n}" for n in range(2_000)]))
    lab.start()
    until(lambda: len(lab.status()["devices"]) == 2_000, timeout=90)
    yield lab
    lab.close()


@pytest.mark.parametrize("local", [False, True], ids=["token", "unix socket"])
def test_unread_listings_neither_fill_memory_nor_hold_up_another_caller(large, local):
    noisy, other = None if local else large.token("agent"), large.token("agent")
    lease, daemon = take(large, other), psutil.Process(large.daemon.pid)
    with Sockets(large) as sockets:
        flood = [sockets.call("GET /v1/status", noisy, local=local) for _ in range(900)]
        until(lambda: len(readable(flood)) > 10)
        renewal = sockets.call(f"POST /v1/leases/{lease['id']}/renew", other)
        assert reply_on(renewal).status == 200
        assert reply_on(sockets.call("GET /v1/status", other)).status == 200
        argv = [sys.executable, "-c", STATUS_FROM_ANOTHER_PROCESS, large.home / "daemon.sock"]
        assert subprocess.check_output(argv, timeout=60, env={}) == b"HTTP/1.1 200\n"
        assert len(readable(flood)) < 100
        assert daemon.memory_info().rss < 250 << 20
        # Reading makes room for the calls that were waiting.
        for _ in range(100):
            flood.remove(answered := until(lambda: readable(flood))[0])
            assert len(reply_on(answered).json["devices"]) == 2_000


def test_nine_hundred_listings_at_once_are_all_served(api):
    token = api.token("agent")
    with Sockets(api) as sockets:
        flood = [sockets.call("GET /v1/status", token) for _ in range(900)]
        assert {reply_on(sock).status for sock in flood} == {200}


def test_a_token_that_piles_up_streams_is_refused_and_can_still_renew(api):
    token = api.token("agent")
    path = f"/v1/leases/{take(api, token)['id']}"
    with Sockets(api) as sockets:
        streams = [sockets.call(f"GET {path}/events", token) for _ in range(256)]
        until(lambda: len(readable(streams)) == 256)
        assert sockets.call(f"GET {path}/events", token).recv(12) == b"HTTP/1.1 429"
        refused = api.http("GET", f"{path}/events", token=token)
        assert (refused.error["code"], refused.headers["Retry-After"]) == ("TOO_MANY_REQUESTS", "1")
        assert api.http("POST", f"{path}/renew", token=token).status == 200
        streams[0].close()
        until(lambda: sockets.call(f"GET {path}/events", token).recv(12) == b"HTTP/1.1 200")


@pytest.mark.parametrize("route", ["/v1/lease-requests", "/v1/agent-device/rpc"])
def test_a_token_cannot_pile_up_unfinished_bodies(api, route):
    token = api.token("agent")
    lease = take(api, token)
    with Sockets(api) as sockets:
        length = f"Content-Length: {1 << 20}"
        unfinished = [sockets.call(f"POST {route}", token, length) for _ in range(65)]
        (refused,) = until(lambda: readable(unfinished), timeout=10)
        assert reply_on(refused).status == 429
        renewal = api.http("POST", f"/v1/leases/{lease['id']}/renew", {"ttlMs": "1m"}, token=token)
        assert renewal.status == 200


def test_unread_downloads_from_many_leases_wait_their_turn(large):
    token = large.token("agent")
    paths = [f"/v1/leases/{take(large, token, requesterId=name)['id']}/files/a" for name in "ab"]
    for path in paths:
        assert large.http("PUT", path, bytes(8 << 20), token=token).status == 201
    with Sockets(large) as sockets:
        downloads = [sockets.call(f"GET {path}", token) for path in paths * 40]
        until(lambda: len(readable(downloads)) >= 64)
        assert len(large.http("GET", paths[0]).body) == 8 << 20
        started = readable(downloads)
        assert len(started) == 64
        assert len(reply_on(started[0]).body) == 8 << 20
        until(lambda: len(readable([sock for sock in downloads if sock not in started])) == 1)


def test_hanging_screenshots_wait_their_turn_and_hold_up_no_other_call():
    fleet = Fleet().start()
    try:
        worker = fleet.worker("w", pool("board", ["b1", "b2"], HANGING_SCREENSHOT))
        gateway, token = fleet.gateway, fleet.gateway.token("agent")
        first, second = (take(gateway, token, requesterId=name)["id"] for name in "ab")
        (worker.home / "hang").touch()
        with Sockets(gateway) as sockets:
            shots = [sockets.call(f"GET /v1/leases/{first}/screenshot", token) for _ in range(8)]
            until(lambda: len(worker.lines("shots")) >= 2)
            shots.append(sockets.call(f"GET /v1/leases/{second}/screenshot", token))
            until(lambda: len(set(worker.lines("shots"))) == 2)
            assert gateway.http("GET", f"/v1/leases/{first}/files", token=token).status == 200
            assert len(worker.lines("shots")) == 3
            (worker.home / "hang").unlink()
            assert {reply_on(sock).status for sock in shots} == {200}
    finally:
        fleet.close()


def test_listings_of_many_files_do_not_hold_up_another_tokens_upload(large):
    noisy, other = large.token("agent"), large.token("agent")
    crowded, quiet = take(large, noisy), take(large, other)
    files = f"/v1/leases/{crowded['id']}/files"
    assert large.http("PUT", f"{files}/0", b"x", token=noisy).status == 201
    (folder,) = large.home.glob(f"leases/{crowded['fence']}/files")
    for number in range(1, 10_000):
        os.link(folder / "0", folder / str(number))
    with Sockets(large) as sockets:
        listings = [sockets.call(f"GET {files}", noisy) for _ in range(24)]
        upload = sockets.call(f"PUT /v1/leases/{quiet['id']}/files/a", other, "Content-Length: 1")
        upload.sendall(b"x")
        assert reply_on(upload).status == 201
        assert len(readable(listings)) < 12
        assert len(reply_on(until(lambda: readable(listings))[0]).json["files"]) == 10_000
