"""Recordings of real Chromium, through a gateway."""

import contextlib
import http.server
import json
import re
import signal
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect
from support.api import take
from support.cdp import Cdp
from support.console import browser, link_to, page, visit  # noqa: F401
from support.fleet import Fleet
from support.lab import OFFLINE_BROWSER
from support.live_view import Live
from support.recordings import (
    GREEN,
    RED,
    colour_of,
    entries_of,
    file_of,
    finished,
    folder_of,
    listed,
    names_of,
    needs_ffmpeg,
    scenes,
    until_a_frame_of,
)
from support.waiting import until
from support.web_app import free_port

pytestmark = [needs_ffmpeg, pytest.mark.outside]

PAGES = {
    "/": """<body style="background: red">Shop<img src="/missing.png"><script>
        console.log("%s has %d items", "cart", 3, {a: 1}, [1, 2], "\\ud800<b>");
        document.cookie = "session=cookie-secret";
        window.done = Promise.allSettled([
            fetch("/fine"),
            fetch("/broken", {method: "POST", headers: {Authorization: "header-secret"}}),
            fetch("http://127.0.0.1:CLOSED/refused"),
            new Promise((done) => {
                const request = Object.assign(new XMLHttpRequest(), {onloadend: done});
                request.open("GET", `http://ana:url-secret@${location.host}/private`);
                request.send();
            }),
            new Promise((done) => { new Worker("/worker.js").onmessage = done; }),
        ]);
        throw new TypeError("first load");
        </script>""",
    "/popup": "<script>console.warn('from a popup'); opener.popped = true; close()</script>",
    "/worker.js": "console.error('from a worker'); postMessage(1)",
    "/fine": "",
    "/favicon.ico": "",
}
PLAYWRIGHT_TESTS = """
def test_passes(page):
    page.goto("{url}/fine")

def test_fails(page):
    page.context.add_init_script("window.early = true")
    page.goto("{url}/")
    with page.expect_popup() as popup:
        page.evaluate("open('/fine')")
    assert popup.value.evaluate("window.early"), "the recording let a popup run too soon"
    popup.value.close()
    page.wait_for_timeout(1500)
    assert False, "on purpose"
"""


