"""A controller's input, from its bytes to the commands that a browser and Android get."""

import contextlib
import json
import shlex
from types import SimpleNamespace

from fuzz.harness import Target, pieces, run_watched

from simlease.contract.errors import SimleaseError
from simlease.contract.screens import Ping, Text
from simlease.drivers.android.input import Inputs
from simlease.drivers.web.input import control
from simlease.worker.control import read_input, read_lines

METHODS = {
    *(f"Input.dispatch{kind}Event" for kind in ("Mouse", "Touch", "Key")),
    *("Input.insertText", "Page.handleJavaScriptDialog"),
}


class Browser:
    session, size = "s", (800, 600)

    async def call(self, session, method, **params):
        json.dumps(params, allow_nan=False, ensure_ascii=False).encode()
        assert method in METHODS
        assert set(params.get("commands", ())) <= {"selectAll", "undo", "redo"}
        if method == "Input.dispatchKeyEvent" and params["modifiers"] & 6:  # Control or Meta.
            assert params["windowsVirtualKeyCode"] not in (45, *b"CVX")
        assert 0 <= params.get("x", 0) <= 800
        return {}

    async def show_tab(self, tab_id):
        pass


class Android:
    def __init__(self):
        self.typed = ""

    async def connect(self):
        return self

    async def screenshot(self):
        return bytes(16) + (1080).to_bytes(4) + (2400).to_bytes(4)

    async def run(self, _, line):
        program, command, *words = shlex.split(line)
        assert (program, line.isascii(), "\n" in line) == ("input", True, False)
        if command == "text":
            (text,) = words
            self.typed += text.replace("%s", " ")
        else:
            assert all(word.replace("_", "").isalnum() for word in words)
            self.typed += {"KEYCODE_ENTER": "\n", "KEYCODE_TAB": "\t"}.get(words[0], "")
        return SimpleNamespace(stdout=b"", stderr=b"")


async def send_all(data):
    async def chunks():
        for piece in pieces(data):
            yield piece

    browser, android = Browser(), Android()
    async with (
        control(lambda: browser) as to_browser,
        Inputs().control("dev_1", android.connect) as to_android,
    ):
        try:
            lines = [line async for line in read_lines(chunks())]
        except SimleaseError as error:
            assert (error.code, len(data) > 128 << 10) == ("TOO_LARGE", True)
            return
        assert lines == data.split(b"\n")[:-1]
        for line in lines:
            with contextlib.suppress(SimleaseError):
                if not isinstance(event := read_input(line), Ping):
                    android.typed = ""
                    await to_browser(event)
                    await to_android(event)
                    if isinstance(event, Text):
                        assert android.typed == event.text.replace("\r\n", "\n")


TARGET = Target(
    lambda data: run_watched(send_all(data)),
    covers=[
        "worker.control:read_lines",
        "worker.control:read_input",
        "drivers.web.input",
        "drivers.android.input",
    ],
    seeds=[
        b'{"type":"mouse","action":"down","x":0.5,"y":1,"clicks":2,"modifiers":["alt"]}\n'
        b'{"type":"mouse","action":"move","x":0,"y":0}\n{"type":"mouse","action":"up","x":0,"y":0}\n',
        b'{"type":"touch","action":"down","x":0,"y":0}\n{"type":"touch","action":"up","x":0,"y":0}\n',
        b'{"type":"wheel","x":0.5,"y":0.5,"deltaX":-3,"deltaY":1e3}\n{"type":"ping"}\n',
        b'{"type":"key","action":"down","key":"a","code":"KeyA","keyCode":65,"modifiers":["meta"]}\n',
        b'{"type":"key","action":"down","key":"Enter"}\n{"type":"key","action":"up","key":"v"}\n',
        b'{"type":"text","text":"it\'s 100%s\\n<<<a %>>>"}\n{"type":"text","text":"\\u00e9"}\n',
        b'{"type":"tab","id":"A"}\n{"type":"dialog","accept":true,"text":"a"}\n',
    ],
    words=['"control"', '"shift"', '"right"', '"finger":1', '"keyCode":86', "%s", "\\ud800"],
)
