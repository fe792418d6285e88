"""Unmodified browser clients attach to a remote browser."""

import pytest
from support import browser_clients

pytestmark = pytest.mark.outside

PLAYWRIGHT = """
import { chromium } from "playwright-core";
const browser = await chromium.connectOverCDP(process.env.SIMLEASE_DEVICE_ADDRESS);
const page = await browser.contexts()[0].newPage();
await page.goto("data:text/html,<title>far away</title>");
console.log(await page.title());
await browser.close();
"""
PUPPETEER = """
import puppeteer from "puppeteer-core";
const browser = await puppeteer.connect({ browserURL: process.env.SIMLEASE_DEVICE_ADDRESS });
const page = await browser.newPage();
await page.goto("data:text/html,<title>far away</title>");
console.log(await page.title());
await browser.disconnect();
"""
SELENIUM = """
driver.get("data:text/html,<title>far away</title>")
print(driver.title)
"""
COMMANDS = {
    "playwright": lambda folder: browser_clients.node_command(folder, PLAYWRIGHT),
    "puppeteer": lambda folder: browser_clients.node_command(folder, PUPPETEER),
    "selenium": lambda _: browser_clients.selenium_command(SELENIUM),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_client_opens_a_page(isolated_fleet, name):
    client = isolated_fleet.client
    result = client.cli("run", "--platform", "web", "--", *COMMANDS[name](client.root))
    assert (result.code, result.stdout) == (0, "far away\n"), result.stderr