@pytest.fixture(scope="module")
def url():
    closed = str(free_port())

    class Site(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in PAGES else 500 if "broken" in self.path else 404)
            self.send_header(
                "Content-Type", "text/javascript" if ".js" in self.path else "text/html"
            )
            self.end_headers()
            self.wfile.write(PAGES.get(self.path, "no").replace("CLOSED", closed).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def site():
    with contextlib.closing(Fleet().start()) as fleet:
        fleet.bench = fleet.worker("bench", f"[web]\nmaxRunning = 1\n{OFFLINE_BROWSER}")
        yield fleet


@pytest.fixture
def worker(site):
    yield site.bench
    site.clear(site.bench)


def release(lab, lease):
    assert lab.http("DELETE", f"/v1/leases/{lease['id']}").status == 202
    return finished(lab, lease["id"])


def texts(lab, lease):
    return [each["text"] for each in entries_of(lab, lease["id"], "console.jsonl")]


def until_logged(worker, lease, text):
    path = folder_of(worker, lease) / "console.jsonl.newer"
    until(lambda: path.exists() and f'{text}"' in path.read_text())


def browser_of(worker, lease):
    flag = f"--remote-debugging-port={urlsplit(lease['address']).port}"
    return min(
        (p for p in worker.processes() if flag in " ".join(p.cmdline())), key=lambda p: p.pid
    )


def test_the_first_load_and_every_target_are_logged_without_secrets(worker, url):
    lease = take(worker, platform="web", record=True)
    with contextlib.closing(Cdp(lease["address"])) as cdp:
        tab = cdp.new_page(url, **cdp.call("Target.createBrowserContext"))
        tab.evaluate("done.then(() => void open('/popup'))")
        until(lambda: tab.evaluate("window.popped"))
        tab.evaluate("document.body.style.background = 'lime'; console.log('the last word')")
    assert "notes" not in release(worker, lease)
    after = take(worker, platform="web")
    with contextlib.closing(Cdp(after["address"])) as cdp:
        cdp.new_page().evaluate("console.log('the next holder')")

    messages = entries_of(worker, lease["id"], "console.jsonl")
    assert {(each["level"], each["text"].partition("\n")[0]) for each in messages} == {
        ("info", "cart has 3 items {a: 1} [1, 2] ?<b>"),
        ("exception", "Uncaught TypeError: first load"),
        ("error", "from a worker"),
        ("warning", "from a popup"),
        ("info", "the last word"),
    }
    assert (len(messages), messages[0]["source"]) == (5, f"{url}/:2")
    failed = entries_of(worker, lease["id"], "failed-requests.jsonl")
    assert sorted(
        (urlsplit(x["url"]).path, x["method"], x.get("status") or x["error"]) for x in failed
    ) == [
        ("/broken", "POST", 500),
        ("/missing.png", "GET", 404),
        ("/private", "GET", 404),
        ("/refused", "GET", "net::ERR_CONNECTION_REFUSED"),
    ]
    assert "secret" not in json.dumps([messages, failed])
    assert colour_of(file_of(worker, lease["id"], "screenshot.jpg")) == GREEN


def test_a_flood_hides_no_error_and_logs_go_on_after_both_kinds_of_crash(worker):
    lease = take(worker, platform="web", record=True)
    with contextlib.closing(Cdp(lease["address"])) as cdp:
        tab = cdp.new_page()
        tab.evaluate("for (let n = 0; n < 20000; n++) console.log(n); console.error('one')")
        until_logged(worker, lease, "one")
        worker.crash()
        tab.evaluate("console.error('two')")
        worker.start()
        until_logged(worker, lease, "two")
    browser_of(worker, lease).kill()
    until(lambda: worker.events("device.recovered"))
    address = worker.http("GET", f"/v1/leases/{lease['id']}").json["lease"]["address"]
    with contextlib.closing(Cdp(address)) as cdp:
        cdp.new_page().evaluate("console.error('three')")
    until_logged(worker, lease, "three")
    release(worker, lease)
    logged = texts(worker, lease)
    assert [text for text in logged if text.isalpha()] == ["one", "two", "three"]
    assert len(logged) < 20000
    assert any("The rest are left out" in text for text in logged)


def test_a_huge_message_is_left_out_and_viewers_see_no_password(worker, url):
    lease = take(worker, platform="web", record=True)
    with contextlib.closing(Cdp(lease["address"])) as cdp:
        tab = cdp.new_page(url.replace("//", "//ana:url-secret@") + "/fine")
        with Live(worker.url, lease["id"], worker.token("viewer")) as viewer:
            tabs = viewer.state(lambda state: "/fine" in json.dumps(state))["browser"]["tabs"]
        assert {each["url"] for each in tabs} == {"about:blank", f"{url}/fine"}
        tab.evaluate(r"for (const n of [3e6, 9000]) console.log('\ud800' + '\\'.repeat(n))")
        until_logged(worker, lease, "…")
    release(worker, lease)
    assert texts(worker, lease) == [
        "A message of more than 4 MiB is left out.",
        "?" + "\\" * 7999 + "…",
    ]


def test_a_popup_that_waits_for_a_killed_daemon_runs_when_the_next_has_started(worker, url):
    lease = take(worker, platform="web", record=True)
    with contextlib.closing(Cdp(lease["address"])) as cdp:
        tab, daemon = cdp.new_page(f"{url}/fine"), worker.daemon
        daemon.send(signal.SIGSTOP)
        try:
            tab.evaluate("void setTimeout(() => open('/popup'), 200)")
            until(lambda: "openerId" in json.dumps(cdp.call("Target.getTargets")))
        finally:
            daemon.send(signal.SIGKILL)
            until(lambda: not daemon.is_alive())
            worker.start()
        until(lambda: tab.evaluate("window.popped"))


def test_the_cdp_command_records_the_lease_that_it_takes(site, worker):
    agent = site.agent()
    job = agent.spawn("cdp", "--record")
    with contextlib.closing(Cdp(job.first_json()["url"])) as cdp:
        cdp.new_page().evaluate("console.log('by the command')")
        [lease_id] = listed(site.gateway, agent.secret)
        until_logged(worker, site.gateway.status()["leases"][0], "by the command")
    job.send(signal.SIGTERM)
    assert job.wait().code == 0
    finished(site.gateway, lease_id)
    assert texts(site.gateway, {"id": lease_id}) == ["by the command"]


def test_a_frozen_browser_is_handed_over_and_its_recording_is_kept(worker, url):
    lease = take(worker, platform="web", record=True)
    with contextlib.closing(Cdp(lease["address"])) as cdp:
        cdp.new_page(url)
    until_a_frame_of(worker, lease, RED)
    (frozen := browser_of(worker, lease)).send_signal(signal.SIGSTOP)
    assert "video.webm" in names_of(release(worker, lease))
    assert colour_of(file_of(worker, lease["id"], "screenshot.jpg")) == RED
    take(worker, platform="web")
    assert not frozen.is_running() or frozen.status() == psutil.STATUS_ZOMBIE


def test_pytest_playwright_and_the_cdp_endpoint_record_through_a_gateway(
    site, worker, url, tmp_path
):
    agent = site.agent()
    (tmp_path / "test_it.py").write_text(PLAYWRIGHT_TESTS.format(url=url))
    flags = "--simlease-playwright", "--simlease-record=on-failure", "--base-url", url
    plugins = "-p", "playwright", "-p", "simlease"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *plugins, *flags],
        env=agent.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert "AssertionError: on purpose" in done.stdout, done.stdout + done.stderr
    [lease_id] = listed(site.gateway, agent.secret)
    assert f"simlease artifacts get {lease_id} " in done.stdout
    assert agent.cli("artifacts", "get", lease_id, "saved").code == 0
    # The test's pages were closed before the release, and the blank tab is not what is kept.
    assert colour_of((agent.root / "saved/screenshot.jpg").read_bytes()) == RED
    assert "first load" in (agent.root / "saved/console.jsonl").read_text()

    script = (
        "import sys; from playwright.sync_api import sync_playwright as start\n"
        "with start() as p: p.chromium.connect_over_cdp(sys.argv[1]).new_page()"
        ".evaluate('console.log(`by cdp`)')"
    )
    endpoint = f"{site.url.replace('http', 'ws')}/v1/cdp?record&token={agent.secret}"
    subprocess.run([sys.executable, "-c", script, endpoint], env=agent.env, check=True, timeout=90)
    latest = finished(site.gateway, listed(site.gateway, agent.secret)[0])
    assert texts(site.gateway, {"id": latest["id"]}) == ["by cdp"]


