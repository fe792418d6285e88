"""One HTTP/1.1 exchange on a connected socket, with server-sent events.

`http.client` takes longer to import than a warm lease takes to grant, and cannot resume a
reply after a socket timeout, which the client needs in order to check for cancellation.
"""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Self, TypeVar

from simlease.contract.errors import SimleaseError
from simlease.system.clocks import ListeningClock

SLICE_SECONDS = 0.2
_BLOCK = 1 << 18
_HEAD_BYTES = 1 << 16
_EVENT_BYTES = 1 << 24

# A proxy's answers that a retry would not change, each with its error code and hint.
_REDIRECT = ("USAGE", "simlease follows no redirect. Use the daemon's final URL, with no sign-in.")
_REFUSALS = {
    401: ("UNAUTHENTICATED", "Have the proxy pass the Authorization header on to simlease."),
    403: ("FORBIDDEN", "Have the proxy allow this machine, and the daemon's host and port."),
    407: ("UNAUTHENTICATED", "Set HTTPS_PROXY to http://USER:PASSWORD@HOST:PORT."),
    413: ("TOO_LARGE", "Raise the proxy's limit on bodies (client_max_body_size in nginx)."),
}

_T = TypeVar("_T")


class BadReply(ConnectionError):
    """The reply was cut short, or is not HTTP."""


class Exchange:
    """Owns the socket. Every failure is an `OSError`.

    While the peer is silent, `on_silence` is called several times a second with the length of the
    silence in milliseconds, not counting time suspended. It raises to end the wait.
    """

    def __init__(self, connection: socket.socket, on_silence: Callable[[int], None]) -> None:
        connection.settimeout(SLICE_SECONDS)
        self._socket = connection
        self._on_silence = on_silence
        self._buffer = bytearray()
        self.status = 0
        self.headers: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def send_request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | Iterable[bytes]
    ) -> None:
        """Send the request and read the reply's head. A body in parts is sent chunked."""
        lines = [f"{method} {target} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
        if not all(line.isascii() and line.isprintable() for line in lines):
            raise ValueError("a request's target and headers must be printable ASCII")
        closing = [] if "Upgrade" in headers else ["Connection: close"]
        head = "\r\n".join([*lines, *closing, ""]).encode()
        try:
            if isinstance(body, bytes):
                self._send(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))
            else:
                self._send(head + b"Transfer-Encoding: chunked\r\n\r\n")
                for part in filter(None, body):
                    self._send(b"%x\r\n%b\r\n" % (len(part), part))
                self._send(b"0\r\n\r\n")
        except TimeoutError:
            raise
        except OSError:
            pass  # A server may refuse a body halfway, and its reply says why.
        while self.status < 200 and not (self.status == 101 and not closing):
            self._read_head()

    def open_tunnel(self, authority: str, headers: Mapping[str, str]) -> None:
        """Send CONNECT to a proxy and read the reply's head."""
        lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self._send("\r\n".join([*lines, "", ""]).encode())
        self._read_head()

    def upgraded(self) -> tuple[socket.socket, bytearray]:
        """The socket, which stays ours to close, and what has arrived after the reply's head."""
        if self.status != 101:
            raise BadReply(f"it answered HTTP {self.status} in place of a WebSocket")
        return self._socket, self._buffer

    def read(self) -> bytes:
        return b"".join(self.parts())

    def parts(self) -> Iterator[bytes]:
        """The body, as it arrives."""
        if self.status in (204, 304):
            return
        if "chunked" in self.headers.get("transfer-encoding", "").lower():
            while size := _number(self._line().partition(";")[0], 16):
                yield from self._exactly(size)
                self._line()
        elif "content-length" in self.headers:
            yield from self._exactly(_number(self.headers["content-length"], 10))
        else:
            while self._buffer or self._fill():
                yield self._take(len(self._buffer))

    def events(self) -> Iterator[tuple[str, bytes]]:
        """The body as (name, data) pairs. An event that the stream's end cuts off is dropped."""
        name, rest, size = "message", b"", 0
        data: list[bytes] = []
        for part in self.parts():
            *lines, rest = (rest + part).split(b"\n")
            for line in lines:
                field, _, value = line.removesuffix(b"\r").partition(b":")
                if field == b"event":
                    name = value.strip().decode(errors="replace")
                elif field == b"data":
                    data.append(value.removeprefix(b" "))
                    size += len(line)
                elif line in (b"", b"\r"):
                    if data:
                        yield name, b"\n".join(data)
                    name, data, size = "message", [], 0
            if size + len(rest) > _EVENT_BYTES:
                raise BadReply("an event in the reply is too long")

    def _read_head(self) -> None:
        version, _, rest = self._line().partition(" ")
        if not version.startswith("HTTP/1."):
            raise BadReply("the reply is not HTTP")
        self.status, self.headers, size = _number(rest[:3], 10), {}, 0
        while line := self._line():
            if (size := size + len(line)) > _HEAD_BYTES:
                raise BadReply("the reply's headers are too long")
            name, _, value = line.partition(":")
            self.headers[name.lower()] = value.strip()

    def _line(self) -> str:
        while (end := self._buffer.find(b"\n")) < 0:
            if len(self._buffer) > _HEAD_BYTES:
                raise BadReply("the reply is not HTTP")
            self._need_more()
        return self._take(end + 1).decode("latin-1").rstrip("\r\n")

    def _exactly(self, size: int) -> Iterator[bytes]:
        while size:
            if not self._buffer:
                self._need_more()
            part = self._take(size)
            size -= len(part)
            yield part

    def _take(self, size: int) -> bytes:
        part = bytes(self._buffer[:size])
        del self._buffer[:size]
        return part

    def _need_more(self) -> None:
        if not self._fill():
            raise BadReply("the connection closed before the reply was complete")

    def _fill(self) -> bool:
        block = self._wait_for(self._socket.recv, _BLOCK)
        self._buffer += block
        return bool(block)

    def _send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._wait_for(self._socket.send, rest[:_BLOCK]) :]

    def _wait_for(self, step: Callable[..., _T], argument: object) -> _T:
        clock = ListeningClock()
        while True:
            try:
                return step(argument)
            except TimeoutError as error:
                if error.errno is not None:  # TCP's own timeout, not the end of a slice.
                    raise
            self._on_silence(clock.now())


def timeout_after(ms: float) -> Callable[[int], None]:
    """An `on_silence` that is a plain timeout."""

    def on_silence(silent_ms: int) -> None:
        if silent_ms >= ms:
            raise TimeoutError("timed out")

    return on_silence


def proxy_refusal(reply: Exchange, proxy: str) -> SimleaseError | None:
    """The error for a reply that is not simlease's own, or None if a retry may succeed."""
    status, answer = reply.status, f"HTTP {reply.status}"
    if 300 <= status < 400:
        from simlease.config.proxies import redirect_target

        code, hint = _REDIRECT
        answer += f", a redirect to {redirect_target(reply.headers.get('location', ''))}"
    elif status in _REFUSALS:
        code, hint = _REFUSALS[status]
    else:
        return None
    message = f"The call did not reach simlease: {proxy} answered {answer}."
    return SimleaseError(code, message, hint=hint, proxyStatus=status)


def is_from_proxy(error: SimleaseError) -> bool:
    return "proxyStatus" in error.details


def _number(text: str, base: int) -> int:
    try:
        if (number := int(text, base)) >= 0:
            return number
    except ValueError:
        pass
    raise BadReply("the reply is not HTTP")
