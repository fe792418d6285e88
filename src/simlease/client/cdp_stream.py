"""Puts a `FileMover` between a pipe and the stream to a browser, in the pipe's own thread."""

from __future__ import annotations

import select
import socket
import threading

from simlease.client.cdp_files import Action, BrowserFiles, FileMover
from simlease.client.plain_tunnel import PlainTunnel
from simlease.client.streams import Stream
from simlease.client.websocket import Waits


class CdpStream:
    """Has the methods of a `Stream` that a pipe uses."""

    def __init__(self, stream: Stream | PlainTunnel, files: BrowserFiles) -> None:
        self._stream = stream
        self._cdp = FileMover(files, self._call_soon)
        self._end_is_due = self._has_ended = False
        self._lock = threading.Lock()
        self._actions: list[Action] = []
        self._wake_reader, self._wake_writer = socket.socketpair()
        """It holds one byte while there are actions."""

    def close(self) -> None:
        self._cdp.close()
        with self._lock:
            self._wake_reader.close()
            self._wake_writer.close()

    @property
    def room(self) -> int:
        return 0 if self._cdp.to_browser else self._stream.room

    @property
    def delivered(self) -> bool:
        return self._stream.delivered

    @property
    def at_end(self) -> bool:
        return not self._cdp.to_script and self._stream.at_end

    def write(self, data: bytes | bytearray | memoryview) -> int:
        if not self.room:
            return 0
        self._cdp.from_script(data)
        self._flush()
        return len(data)

    def write_end(self) -> None:
        self._end_is_due = True
        self._flush()

    def read(self) -> bytes:
        output = self._cdp.to_script
        while not output and (data := self._stream.read()):
            self._cdp.from_browser(data)
        data = bytes(output)
        output.clear()
        return data

    def wait(self, others: Waits, *, block: bool = True) -> None:
        is_script_slow = any(events & select.POLLOUT for events in others.values())
        can_read = self._cdp.to_script and not is_script_slow
        can_write = self._cdp.to_browser and self._stream.room
        waits = {**others, self._wake_reader.fileno(): select.POLLIN}
        self._stream.wait(waits, block=block and not (can_read or can_write))
        if self._actions:
            with self._lock:
                actions, self._actions = self._actions, []
                self._wake_reader.recv(1)
            for action in actions:
                action()
        self._flush()

    def _flush(self) -> None:
        output = self._cdp.to_browser
        if self._has_ended:
            output.clear()  # A command whose upload ended after the script had left.
            return
        if output:
            del output[: self._stream.write(output)]
        if self._end_is_due and not output:
            self._has_ended = True
            self._stream.write_end()

    def _call_soon(self, action: Action) -> None:
        with self._lock:
            if self._wake_writer.fileno() < 0:
                return
            if not self._actions:
                self._wake_writer.send(b"!")
            self._actions.append(action)
