"""`simlease cdp` and /v1/cdp, with real browsers and a client that shows each frame."""

import contextlib
import http.client
import http.server
import itertools
import json
import signal
import socket
import sys
import threading
from urllib.parse import urlsplit

import pytest
import websocket
from support.lab import json_lines
from support.waiting import until

from simlease.cdp.browser import is_anyone_waiting

pytestmark = pytest.mark.outside


class Client:
    def __init__(self, url, **options):
        address = urlsplit(url)
        direct = socket.create_connection((address.hostname, address.port))
        options.setdefault("suppress_origin", "origin" not in options)
        self.socket = websocket.create_connection(
            url.replace("http", "ws", 1), 30, socket=direct, skip_utf8_validation=True, **options
        )
        self.socket.settimeout(30)
        self._ids = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
        self.socket.shutdown()

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))

    def reply(self):
        while "id" not in (message := json.loads(self.socket.recv())):
            pass
        return message

    def call(self, method="Browser.getVersion", **params):
        self.send(method, **params)
        return self.reply()

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, awaitPromise=True)
        return reply["result"]["result"].get("value")

    def urls(self):
        return [target["url"] for target in self.call("Target.getTargets")["result"]["targetInfos"]]

    def close_reason(self):
        while (frame := self.socket.recv_frame()).opcode != websocket.ABNF.OPCODE_CLOSE:
            pass
        assert int.from_bytes(frame.data[:2]) == 4000
        return frame.data[2:].decode()


def get(url, **headers):
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request("GET", f"{parts.path}?{parts.query}", headers=headers)
        reply = connection.getresponse()
        return reply.status, json.load(reply)


def route(fleet, query="", path="", token=None):
    return f"{fleet.url}/v1/cdp{path}?token={token or fleet.client.secret}&{query}".rstrip("&")


def leases(fleet):
    return fleet.gateway.status()["leases"]


def waiting(fleet):
    return fleet.gateway.status()["waiting"]


@contextlib.contextmanager
def serving(lab, *flags):
    job = lab.spawn("cdp", *flags)
    yield job.first_json()["url"]
    job.send(signal.SIGTERM)
    assert job.wait().code == 0
    assert "Traceback" not in job.stderr


@pytest.fixture
def site():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"<!doctype html><title>mine</title><input type=file>")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_the_command_shares_one_lease_carries_ports_and_files_and_refuses_pages(browsers, site):
    (browsers.client.root / "a.txt").write_text("from here")
    with serving(browsers.client, "--expose", f"3000:{site}", "--label", "mine") as url:
        [page] = get(f"{url}/json/list")[1]
        socket_url = get(f"{url}/json/version/")[1]["webSocketDebuggerUrl"]
        for header in ({"Host": "evil.test"}, {"Origin": url}, {"Sec-Fetch-Site": "cross-site"}):
            assert get(f"{url}/json/version", **header)[0] == 403
        for option in ({"host": "127.0.0.1.evil.test"}, {"origin": "null"}):
            with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
                Client(socket_url, **option)
        assert [get(url + path)[0] for path in ("/", "/json/new", "/x")] == [400, 400, 404]
        assert not leases(browsers) + waiting(browsers)

        with Client(socket_url) as first:
            with Client(page["webSocketDebuggerUrl"]) as tab:
                tab.call("Page.navigate", url="http://localhost:3000/")
                until(lambda: tab.evaluate("document.querySelector('input') && document.title"))
                field = tab.call("Runtime.evaluate", expression="document.querySelector('input')")
                field = field["result"]["result"]["objectId"]
                tab.call("DOM.setFileInputFiles", objectId=field, files=["a.txt"])
                assert (
                    tab.evaluate("document.querySelector('input').files[0].text()") == "from here"
                )
                large = "é" * 1_500_000
                assert tab.evaluate(f"'{large}'") == large
                opens = f"""new Promise(done => Object.assign(new WebSocket('{socket_url}'),
                    {{onopen: () => done(true), onerror: () => done(false)}}))"""
                assert tab.evaluate(opens) is False
            assert "http://localhost:3000/" in first.urls()
            assert "mine" in [target["title"] for target in get(f"{url}/json")[1]]
            [lease] = leases(browsers)
            assert lease["label"] == "mine"
            browsers.gateway.http("DELETE", f"/v1/leases/{lease['id']}")
            assert first.close_reason().startswith(f"LEASE_ENDED: Lease {lease['id']} has ended")
        last = Client(url)
        assert "http://localhost:3000/" not in last.urls()
    with last:
        assert "was stopped" in last.close_reason()
    assert not leases(browsers)


