"""A minimal HTTP client for leases, since a full one would use more CPU than the daemon."""

import contextlib
import re
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import msgspec

from benchmarks.instant import PLATFORM

_DEADLINE_SECONDS = 60
_LENGTH = re.compile(rb"\r\nContent-Length: (\d+)")


class Caller:
    """One connection. Any answer but a success raises."""

    def __init__(self, url, token):
        address = urlsplit(url)
        self._socket = socket.create_connection((address.hostname, address.port), _DEADLINE_SECONDS)
        self._headers = f"Host: {address.netloc}\r\nAuthorization: Bearer {token}\r\n"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._socket.close()

    def call(self, method, path, body=None, headers=""):
        data = b"" if body is None else msgspec.json.encode(body)
        head = f"{method} /v1{path} HTTP/1.1\r\n{self._headers}{headers}"
        self._socket.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        reply = b""
        while b"\r\n\r\n" not in reply:
            reply += self._read()
        head, _, data = reply.partition(b"\r\n\r\n")
        data = bytearray(data)
        while len(data) < int(_LENGTH.search(head)[1]):
            data += self._read()
        if not head.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(f"{method} {path} failed: {data.decode()}")
        return msgspec.json.decode(data)

    def ask(self, **fields):
        """Request a lease with a new requester and idempotency key, as `simlease run` does."""
        ask = {"platform": PLATFORM, "requesterId": f"agent-{secrets.token_hex(8)}", **fields}
        key = f"Idempotency-Key: {secrets.token_hex(16)}\r\n"
        return self.call("POST", "/lease-requests", ask, key)["request"]

    def granted(self, request):
        """The lease, once the request has one."""
        for _ in range(_DEADLINE_SECONDS):
            if request["state"] == "granted":
                return request["lease"]
            request = self.call("GET", f"/lease-requests/{request['id']}?wait=1")["request"]
        raise RuntimeError(f"a request was not granted: {request}")

    def release(self, lease):
        if not self.call("DELETE", f"/leases/{lease['id']}")["released"]:
            raise RuntimeError(f"lease {lease['id']} was not released")

    def _read(self):
        if data := self._socket.recv(1 << 16):
            return data
        raise ConnectionError("the daemon hung up")


def each(url, token, items, work, callers=16):
    """`work(caller, item)` for each item, shared among that many callers."""
    left = iter(items)

    def share(caller):
        return [work(caller, item) for item in left]

    with contextlib.ExitStack() as stack:
        everyone = [stack.enter_context(Caller(url, token)) for _ in range(callers)]
        threads = stack.enter_context(ThreadPoolExecutor(callers))
        stack.callback(list, left)  # If one fails or we are interrupted, the others stop too.
        return [result for part in threads.map(share, everyone) for result in part]


def lease(caller, _):
    return caller.granted(caller.ask())


def cycle(caller, _):
    caller.release(lease(caller, _))
