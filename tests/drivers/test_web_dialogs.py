"""A screenshot of a real browser's page that a dialog, or a busy script, has blocked."""

import asyncio
import contextlib

import pytest
from playwright.async_api import async_playwright
from support.waiting import eventually

from simlease.config.settings import Web
from simlease.drivers import Handle, SimleaseError
from simlease.drivers.web import devtools
from simlease.drivers.web.driver import WebDriver

pytestmark = pytest.mark.outside

OPENS = {
    "alert": "alert('Saved')",
    "confirm": "confirm('Delete?')",
    "prompt": "prompt('Name?')",
    "beforeunload": "(onbeforeunload = event => event.preventDefault(), location.reload())",
}


@pytest.fixture
async def browser(host, monkeypatch):
    """The driver, its device, and the holder's page in it."""
    monkeypatch.setattr(devtools, "_DIALOG_PROBE_S", 0.3, raising=False)
    driver = WebDriver(Web(args=("--host-resolver-rules=MAP * ~NOTFOUND",)), host)
    try:
        spec = (await driver.offer()).kinds[0].spec
    except SimleaseError as error:
        pytest.skip(str(error))
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(driver.close)
        created = await driver.create(Handle(id="dev_1", spec=spec))
        stack.push_async_callback(driver.destroy, created)
        device = await driver.start(created)
        playwright = await stack.enter_async_context(async_playwright())
        chrome = await playwright.chromium.connect_over_cdp(device.address)
        yield driver, device, chrome.contexts[0].pages[0]


async def test_a_screenshot_names_the_dialog_in_its_way_and_leaves_it_to_the_holder(browser):
    driver, device, page = browser
    dialogs = []
    page.on("dialog", lambda dialog: dialogs.append(dialog))
    await page.mouse.click(1, 1)  # Only a page that was used may ask before it is left.
    for kind, script in OPENS.items():
        await page.evaluate(f"void setTimeout(() => {script})")
        dialog = (await eventually(lambda: dialogs)).pop()
        assert dialog.type == kind

        with pytest.raises(SimleaseError, match=f"JavaScript dialog .*{kind}"):
            await driver.screenshot(device)
        await dialog.dismiss()  # It fails if the dialog is no longer open.
    assert (await driver.screenshot(device)).startswith(b"\x89PNG")


async def test_a_busy_page_is_waited_for_and_notices_nothing(browser):
    driver, device, page = browser
    resume = asyncio.Event()
    waiting = asyncio.Event()

    async def answer_late(route):
        waiting.set()
        await resume.wait()
        await route.fulfill(body="", headers={"Access-Control-Allow-Origin": "*"})

    await page.route("https://slow.test/", answer_late)
    await page.evaluate(
        """() => {
            window.seen = [];
            for (const name of ['keydown', 'keypress', 'keyup', 'beforeinput', 'focus', 'blur'])
                addEventListener(name, () => seen.push(name), true);
            const request = new XMLHttpRequest();
            request.open('GET', 'https://slow.test/', false);
            setTimeout(() => request.send());
        }"""
    )
    await eventually(waiting.is_set)
    shot = asyncio.create_task(driver.screenshot(device))
    # Twice as long as it takes to report a dialog.
    assert not (await asyncio.wait([shot], timeout=6 * devtools._DIALOG_PROBE_S))[0]
    resume.set()
    assert (await shot).startswith(b"\x89PNG")
    assert await page.evaluate("seen") == []
