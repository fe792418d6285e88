"""An app's test suite on an isolated worker behind a TLS gateway, beside the same one locally."""

import contextlib
import hashlib
import http.server
import io
import sys
import threading
import time
import unittest

import psutil
from support import web_app
from support.isolated_fleet import IsolatedFleet
from support.waiting import until

from benchmarks.harness import (
    SETTLE_SECONDS,
    Figure,
    Unavailable,
    interleave,
    private_home,
    side_by_side,
    time_process,
    timing,
)

_ONE_BROWSER = "[web]\nmaxRunning = 1\nmaxDevices = 1\n"
_BLOCK = bytes(range(250)) * 4000
_DOWNLOAD = """
import os, sys
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    page = playwright.chromium.connect_over_cdp(os.environ["SIMLEASE_DEVICE_ADDRESS"]).new_page()
    page.set_content(f'<a href="http://localhost:{sys.argv[1]}/large">Large</a>')
    with page.expect_download(timeout=600_000) as download:
        page.click("a")
    download.value.save_as(sys.argv[2])
"""


def run(quick):
    with one_remote_browser() as (fleet, client):
        with private_home(_ONE_BROWSER + web_app.LOCAL_BROWSER) as lab:
            remote, local = interleave(
                1 if quick else 7,
                lambda: time_suite(client, fleet.worker),
                lambda: time_suite(lab, lab),
                warm_up=not quick,
            )
        yield from side_by_side(
            timing("ten tests through the gateway", remote),
            timing("the same tests on a local browser", local),
            at_most=1.2,
        )
        yield from _download(fleet, client, 20 if quick else 500)


@contextlib.contextmanager
def one_remote_browser():
    """An isolated fleet, and a client of its gateway."""
    fleet = IsolatedFleet(_ONE_BROWSER)
    try:
        fleet.__enter__()
    except unittest.SkipTest as reason:
        raise Unavailable(str(reason)) from None
    try:
        yield fleet, fleet.add_client(direct=True)
    finally:
        _close_quietly(fleet)


def time_suite(client, worker, *flags):
    port = web_app.free_port()
    argv = _run_command(port, *web_app.suite_command(port), flags=flags)
    seconds, output = time_process(argv, client.env, deadline=300)
    assert web_app.ALL_PASSED in output.decode(), output.decode()
    until(lambda: all(device["state"] == "ready" for device in worker.status()["devices"]))
    time.sleep(SETTLE_SECONDS)
    return seconds


def _run_command(port, *command, flags=()):
    return ["simlease", "run", "--platform", "web", "--expose", str(port), *flags, "--", *command]


def _download(fleet, client, megabytes):
    """The file goes from the holder's server to the browser, and back to the holder's disk."""

    class Large(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Disposition", "attachment; filename=large.bin")
            self.send_header("Content-Length", str(megabytes * len(_BLOCK)))
            self.end_headers()
            for _ in range(megabytes):
                self.wfile.write(_BLOCK)

        def log_message(self, *_):
            pass

    saved = client.root / "large.bin"
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Large) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            port, began = server.server_port, time.perf_counter()
            script = sys.executable, "-c", _DOWNLOAD, str(port), str(saved)
            job = client.spawn(*_run_command(port, *script)[1:])
            pids = {
                "simlease run": job.pid,
                "gateway": fleet.gateway_pid,
                "worker": fleet.worker_pid,
            }
            peaks = _peaks_while(lambda: job.running, pids)
            seconds = time.perf_counter() - began
        finally:
            server.shutdown()
    assert job.wait().code == 0, job.stderr
    expected = hashlib.sha256()
    for _ in range(megabytes):
        expected.update(_BLOCK)
    with saved.open("rb") as file:
        assert hashlib.file_digest(file, "sha256").digest() == expected.digest()
    yield Figure(f"a page downloads {megabytes} MB, and the script saves it", seconds, "s")
    for name, peak in peaks.items():
        yield Figure(f"peak memory of {name}", peak / 2**20, "MiB", at_most=100)


def _peaks_while(condition, pids):
    """Each process's highest resident size, sampled every 20 ms."""
    processes = {name: psutil.Process(pid) for name, pid in pids.items()}
    peaks = dict.fromkeys(pids, 0)
    while condition():
        for name, process in processes.items():
            with contextlib.suppress(psutil.Error):
                peaks[name] = max(peaks[name], process.memory_info().rss)
        time.sleep(0.02)
    return peaks


def _close_quietly(fleet):
    with contextlib.redirect_stdout(io.StringIO()):  # It prints the daemons' logs.
        fleet.__exit__()
