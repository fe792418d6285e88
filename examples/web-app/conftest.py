import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

PORT = int(os.environ.get("APP_PORT", "3000"))

expect.set_options(timeout=30_000)  # As long as Playwright's actions wait.


@pytest.fixture(scope="session")
def dev_server():
    """Runs the app, and gives its port."""
    command = [sys.executable, "-u", Path(__file__).with_name("app.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert "Running" in server.stdout.readline(), f"Is port {PORT} taken? Set APP_PORT."
            yield PORT
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.connect_over_cdp(os.environ["SIMLEASE_DEVICE_ADDRESS"])


@pytest.fixture
def new_page(browser, dev_server):
    """Opens a page that has cookies of its own."""
    pages = []

    def new_page(host="localhost"):
        pages.append(browser.new_page(base_url=f"http://{host}:{dev_server}"))
        return pages[-1]

    yield new_page
    for page in pages:
        page.close()
