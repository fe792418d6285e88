"""Connections that show no token time out, and cannot use up the daemon's descriptors."""

import contextlib
import resource
import socket
import ssl

import psutil
import pytest
from support.api import take
from support.fleet import pool
from support.lab import Lab
from support.raw_http import Sockets, readable, reply_on
from support.waiting import until

from simlease.client.local import LocalEndpoint

TLS = "[http]\nport = 0\ntls = true\n"
DESCRIPTORS = 256
START_OF_A_HANDSHAKE = b"\x16\x03\x01\x02\x00\x01"


def start_with_few_descriptors(lab, toml=""):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))

    lab.configure(pool("board", more="start = 'true'") + toml)
    lab.spawn("daemon", "run", preexec_fn=limit)
    until(LocalEndpoint(str(lab.home)).answers)


def test_connections_without_a_token_time_out_and_others_stay(api):
    token = api.token("viewer")
    with contextlib.closing(Lab()) as secure:
        secure.configure(TLS)
        with Sockets(secure.start()) as tls, Sockets(api) as plain:
            known, checker = plain.call("GET /v1/identity", token), plain.call("GET /v1/healthz")
            answered = [plain.call(f"GET {path}") for path in ("/v1/healthz", "/v1/status", "/")]
            statuses = [reply_on(sock).status for sock in (known, checker, *answered)]
            assert statuses == [200, 200, 200, 401, 200]
            dripping = plain.open(b"GET /v1/status HTTP/1.1\r\nX-Slow: ")
            doomed = [*answered, dripping, plain.open(), tls.open(), tls.open(START_OF_A_HANDSHAKE)]

            def all_are_closed():
                with contextlib.suppress(ConnectionError):
                    dripping.send(b"a")
                checker.sendall(b"GET /v1/healthz HTTP/1.1\r\nHost: test\r\n\r\n")
                assert reply_on(checker).status == 200
                return readable(doomed) == doomed

            until(all_are_closed)
            assert not readable([known])


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_silent_connections_leave_descriptors_for_hooks_and_holders(lab, tls):
    start_with_few_descriptors(lab, TLS * tls)
    token, context = lab.token("agent"), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with Sockets(lab) as sockets:
        silent = [sockets.open(START_OF_A_HANDSHAKE * tls) for _ in range(2 * DESCRIPTORS)]
        holder = sockets.open()
        if tls:
            context.load_verify_locations(lab.home / "tls-cert.pem")
            holder = sockets.enter_context(context.wrap_socket(holder, server_hostname="localhost"))
        head = f"GET /v1/identity HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {token}\r\n\r\n"
        holder.sendall(head.encode())
        assert reply_on(holder).status == 200
        assert take(lab)["state"] == "live"
        assert len(readable(silent)) > DESCRIPTORS


def test_one_tokens_connections_give_way_to_another_tokens(lab):
    start_with_few_descriptors(lab)
    noisy, other = lab.token("agent"), lab.token("agent")
    with Sockets(lab) as sockets:
        assert reply_on(kept := sockets.call("GET /v1/identity", other)).status == 200
        for _ in range(2 * DESCRIPTORS):
            assert reply_on(sockets.call("GET /v1/identity", noisy)).status == 200
        assert take(lab, other)["state"] == "live"
        assert not readable([kept])


def test_unfinished_headers_do_not_fill_memory(api):
    head = b"GET / HTTP/1.1\r\n" + b"".join(b"X-%d: %b\r\n" % (n, b"a" * 8000) for n in range(120))
    daemon = psutil.Process(api.daemon.pid)
    before = daemon.memory_info().rss
    with Sockets(api) as sockets:
        unfinished = [sockets.open() for _ in range(100)]
        for sock in unfinished:
            with contextlib.suppress(ConnectionError):
                sock.sendall(head)
        until(lambda: len(readable(unfinished)) > 75, timeout=10)
        assert daemon.memory_info().rss - before < 100 << 20


def test_healthz_answers_only_once_the_unix_socket_exists(lab):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    lab.configure(f"[http]\nport = {port}\n")
    # Binding the unix socket is delayed, as by a slow disk.
    (lab.root / "sitecustomize.py").write_text(
        "import asyncio\n"
        "from simlease.resident import Server\n"
        "listen = Server.listen\n"
        "async def late(self, serve):\n"
        "    await asyncio.sleep(0.5)\n"
        "    await listen(self, serve)\n"
        "Server.listen = late\n"
    )
    lab.spawn("daemon", "run", env={"PYTHONPATH": str(lab.root)})

    def connected():
        with contextlib.suppress(ConnectionError):
            return socket.create_connection(("127.0.0.1", port), timeout=60)

    with until(connected) as sock:
        sock.sendall(b"GET /v1/healthz HTTP/1.1\r\nHost: test\r\n\r\n")
        assert reply_on(sock).status == 200
        assert (lab.home / "daemon.sock").exists()
