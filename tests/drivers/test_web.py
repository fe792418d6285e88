import asyncio
import contextlib
import os
import signal
import socket
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from aiohttp import web as server
from playwright.async_api import async_playwright
from support.waiting import eventually

from simlease.config.settings import Web
from simlease.drivers import Handle, SimleaseError
from simlease.drivers.web import driver as web
from simlease.drivers.web import executable as executable_search
from simlease.drivers.web import ports
from simlease.system.identity import identify
from simlease.system.ledger import Ledger

SETTINGS = Web(args=("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",))


@pytest.fixture
async def driver(host):
    driver = web.WebDriver(SETTINGS, host)
    try:
        await driver.offer()
    except SimleaseError as error:
        pytest.skip(str(error))
    yield driver
    for device in await driver.inventory():
        await driver.destroy(device)
    await driver.close()


@pytest.fixture
async def device(driver):
    spec = (await driver.offer()).kinds[0].spec
    return await driver.start(await driver.create(Handle(id="dev_1", spec=spec)))


@pytest.fixture
async def site():
    async def page(request):
        body = f"<body style='background:{request.match_info['colour']}'>"
        return server.Response(text=body, content_type="text/html")

    app = server.Application()
    app.router.add_get("/{colour}", page)
    runner = server.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await server.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


@contextlib.asynccontextmanager
async def connected(device):
    async with async_playwright() as playwright:
        yield await playwright.chromium.connect_over_cdp(device.address)


def main_process(host):
    (process,) = host.ledger.scope("dev_1").spawned()
    return process


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


async def test_a_reset_leaves_nothing_of_the_last_holder(driver, device, host, site, alerts):
    async with connected(device) as chrome:
        assert chrome.version == device.spec.os_version
        page = chrome.contexts[0].pages[0]
        await page.goto(f"{site}/red")
        await page.evaluate("document.cookie = 'a=1; max-age=999'; localStorage.a = 1")
        session = await chrome.new_browser_cdp_session()
        await session.send("Browser.setDownloadBehavior", {"behavior": "default"})
        await page.evaluate(
            "Object.assign(document.createElement('a'), {href: 'data:,x', download: 'mine.txt'})"
            ".click()"
        )
        await eventually(lambda: list(host.home.rglob("mine.txt")))
        temp = (host.folder("web") / "dev_1/current/tmp").readlink()
        main = psutil.Process(main_process(host).pid)
        processes = list(filter(None, (identify(p.pid) for p in main.children(recursive=True))))
        clean = await driver.reset(device)
        assert processes
        assert not any(process.is_alive() for process in processes)

    assert clean.address != device.address
    async with connected(clean) as chrome:
        page = chrome.contexts[0].pages[0]
        await page.goto(f"{site}/red")
        assert await page.evaluate("[document.cookie, localStorage.length]") == ["", 0]
    await eventually(lambda: os.listdir(host.folder("web") / "dev_1") == ["current"])
    assert not temp.exists()
    assert not list(host.home.rglob("mine.txt"))

    temp = (host.folder("web") / "dev_1/current/tmp").readlink()
    await driver.destroy(clean)
    await driver.destroy(clean)
    assert not temp.exists()
    assert (os.listdir(host.folder("web")), host.ledger.names()) == ([], [])
    assert (await driver.check(clean)).state == "missing"
    assert alerts.empty()


async def test_a_screenshot_shows_the_holders_page(driver, device, site):
    async with connected(device) as chrome:
        context = await chrome.new_context()
        await (await context.new_page()).goto(f"{site}/red")
        await (await context.new_page()).goto(f"{site}/blue")
        viewer = await context.new_page()
        png = await driver.screenshot(device)
        pixel = await viewer.evaluate(
            """async bytes => {
                const canvas = new OffscreenCanvas(1, 1).getContext('2d');
                canvas.drawImage(await createImageBitmap(new Blob([new Uint8Array(bytes)])), 0, 0);
                return [...canvas.getImageData(0, 0, 1, 1).data];
            }""",
            list(png),
        )
    assert pixel == [0, 0, 255, 255]


