"""What a real browser's baseline keeps, and what it leaves out."""

import json
import os
import time

import pytest
from aiohttp import web as server
from playwright.async_api import async_playwright

from simlease.config.settings import Web
from simlease.drivers import DriverHost, Handle, SimleaseError
from simlease.drivers.web import baseline_archive
from simlease.drivers.web.baselines import CONVERTER
from simlease.drivers.web.devtools import call_browser
from simlease.drivers.web.driver import WebDriver
from simlease.system.ledger import Ledger

pytestmark = pytest.mark.outside

SETTINGS = Web(args=("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",))
WRITE = """async (more) => {
    localStorage.user = "Zoë 😀";
    const opening = indexedDB.open("app", 3);
    opening.onupgradeneeded = () => {
        const store = opening.result.createObjectStore("keys");
        store.createIndex("by-day", "day");
        const shared = {n: 1n};
        const value = {day: new Date(5), bytes: new Uint8Array([1, 2]), both: [shared, shared]};
        store.put({...value, map: new Map([["a", [null]]]), ...eval(more)}, ["k", 1]);
    };
    await new Promise((done) => opening.onsuccess = done);
}"""
READ = """async () => {
    if (!(await indexedDB.databases()).length) return [localStorage.user];
    const result = (asked) => new Promise((done) => asked.onsuccess = () => done(asked.result));
    const database = await result(indexedDB.open("app"));
    const store = database.transaction("keys").objectStore("keys");
    const {day, bytes, both, map, blob} = await result(store.get(["k", 1]));
    return [
        localStorage.user, database.version, [...store.indexNames], +day, [...bytes],
        both[0] === both[1] && both[0].n === 1n, map.get("a"), blob ? (await blob.text()) : "",
    ];
}"""
STORED = ["Zoë 😀", 3, ["by-day"], 5, [1, 2], True, [None], ""]
SECURE = {"domain": "shop.invalid", "path": "/", "secure": True}
PARTITION = {"topLevelSite": "https://top.invalid", "hasCrossSiteAncestor": True}
COOKIES = [
    {"name": "__Host-id", "value": "1", **SECURE, "sameSite": "Strict", "httpOnly": True},
    {"name": "embedded", "value": "2", **SECURE, "sameSite": "None", "partitionKey": PARTITION},
    {"name": "wide", "value": "3", "domain": ".shop.invalid", "expires": int(time.time()) + 9_999},
]


@pytest.fixture
async def driver(tmp_path):
    host = DriverHost(tmp_path / "home", Ledger(tmp_path / "ledger"), lambda _: None)
    driver = WebDriver(SETTINGS, host)
    try:
        await driver.offer()
    except SimleaseError as error:
        pytest.skip(str(error))
    yield driver
    for device in await driver.inventory():
        await driver.destroy(device)
    await driver.close()
    assert (host.ledger.names(), list(host.folder("web").iterdir())) == ([], [])


@pytest.fixture
async def site():
    async def page(request):
        reply = server.Response(text="<title>app</title>", content_type="text/html")
        if request.path == "/login":
            reply.set_cookie("session", "s3cret", httponly=True, samesite="Lax")
            reply.set_cookie("local", "1", secure=True)
        return reply

    app = server.Application()
    app.router.add_get("/{any:.*}", page)
    runner = server.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await server.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


@pytest.fixture
async def connect():
    async with async_playwright() as playwright:
        yield lambda device: playwright.chromium.connect_over_cdp(device.address)


async def new_device(driver, **more):
    spec = (await driver.offer()).kinds[0].spec
    return await driver.create(Handle(id="dev_1", spec=spec, **more))


async def visit(context, url):
    page = await context.new_page()
    await page.goto(url)
    return page


async def cookies_of(device):
    found = (await call_browser(device.address, "Storage.getCookies", timeout_s=30))["cookies"]
    return {each["name"]: {k: v for k, v in each.items() if "source" not in k} for each in found}


