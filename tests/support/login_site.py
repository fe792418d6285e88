"""A site on which a browser is logged in by a cookie and by local storage, and its baseline."""

import contextlib
import http.server
import json
import threading

_PAGE = """<meta name="viewport" content="width=device-width"><title></title><script>
document.title = `cookie:%s storage:${localStorage.user ?? ""}`
</script>"""


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        user = self.headers.get("Cookie", "").removeprefix("user=")
        self.wfile.write((_PAGE % user).encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    """Gives the port."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server.server_port
        server.shutdown()


def save_login(lab, port, token=None):
    """With the baseline `login`, the title of localhost's page is `cookie:ana storage:ana`."""
    user = {"name": "user", "value": "ana"}
    state = {
        "cookies": [user | {"domain": "localhost", "path": "/", "expires": -1, "httpOnly": True}],
        "origins": [{"origin": f"http://localhost:{port}", "localStorage": [user]}],
    }
    saved = lab.http("PUT", "/v1/baselines/login", json.dumps(state), token=token)
    assert saved.status == 201, saved