async def test_a_crash_is_reported_and_mended_in_place(driver, device, host, alerts):
    kept = host.folder("web") / "dev_1/current/user-data/kept"
    kept.touch()
    Path(device.files).rmdir()  # As under a lease from 0.1.0, whose folder is elsewhere.
    main_process(host).send(signal.SIGKILL)
    assert await asyncio.wait_for(alerts.get(), 30) == "dev_1"
    assert (await driver.check(device)).state == "stopped"
    restarted = await driver.start(device)
    assert (restarted.address, restarted.files) == (device.address, None)
    assert kept.exists()

    process = main_process(host)
    await driver.close()
    successor = web.WebDriver(SETTINGS, replace(host, ledger=Ledger(host.home / "ledger")))
    await successor.offer()
    assert process.send(signal.SIGKILL)
    assert await asyncio.wait_for(alerts.get(), 30) == "dev_1"
    await successor.close()


async def test_starting_a_running_browser_keeps_it(driver, device, host):
    process = main_process(host)
    assert await driver.start(Handle(id=device.id, spec=device.spec)) == device
    assert main_process(host) == process


@pytest.mark.parametrize("taken_late", [False, True])
async def test_a_browser_whose_port_was_taken_moves(driver, device, monkeypatch, taken_late):
    await driver.stop(device)
    if taken_late:
        monkeypatch.setattr(ports, "is_free", lambda _: True)
    with socket.create_server(("127.0.0.1", urlsplit(device.address).port)):
        moved = await driver.start(device)
    assert moved.address != device.address
    assert (await driver.check(moved)).state == "running"


async def test_a_frozen_browser_counts_as_stopped_only_in_the_end(
    driver, device, host, monkeypatch
):
    monkeypatch.setattr(web, "_PING_TIMEOUT_S", 0.05)
    main_process(host).send(signal.SIGSTOP)
    states = [(await driver.check(device)).state for _ in range(3)]
    assert states == ["unknown", "unknown", "stopped"]


@pytest.mark.parametrize(
    ("body", "timeout_ms", "expected"),
    [
        ("echo 'FATAL: No usable sandbox!' >&2", 30_000, "start its sandbox.*--no-sandbox"),
        ("echo 'libnss3.so: not found' >&2", 30_000, "exited as it started: libnss3.so"),
        ("sleep 300", 100, "within 100ms"),
    ],
)
async def test_a_browser_that_cannot_start_says_why(host, monkeypatch, body, timeout_ms, expected):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    checks = """case "$*" in --version) echo Chromium 1.2.3.4; exit;; *--no-sandbox*) exit;; esac"""
    script(host.home / "chrome", f"{checks}\n{body}")
    driver = web.WebDriver(Web(executable="./chrome", start_timeout_ms=timeout_ms), host)
    device = await driver.create(Handle(id="dev_1", spec=(await driver.offer()).kinds[0].spec))
    with pytest.raises(SimleaseError, match=expected):
        await driver.start(device)
    assert host.ledger.names() == []
    assert not os.path.lexists(host.folder("web") / "dev_1/current/tmp")
    await driver.close()


def test_a_snap_is_passed_over_for_playwrights_newest_build(tmp_path, monkeypatch):
    monkeypatch.setattr(executable_search, "_PLACES", ())
    monkeypatch.setattr(executable_search, "_APPS", ())
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("PLAYWRIGHT_BROWSERS_PATH", raising=False)
    with pytest.raises(SimleaseError, match="No Chrome or Chromium"):
        executable_search.find_browser(None, tmp_path)
    with pytest.raises(SimleaseError, match=r"web\.executable is '\./nope'"):
        executable_search.find_browser("./nope", tmp_path)
    script(tmp_path / "chromium-browser", 'exec /snap/bin/chromium "$@"')
    with pytest.raises(SimleaseError, match="is a snap"):
        executable_search.find_browser(None, tmp_path)
    cache = Path(tmp_path, ".cache/ms-playwright")
    builds = [script(cache / f"chromium-{n}/chrome-linux/chrome", "") for n in (999, 1200)]
    assert executable_search.find_browser(None, tmp_path) == builds[1]
