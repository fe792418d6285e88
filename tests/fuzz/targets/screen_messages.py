"""What a worker sends a gateway of a lease's screen, against a second reader of it."""

import asyncio
from types import SimpleNamespace

import msgspec
from fuzz.harness import Target, lines_of, pieces, run_watched

from simlease.contract.errors import SimleaseError
from simlease.contract.messages import Blob
from simlease.contract.screens import FRAME_BYTES, JPEG_START
from simlease.gateway.screens import FleetScreens
from simlease.runtime.live_view import Message, _raise_problem


def packed(payloads):
    return b"".join(len(payload).to_bytes(4) + payload for payload in payloads)


def reference(data):
    """The frames and states that viewers may get, and whether the rest cannot be read."""
    shown, at = [], 0
    while at + 4 <= len(data):
        size = int.from_bytes(data[at : at + 4])
        if size > FRAME_BYTES:
            return shown, True
        payload, at = data[at + 4 : at + 4 + size], at + 4 + size
        if len(payload) < size:
            break
        if payload.startswith(JPEG_START):
            shown.append(payload)
            continue
        try:
            state = msgspec.json.decode(payload, type=Message).state
        except (ValueError, msgspec.DecodeError, RecursionError):
            return shown, True
        shown += [state] if state else []
    return shown, False


async def copy(data):
    async def chunks():
        for piece in pieces(data):
            yield piece

    async def live(*_):
        return Blob(chunks())

    shown, (expected, is_broken) = [], reference(data)
    try:
        await FleetScreens(None, live)._copy(
            "a", SimpleNamespace(show=shown.append, tell=shown.append)
        )
    except SimleaseError as error:
        assert error.code == ("PROTOCOL_VERSION_UNSUPPORTED" if is_broken else "WORKER_UNREACHABLE")
    assert shown == expected
    for state in (each for each in shown if not isinstance(each, bytes)):
        await pass_on(state)


async def pass_on(state):
    """A gateway encodes a state again for `live`, and makes its problem the error of `screen`."""
    assert msgspec.json.decode(msgspec.json.encode(Message(state)), type=Message).state == state
    if state.problem is not None:
        try:
            await _raise_problem(SimpleNamespace(next_state=lambda: asyncio.sleep(0, state)))
        except SimleaseError as error:
            msgspec.json.encode(error.to_wire())


def check(data):
    run_watched(copy(data))
    run_watched(copy(packed(data.split(b"\n"))))  # So that a mutation leaves the lengths right.


STATE = {"platform": "web", "device": "a", "holder": "b", "remainingMs": 1, "takesInput": True}
TABS = {"tabs": [{"id": "1", "title": "", "url": "about:blank"}], "shown": "1"}
PROBLEM = {"code": "TOOL_FAILED", "message": "It broke.", "hint": "Look."}

TARGET = Target(
    check,
    covers=["runtime.live_view:unpack", "gateway.screens:FleetScreens._copy"],
    seeds=[
        lines_of({"state": STATE | {"browser": TABS}}, {"state": STATE | {"problem": PROBLEM}}),
        lines_of({"error": PROBLEM}) + b"\n" + JPEG_START + b"<<<a>>>",
        packed([JPEG_START, b"{}", JPEG_START + b"b"])[:-1],
        b"<<<" + packed([JPEG_START]) + b">>>",
        (FRAME_BYTES + 1).to_bytes(4),
    ],
    words=['"dialog"', '"controller"', '"details"', "\\ud800"],
)
