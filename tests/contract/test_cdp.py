"""Reading a connection to a browser, with wsproto as the script and as the browser."""

import json
import random

import pytest
from support.cdp import ACCEPTED, UPGRADE, frames, messages, opened
from wsproto.frame_protocol import FrameProtocol

from simlease.contract.cdp import CdpConnection
from simlease.contract.websocket import MESSAGE_BYTES, Unreadable


class Marker(CdpConnection):
    commands = frozenset({"Wanted.command"})
    events = frozenset({"Wanted.event"})

    def on_command(self, command):
        self.send_to_browser(command | {"seen": True})

    def on_event(self, event):
        self.send_to_script(event | {"seen": True})


def pieces(data, chance):
    while data:
        size = chance.choice([1, 2, 7, 255, 256, 5_000, 100_000])
        yield data[:size]
        data = data[size:]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("from_script", [False, True])
def test_wanted_messages_are_found_however_frames_and_reads_divide_them(strict, from_script):
    chance, cdp = random.Random(1), opened(Marker(strict=strict))
    wanted = "Wanted.command" if from_script else "Wanted.event"
    sender, data, expected = FrameProtocol(client=from_script, extensions=[]), b"", []
    for number in range(300):
        method = chance.choice([wanted, "Other.method"])
        text = "Wanted.command" * chance.choice([0, 3, 14, 15, 16, 5_000])
        fields = [("method", method), ("id", number), ("params", {"text": text})]
        if from_script:
            chance.shuffle(fields)
        *first, last = pieces(json.dumps(dict(fields)), chance)
        for part in first:
            data += sender.send_data(part, fin=False) + (sender.ping() if number % 9 == 0 else b"")
        data += sender.send_data(last)
        expected.append(dict(fields) | ({"seen": True} if method == wanted else {}))
    for piece in pieces(data, chance):
        (cdp.from_script if from_script else cdp.from_browser)(piece)
    assert messages(cdp.to_browser if from_script else cdp.to_script) == expected


def test_another_message_is_copied_as_it_comes_and_an_added_one_waits_for_its_end():
    cdp, reply = opened(Marker(strict=True)), {"id": 1, "result": {"data": "x" * 100_000}}
    data = frames(reply, from_script=False)
    cdp.from_browser(data[:1_000])
    cdp.send_error({"id": 2, "sessionId": "A"}, "No.")
    assert cdp.to_script == data[:1_000]
    cdp.from_browser(data[1_000:])
    error = {"id": 2, "sessionId": "A", "error": {"code": -32000, "message": "No."}}
    assert messages(cdp.to_script) == [reply, error]


def test_http_before_the_websocket_is_copied_and_compression_is_not_offered():
    cdp, request = Marker(strict=True), b"GET /json/version HTTP/1.1\r\nHost: localhost\r\n\r\n"
    response = b"HTTP/1.1 200 OK\r\nContent-Length:%d\r\n\r\n%s" % (len(ACCEPTED), ACCEPTED)
    offer = b"\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n"
    cdp.from_script(request + UPGRADE.replace(b"\r\n\r\n", offer))
    cdp.from_browser(response + ACCEPTED + frames({"method": "Wanted.event"}, from_script=False))
    assert cdp.to_browser == request + UPGRADE
    assert cdp.to_script.startswith(response + ACCEPTED)
    assert messages(cdp.to_script[len(response + ACCEPTED) :])[0]["seen"]


UNREADABLE = {
    "tls": (False, b"\x16\x03\x01"),
    "bare-line-feeds": (False, b"GET /json HTTP/1.1\n\n"),
    "body": (False, b"PUT /json HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi"),
    "endless-head": (False, b"GET /" + b"a" * 70_000),
    "frames-before-the-answer": (False, UPGRADE + frames({"method": "A.b"})),
    "binary": (True, frames(b"\xd8\x18")),
    "compressed": (True, b"\xc1\x80mask"),
    "unmasked": (True, b"\x81\x02{}"),
    "continuation-of-nothing": (True, b"\x80\x80mask"),
    "not-json": (True, frames("{'method': 1}")),
    "deep-json": (True, frames("[" * 100_000)),
    "too-large": (True, frames({"method": "Wanted.command", "params": "x" * MESSAGE_BYTES})),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_what_cannot_be_read_is_refused_if_strict_and_otherwise_passed_on(name):
    is_websocket, data = UNREADABLE[name]
    strict, lenient = Marker(strict=True), Marker(strict=False)
    for cdp in (strict, lenient) if is_websocket else ():
        opened(cdp)
    with pytest.raises(Unreadable):
        strict.from_script(data)
    assert strict.to_browser in (b"", UPGRADE)
    lenient.from_script(data)
    if name.endswith("json"):  # It has been masked again.
        assert messages(lenient.to_browser, str) == messages(data, str)
    else:
        assert lenient.to_browser == data
