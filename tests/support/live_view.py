"""Clients of the live view's routes, and pages to watch, for tests and the benchmark."""

import contextlib
import http.client
import io
import itertools
import json
from urllib.parse import parse_qs, quote, urlsplit

from PIL import Image
from support.lab import OFFLINE_BROWSER
from websocket import create_connection

WEB = f"[web]\n{OFFLINE_BROWSER}\nmaxRunning = 1\n"

# Its background goes from white to black and back with each key, and `seen` has its events.
PAGE = """<!doctype html><meta charset=utf-8><meta name=viewport content="width=device-width">
<title>Sign in</title>
<body style="margin:0;height:3000px;background:#fff">
<input id=field style="position:fixed;left:10%;top:10%;width:40%;height:10%;font-size:30px">
<div id=mover style="position:fixed;top:30%;width:80px;height:80px;background:#36c"></div>
<script>
window.seen = [];
for (const name of ["mousedown", "mouseup", "click", "dblclick", "keydown", "keyup", "touchstart",
                    "touchend", "paste"])
  addEventListener(name, (event) => seen.push({name, key: event.key, shift: event.shiftKey,
    x: event.clientX / innerWidth, y: event.clientY / innerHeight}));
let dark = false;
onkeydown = () => document.body.style.background = (dark = !dark) ? "#000" : "#fff";
window.move = (time) => {
  mover.style.left = `${time / 4 % 600}px`;
  window.moving = requestAnimationFrame(move);
};
</script>"""


def data_url(html):
    return f"data:text/html;charset=utf-8,{quote(html)}"


def colour(jpeg, x=0.9, y=0.9):
    """The nearest of the eight pure colours, at a position on a frame."""
    with Image.open(io.BytesIO(jpeg)) as image:
        assert image.format == "JPEG"
        pixel = image.convert("RGB").getpixel((int(x * image.width), int(y * image.height)))
    return tuple(255 * (each > 127) for each in pixel)


def link_for(lab, lease_id, *flags):
    """The URL that `simlease watch` prints, and the secret in it."""
    made = lab.cli("watch", lease_id, "--no-open", *flags)
    assert made.code == 0, made
    url = made.stdout.strip()
    return url, parse_qs(urlsplit(url).fragment)["token"][0]


class _Closing:
    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Screen(_Closing):
    """Reads `GET /v1/leases/ID/screen`."""

    def __init__(self, url, lease_id, token, query=""):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        headers = {"Authorization": f"Bearer {token}"}
        self._connection.request("GET", f"/v1/leases/{lease_id}/screen{query}", headers=headers)
        self.response = self._connection.getresponse()
        assert self.response.status == 200, self.response.read()
        assert self.response.readline() == b"--frame\r\n"

    def frame(self):
        """The next JPEG, or None at the end."""
        headers = http.client.parse_headers(self.response)
        if not headers:
            return None
        assert headers["Content-Type"] == "image/jpeg"
        jpeg = self.response.read(int(headers["Content-Length"]))
        assert self.response.read(11) == b"\r\n--frame\r\n"
        return jpeg

    def until(self, wanted, frames=300):
        assert any(colour(self.frame()) == wanted for _ in range(frames))

    def close(self):
        self._connection.close()


class _Socket(_Closing):
    def __init__(self, url, path, token=None):
        headers = [f"Authorization: Bearer {token}"] if token else []
        self.socket = create_connection(
            url.replace("http", "ws", 1) + path, 60, header=headers, suppress_origin=True
        )

    def close(self):
        with contextlib.suppress(OSError):
            self.socket.close(timeout=1)
        self.socket.shutdown()


class Live(_Socket):
    """Reads `GET /v1/leases/ID/live`, as the page does."""

    def __init__(self, url, lease_id, token, credits=2):
        super().__init__(url, f"/v1/leases/{lease_id}/live", token)
        if credits:
            self.socket.send_binary(b"+" * credits)

    def receive(self, *, credit=True):
        """A JPEG, or a message as a dict."""
        data = self.socket.recv()
        assert int.from_bytes(data[:4]) == len(data) - 4
        if data[4:5] == b"{":
            return json.loads(data[4:])
        if credit:
            self.socket.send_binary(b"+")
        return data[4:]

    def _next(self, is_wanted, messages=2000):
        return next(filter(is_wanted, (self.receive() for _ in range(messages))))

    def frame(self, wanted=None):
        return self._next(lambda x: isinstance(x, bytes) and (not wanted or colour(x) == wanted))

    def state(self, is_wanted=lambda state: True):
        return self._next(lambda x: isinstance(x, dict) and is_wanted(x["state"]))["state"]

    def error(self):
        return self._next(lambda x: isinstance(x, dict) and "error" in x)["error"]


class Control(_Socket):
    def __init__(self, url, lease_id, token):
        super().__init__(url, f"/v1/leases/{lease_id}/control", token)
        self._lines = []
        assert self.reply() == {"type": "ready"}

    def reply(self):
        while True:
            while not self._lines:
                data = self.socket.recv()
                assert data, "control has ended"
                self._lines += data.splitlines()
            if (reply := json.loads(self._lines.pop(0)))["type"] != "ping":
                return reply
            self.post({"type": "ping"})

    def post(self, *inputs):
        self.socket.send_binary("".join(f"{json.dumps(each)}\n" for each in inputs).encode())

    def send(self, *inputs):
        """All at once. Each must be taken."""
        self.post(*inputs)
        assert [self.reply() for _ in inputs] == [{"type": "done"}] * len(inputs)

    def refusal(self, one):
        self.post(one)
        return self.reply()["error"]


def click(x, y, kind="mouse", **more):
    return [{"type": kind, "action": each, "x": x, "y": y, **more} for each in ("down", "up")]


def press(key, **more):
    return [{"type": "key", "action": each, "key": key, **more} for each in ("down", "up")]


class Cdp(_Socket):
    """A holder's own connection to a tab of its browser."""

    def __init__(self, address, tab_id=None):
        self._address, self._numbers = address, itertools.count(1)
        self.tab_id = tab_id or next(x["id"] for x in self.http("list") if x["type"] == "page")
        super().__init__(address, f"/devtools/page/{self.tab_id}")

    def http(self, path, method="GET"):
        with contextlib.closing(http.client.HTTPConnection(urlsplit(self._address).netloc)) as to:
            to.request(method, f"/json/{path}")
            body = to.getresponse().read()
        return json.loads(body) if body.startswith((b"[", b"{")) else None

    def post(self, method, **params):
        number = next(self._numbers)
        self.socket.send(json.dumps({"id": number, "method": method, "params": params}))
        return number

    def call(self, method, **params):
        number = self.post(method, **params)
        while (reply := json.loads(self.socket.recv())).get("id") != number:
            pass
        return reply["result"]

    def evaluate(self, expression):
        result = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def show(self, html):
        self.call("Page.navigate", url=data_url(html))
        self.evaluate(
            "new Promise((done) => document.readyState == 'complete' ? done() : onload = done)"
            ".then(() => new Promise(requestAnimationFrame))"
        )
