"""A token's browser reaches its holder's ports and its worker's network, and nothing of others."""

import re
import signal
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright
from support import browser_clients
from support.isolated_lab import DECOY_TEXT
from support.lab import OFFLINE_BROWSER
from support.waiting import until

from simlease.system.identity import identify
from simlease.system.ledger import Ledger

pytestmark = pytest.mark.outside

WORKER_TOML = f"[web]\n{OFFLINE_BROWSER}"
HOLD = """printf '{"address": "%s"}\\n' "$SIMLEASE_DEVICE_ADDRESS"; exec sleep 600"""
HOT_MODULE = "document.body.textContent = '%s'; import.meta.hot.accept();"


class Holder(NamedTuple):
    chrome: Browser
    address: str
    page: Page
    flags: str

    @property
    def folder(self):
        """The lease's folder, as the worker names it."""
        return Path(re.search(r"--user-data-dir=(\S+)", self.flags)[1]).with_name("files")


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.server.name} as {self.headers['Host']}".encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def fleet(module_isolated_fleet):
    return module_isolated_fleet


@pytest.fixture(scope="module")
def vite_app(fleet):
    folder = fleet.client.root / "app"
    folder.mkdir()
    (folder / "index.html").write_text('<body><script type="module" src="/main.js"></script>')
    (folder / "main.js").write_text(HOT_MODULE % "first")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return folder, port


@pytest.fixture(scope="module")
def holders(fleet, vite_app, request):
    """Ana and Bo both expose port 3000, on which the worker has a server too."""

    def serve(name, *, tls=False):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Site)
        server.name = name
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            files = sorted(fleet.gateway.home.rglob("*.pem"))
            pem = fleet.client.root / "site.pem"
            pem.write_text("".join(path.read_text() for path in files))
            context.load_cert_chain(pem)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        request.addfinalizer(server.server_close)
        request.addfinalizer(server.shutdown)
        return server.server_port

    ports = {
        fleet.client: {3000: serve("ana"), 3443: serve("ana", tls=True), 5173: vite_app[1]},
        fleet.other_client: {3000: serve("bo")},
    }
    jobs = {}
    for client, exposed in ports.items():
        flags = [f"--expose={port}:{to}" for port, to in exposed.items()]
        jobs[client] = client.spawn("run", "--platform", "web", *flags, "--", "sh", "-c", HOLD)
    for port in (3000, 3443):
        fleet.worker.serve_decoy(port)
    with sync_playwright() as playwright:
        found = []
        for job in jobs.values():
            address = job.first_json()["address"]
            chrome = playwright.chromium.connect_over_cdp(address)
            flags = chrome.new_browser_cdp_session().send("SystemInfo.getInfo")["commandLine"]
            found.append(Holder(chrome, address, chrome.contexts[0].pages[0], flags))
        yield found
    for job in jobs.values():
        job.send(signal.SIGTERM)
        job.process.wait(60)


def text_at(page, url):
    page.goto(url)
    return page.inner_text("body")


def errors_at(context, *urls):
    """Over CDP, because Playwright's next `goto` can be interrupted by the last error page."""
    # The page stays open, since Chromium may ignore a request to close it while it navigates.
    session = context.new_cdp_session(context.new_page())
    return [session.send("Page.navigate", {"url": url}).get("errorText") for url in urls]


def test_each_holder_sees_its_own_port_under_the_same_origin(holders):
    ana, bo = holders
    for host in ("localhost:3000", "127.0.0.1:3000", "[::1]:3000"):
        assert text_at(ana.page, f"http://{host}") == f"ana as {host}"
    assert text_at(bo.page, "http://localhost:3000") == "bo as localhost:3000"
    with ana.chrome.new_context(ignore_https_errors=True) as context:
        assert text_at(context.new_page(), "https://localhost:3443") == "ana as localhost:3443"
    assert text_at(bo.page, "http://localhost:3443") == DECOY_TEXT


