"""The client's half. What it needs only to start a server is imported only then."""

from __future__ import annotations

import os
import select
import socket
import sys
import time

from ._hello import connect_socket, hello, is_held
from ._home import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

_SILENCE_SECONDS = 1.0


class Client:
    """Reaches the server of `home`, and runs `command` to start one when there is none.

    The command runs detached, in `/`, with `env` (default: this process's) and its output in
    `home.log`; so give it `home.directory`, which is absolute. `start_timeout` bounds, in
    seconds, the wait for a server that is alive but not yet serving.
    """

    def __init__(
        self,
        home: Home,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        start_timeout: float = 30.0,
    ) -> None:
        if isinstance(command, str) or not command:
            raise ValueError("command must be a list: the program, then its arguments")
        self.home = home
        self._command = command
        self._env = env
        self._start_timeout = start_timeout

    def connect(self) -> socket.socket:
        """A blocking socket connected to the server. Raises `StartFailed` or `UnusableHome`.

        It sends no hello when the kernel accepts the connection, which it also does for a frozen
        server. `wait_for_reply` deals with that.
        """
        try:
            sock = connect_socket(self.home.socket)
        except OSError:
            sock = self._start_and_connect()
        sock.settimeout(None)
        return sock

    def ensure_serving(self) -> None:
        """Return once a server answers the hello. Raises `StartFailed` or `UnusableHome`.

        A server that is missing, stopping or frozen is replaced. Call it after a 503, or when a
        connection stays silent.
        """
        if hello(self.home) != "serving":
            self._start_and_connect().close()

    def wait_for_reply(self, sock: socket.socket, timeout: float | None = None) -> None:
        """Return when `sock` has data or was closed; meanwhile, have a frozen server replaced.

        A server that answers its hello may take as long as it likes. Raises `TimeoutError` after
        `timeout` seconds (a takeover under way is finished first), and `ConnectionResetError` if
        another server took over. The request may have been applied in either case.
        """
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        poller = select.poll()
        poller.register(sock, select.POLLIN)
        while not poller.poll(1000 * max(0, min(_SILENCE_SECONDS, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"no reply within {timeout:g} s")
            # One that is stopping will close this connection, and is not to be started again.
            answer = hello(self.home)
            if answer == "stopping" or poller.poll(0):
                continue
            if answer == "absent" and is_held(self.home):
                continue
            with self.connect() if answer == "serving" else self._start_and_connect() as current:
                if _peer(current) != _peer(sock) and not poller.poll(0):
                    raise ConnectionResetError("another server took over before this one replied")

    def _start_and_connect(self) -> socket.socket:
        from ._spawn import start_and_connect

        env = os.environ if self._env is None else self._env
        return start_and_connect(self.home, self._command, env, self._start_timeout)


def _peer(sock: socket.socket) -> bytes | None:
    """Opaque, and equal for two connections to the same process."""
    try:
        if sys.platform == "linux":
            return sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return sock.getsockopt(0, 2, 4)  # SOL_LOCAL, LOCAL_PEERPID
    except OSError:
        return None
