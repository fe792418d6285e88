"""Copies one direction of a WebSocket, and takes out the few messages that its owner wants.

It does no I/O. A WebSocket library would unmask and assemble every message. This reads only the
start of each, and copies the rest as it comes.
"""

import os
from collections.abc import Callable

START_BYTES = 256
MESSAGE_BYTES = 4 << 20
"""The largest message that can be taken out."""

_CONTINUATION, _TEXT, _CLOSE = 0, 1, 8
_FINAL = _MASKED = 0x80
_CONTROL_FRAMES = (0x88, 0x89, 0x8A)
_CONTROL_BYTES = 125
_POLICY_VIOLATION = 1008


class Unreadable(Exception):
    """The bytes are not what a browser and its clients send. The text says what they are."""


class MessageFilter:
    def __init__(
        self,
        output: bytearray,
        wants: Callable[[bytes], bool],
        on_message: Callable[[bytes], None],
        *,
        from_client: bool,
        strict: bool,
    ) -> None:
        """`wants` gets a message's start. If it says yes, `on_message` gets the whole of it.

        A wanted message that is too large is copied like the others, unless `strict`.
        """
        self._output = output
        self._wants, self._on_message = wants, on_message
        self._from_client, self._strict = from_client, strict
        self._input = bytearray()
        self._mask = b""
        self._frame_left = 0
        self._in_message = self._in_last_frame = False
        self._is_copying = self._is_wanted = False
        self._held, self._text = bytearray(), bytearray()
        """The message so far, as frames and as text, unless it is being copied."""
        self._waiting = bytearray()
        """Frames from `send` that wait for the end of the message that is being copied."""

    @property
    def has_waiting_frames(self) -> bool:
        return bool(self._waiting)

    def feed(self, data: bytes | bytearray | memoryview) -> None:
        self._input += data
        while self._input and (self._frame_left or self._read_header()):
            if self._frame_left and self._input:
                self._read_payload()
            if self._in_message and self._in_last_frame and not self._frame_left:
                self._end_message()

    def send(self, text: bytes) -> None:
        """Add a message between two others."""
        self._send_frame(_TEXT, text)

    def send_close(self, reason: str) -> None:
        self._send_frame(_CLOSE, _POLICY_VIOLATION.to_bytes(2) + reason.encode()[:123])

    def unread(self) -> bytearray:
        """What has been fed and not passed on, for an owner that stops filtering."""
        return self._held + self._input

    def _read_header(self) -> bool:
        """False if more input is needed. A control frame is copied whole."""
        data = self._input
        if len(data) < 2:
            return False
        first, length = data[0], data[1] & ~_MASKED
        is_control = first in _CONTROL_FRAMES and length <= _CONTROL_BYTES
        expected = _CONTINUATION if self._in_message else _TEXT
        if not (is_control or first & ~_FINAL == expected):
            raise Unreadable("a WebSocket frame that is not plain text")
        if bool(data[1] & _MASKED) != self._from_client:
            raise Unreadable("a WebSocket frame with the wrong masking")
        mask_at = 2 if length <= _CONTROL_BYTES else 4 if length == 126 else 10
        end = mask_at + 4 * self._from_client + length * is_control
        if len(data) < end:
            return False
        if is_control:
            self._output += data[:end]
        else:
            self._frame_left = int.from_bytes(data[2:mask_at]) if mask_at > 2 else length
            self._mask = bytes(data[mask_at:end])
            self._in_message, self._in_last_frame = True, bool(first & _FINAL)
            (self._output if self._is_copying else self._held).extend(data[:end])
        del data[:end]
        self._check_size()
        return True

    def _read_payload(self) -> None:
        size = min(self._frame_left, len(self._input))
        if not (self._is_copying or self._is_wanted):
            size = min(size, START_BYTES - len(self._text))
        part = self._input[:size]
        del self._input[:size]
        self._frame_left -= size
        if self._is_copying:
            self._output += part
            return
        self._held += part
        self._text += _apply_mask(part, self._mask)
        self._mask = self._mask[size % 4 :] + self._mask[: size % 4]
        if not self._is_wanted and len(self._text) == START_BYTES:
            self._decide()
        self._check_size()

    def _decide(self) -> None:
        self._is_wanted = self._wants(bytes(self._text))
        if not self._is_wanted:
            self._start_copying()

    def _check_size(self) -> None:
        if len(self._held) > MESSAGE_BYTES:
            if self._strict:
                raise Unreadable(f"a message of over {MESSAGE_BYTES >> 20} MiB that needs checking")
            self._start_copying()

    def _start_copying(self) -> None:
        self._is_copying, self._is_wanted = True, False
        self._output += self._held
        self._held.clear()
        self._text.clear()

    def _end_message(self) -> None:
        if not (self._is_copying or self._is_wanted):
            self._decide()
        is_wanted = self._is_wanted
        self._in_message = self._is_copying = self._is_wanted = False
        if is_wanted:
            text = bytes(self._text)
            self._held.clear()
            self._text.clear()
            self._on_message(text)
        elif self._waiting:
            self._output += self._waiting
            self._waiting.clear()

    def _send_frame(self, opcode: int, payload: bytes) -> None:
        size = len(payload)
        if size <= _CONTROL_BYTES:
            length, extended = size, b""
        else:
            length, extended = (
                (126, size.to_bytes(2)) if size < 1 << 16 else (127, size.to_bytes(8))
            )
        mask = os.urandom(4) if self._from_client else b""
        header = bytes([_FINAL | opcode, (_MASKED if mask else 0) | length]) + extended + mask
        target = self._waiting if self._is_copying else self._output
        target += header + _apply_mask(payload, mask)


def _apply_mask(data: bytes | bytearray, mask: bytes) -> bytes | bytearray:
    if not mask:
        return data
    size = len(data)
    return (int.from_bytes(data) ^ int.from_bytes((mask * (size // 4 + 1))[:size])).to_bytes(size)