async def test_a_copy_has_the_cookies_and_storage_and_nothing_else(driver, site, connect, tmp_path):
    device = await driver.start(await new_device(driver))
    with pytest.raises(SimleaseError, match="no cookies, local storage or IndexedDB") as nothing:
        await driver.save(device, tmp_path / "nothing")
    assert "new_context()" in nothing.value.hint
    device = await driver.start(device)
    await call_browser(device.address, "Storage.setCookies", timeout_s=30, cookies=COOKIES)
    page = await visit((await connect(device)).contexts[0], f"{site}/login")
    await page.evaluate("caches.open('pages').then((cache) => cache.add('/cached'))")
    before = await cookies_of(device)
    assert sorted(before) == ["__Host-id", "embedded", "local", "session", "wide"]
    await page.evaluate(WRITE, "({blob: new Blob(['in a blob'])})")
    await driver.save(device, saved := tmp_path / "saved")

    # Had the worker refused the baseline for its size, the lease would go on like this.
    device = await driver.start(device)
    assert await cookies_of(device) == before
    files = baseline_archive.unpack(saved, tmp_path / "unpacked").files
    assert [file.path for file in files if "Cache" in file.path or "History" in file.path] == []
    assert os.stat(saved).st_mode & 0o077 == 0

    device = await driver.restore(device, saved)
    assert await cookies_of(device) == before
    page = await visit((await connect(device)).contexts[0], site)
    assert await page.evaluate(READ) == [*STORED[:-1], "in a blob"]
    assert await page.evaluate("caches.keys()") == []


async def test_a_login_in_a_new_context_is_saved_while_connected(driver, site, connect, tmp_path):
    device = await driver.start(await new_device(driver))
    browser = await connect(device)
    context, other = await browser.new_context(), await browser.new_context()
    await (await visit(context, f"{site}/login")).evaluate(WRITE)
    await other.add_cookies([{"name": "other", "value": "1", "url": site}])
    with pytest.raises(SimleaseError, match="More than one of the browser's contexts"):
        await driver.save(device, tmp_path / "saved")
    await other.close()
    await driver.save(device, tmp_path / "saved")

    device = await driver.restore(device, tmp_path / "saved")
    assert sorted(await cookies_of(device)) == ["local", "session"]
    page = await visit((await connect(device)).contexts[0], site)
    assert await page.evaluate(READ) == STORED


async def test_playwrights_own_file_is_imported_whole(driver, site, connect, tmp_path):
    device = await driver.start(await new_device(driver))
    await call_browser(device.address, "Storage.setCookies", timeout_s=30, cookies=COOKIES)
    context = (await connect(device)).contexts[0]
    await (await visit(context, f"{site}/login")).evaluate(WRITE)
    before, state = await cookies_of(device), await context.storage_state(indexed_db=True)
    # Older Playwright numbered each container itself.
    older = {"o": [{"k": "at", "v": {"a": [{"d": "1970-01-01T00:00:01Z"}], "id": 2}}], "id": 1}
    store = {"name": "s", "records": [{"key": 1, "valueEncoded": older}]}
    database = {"name": "old", "version": 1, "stores": [store]}
    for origin in ("http://plain.example.com", "https://secure.example.com"):
        items = [{"name": "at", "value": origin}]
        state["origins"].append({"origin": origin, "localStorage": items, "indexedDB": [database]})
    (source := tmp_path / "state.json").write_text(json.dumps(state), encoding="utf-16")
    await driver.import_baseline(source, tmp_path / "saved")

    device = await driver.restore(device, tmp_path / "saved")
    # Playwright writes Lax for a cookie that has no SameSite.
    assert await cookies_of(device) == {k: {"sameSite": "Lax"} | v for k, v in before.items()}
    page = await visit((await connect(device)).contexts[0], site)
    assert await page.evaluate(READ) == STORED
    await page.route("**", lambda route: route.fulfill(body=""))
    await page.goto("https://secure.example.com")
    assert await page.evaluate("localStorage.at") == "https://secure.example.com"
    assert await page.evaluate("""new Promise((done) => indexedDB.open("old").onsuccess = (e) =>
        e.target.result.transaction("s").objectStore("s").get(1).onsuccess = (e) =>
            done(+e.target.result.at[0]))""") == 1_000  # fmt: skip


async def test_a_file_with_a_cookie_that_the_browser_refuses_is_refused(driver, tmp_path):
    cookies = [COOKIES[2], {"name": "__Host-a", "value": "hunter2", "domain": "a.invalid"}]
    (source := tmp_path / "state.json").write_text(json.dumps(cookies))
    with pytest.raises(SimleaseError, match="cookie '__Host-a' of 'a") as refused:
        await driver.import_baseline(source, tmp_path / "saved")
    assert (refused.value.code, "hunter2" in str(refused.value)) == ("BAD_REQUEST", False)
    assert not (tmp_path / "saved").exists()


async def test_the_browser_of_an_import_does_not_outlive_a_crash(driver):
    spec = (await driver.offer()).kinds[0].spec
    await driver.reset(Handle(id=CONVERTER, spec=spec))
    assert await driver.inventory() == []
    successor = WebDriver(SETTINGS, driver._host)
    await successor.offer()
    await successor.close()
    assert driver._host.ledger.names() == []
