"""Serves a lease's exposed ports: the device's connections to them reach this machine's ports."""

from __future__ import annotations

import functools
import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from simlease.client.calls import Client, Json, RetryPolicy
from simlease.client.connections import Connections
from simlease.client.ports import ports_on_wire, too_old_to_expose
from simlease.client.request_fields import if_no_route
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError

if TYPE_CHECKING:
    from simlease.client.streams import Stream

Ports = dict[int, int]
"""For each of the device's ports, the port of this machine that it leads to."""

_WAITING_STREAMS = 4
"""Opened ahead, so that a device's connection does not wait for a TLS handshake."""
_CONNECT_SECONDS = 10
_RETRY_SECONDS = 1
_FINAL = ("LEASE_ENDED", "CAPABILITY_MISSING", "UNKNOWN_REQUEST", "BAD_REQUEST", "FORBIDDEN")
"""Errors after which no later stream for the lease would be accepted."""


def expose_ports(client: Client, lease_id: str, ports: Ports, policy: RetryPolicy) -> Json:
    """Have the device lead its ports to this holder. Repeating it changes nothing."""
    path = route("/leases/{}/exposed-ports", lease_id)
    with if_no_route(too_old_to_expose()):
        return client.call("POST", path, {"ports": ports_on_wire(ports)}, policy=policy)


class PortServer:
    """Serves from background threads from `start` until `close`. It only makes connections.

    A daemon on this machine leads its device to the ports by itself, and needs none of this.
    """

    def __init__(
        self, client: Client, lease: Json, ports: Ports, on_error: Callable[[SimleaseError], None]
    ) -> None:
        self._client = client
        self._lease_id: str = lease["id"]
        self._ports = dict(ports)
        self._connections = Connections(lease, on_error)
        self._may_wait = threading.Semaphore(_WAITING_STREAMS)
        self._reported: dict[int | None, str] = {}
        """The last error of each port, and under None of the streams, so that it is said once."""
        self._reporting = threading.Lock()

    def start(self) -> None:
        threading.Thread(target=self._keep_streams_waiting, daemon=True).start()

    def close(self, *, wait: bool = False) -> None:
        self._connections.close(wait=wait)

    def _keep_streams_waiting(self) -> None:
        while self._may_wait.acquire() and self._connections.reserve():
            self._connections.start(self._serve_one)

    def _serve_one(self) -> None:
        from simlease.client.streams import Stream

        with Stream(self._client, self._lease_id, self._connections.policy) as stream:
            try:
                first = self._next_connection(stream)
            finally:
                self._may_wait.release()
            if first is not None:
                self._carry(stream, int.from_bytes(first[:2]), first[2:])

    def _next_connection(self, stream: Stream) -> bytes | None:
        """Its port in two bytes, and what else has arrived. None after an error."""
        first = b""
        try:
            self._client.retry(stream.connect, self._connections.policy)
            stream.call("accept", {"ports": ports_on_wire(self._ports)})
            for block in stream.blocks():
                if len(first := first + block) >= 2:
                    self._reported.pop(None, None)
                    return first
        except SimleaseError as error:
            if error.code == "STREAM_CLOSED":
                return None  # The worker has restarted, and a new stream will do.
            is_too_old = error.code == "UNKNOWN_REQUEST"
            self._report_once(None, too_old_to_expose() if is_too_old else error)
            if error.code in _FINAL:
                self.close()
        self._connections.closed.wait(_RETRY_SECONDS)
        return None

    def _carry(self, stream: Stream, port: int, first: bytes) -> None:
        from simlease.client.pipe import Pipe, reset_on_close

        # The worker is another machine, so it never chooses where a connection goes.
        if port not in self._ports:
            return
        try:
            local = _connect(self._ports[port])
        except OSError as error:
            self._report_once(port, _nobody_listens(port, self._ports[port], error))
            return
        self._reported.pop(port, None)
        with local:
            reset_on_close(local)
            try:
                Pipe(local, stream, first).run(half_close=True)
            except SimleaseError as error:
                if error.code != "STREAM_CLOSED":  # Browsers reset connections all the time.
                    raise

    def _report_once(self, port: int | None, error: SimleaseError) -> None:
        with self._reporting:  # A page opens several connections at once.
            if self._reported.get(port) != error.code:
                self._reported[port] = error.code
                self._connections.report(error)


def _connect(port: int) -> socket.socket:
    """Tries both loopback addresses, since a server for `localhost` may listen on either."""
    connect = functools.partial(socket.create_connection, timeout=_CONNECT_SECONDS)
    try:
        return connect(("127.0.0.1", port))
    except OSError as error:
        try:
            return connect(("::1", port))
        except OSError:
            raise error from None


def _nobody_listens(port: int, to: int, error: OSError) -> SimleaseError:
    cause = "nothing listens on" if isinstance(error, ConnectionRefusedError) else "it cannot reach"
    return SimleaseError(
        "TOOL_FAILED",
        f"The device asked for localhost:{port}, but {cause} port {to} of this machine.",
        hint=f"Start the server. If it has another port, expose {port}:PORT.",
    )
