"""A small CDP client, for messages that no real client would send on demand."""

import itertools
import json
import socket
import urllib.request
from urllib.parse import urlsplit

from support.waiting import until
from wsproto import ConnectionType, WSConnection, events
from wsproto.extensions import PerMessageDeflate
from wsproto.frame_protocol import FrameProtocol, Opcode

UPGRADE = b"GET /devtools HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
ACCEPTED = b"HTTP/1.1 101 WebSocket Protocol Handshake\r\nUpgrade: WebSocket\r\n\r\n"

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def download_script(name, content):
    """`content` is JavaScript."""
    link = f"{{download: {json.dumps(name)}, href: URL.createObjectURL(new Blob([{content}]))}}"
    return f"Object.assign(document.createElement('a'), {link}).click()"


class Session:
    def __init__(self, cdp, **address):
        self._cdp, self._address = cdp, address

    def call(self, method, **params):
        reply = self._cdp.reply({"method": method, "params": params, **self._address})
        assert "result" in reply, reply
        return reply["result"]

    def error(self, method, **params):
        reply = self._cdp.reply({"method": method, "params": params, **self._address})
        assert "error" in reply, reply
        return reply["error"]["message"]

    def evaluate(self, expression):
        options = {"awaitPromise": True, "userGesture": True, "returnByValue": True}
        return self.call("Runtime.evaluate", expression=expression, **options)["result"].get(
            "value"
        )


class Cdp(Session):
    """A connection to the browser. It offers compression, as Playwright does."""

    def __init__(self, address):
        super().__init__(self)
        with _DIRECT.open(f"{address}/json/version", timeout=30) as version:
            url = urlsplit(json.load(version)["webSocketDebuggerUrl"])
        self._socket = socket.create_connection((url.hostname, url.port), timeout=30)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._websocket = WSConnection(ConnectionType.CLIENT)
        self._ids, self._messages, self._text = itertools.count(1), [], ""
        self.send(events.Request(url.netloc, url.path, [PerMessageDeflate()]))
        assert isinstance(self.next_event(), events.AcceptConnection)

    @property
    def unread(self):
        """The messages that have arrived and that nobody has waited for, in their order."""
        return list(self._messages)

    def close(self):
        self._socket.close()

    def new_page(self, url="about:blank", **context):
        target = self.call("Target.createTarget", url=url, **context)
        page = Session(self, **self.call("Target.attachToTarget", flatten=True, **target))
        is_loaded = "document.readyState == 'complete' && location.protocol"
        until(lambda: page.evaluate(is_loaded) == f"{urlsplit(url).scheme}:")
        return page

    def reply(self, command):
        number = next(self._ids)
        self.send(events.TextMessage(json.dumps({"id": number, **command})))
        return self.wait_for(lambda message: message.get("id") == number)

    def end_of_download(self):
        def is_last(message):
            is_progress = message.get("method") == "Browser.downloadProgress"
            return is_progress and message["params"]["state"] != "inProgress"

        return self.wait_for(is_last)["params"]

    def wait_for(self, matches):
        while not (found := next(filter(matches, self._messages), None)):
            event = self.next_event()
            assert isinstance(event, events.TextMessage), event
            self._text += event.data
            if event.message_finished:
                self._messages.append(json.loads(self._text))
                self._text = ""
        self._messages.remove(found)
        return found

    def send(self, event):
        self._socket.sendall(self._websocket.send(event))

    def next_event(self):
        while (event := next(self._websocket.events(), None)) is None:
            self._websocket.receive_data(self._socket.recv(1 << 16) or None)
        return event


def opened(connection):
    """A `CdpConnection` whose WebSocket is open, and which has no output yet."""
    connection.from_script(UPGRADE)
    connection.from_browser(ACCEPTED)
    connection.to_browser.clear()
    connection.to_script.clear()
    return connection


def frames(message, *, from_script=True):
    data = json.dumps(message) if isinstance(message, dict) else message
    return bytes(FrameProtocol(client=from_script, extensions=[]).send_data(data))


def messages(data, decode=json.loads):
    """The text messages in the frames of either direction."""
    reader = FrameProtocol(client=not (data and data[1] & 0x80), extensions=[])
    reader.receive_bytes(bytes(data))
    found, text = [], ""
    for frame in reader.received_frames():
        if frame.opcode == Opcode.TEXT:
            text += frame.payload
            if frame.message_finished:
                found.append(decode(text))
                text = ""
    return found
