"""A real HTTP server on loopback that receives alerts."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from support.waiting import until

HANG = "hang"
PATH = "/services/T0/B0/pathsecret"


class Post(NamedTuple):
    path: str
    headers: object
    body: bytes
    status: object
    at: float

    @property
    def json(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """`status` is a number, HANG, or a function of the body that gives one."""

    def __init__(self, status=200, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.status, self.reply_headers, self.reply = status, {}, b""
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}{PATH}"
        self.posts = []
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def destination(self, name, *events, **more):
        """Its table in config.toml."""
        keys = {"name": name, "url": self.url, **({"events": events} if events else {}), **more}
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        return f"\n[[alerts.destinations]]\n{''.join(lines)}"

    @property
    def taken(self):
        """The bodies that were answered with 200."""
        return [post.json for post in self.posts if post.status == 200]

    def until_taken(self, count):
        until(lambda: len(self.taken) >= count)
        return self.taken

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        status = server.status(body) if callable(server.status) else server.status
        server.posts.append(Post(self.path, self.headers, body, status, time.monotonic()))
        if status == HANG:
            server.closed.wait(120)
            return
        with contextlib.suppress(OSError):
            self.send_response_only(status)
            for name, value in {
                "Content-Length": len(server.reply),
                **server.reply_headers,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(server.reply)
            if "Content-Length" in server.reply_headers:  # A body that never ends.
                server.closed.wait(120)