def test_the_route_shares_only_by_name_and_queues_the_rest(browsers):
    other = browsers.gateway.token("agent")
    named = get(route(browsers, "session=a&label=x", "/json/version"))[1]["webSocketDebuggerUrl"]
    with Client(named) as first, Client(named) as same, Client(route(browsers)) as second:
        first.call("Target.createTarget", url="data:,first")
        until(lambda: "data:,first" in same.urls())
        assert "data:,first" not in second.urls()
        with Client(route(browsers, "session=a")) as differing:
            assert "other parameters" in differing.call()["error"]["message"]
        with Client(route(browsers, "noWait")) as impatient:
            assert "NO_CAPACITY" in impatient.call()["error"]["message"]
            assert impatient.close_reason().startswith("NO_CAPACITY: ")
        for hang_up in (websocket.WebSocket.close, websocket.WebSocket.shutdown):
            with Client(route(browsers, "priority=-3")) as leaving:
                assert until(lambda: waiting(browsers))[0]["priority"] == -3
                hang_up(leaving.socket)
                until(lambda: not waiting(browsers))
        with Client(route(browsers, "session=a&label=x", token=other)) as third:
            third.send("Browser.getVersion")
            until(lambda: waiting(browsers))
            second.socket.close()
            assert "Chrome" in third.reply()["result"]["product"]
            assert "data:,first" not in third.urls()
            owner = json.loads(browsers.gateway.http("GET", "/v1/identity", token=other).body)[
                "principal"
            ]
            browsers.gateway.http("DELETE", f"/v1/tokens/{owner}")
            assert "revoked" in third.close_reason()
        until(lambda: len(leases(browsers)) == 1)

        with Client(route(browsers, "session=a&label=x", "/devtools/page/first")) as tab:
            reply = tab.call("Page.navigate", url=f"file://{browsers.host.home}/config.toml")
            assert "error" in reply or reply["result"]["errorText"] == "net::ERR_FILE_NOT_FOUND"


@pytest.mark.outside  # It waits for two real TTLs.
def test_a_lease_is_renewed_for_a_client_that_answers_pings_and_for_no_other(browsers):
    url = f"{browsers.host.url}/v1/cdp/devtools/page/first?ttl=2s"
    header = [f"Authorization: Bearer {browsers.host.token('agent')}"]
    with Client(url, header=header) as client:
        assert client.evaluate("new Promise(done => setTimeout(done, 2500, 'kept'))") == "kept"
        assert "answered no ping" in client.close_reason()


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("option=viewport", "NAME=VALUE"),
        ("priority=high", "`priority`"),
        ("count=2", "`count` is not a parameter"),
        ("label=a&label=b", "twice"),
        ("idle=1m", "needs `session`"),
        ("label=a?token={token}", "has a token in it"),
        ("{token}", "One name is not"),
    ],
)
def test_a_bad_query_is_refused_without_repeating_the_token(browsers, query, said):
    token = browsers.client.secret
    status, body = get(route(browsers, query.format(token=token), "/json/version"))
    assert status == 400
    assert said in body["error"]["message"]
    assert token not in str(body)


def test_a_token_in_the_query_opens_only_this_route_and_is_not_written_down(browsers):
    token, url = browsers.client.secret, browsers.url
    assert get(f"{url}/v1/status?token={token}")[0] == 401
    assert get(f"{url}/v1/cdp/json/version")[0] == 401
    assert get(route(browsers, path="/json", token=browsers.gateway.token("viewer")))[0] == 403
    assert get(route(browsers, path="/json"), Origin="https://a.test")[0] == 403
    proxied = get(route(browsers, path="/json/version"), **{"X-Forwarded-Proto": "https"})
    assert proxied[1]["webSocketDebuggerUrl"].startswith("wss://")
    with Client(route(browsers, "baseline=absent")) as client:
        assert "UNKNOWN_BASELINE" in client.call()["error"]["message"]
    written = [
        get(f"{url}/v1/cdp/json/version", Authorization=f"Bearer {token}"),
        *(get(f"{url}/v1/{path}token={token}") for path in ("cdq?", "cdp&", "cdp/x?")),
        browsers.gateway.http("GET", "/v1/events").body,
        (browsers.gateway.home / "daemon.log").read_text(),
    ]
    assert token not in str(written)


def test_an_idle_browser_goes_to_a_waiter_and_the_next_connection_is_told(browsers):
    idling = route(browsers, "session=s&idle=100", "/devtools/page/first")
    busy = route(browsers, "session=t&idle=100", "/devtools/page/first")
    with Client(busy) as working, contextlib.ExitStack() as stack:
        working.send("Runtime.evaluate", expression="new Promise(() => {})", awaitPromise=True)
        assert working.evaluate("1") == 1
        idle = stack.enter_context(Client(idling))
        idle.call("Page.navigate", url="data:,work")
        assert idle.evaluate("new Promise(done => setTimeout(done, 500, 1))") == 1
        with Client(route(browsers, token=browsers.gateway.token("agent"))) as waiter:
            assert "result" in waiter.call()
            assert "was idle" in idle.close_reason()
            with Client(idling) as again:
                assert "data:,work" in again.call()["error"]["message"]
            with Client(idling) as again:
                again.send("Runtime.evaluate", expression="location.href")
                until(lambda: waiting(browsers))
                waiter.socket.close()
                assert again.reply()["result"]["result"]["value"] == "about:blank"
        assert working.evaluate("2") == 2


