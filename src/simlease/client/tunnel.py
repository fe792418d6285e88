"""Forwards a port on this machine's loopback to a leased device's port."""

from __future__ import annotations

import functools
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from simlease.client.calls import Client, Json, RetryPolicy, Tick, do_nothing, holder_policy
from simlease.client.connections import Connections
from simlease.client.http import SLICE_SECONDS
from simlease.client.remote_env import has_port
from simlease.client.request import Grant
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError

# wsproto is imported with the first connection, so that a command starts sooner.
if TYPE_CHECKING:
    from simlease.client.cdp_files import BrowserFiles
    from simlease.client.plain_tunnel import PlainTunnel
    from simlease.client.streams import Stream
    from simlease.client.websocket import WebSocket


def probe(client: Client, lease: Json, tick: Tick = do_nothing) -> None:
    """Connect once. Raises CAPABILITY_MISSING if the device has no port."""
    with _plain_connection(client, lease["id"], holder_policy(lease, tick)):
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
    if error.details.get("transfer"):
        return error.message
    return f"A connection through the tunnel failed. {error.message}"


def listen_on_loopback(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise SimleaseError(
            "USAGE", f"Cannot listen on 127.0.0.1:{port}: {cause}.", hint="Use another --port."
        ) from None


class Tunnel:
    """Listens at once, and serves from background threads from `start` until `close`.

    A connection waits through an outage for up to a TTL. One that cannot be resumed is reset, so
    that its program cannot mistake a truncated answer for a complete one.
    """

    def __init__(
        self,
        client: Client,
        lease: Json,
        on_error: Callable[[SimleaseError], None],
        port: int = 0,
    ) -> None:
        self._listener = listen_on_loopback(port)
        self.port: int = self._listener.getsockname()[1]
        self._client = client
        self._lease_id: str = lease["id"]
        self._connections = Connections(lease, on_error)
        self._may_move_files: bool = lease.get("platform") == "web"
        self._browser_files: BrowserFiles | None = None
        self._asking_for_folder = threading.Lock()

    def start(self) -> None:
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self, *, wait: bool = False) -> None:
        self._connections.close(wait=wait)
        if self._browser_files:
            self._browser_files.downloads.close()

    def _accept(self) -> None:
        with self._listener:
            self._listener.settimeout(SLICE_SECONDS)
            while self._connections.reserve():
                try:
                    local = self._listener.accept()[0]
                except OSError as error:
                    self._connections.unreserve()
                    if not isinstance(error, TimeoutError):
                        self._connections.closed.wait(SLICE_SECONDS)
                else:
                    self._connections.start(functools.partial(self._carry, local))

    def _carry(self, local: socket.socket) -> None:
        from simlease.client.pipe import reset_on_close
        from simlease.client.plain_tunnel import PlainTunnel
        from simlease.client.streams import Stream

        client, policy = self._client, self._connections.policy
        with Stream(client, self._lease_id, policy) as stream, local:
            reset_on_close(local)
            self._find_browser_files()
            try:
                client.retry(stream.connect, policy)
            except SimleaseError as error:
                if error.code != "UNKNOWN_REQUEST":
                    raise
                with _plain_connection(client, self._lease_id, policy) as websocket:
                    self._join(local, PlainTunnel(websocket, policy.tick))
            else:
                stream.call("tunnel", {})
                self._join(local, stream)

    def _join(self, local: socket.socket, stream: Stream | PlainTunnel) -> None:
        from simlease.client.pipe import Pipe

        if self._browser_files is None:
            Pipe(local, stream).run()
            return
        from simlease.client.cdp_stream import CdpStream

        with closing(CdpStream(stream, self._browser_files)) as cdp:
            Pipe(local, cdp).run()

    def _find_browser_files(self) -> None:
        """Files can be moved if the device is a browser that sees the lease's folder."""
        with self._asking_for_folder:
            if not self._may_move_files or self._browser_files:
                return
            from simlease.client.cdp_files import BrowserFiles
            from simlease.client.files import LeaseFiles

            files = LeaseFiles(self._client, self._lease_id, self._connections.policy)
            if folder := files.folder_on_device():
                self._browser_files = BrowserFiles(files, folder, self._connections.report)
            else:
                self._may_move_files = False


@contextmanager
def _plain_connection(client: Client, lease_id: str, policy: RetryPolicy) -> Iterator[WebSocket]:
    from simlease.client.websocket import open_websocket

    path = route("/leases/{}/tunnel", lease_id)
    with ExitStack() as stack:
        yield client.retry(
            lambda: stack.enter_context(open_websocket(client, path, policy)), policy
        )
