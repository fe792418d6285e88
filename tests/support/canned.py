"""A server that gives prepared replies, for what a healthy daemon never does."""

import contextlib
import json
import socket
import threading
from dataclasses import dataclass

from simlease import __version__

HANG_UP = b""

LEASE = {"id": "lse_1", "deviceId": "dev_1", "fence": 7, "ttlMs": 60_000, "remainingMs": 60_000}
GRANTED = {
    "id": "req_1",
    "state": "granted",
    "lease": LEASE,
    "device": {"id": "dev_1", "driverDeviceId": "b1"},
    "environment": {},
    "timing": {},
}
QUEUED = {"id": "req_1", "state": "queued", "queuePosition": 1}


def head(status=200, version=__version__):
    return f"HTTP/1.1 {status} X\r\nX-Simlease-Version: {version}\r\n".encode()


UPGRADED = head(101) + b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
"""Accepts a WebSocket, and sends nothing on it."""


def reply(value, status=200, version=__version__):
    body = json.dumps(value).encode()
    return head(status, version) + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


def refusal(code, status=400, **details):
    return reply({"error": {"code": code, "message": "Refused.", **details}}, status)


def stream(*frames):
    events = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in frames)
    return head() + b"\r\n" + events.encode()


@dataclass
class Seen:
    line: str
    headers: dict
    body: bytes


class Canned:
    """`replies` maps "METHOD /path" to a list of replies, whose last one repeats.

    A request for any other path has its connection closed.
    """

    def __init__(self, replies, *, path=None, tls=None):
        self.seen = []
        self._replies = {route: list(answers) for route, answers in replies.items()}
        self._tls = tls
        if path:
            self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        else:
            self._listener = socket.create_server(("127.0.0.1", 0))
            scheme = "https" if tls else "http"
            self.url = f"{scheme}://127.0.0.1:{self._listener.getsockname()[1]}"
        self._listener.settimeout(0.02)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._thread.join()
        self._listener.close()

    def asked(self, route):
        return [seen for seen in self.seen if seen.line.partition("?")[0] == route]

    def _serve(self):
        while not self._closing.is_set():
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                peer = stack.enter_context(self._listener.accept()[0])
                peer.settimeout(10)
                if self._tls:
                    peer = stack.enter_context(self._tls.wrap_socket(peer, server_side=True))
                self._answer(peer, stack.enter_context(peer.makefile("rb")))

    def _answer(self, peer, request):
        line, headers = request.readline().decode().rpartition(" ")[0], {}
        while header := request.readline().decode().strip():
            name, _, value = header.partition(": ")
            headers[name] = value
        self.seen.append(Seen(line, headers, request.read(int(headers.get("Content-Length", 0)))))
        answers = self._replies.get(line.partition("?")[0], [HANG_UP])
        peer.sendall(answers.pop(0) if len(answers) > 1 else answers[0])
