"""One login, and eight real browsers on two workers that have it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.cdp import Cdp
from support.lab import OFFLINE_BROWSER
from support.waiting import until

pytestmark = pytest.mark.outside

WORKER = f"[web]\n{OFFLINE_BROWSER}\nmaxRunning = 4\nmemoryBytes = 1_000_000"
SEEN = "[document.title, localStorage.user, localStorage.visitor]"


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        user = "ana" if self.headers["Cookie"] == "session=s3cret" else "nobody"
        page = f"<title>{user}</title>"
        if self.path == "/login":
            self.server.logins += 1
            self.send_header("Set-Cookie", "session=s3cret; HttpOnly")
            page += "<script>localStorage.user = 'Ana'</script>"
        self.end_headers()
        self.wfile.write(page.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.logins, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


def test_one_login_serves_eight_leases_on_two_workers_and_no_plain_one(fleet, site):
    fleet.start()
    workers = [fleet.worker(label, WORKER) for label in ("one", "two")]
    agent = fleet.agent()

    def lease(name, *flags):
        return agent.lease("web", "--agent-id", name, *flags)

    def visit(grant, path, script):
        # The workers are on this machine, so their browsers can be reached with no tunnel.
        with closing(Cdp(grant["device"]["address"])) as browser:
            return browser.new_page(site.url + path).evaluate(script)

    first = lease("first")
    assert visit(first, "/login", "localStorage.user") == "Ana"
    assert agent.cli("baseline", "save", "login", "--lease", first["lease"]["id"]).code == 0

    with ThreadPoolExecutor(8) as threads:
        grants = list(threads.map(lambda n: lease(f"agent{n}", "--baseline", "login"), range(8)))
    assert [len(worker.status()["leases"]) for worker in workers] == [4, 4]
    for grant in grants:
        seen = visit(grant, "/", f"seen = {SEEN}; localStorage.visitor = 'was here'; seen")
        assert seen == ["ana", "Ana", None]
    assert site.logins == 1

    # With the other seven still held, the plain lease gets a browser that had the baseline.
    assert agent.cli("release", grants[0]["lease"]["id"]).code == 0
    plain = lease("plain")
    assert visit(plain, "/", SEEN) == ["nobody", None, None]
    with closing(Cdp(plain["device"]["address"])) as browser:
        assert browser.call("Storage.getCookies") == {"cookies": []}
    folders = [worker.home / "devices" / "web" / plain["device"]["id"] for worker in workers]
    until(lambda: [path.name for folder in folders for path in folder.glob("*")] == ["current"])
