import threading

import pytest
from chat_server import ChatServer
from playwright.sync_api import expect, sync_playwright

# Made here, because the marker needs its port. Each of xdist's workers has a server of its own.
SERVER = ChatServer()

pytestmark = pytest.mark.device("web", count=2, expose=SERVER.server_port)
expect.set_options(timeout=30_000)  # As long as Playwright's actions wait.


@pytest.fixture(scope="module")
def site():
    with SERVER:
        threading.Thread(target=SERVER.serve_forever, daemon=True).start()
        yield f"http://localhost:{SERVER.server_port}"
        SERVER.shutdown()


@pytest.fixture
def users(devices, site, request):
    """Ana's page and Bo's, in two browsers and in one new room."""
    with sync_playwright() as playwright:
        pages = []
        for device, name in zip(devices, ["ana", "bo"], strict=True):
            page = playwright.chromium.connect_over_cdp(device.address).contexts[0].new_page()
            page.goto(f"{site}/{request.node.name}")
            page.get_by_label("Name").fill(name)
            pages.append(page)
        yield pages


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def test_each_sees_what_the_other_says(users):
    ana, bo = users
    say(ana, "Lunch?")
    expect(bo.get_by_role("log")).to_have_text("ana: Lunch?")
    say(bo, "Soup!")
    expect(ana.get_by_role("log")).to_have_text("ana: Lunch? bo: Soup!")


def test_after_a_reload_each_has_their_own_name_and_the_history(users):
    ana, bo = users
    say(bo, "<b>Hello</b>")
    expect(ana.get_by_role("log")).to_have_text("bo: <b>Hello</b>")
    for page, name in [(ana, "ana"), (bo, "bo")]:
        page.reload()
        expect(page.get_by_label("Name")).to_have_value(name)
        expect(page.get_by_role("log")).to_have_text("bo: <b>Hello</b>")
