"""A page that adds its query to the markers in the browser, and shows all that it finds there."""

import contextlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_PAGE = b"""<!doctype html><title>Markers</title><button></button><script>
const mine = location.search.slice(1);
localStorage[mine] = 1;
document.cookie = `${mine}=1; max-age=86400`;
const cookies = document.cookie.split("; ").map((cookie) => cookie.split("=")[0]);
const found = new Set([...Object.keys(localStorage), ...cookies]);
document.querySelector("button").textContent = `Markers [${[...found].join(" ")}]`;
</script>"""


def markers_in(text):
    """What the page shows, or None if `text` is not of that page."""
    return (shown := re.search(r"Markers \[(.*?)\]", text)) and shown[1]


class _Page(BaseHTTPRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(_PAGE)))
        self.end_headers()
        self.wfile.write(_PAGE)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def marker_page():
    """Serves from this process, and yields the URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Page) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
