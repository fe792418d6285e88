"""The web console in real Chromium. Import the fixtures `browser` and `page` into a test module."""

import contextlib
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

OFFLINE = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
expect.set_options(timeout=30_000)


def chromium_path():
    return shutil.which("chromium") or shutil.which("google-chrome")


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path(), args=OFFLINE)
        with contextlib.closing(browser):
            yield browser


@pytest.fixture(scope="module")
def browser():
    if not chromium_path():
        pytest.skip("no Chrome or Chromium is installed")
    with chromium() as launched:
        yield launched


@contextlib.contextmanager
def checked_page(browser, **options):
    """A tab that must raise no error, break no policy and call no origin that it was not sent to.

    `page.asked` lists the URLs that it has requested.
    """
    with browser.new_context(**{"viewport": {"width": 1280, "height": 900}, **options}) as context:
        page = context.new_page()
        page.asked, visited, faults = [], set(), []

        def note(request):
            page.asked.append(request.url)
            if request.is_navigation_request():
                visited.add(urlsplit(request.url).netloc)

        context.on("request", note)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        yield page
    assert {urlsplit(url.removeprefix("blob:")).netloc for url in page.asked} == visited
    assert faults == []


@pytest.fixture
def page(browser):
    with checked_page(browser) as opened:
        yield opened


def link_to(lab, *flags):
    """A link that signs in to the console of the lab's daemon."""
    made = lab.cli("console", "--no-open", *flags)
    assert made.code == 0, made
    return made.stdout.strip()


def visit(page, url):
    """Open the console, and wait until it shows the daemon's state."""
    reply = page.goto(url)
    expect(page.locator("#link")).to_have_text("live")
    return reply