def test_vite_updates_a_page_without_reloading_it(fleet, holders, vite_app):
    folder, port = vite_app
    command = browser_clients.vite_command(folder, port)
    vite = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    with vite, holders[0].chrome.contexts[0].new_page() as page:
        try:
            assert any("ready" in line for line in vite.stdout)
            with page.expect_console_message(lambda message: "connected." in message.text):
                page.goto("http://localhost:5173")
            page.evaluate("window.kept = true")
            (folder / "main.js").write_text(HOT_MODULE % "second")
            expect(page.locator("body")).to_have_text("second", timeout=30_000)
            assert page.evaluate("window.kept")
        finally:
            vite.kill()


def test_a_browser_sees_its_own_files_and_none_of_the_workers(fleet, holders):
    (ana, bo), worker = holders, fleet.worker
    home = Path(worker.env["SIMLEASE_HOME"])
    private = [
        home / "note.txt",
        Path(worker.env["HOME"], "note.txt"),
        Path("/tmp/note.txt"),
        bo.folder / "note.txt",
    ]
    for path in (*private, ana.folder / "note.txt"):
        worker.file(path).write_text("a note")
    private += [home / "simlease.db", Path(f"/proc/{fleet.worker_pid}/status"), Path("/etc/passwd")]

    assert text_at(ana.page, f"file://{ana.folder}/note.txt") == "a note"
    assert all(worker.file(path).exists() for path in private)
    errors = errors_at(ana.page.context, *(path.as_uri() for path in private))
    assert errors == ["net::ERR_FILE_NOT_FOUND"] * len(private)
    (web,) = fleet.client.cli("catalog", "--json").json["platforms"]
    assert "confined" in web["abilities"]


def test_a_page_cannot_reach_another_browsers_ports_even_with_a_proxy_of_its_own(holders):
    ana, bo = holders
    debugging = re.search(r"--remote-debugging-port=(\d+)", bo.flags)[1]
    listing = f"http://127.0.0.1:{debugging}/json/version"
    assert errors_at(ana.page.context, listing) == ["net::ERR_SOCKS_CONNECTION_FAILED"]
    # The decoy is no proxy, and answers a proxy's request as one for a file that it lacks.
    on_worker = {"server": "http://127.0.0.1:3443", "bypass": "127.0.0.1"}
    with ana.chrome.new_context(proxy=on_worker) as context:
        assert "File not found" in text_at(context.new_page(), "http://app.test")
        assert errors_at(context, listing) == ["net::ERR_NAME_NOT_RESOLVED"]
    through_bo = {"server": re.search(r"--proxy-server=(\S+)", bo.flags)[1]}
    with ana.chrome.new_context(proxy=through_bo) as context:
        assert errors_at(context, "http://localhost:3000") == ["net::ERR_PROXY_CONNECTION_FAILED"]


def test_ports_are_still_exposed_after_the_daemon_or_the_browser_is_killed(fleet, holders):
    ana, bo = holders
    fleet.restart_worker(kill=True)
    chrome = ana.chrome.browser_type.connect_over_cdp(ana.address)
    assert (
        text_at(chrome.contexts[0].new_page(), "http://localhost:3000") == "ana as localhost:3000"
    )
    assert fleet.worker.events("device.recovered") == []

    ledger = Ledger(fleet.worker.home / "processes")
    (spawned,) = ledger.scope(bo.folder.parents[1].name).spawned()
    sandbox = psutil.Process(spawned.pid)
    orphans = sandbox.children(recursive=True)
    sandbox.kill()
    until(lambda: fleet.worker.events("device.recovered"))
    assert not any(identify(process.pid) for process in orphans)
    chrome = bo.chrome.browser_type.connect_over_cdp(bo.address)
    assert text_at(chrome.contexts[0].new_page(), "http://localhost:3000") == "bo as localhost:3000"
