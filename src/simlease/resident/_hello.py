"""Finding out whether a server is there, from its socket or from its claim."""

from __future__ import annotations

import socket
import time

from ._home import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

HELLO_SECONDS = 0.5
_STATUS_BYTES = len(b"HTTP/1.1 200")


def connect_socket(path: str) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        # Without a limit this blocks for ever once a frozen server's backlog is full.
        sock.settimeout(HELLO_SECONDS)
        sock.connect(path)
    except BaseException:
        sock.close()
        raise
    return sock


def hello(home: Home) -> Literal["serving", "stopping", "deaf", "absent"]:
    deadline = time.monotonic() + HELLO_SECONDS
    request = f"GET {home.hello} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    reply = b""
    try:
        with connect_socket(home.socket) as sock:
            sock.sendall(request.encode())
            while len(reply) < _STATUS_BYTES:
                sock.settimeout(max(deadline - time.monotonic(), 0.001))
                if not (received := sock.recv(4096)):
                    return "absent"
                reply += received
    except (TimeoutError, BlockingIOError):
        return "deaf"
    except OSError:
        return "absent"
    status = reply[_STATUS_BYTES - 3 : _STATUS_BYTES] if reply.startswith(b"HTTP/1.") else b""
    if status == b"200":
        return "serving"
    return "stopping" if status == b"503" else "deaf"


def is_held(home: Home) -> bool:
    from simlease.authority import StorageError, read_claim  # Slow to import, and rarely needed.

    try:
        record = read_claim(home.database)
    except StorageError:
        return False  # The server that is spawned next will say what is wrong.
    return record is not None and record.is_valid()