def test_only_a_request_that_could_use_the_browser_counts_as_waiting():
    def status(platform="web", depth=1, step=None):
        device = {"spec": {"platform": "web"}, "state": "reclaiming" if step else "leased"}
        rows = [{"spec": {"platform": platform}}]
        return {"queueDepth": depth, "waiting": rows, "devices": [device | {"step": step}]}

    assert is_anyone_waiting(status(), "web")
    assert is_anyone_waiting(status("ios", depth=2), "web")
    assert is_anyone_waiting(status(depth=2, step="reset"), "web")
    assert not is_anyone_waiting(status("ios"), "web")
    assert not is_anyone_waiting(status(step="reset"), "web")


def test_an_outage_pauses_the_commands_connection_and_closes_the_routes(browsers):
    with serving(browsers.client) as url, Client(url) as local, Client(route(browsers)) as remote:
        assert "result" in local.call()
        assert "result" in remote.call()
        browsers.cut(browsers.host)
        local.send("Browser.getVersion")
        assert remote.close_reason().startswith("WORKER_UNREACHABLE")
        browsers.restore(browsers.host)
        assert "result" in local.reply()
        until(lambda: len(browsers.host.status()["leases"]) == 1)


def test_a_connection_after_the_browser_has_closed_gets_a_new_one(browsers):
    host = browsers.host
    with serving(host) as url, Client(url) as first:
        assert "result" in first.call()
        [lease] = host.status()["leases"]
        daemon = host.daemon
        daemon.send(signal.SIGSTOP)  # So the endpoint waits to hear whether the lease has ended.
        try:
            assert "result" in first.call("Browser.close")
            until(lambda: get(f"{url}/json/version")[1]["Browser"].startswith("simlease/"))
            second = Client(url)
        finally:
            daemon.send(signal.SIGCONT)
        with second:
            assert "result" in second.call()
            assert lease["id"] not in [each["id"] for each in host.status()["leases"]]
        assert first.close_reason().startswith("STREAM_CLOSED")


def test_a_connection_after_the_last_client_has_left_gets_a_clean_browser(browsers):
    with serving(browsers.client) as url:
        with Client(url) as first:
            first.call("Target.createTarget", url="data:,first")
            until(lambda: "data:,first" in first.urls())
            browsers.cut(browsers.host)
            last = Client(url)  # The endpoint is still connecting it to the browser when it leaves.
            last.socket.send_close()
            assert last.socket.recv_frame().opcode == websocket.ABNF.OPCODE_CLOSE
        with last, Client(url) as second:
            browsers.restore(browsers.host)
            assert "data:,first" not in second.urls()


def test_a_wrapped_command_gets_the_url_and_stdio_and_needs_no_daemon(lab):
    script = "import os, sys; print(input(), sys.argv[1], os.environ['SIMLEASE_CDP_URL']); exit(7)"
    done = lab.cli("cdp", "--", sys.executable, "-c", script, "--at={cdp}", stdin="hello\n")
    word, argument, url = done.stdout.split()
    assert (done.code, done.stderr, word, argument) == (7, "", "hello", f"--at={url}")
    assert url.startswith("http://127.0.0.1:")
    assert not (lab.home / "simlease.db").exists()
    assert lab.cli("cdp", "--count", "2").error["code"] == "USAGE"


def test_the_commands_lease_outlasts_a_restart_and_the_routes_is_released(browsers):
    host = browsers.host
    job = host.spawn("cdp")
    direct = f"{host.url}/v1/cdp?token={host.token('agent')}"
    with Client(job.first_json()["webSocketUrl"]) as local, Client(direct) as remote:
        assert "result" in local.call()
        assert "result" in remote.call()
        with Client(direct) as queued:
            until(lambda: host.status()["waiting"])
            assert host.cli("daemon", "restart").code == 0
            assert queued.close_reason().startswith("DAEMON_STOPPING")
        assert remote.close_reason().startswith("DAEMON_STOPPING")
        assert (len(host.status()["leases"]), host.status()["waiting"]) == (1, [])
        assert "result" in local.call()
    assert not [line for line in json_lines(job.stderr) if "error" in line]
    browsers.until_ready(host)
