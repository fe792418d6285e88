"""Playwright, Puppeteer and their MCP servers, unmodified, on both forms of the endpoint."""

import asyncio
import contextlib
import json
import subprocess

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client
from support import browser_clients
from support.lab import OFFLINE_BROWSER, SIMLEASE
from support.waiting import eventually

pytestmark = pytest.mark.outside

EACH_CLIENT = """
import { chromium } from "playwright-core";
import puppeteer from "puppeteer-core";
const http = process.argv[2], ws = http.replace("http", "ws");
const connects = [
  () => chromium.connectOverCDP(http),
  () => chromium.connectOverCDP(ws),
  () => puppeteer.connect({ browserURL: http }),
  () => puppeteer.connect({ browserWSEndpoint: ws }),
];
for (const connect of connects) {
  try {
    const browser = await connect(), page = await browser.newPage();
    await page.goto("data:text/html,<title>works</title>");
    console.log(await page.title());
    await browser.close();
  } catch (error) {
    console.log(JSON.stringify(error.message));
  }
}
"""


def test_playwright_and_puppeteer_connect_by_http_and_ws_and_show_a_refusal(browsers):
    client = browsers.client
    command = browser_clients.node_command(client.root, EACH_CLIENT)
    url = f"{browsers.url}/v1/cdp?token={client.secret}"

    def run(url):
        done = subprocess.run([*command, url], env=client.env, capture_output=True, text=True)
        return done.stdout.splitlines()

    local = client.cli("cdp", "--agent-id", "one", "--", *command, "{cdp}")
    assert local.stdout.split() == ["works"] * 4, local
    assert run(url) == ["works"] * 4
    refusals = run(f"{url}&baseline=absent")
    assert ["UNKNOWN_BASELINE" in json.loads(line) for line in refusals] == [True] * 4, refusals
    # Playwright's call log repeats an http URL as its caller gave it, which we cannot prevent.
    assert client.secret not in str(refusals).replace(f"retrieving websocket url from {url}", "")


LARGE_MESSAGE_AND_FILE = """
import puppeteer from "puppeteer-core";
const browser = await puppeteer.connect({ browserURL: process.argv[2] });
const page = await browser.newPage();
console.log((await page.evaluate(text => text + text, "x".repeat(20e6))).length);
await page.goto("file://" + process.argv[1]).catch(error => console.log(error.message));
await browser.disconnect();
"""


def test_the_route_works_over_tls_and_filters_for_a_browser_that_is_not_confined(lab):
    for tool in ("bwrap", "sandbox-exec"):
        lab.script(tool, "exit 1")
    lab.env["PATH"] = f"{lab.home}:{lab.env['PATH']}"
    lab.configure(f"[web]\nmaxRunning = 1\n{OFFLINE_BROWSER}\n[http]\nport = 0\ntls = true")
    command = browser_clients.node_command(lab.root, LARGE_MESSAGE_AND_FILE)
    url = f"{lab.start().url}/v1/cdp?token={lab.token('agent')}"
    trusting = lab.env | {"NODE_EXTRA_CA_CERTS": str(lab.home / "tls-cert.pem")}
    done = subprocess.run([*command, url], env=trusting, capture_output=True, text=True)
    assert done.stdout.startswith("40000000\n"), done
    assert "its browsers are not confined" in done.stdout


class Agent:
    def __init__(self, session, is_playwright):
        self._session, self._is_playwright = session, is_playwright

    async def open(self, name):
        tool = "browser_navigate" if self._is_playwright else "new_page"
        return await self._call(tool, url=f"data:text/html,{name}")

    async def pages(self):
        if self._is_playwright:
            return await self._call("browser_tabs", action="list")
        return await self._call("list_pages")

    async def _call(self, tool, **arguments):
        return (await self._session.call_tool(tool, arguments)).content[0].text


async def start_agent(stack, lab, flags, command):
    server = StdioServerParameters(
        command=SIMLEASE,
        args=["cdp", *flags, "--", *command],
        env=lab.env | browser_clients.MCP_ENV,
        cwd=lab.root,
    )
    streams = await stack.enter_async_context(stdio_client(server))
    session = await stack.enter_async_context(ClientSession(*streams))
    await session.initialize()
    assert (await session.list_tools()).tools
    return Agent(session, "--cdp-endpoint" in command)


async def test_three_agents_share_two_browsers_and_none_loses_a_page_unawares(browsers):
    playwright = [*browser_clients.playwright_mcp_command(), "--cdp-endpoint", "{cdp}"]
    playwright += ["--cdp-timeout", "0"]
    devtools = [*browser_clients.devtools_mcp_command(), "--browserUrl", "{cdp}"]

    def holders():
        return sorted(lease["label"] for lease in browsers.gateway.status()["leases"])

    async with contextlib.AsyncExitStack() as stack:
        agents = {}
        for name, command in {"ana": playwright, "bob": devtools, "cyd": playwright}.items():
            flags = ["--label", name, "--idle", "0" if name == "cyd" else "1s"]
            agents[name] = await start_agent(stack, browsers.client, flags, command)
        assert holders() == []
        for name in ("ana", "bob"):
            assert f"text/html,{name}" in await agents[name].open(name)
        assert holders() == ["ana", "bob"]

        assert "text/html,cyd" in await agents["cyd"].open("cyd")
        first = next(name for name in ("ana", "bob") if name not in holders())
        second = "bob" if first == "ana" else "ana"
        for name in (first, second):  # The first takes the second's browser as it comes back.
            told = await agents[name].pages()
            assert "was idle" in told
            assert f"text/html,{name}" in told
            assert "text/html,again" in await asyncio.wait_for(agents[name].open("again"), 60)
        assert "text/html,cyd" in await agents["cyd"].pages()
    await eventually(lambda: not holders())
