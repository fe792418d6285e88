"""How a browser is launched for each kind of holder."""

import asyncio
import contextlib
import os
import socket
import sys
from pathlib import Path

import pytest
from playwright.async_api import async_playwright
from support.browser_clients import chromium

from simlease.cli import views
from simlease.config.settings import Web
from simlease.contract.driver import Setup
from simlease.contract.records import ExposedPort
from simlease.drivers import Handle, SimleaseError
from simlease.drivers.web import routing, sandbox, socks
from simlease.drivers.web.confinement import Confinement
from simlease.drivers.web.driver import WebDriver
from simlease.drivers.web.loopback import LoopbackProxy
from simlease.drivers.web.ports import free_port
from simlease.drivers.web.profile import Profile
from simlease.drivers.web.readable import readable

pytestmark = pytest.mark.outside

OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class Site:
    """Answers each request with its name. It is also the `PortTarget` of an exposed port."""

    def __init__(self, name, local_port=None):
        self.name, self.local_port = name, local_port
        self._tasks = []

    def serve(self, reader, writer):
        self._tasks.append(asyncio.create_task(self._answer(reader, writer)))

    async def _answer(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(f"HTTP/1.0 200 OK\r\n\r\n{self.name}".encode())


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


async def listen(stack, name, host="127.0.0.1"):
    server = await asyncio.start_server(Site(name).serve, host, 0)
    stack.callback(server.close)
    return server.sockets[0].getsockname()[1]


async def start(stack, host, settings, setup):
    chromium()
    driver = WebDriver(settings, host)
    stack.push_async_callback(driver.close)
    spec = (await driver.offer()).kinds[0].spec
    device = await driver.create(Handle(id="dev_1", spec=spec, setup=setup))
    stack.push_async_callback(driver.destroy, device)
    return driver, await driver.start(device)


async def texts_at(device, *urls):
    async with async_playwright() as playwright:
        chrome = await playwright.chromium.connect_over_cdp(device.address)
        page, texts = chrome.contexts[0].pages[0], []
        for url in urls:
            await page.goto(url)
            texts.append(await page.inner_text("body"))
        return texts


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


async def test_a_local_browser_maps_ports_with_no_daemon_and_keeps_file_urls(stack, host):
    ports = (
        ExposedPort(3000, await listen(stack, "over IPv4")),
        ExposedPort(3001, await listen(stack, "over IPv6", "::1")),
    )
    driver, device = await start(stack, host, Web(args=(OFFLINE,)), Setup(ports=ports))
    await driver.expose(device, 3000, Site("", ports[0].to))
    await driver.expose(device, 4000, Site("", 4000))
    with pytest.raises(SimleaseError, match="--expose 4001:4000 when leasing"):
        await driver.expose(device, 4001, Site("", 4000))
    assert os.listdir(device.files) == []
    await driver.close()

    (note := host.home / "note.txt").write_text("a note")
    urls = ("http://localhost:3000", "http://127.0.0.1:3000", "http://localhost:3001")
    texts = await texts_at(device, *urls, note.as_uri())
    assert texts == ["over IPv4", "over IPv4", "over IPv6", "a note"]


async def test_an_operators_proxy_and_files_stay_and_ports_are_set_at_the_start(
    stack, host, monkeypatch
):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{await listen(stack, 'the proxy')}")
    (named := host.home / "named.txt").write_text("named in web.args")
    script(host.home / "chrome", f'exec {chromium()} "$@"')
    settings = Web(executable="./chrome", args=(OFFLINE, f"--some-file={named}"))
    setup = Setup(by_token=True, ports=(ExposedPort(3000, 5173),))
    driver, device = await start(stack, host, settings, setup)
    offer = await driver.offer()
    assert offer.exposes_at_start
    assert ("confined" in offer.abilities, device.unconfined) == (True, False)
    with pytest.raises(SimleaseError, match="--expose 3001 when leasing"):
        await driver.expose(device, 3001, Site("the holder"))

    await driver.close()
    successor = WebDriver(settings, host)
    stack.push_async_callback(successor.close)
    await successor.offer()
    await successor.expose(device, 3000, Site("the holder"))
    monkeypatch.delenv("http_proxy")  # Playwright would use it to reach the browser.
    texts = await texts_at(device, "http://127.0.0.1:3000", "http://app.test", named.as_uri())
    assert texts == ["the holder", "the proxy", "named in web.args"]


async def test_without_a_sandbox_a_browser_runs_and_is_reported_as_unconfined(
    stack, host, monkeypatch
):
    for tool in ("bwrap", "sandbox-exec"):
        script(host.home / "bin" / tool, "echo 'No permissions to create a namespace' >&2; exit 1")
    monkeypatch.setenv("PATH", f"{host.home / 'bin'}:{os.environ['PATH']}")
    driver, device = await start(stack, host, Web(args=(OFFLINE,)), Setup(by_token=True))
    assert (device.unconfined, "confined" in (await driver.offer()).abilities) == (True, False)
    finding = (await driver.diagnose())[-1]
    assert (finding.severity, bool(finding.hint)) == ("warning", True)
    assert "not confined" in finding.message
    assert "No permissions" in finding.message

    Path(device.files, "download").touch()
    await driver.close()
    turned_off = WebDriver(Web(args=(OFFLINE,), confine=False), host)
    stack.push_async_callback(turned_off.close)
    socks_port = Profile(Path(device.files).parent).read_launch().socks_port
    with socket.create_server(("127.0.0.1", socks_port)):
        assert "another program took the port" in (await turned_off.check(device)).reason
    clean = await turned_off.reset(device)
    assert (clean.unconfined, os.listdir(clean.files)) == (False, [])


@pytest.mark.parametrize("abilities", [["expose"], ["confined", "expose"]])
def test_the_catalog_says_when_browsers_are_not_confined(capfd, abilities):
    models = {"models": ["Chromium"], "modelClasses": {}, "modelRuntimes": {}}
    views.catalog({"platforms": [{"platform": "web", "abilities": abilities, **models}]})
    assert ("not confined" in capfd.readouterr().out) == ("confined" not in abilities)


async def test_a_port_that_was_exposed_waits_for_its_holder_and_skips_the_workers(stack):
    exposed = await listen(stack, "the worker")
    proxy = LoopbackProxy([exposed])
    stack.push_async_callback(proxy.close)
    await proxy.listen_for_socks(port := free_port())

    async def ask(request):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        stack.callback(writer.close)
        writer.write(b"\5\1\0" + request)
        assert await reader.readexactly(2) == b"\5\0"
        return reader

    answer = await ask(b"\5\1\0\3\x09localhost" + exposed.to_bytes(2) + b"GET /\r\n\r\n")
    proxy.expose(exposed, Site("the holder"))
    assert (await answer.read()).endswith(b"the holder")
    itself = await ask(b"\5\1\0\1" + socket.inet_aton("127.0.0.1") + port.to_bytes(2))
    assert await itself.read() == socks.REFUSED


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ([OFFLINE, "--host-resolver-rules=MAP app.test 127.0.0.1"], False),
        (["--proxy-pac-url=data:,"], True),
        (["--proxy-server=proxy.test", "--no-proxy-server"], False),
        (["--host-resolver-rules=MAP localhost:80 app.test"], True),
    ],
)
def test_a_socks_server_never_replaces_an_operators_routes(args, expected):
    assert routing.has_own_routes(args) is expected


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
async def test_a_home_inside_a_readable_folder_stays_hidden(host, tmp_path):
    for name in ("fonts.txt", "named.txt", "key.txt", "traffic.txt"):
        (tmp_path if name == "fonts.txt" else host.home).joinpath(name).write_text(f"{name} ")
    args = [f"--a={host.home}/named.txt,/absent", f"--log-net-log={host.home}/traffic.txt"]
    paths = readable(Path("/bin/sh"), args, {"FONTCONFIG_PATH": str(tmp_path)}, host.home)
    argv = sandbox.Bubblewrap().command(paths, sandbox.Writable())
    argv += ["/bin/sh", "-c", 'cat "$0"/*.txt "$0"/*/*.txt; touch "$0/new"', str(tmp_path)]
    done = await host.ledger.scope("dev_1").run(argv, timeout_ms=30_000, env={})
    assert (done.stdout, b"Read-only" in done.stderr) == (b"fonts.txt named.txt ", True)


