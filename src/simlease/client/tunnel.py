"""Forwards a port on this machine's loopback to a leased device's port."""

from __future__ import annotations

import binascii
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from simlease.client.calls import Cancelled, Client, Json, RetryPolicy, Tick, do_nothing, route
from simlease.client.http import SLICE_SECONDS, Exchange
from simlease.client.remote_env import has_port
from simlease.client.request import Grant
from simlease.contract.errors import SimleaseError

_CONNECTIONS = 100
"""Each takes two file descriptors, and macOS allows a process 256."""
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_DRAIN_SECONDS = 1


def probe(client: Client, lease: Json, tick: Tick = do_nothing) -> None:
    """Connect once. Raises CAPABILITY_MISSING if the device has no port."""
    with _connection(client, lease, tick):
        pass


def tunnel_to(
    client: Client,
    grant: Grant,
    on_error: Callable[[SimleaseError], None],
    tick: Tick,
) -> Tunnel | None:
    """None if the device has no port."""
    try:
        # Probe only if the address shows no port: an empty connection may disturb a device.
        if not has_port(grant.device.get("address")):
            probe(client, grant.lease, tick)
    except SimleaseError as error:
        if error.code == "CAPABILITY_MISSING":
            return None
        if error.code != "TOOL_FAILED":  # It has a port, which does not answer yet.
            raise
    return Tunnel(client, grant.lease, on_error)


def describe_tunnel_error(error: SimleaseError) -> str:
    return f"A connection through the tunnel failed. {error.message}"


class Tunnel:
    """Listens at once, and serves from background threads from `start` until `close`.

    A connection that is made during an outage waits for up to a TTL. One that an outage cuts is
    reset, so that its program cannot mistake a truncated answer for a complete one.
    """

    def __init__(
        self,
        client: Client,
        lease: Json,
        on_error: Callable[[SimleaseError], None],
        port: int = 0,
    ) -> None:
        try:
            self._listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise SimleaseError(
                "USAGE", f"Cannot listen on 127.0.0.1:{port}: {cause}.", hint="Use another --port."
            ) from None
        self.port: int = self._listener.getsockname()[1]
        self._client = client
        self._lease = lease
        self._on_error = on_error
        self._closed = threading.Event()
        self._slots = threading.Semaphore(_CONNECTIONS)

    def start(self) -> None:
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _accept(self) -> None:
        with self._listener:
            self._listener.settimeout(SLICE_SECONDS)
            while not self._closed.is_set():
                if not self._slots.acquire(timeout=SLICE_SECONDS):
                    continue
                try:
                    local = self._listener.accept()[0]
                except OSError as error:
                    self._slots.release()
                    if not isinstance(error, TimeoutError):
                        self._closed.wait(SLICE_SECONDS)
                else:
                    threading.Thread(target=self._serve, args=(local,), daemon=True).start()

    def _serve(self, local: socket.socket) -> None:
        from simlease.client.websocket import Pipe

        try:
            with local, suppress(Cancelled, OSError):
                local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # Set now, so that the connection is also reset if this process dies.
                local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                with _connection(self._client, self._lease, self._tick) as reply:
                    Pipe(local, *reply.upgraded()).run(self._tick)
                _close_gracefully(local)
        except SimleaseError as error:
            if error.code != "LEASE_ENDED" and not self._closed.is_set():
                self._on_error(error)
        finally:
            self._slots.release()

    def _tick(self) -> None:
        if self._closed.is_set():
            raise Cancelled


def _close_gracefully(local: socket.socket) -> None:
    local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 0, 0))
    local.shutdown(socket.SHUT_WR)
    # Closing with unread input would reset the connection, and lose the end of the answer.
    local.settimeout(_DRAIN_SECONDS)
    for _ in range(64):
        if not local.recv(1 << 18):
            return


@contextmanager
def _connection(client: Client, lease: Json, tick: Tick) -> Iterator[Exchange]:
    path = route("/leases/{}/tunnel", lease["id"])
    policy = RetryPolicy(outage_ms=lease["ttlMs"], tick=tick, is_holder=True)
    headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": binascii.b2a_base64(os.urandom(16), newline=False).decode(),
    }
    with ExitStack() as stack:
        yield client.retry(
            lambda: stack.enter_context(client.open("GET", path, None, headers, policy)), policy
        )
