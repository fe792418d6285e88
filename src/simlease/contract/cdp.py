"""Reads a connection to a browser's debugging port, for either end of a tunnel. It does no I/O.

The connection carries HTTP requests, of which the last may open a WebSocket with messages of the
Chrome DevTools Protocol (CDP). A subclass names the commands and events that it handles. All else
is copied. The script's offer of compression is removed, since it would hide the messages' starts.
"""

import json
import posixpath
import re
from contextlib import suppress
from typing import Any, ClassVar

from simlease.contract.websocket import MessageFilter, Unreadable

Message = dict[str, Any]

DOWNLOAD_COMMANDS = frozenset({"Browser.setDownloadBehavior", "Page.setDownloadBehavior"})
UPLOAD_COMMANDS = frozenset({"DOM.setFileInputFiles", "Input.dispatchDragEvent"})
PARTIAL_SUFFIX = ".crdownload"
"""Chromium gives a download its real name once it is whole."""

_HEAD_BYTES = 64 << 10
_SERVER_ERROR = -32000
# Chromium refuses a message that has a second "method", so the first one can be trusted.
_METHOD = re.compile(
    rb'\s*\{(?:\s*"(?:id|sessionId)"\s*:\s*(?:-?\d+|"\w*")\s*,)*\s*"method"\s*:\s*"([\w.]+)"'
)
_REQUEST = re.compile(rb"[A-Z]+ ([!-~]+) HTTP/1\.[01]\r\n(?:[\w-]+:[^\0\r\n]*\r\n)*\r\n")
_NOT_HTTP = re.compile(rb"\A[^A-Z]|(?<!\r)\n")
_HAS_BODY = re.compile(rb"\n(?:transfer-encoding:|content-length:(?! *0\r))", re.IGNORECASE)
_UPGRADE = re.compile(rb"\nupgrade:", re.IGNORECASE)
_EXTENSIONS = re.compile(rb"(?<=\n)sec-websocket-extensions:[^\n]*\n", re.IGNORECASE)
_CONTENT_LENGTH = re.compile(rb"\ncontent-length: *(\d{1,18})\r", re.IGNORECASE)