async def test_trying_the_sandbox_leaves_no_process_on_record(host, monkeypatch):
    for tool in ("bwrap", "sandbox-exec"):
        script(host.home / "bin" / tool, "sleep 60 >/dev/null 2>&1 &")
    monkeypatch.setenv("PATH", f"{host.home / 'bin'}:{os.environ['PATH']}")
    assert await Confinement(Web(), host).works(Path("/bin/sh"))
    assert host.ledger.names() == []


async def test_on_macos_the_rules_hide_the_home_and_open_the_browsers_folder(host, monkeypatch):
    script(host.home / "bin/sandbox-exec", '[ "$1" = -p ] && shift 2 && exec "$@"')
    monkeypatch.setenv("PATH", str(host.home / "bin"))
    monkeypatch.setattr(sandbox, "for_this_platform", sandbox.SandboxExec)
    chrome = script(host.home / "Chrome.app/Contents/MacOS/Chrome", 'echo "$@"')
    confinement = Confinement(Web(), host)
    assert await confinement.version(chrome) == b"--no-sandbox --version\n"

    rules = confinement.command(chrome, sandbox.Writable([host.home / "own"]))[2].splitlines()
    home = host.home.resolve()
    assert "(deny file-read-data file-write*)" in rules[:3]
    assert [rule for rule in rules if str(home) in rule] == [
        f'(deny file-read-data (subpath "{home}"))',
        f'(allow file-read-data (subpath "{home}/Chrome.app"))',
        f'(allow file-read-data file-write* (subpath "{home}/own"))',
    ]
