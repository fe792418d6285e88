"""A holder's end of a resumable stream: one call to the worker, which outlives an outage."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from wsproto.frame_protocol import CloseReason

from simlease.client.calls import OUTAGES, Backoff, Client, Json, RetryPolicy, cut_short
from simlease.client.urls import route
from simlease.client.websocket import Waits, WebSocket, open_websocket, wait_for
from simlease.contract.errors import SimleaseError
from simlease.contract.streams import SILENCE_SECONDS, ResumableStream, stream_closed
from simlease.system.clocks import ListeningClock

_CLOSING_MS = 1_000
_LINE_BYTES = 1 << 24


class Stream:
    """For one thread. Only `wait`, and the methods that take or give a whole body, block.

    While the worker cannot be reached, `wait` reconnects for as long as `holder_policy` says.
    """

    def __init__(self, client: Client, lease_id: str, policy: RetryPolicy) -> None:
        self._client = client
        self._lease_id = lease_id
        self._name = os.urandom(12).hex()
        self._policy = policy._replace(
            silence_ms=SILENCE_SECONDS * 1000, is_holder=True, lease_id=lease_id
        )
        self._backoff = Backoff(client, self._policy)
        self._state = ResumableStream()
        self._connection = ExitStack()
        self._websocket: WebSocket | None = None
        self._head: bytearray | None = bytearray()
        """The part of the worker's first line that has arrived, or None once all of it has."""
        self._unread = b""
        self._is_over = False
        """The worker has sent all that it had, and has dropped the stream."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Tell the worker to give the stream up, unless both directions are complete."""
        state, websocket, clock = self._state, self._websocket, ListeningClock()
        if not (state.at_end and state.delivered):
            state.reset()
        with self._connection, suppress(OSError):
            # Until the worker closes, since a gateway drops what it holds for a caller that left.
            while websocket and not websocket.closed_with and clock.now() < _CLOSING_MS:
                self._send(websocket)
                websocket.exchange({})

    def connect(self) -> None:
        """One attempt. It starts nothing on the device, so it may be repeated."""
        self._connect(open="true")

    def call(self, operation: str, params: Json) -> None:
        """Start the one operation that the stream carries."""
        self.write_all([json.dumps({"operation": operation, "params": params}).encode() + b"\n"])

    @property
    def room(self) -> int:
        return self._state.room

    @property
    def delivered(self) -> bool:
        return self._state.delivered or self._is_over

    @property
    def at_end(self) -> bool:
        """All has been read. Raises if the worker ended with an error."""
        if self._unread or not self._state.at_end:
            return False
        if self._state.peer_error:
            raise self._state.peer_error
        return True

    def write(self, data: bytes | bytearray | memoryview) -> int:
        """Returns how many bytes there was room for."""
        return self._state.write(data)

    def write_end(self) -> None:
        self._state.write_end()

    def read(self) -> bytes:
        """What has arrived, which may be nothing."""
        self._take()
        data, self._unread = self._unread, b""
        return data

    def wait(self, others: Waits, *, block: bool = True) -> None:
        """Move bytes, waiting a moment for the worker or for `others` if there are none to move."""
        self._policy.tick()
        websocket = self._websocket
        if self._state.is_reset:
            raise stream_closed()
        if self._is_over:
            wait_for(others)
            return
        if websocket is None or websocket.closed_with:
            self._connection.close()
            status = websocket.closed_with[0] if websocket and websocket.closed_with else None
            self._is_over = self._state.at_end and status == CloseReason.NORMAL_CLOSURE
            if not self._is_over:
                self._resume(self._client.endpoint.unreachable("it closed the connection"))
            return
        try:
            self._send(websocket)
            if data := websocket.exchange(others, block=block):
                self._state.receive(data)
                self._backoff.reset()
        except OSError as cause:
            try:
                with self._connection:  # So that the client prefers another gateway, if it has one.
                    raise cause
            except SimleaseError as error:
                self._resume(error)

    def write_all(self, blocks: Iterable[bytes]) -> None:
        """Stops early if the worker has answered, which it does to refuse."""
        for block in blocks:
            rest = memoryview(block)
            while rest := rest[self.write(rest) :]:
                self.wait({})
                self._take()
                if self._state.at_end:
                    return
            self.wait({}, block=False)

    def blocks(self) -> Iterator[bytes]:
        """All that the worker sends."""
        while True:
            if data := self.read():
                yield data
            elif self.at_end:
                return
            else:
                self.wait({})

    def records(self) -> Iterator[Json]:
        """`blocks`, for a reply that is one JSON object to a line."""
        rest = b""
        for block in self.blocks():
            *lines, rest = (rest + block).split(b"\n")
            yield from map(_decode, lines)
            if len(rest) > _LINE_BYTES:
                raise _not_understood()

    def _take(self) -> None:
        if self._unread:
            return
        self._unread = self._state.read()
        if self._head is not None:
            start, is_whole, self._unread = self._unread.partition(b"\n")
            self._head += start
            if is_whole or len(self._head) > _LINE_BYTES:
                ttl_ms, self._head = _decode(self._head).get("ttlMs"), None
                if isinstance(ttl_ms, int) and ttl_ms > self._policy.outage_ms:
                    self._policy = self._policy._replace(outage_ms=ttl_ms)
                    self._backoff = Backoff(self._client, self._policy)

    def _send(self, websocket: WebSocket) -> None:
        while not websocket.is_sending and (data := self._state.to_send()):
            websocket.send(data)

    def _connect(self, **query: str) -> None:
        path = route("/leases/{}/streams/{}", self._lease_id, self._name, **query)
        opening = open_websocket(self._client, path, self._policy)
        self._websocket = self._connection.enter_context(opening)
        self._state.reconnected()

    def _resume(self, error: SimleaseError) -> None:
        self._websocket = None
        while True:
            self._backoff.wait_or_raise(error)
            try:
                self._connect()
                return
            except SimleaseError as refusal:
                if refusal.code == "UNKNOWN_REQUEST":  # A 0.1.0 gateway has taken over.
                    raise error from None
                error = refusal
            if error.code == "STREAM_CLOSED" and self._state.at_end:
                self._is_over = True
                return


@contextmanager
def resumable_call(
    client: Client, lease_id: str, operation: str, params: Json, policy: RetryPolicy
) -> Iterator[Stream | None]:
    """None if no stream can be opened, as to a 0.1.0 peer or through a proxy without WebSockets.

    The caller then makes the plain call, which also says why if the lease cannot be used.
    """
    with Stream(client, lease_id, policy) as stream:
        try:
            if policy.is_holder:  # It knows that its lease exists, so it waits out an outage.
                client.retry(stream.connect, policy)
            else:
                stream.connect()
        except SimleaseError as error:
            if policy.is_holder and error.code in OUTAGES:
                raise
            policy.tick()  # The error may be the tick's own.
        else:
            try:
                stream.call(operation, params)
                yield stream
            except SimleaseError as error:
                if error.code not in (*OUTAGES, "LEASE_ENDED", "STREAM_CLOSED"):
                    raise
                policy.tick()
                raise cut_short("exec" if operation == "exec" else "files", error) from None
            return
    yield None


def _decode(line: bytes | bytearray) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(line), dict):
            return value
    raise _not_understood()


def _not_understood() -> SimleaseError:
    return SimleaseError(
        "PROTOCOL_VERSION_UNSUPPORTED",
        "The worker's reply was not understood.",
        hint="Bring this client and the worker to the same version.",
    )