def test_the_console_plays_a_recording_through_a_gateway(site, worker, url, page):  # noqa: F811
    port = urlsplit(url).port
    flags = "--platform", "web", "--record", "--label", "checkout <b>", "--expose", port
    script = (
        "import os, sys; from playwright.sync_api import sync_playwright as start\n"
        "with start() as p:\n"
        "  page = p.chromium.connect_over_cdp(os.environ['SIMLEASE_DEVICE_ADDRESS']).new_page()\n"
        "  page.goto(sys.argv[1]); page.wait_for_timeout(1500)\n"
        "  page.set_viewport_size({'width': 390, 'height': 800})\n"
        "  page.evaluate('document.body.style.background = `lime`'); page.wait_for_timeout(1500)\n"
        "  page.evaluate('console.log(`it is green`)'); page.wait_for_timeout(500)"
    )
    agent = site.agent()
    assert agent.cli("run", *flags, "--", sys.executable, "-c", script, url).code == 0
    [lease_id] = listed(site.gateway, agent.secret)

    visit(page, link_to(site.gateway))
    page.get_by_role("listitem").filter(has_text="checkout <b>").get_by_role(
        "button", name="Recording"
    ).click()
    dialog = page.get_by_role("dialog", name="Recording of checkout <b>")
    video = dialog.locator("video")
    expect(video).to_have_js_property("readyState", 4)
    expect(dialog.get_by_role("region", name="Console log")).to_contain_text("[1, 2] ?<b>")
    expect(dialog.get_by_role("region", name="Failed requests")).to_contain_text("/missing.png")
    assert dialog.get_by_role("img").evaluate("image => image.decode().then(() => true)")

    def shown():
        return colour_of(video.screenshot())

    expect(dialog).to_contain_text(re.compile(r"Chrom\w+ \w{4} on bench"))
    until(lambda: shown() == GREEN)  # The poster, since the first frame is blank.
    video.evaluate("video => { video.currentTime = 0; }")
    until(lambda: shown() != GREEN)
    stored = file_of(site.gateway, lease_id, "video.webm")
    starts = dict(scenes(stored)[0])
    dialog.get_by_role("listitem").filter(has_text="it is green").get_by_role("button").click()
    until(lambda: shown() == GREEN)
    video.evaluate("(video, at) => { video.currentTime = at; }", starts[GREEN] - 0.7)
    until(lambda: shown() == RED)
    video.evaluate("video => video.play()")
    expect(video).to_have_js_property("ended", True)
    with page.expect_download() as download:
        dialog.get_by_role("link", name="Download video.webm").click()
    assert download.value.path().read_bytes() == stored
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
