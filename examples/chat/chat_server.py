"""A chat server with a room for each path. It keeps the messages in memory."""

from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = b"""<!doctype html>
<meta charset="utf-8">
<title>Chat</title>
<label>Name <input id="user" oninput="localStorage.user = this.value"></label>
<pre role="log"></pre>
<form><label>Message <input id="message"></label> <button>Send</button></form>
<script type="module">
  const messages = `${location.pathname}/messages`;
  user.value = localStorage.user ?? "";
  document.querySelector("form").onsubmit = (event) => {
    event.preventDefault();
    fetch(messages, {method: "POST", body: `${user.value}: ${message.value}\\n`});
    message.value = "";
  };
  for (;;) {
    document.querySelector("pre").textContent = await (await fetch(messages)).text();
    await new Promise((resolve) => setTimeout(resolve, 200));
  }
</script>"""


class ChatServer(ThreadingHTTPServer):
    """Listens on a free port of localhost."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.rooms = defaultdict(list)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.endswith("/messages"):
            self.reply(b"".join(self.server.rooms[self.path]), "text/plain")
        else:
            self.reply(PAGE, "text/html")

    def do_POST(self):
        self.server.rooms[self.path].append(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply(b"", "text/plain")

    def reply(self, body, media_type):
        self.send_response(200)
        self.send_header("Content-Type", f"{media_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
