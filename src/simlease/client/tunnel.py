"""Brings a leased device's port to this machine's loopback."""

from __future__ import annotations

import binascii
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from simlease.client.calls import Client, Json, RetryPolicy, Tick, do_nothing, route
from simlease.client.http import SLICE_SECONDS, Exchange
from simlease.client.remote_env import names_a_port
from simlease.client.request import Grant
from simlease.contract.errors import SimleaseError

_CONNECTIONS = 100
"""Two descriptors each, and macOS gives a process 256."""
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_PARTING_SECONDS = 1


class _Closed(Exception):
    pass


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
        # Only in doubt, since a device may mind a connection that says nothing.
        if not names_a_port(grant.device.get("address")):
            probe(client, grant.lease, tick)
    except SimleaseError as error:
        if error.code == "CAPABILITY_MISSING":
            return None
        if error.code != "TOOL_FAILED":  # It has a port, which does not answer yet.
            raise
    return Tunnel(client, grant.lease, on_error)


class Tunnel:
    """Listens at once, and serves from background threads from `start` until `close`.

    A connection that is made during an outage waits for up to a TTL. One that an outage cuts is
    reset, so that its program cannot take half an answer for a whole one.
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
        self._room = threading.Semaphore(_CONNECTIONS)

    def start(self) -> None:
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _accept(self) -> None:
        with self._listener:
            self._listener.settimeout(SLICE_SECONDS)
            while not self._closed.is_set():
                if not self._room.acquire(timeout=SLICE_SECONDS):
                    continue
                try:
                    near = self._listener.accept()[0]
                except OSError as error:
                    self._room.release()
                    if not isinstance(error, TimeoutError):
                        self._closed.wait(SLICE_SECONDS)
                else:
                    threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        from simlease.client.websocket import Pipe

        try:
            with near, suppress(_Closed, OSError):
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # From the start, so that it also holds if this process dies.
                near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                with _connection(self._client, self._lease, self._tick) as reply:
                    Pipe(near, *reply.upgraded()).run(self._tick)
                _close_in_order(near)
        except SimleaseError as error:
            if error.code != "LEASE_ENDED" and not self._closed.is_set():
                self._on_error(error)
        finally:
            self._room.release()

    def _tick(self) -> None:
        if self._closed.is_set():
            raise _Closed


def _close_in_order(near: socket.socket) -> None:
    near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 0, 0))
    near.shutdown(socket.SHUT_WR)
    # Closing over unread input would reset the connection, and lose the end of the answer.
    near.settimeout(_PARTING_SECONDS)
    for _ in range(64):
        if not near.recv(1 << 18):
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