class CdpConnection:
    """Feed it both directions, and send on what collects in `to_browser` and `to_script`."""

    commands: ClassVar[frozenset[str]] = frozenset()
    events: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, *, strict: bool) -> None:
        """Bytes that cannot be read raise `Unreadable` if `strict`. Otherwise they are copied."""
        self.to_browser, self.to_script = bytearray(), bytearray()
        self._strict = strict
        self._requests, self._responses = bytearray(), bytearray()
        self._body_left = 0
        self._is_upgrading = self._is_websocket = self._only_copies = False
        self._from_script = MessageFilter(
            self.to_browser, self._wants_command, self._command, from_client=True, strict=strict
        )
        self._from_browser = MessageFilter(
            self.to_script, self._wants_event, self._event, from_client=False, strict=strict
        )

    @property
    def has_output_for_script(self) -> bool:
        """It may not be in `to_script` yet, if the browser is in the middle of a message."""
        return bool(self.to_script) or self._from_browser.has_waiting_frames

    def on_request(self, target: str) -> None:
        """Called with an HTTP request's path and query, before the request is passed on."""

    def on_command(self, command: Message) -> None:
        """One of `commands`. It reaches the browser only if it is sent on."""
        self.send_to_browser(command)

    def on_event(self, event: Message) -> None:
        """One of `events`. It reaches the script only if it is sent on."""
        self.send_to_script(event)

    def from_script(self, data: bytes | bytearray | memoryview) -> None:
        try:
            if self._only_copies:
                self.to_browser += data
            elif self._is_websocket:
                self._from_script.feed(data)
            else:
                self._requests += data
                self._read_requests()
        except Unreadable as error:
            self._stop_reading(error)

    def from_browser(self, data: bytes) -> None:
        try:
            if self._only_copies:
                self.to_script += data
            elif self._is_websocket:
                self._from_browser.feed(data)
            else:
                self._responses += data
                self._read_responses()
        except Unreadable as error:
            self._stop_reading(error)

    def send_to_browser(self, message: Message) -> None:
        if not self._only_copies:
            self._from_script.send(encode(message).encode())

    def send_to_script(self, message: Message) -> None:
        if not self._only_copies:
            self._from_browser.send(encode(message).encode())

    def send_error(self, command: Message, text: str) -> None:
        """Answer a command in the browser's place."""
        address = {key: command[key] for key in ("id", "sessionId") if key in command}
        self.send_to_script(address | {"error": {"code": _SERVER_ERROR, "message": text}})

    def send_last_words(self, text: str) -> None:
        """Tell the script why its connection is about to be closed."""
        if self._is_websocket:
            self._from_browser.send_close(text)
        elif not self._body_left:
            head = "HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Type: text/plain\r\n"
            body = text.encode()
            self.to_script += f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body

    def _read_requests(self) -> None:
        while self._requests:
            # Until the browser has agreed, it might read frames as more HTTP requests.
            if self._is_upgrading:
                raise Unreadable("data before the WebSocket was open")
            if not (head := _head(self._requests)):
                return
            if not (request := _REQUEST.fullmatch(head)) or _HAS_BODY.search(head):
                raise Unreadable("an HTTP request that is malformed or has a body")
            self.on_request(request[1].decode())
            self._is_upgrading = bool(_UPGRADE.search(head))
            self.to_browser += _EXTENSIONS.sub(b"", head)
            del self._requests[: len(head)]

    def _read_responses(self) -> None:
        data = self._responses
        while data:
            if self._is_websocket:
                rest = bytes(data)
                data.clear()
                self._from_browser.feed(rest)
                return
            if size := min(self._body_left, len(data)):
                self._body_left -= size
            elif not (size := len(head := _head(data))):
                return
            elif self._is_upgrading and head.startswith(b"HTTP/1.1 101"):
                self._is_websocket = True
            elif length := _CONTENT_LENGTH.search(head):
                self._body_left = int(length[1])
            else:
                raise Unreadable("an HTTP response with no length")
            self.to_script += data[:size]
            del data[:size]

    def _stop_reading(self, error: Unreadable) -> None:
        if self._strict:
            raise error
        self._only_copies = True
        self.to_browser += self._requests + self._from_script.unread()
        self.to_script += self._responses + self._from_browser.unread()

    def _wants_command(self, start: bytes) -> bool:
        """A command that does not start with its method has to be read to the end."""
        method = _METHOD.match(start)
        return method is None or method[1].decode() in self.commands

    def _wants_event(self, start: bytes) -> bool:
        method = _METHOD.match(start) if self.events else None
        return method is not None and method[1].decode() in self.events

    def _command(self, text: bytes) -> None:
        command = decode(text)
        if command and command["method"] in self.commands:
            self.on_command(command)
        elif not self._strict:
            self._from_script.send(text)
        elif command:
            self.send_to_browser(command)  # Encoded again, so the browser reads what was checked.
        else:
            raise Unreadable("a message that is not a CDP command")

    def _event(self, text: bytes) -> None:
        if (event := decode(text)) and event["method"] in self.events:
            self.on_event(event)


def encode(message: Message) -> str:
    return json.dumps(message, separators=(",", ":"))


def decode(text: bytes | str) -> Message | None:
    """A command or an event, which then has a `method` and `params`. None for anything else."""
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case {"method": str(), "params": dict()} as message:
                return dict(message)
            case {"method": str()} as message if message.get("params") is None:
                return {**message, "params": {}}
    return None


def files_of(command: Message) -> list[Any]:
    """The paths in one of UPLOAD_COMMANDS. Changing the list changes the command."""
    params = command["params"]
    parent = params.get("data") if command["method"] == "Input.dispatchDragEvent" else params
    files = parent.get("files") if isinstance(parent, dict) else None
    return files if isinstance(files, list) else []


def is_within(path: object, folder: str) -> bool:
    """Whether a path on the worker is `folder` or lies in it, going by its text."""
    if not isinstance(path, str) or "\0" in path or ".." in path.split("/"):
        return False
    return f"{posixpath.normpath(path)}/".startswith(f"{folder}/")


def _head(data: bytearray) -> bytes:
    """The HTTP head at the start of `data`, or nothing if more of it has to come."""
    end = data.find(b"\r\n\r\n", 0, _HEAD_BYTES)
    if end >= 0:
        return bytes(data[: end + 4])
    if len(data) >= _HEAD_BYTES or _NOT_HTTP.search(data):
        raise Unreadable("something other than HTTP")
    return b""
