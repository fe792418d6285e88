"""The values of a browser's options, and where the daemon leads a browser's connections."""

import asyncio
import contextlib
import os
import socket
import ssl
import struct

import pytest
import uvloop
from support.browser_clients import chromium
from support.proxies import Proxy, Site

from simlease.config.settings import Http, Web
from simlease.daemon import tls
from simlease.drivers import Handle, SimleaseError
from simlease.drivers.web import outbound, socks
from simlease.drivers.web.driver import WebDriver
from simlease.drivers.web.loopback import LoopbackProxy, Relay
from simlease.drivers.web.operator_routes import OperatorRoutes
from simlease.drivers.web.options import SPECS, Size, parse_options
from simlease.drivers.web.ports import free_port
from simlease.drivers.web.window import WindowSizer
from simlease.system.tasks import on_task_failure

OFFLINE = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def site():
    with Site() as site:
        yield site


async def get(host, port, *args, secure=False, **values):
    """What a browser with these options and `web.args` is answered, or None."""
    options = parse_options(values)
    relay = Relay(OperatorRoutes([OFFLINE, *args]), options.proxy, options.allow)
    async with contextlib.AsyncExitStack() as stack:
        server = LoopbackProxy([], relay)
        stack.push_async_callback(server.close)
        await server.listen_for_socks(listening := free_port())
        reader, writer = await asyncio.open_connection("127.0.0.1", listening)
        stack.callback(writer.close)
        with contextlib.suppress(OSError, EOFError):
            await socks.connect((reader, writer), host, port, None)
            if secure:
                await writer.start_tls(ssl.create_default_context(), server_hostname="localhost")
            writer.write(b"GET /a HTTP/1.1\r\nConnection: keep-alive\r\n\r\n")
            return await reader.read()


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    """A server's TLS context for localhost and 127.0.0.1, which clients trust."""
    tls.load(Http(tls=True), tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / tls.CERTIFICATE_FILE, tmp_path / tls.KEY_FILE)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / tls.CERTIFICATE_FILE))
    monkeypatch.setattr(outbound, "_tls_context", outbound._tls_context.__wrapped__)
    return context


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
async def test_tls_passes_through_each_kind_of_proxy(scheme, certificate):
    context = certificate if scheme == "https" else None
    with Site(certificate) as site, Proxy(site, "ana", "word", context) as proxy:
        url = f"{scheme}://ana:word@127.0.0.1:{proxy.port}"
        assert b"200 OK" in await get("shop.example", 443, secure=True, proxy=url)


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
async def test_each_kind_of_proxy_is_given_the_password(scheme, site, certificate, caplog):
    context = certificate if scheme == "https" else None
    with Proxy(site, "a@b", "p%ss/é", context) as proxy:
        url = f"{scheme}://a%40b:p%25ss/é@127.0.0.1:{proxy.port}"
        assert b"200 OK" in await get("shop.example", 81, proxy=url)
        assert await get("shop.example", 82, proxy=url, allow="http://shop.example:81") is None
        assert await get("shop.example", 81, proxy=url.replace("p%25ss", "wrong")) is None
        if context:  # Its certificate has no such name.
            assert await get("shop.example", 81, proxy=url.replace("127.0.0.1", "a.test")) is None
    asked = "SOCKS shop.example:81" if scheme == "socks5" else "GET http://shop.example:81/a"
    assert proxy.requests == [asked]
    assert "another user or password" in caplog.text
    assert "wrong" not in caplog.text


def test_a_browser_that_leaves_just_as_its_proxy_answers_does_not_end_the_daemon():
    failures = []

    async def scenario(proxy):
        on_task_failure(failures.append)
        loop = asyncio.get_running_loop()
        options = parse_options({"proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}"})
        server = LoopbackProxy([], Relay(OperatorRoutes([OFFLINE]), options.proxy, None))
        await server.listen_for_socks(port := free_port())
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        await socks.connect((reader, writer), "shop.example", 80, None)
        writer.write(b"GET /a HTTP/1.1\r\nHost: shop.example\r\n\r\n")
        with (await loop.sock_accept(proxy))[0] as upstream:
            assert (await loop.sock_recv(upstream, 1000)).startswith(b"GET http://shop.example/a")
            # With no `await` between them, so that the daemon meets both in one turn of its loop.
            linger = struct.pack("ii", 1, 0)
            browser = writer.get_extra_info("socket")
            browser.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            writer.transport.abort()
            await asyncio.sleep(0)
            upstream.send(b"HTTP/1.1 200 OK\r\n\r\n")
            with contextlib.suppress(ConnectionResetError):
                assert await loop.sock_recv(upstream, 1000) == b""
        await server.close()

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.setblocking(False)
        uvloop.run(asyncio.wait_for(scenario(proxy), 30))
    assert failures == []


async def test_allowed_origins_are_reached_as_the_operator_says(site, monkeypatch, host):
    allow = "http://*.test:*,http://shop.example"
    assert await get("a.test", site.port, allow=allow)
    assert await get("shop.example", 80, allow=allow) is None
    with Proxy(site, "ops", "word") as proxy:
        monkeypatch.setenv("http_proxy", f"http://ops:word@127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "a.test")
        assert await get("shop.example", 80, allow=allow)
        assert await get("a.test", site.port, allow=allow)
        assert await get("other.example", 80, allow=allow) is None
        flags = (f"--proxy-server=https=a.test:1;http=ops:word@a.test:{proxy.port}",)
        assert await get("b.test", 81, *flags, allow=allow)
        assert await get("b.test", site.port, *flags, "--proxy-bypass-list=.test", allow=allow)
    assert proxy.requests == ["GET http://shop.example/a", "GET http://b.test:81/a"]

    script = "--proxy-pac-url=data:,"
    assert await get("a.test", site.port, script, allow=allow) is None
    with pytest.raises(SimleaseError, match="PAC script"):
        WebDriver(Web(args=(script,)), host).check_options({"allow": allow})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("viewport", text) for text in ("", "1280", "1x1", "9999x720", "800x600 --kiosk")),
        *(("locale", text) for text in ("german", "de,en", "de-CH --a", "de\nen")),
        *(("timezone", text) for text in ("Mars/Olympus", "../../etc/passwd", ":UTC", "PST")),
        *(("allow", text) for text in (" , ", "a.test", "*", "http://*", "http://a.test/path")),
        *(
            ("allow", f"http://{host}")
            for host in ("a;b", "a b", "'a'", "127.1", "a:0", "*.1.1.1.1")
        ),
        ("allow", "http://ana:s3cret@a.test"),
        *(("proxy", f"http://ana:s3cret{end}") for end in ("", "@", "@a;b", "@a:29500", "@a/b")),
        *(("proxy", f"{start}ana:s3cret@a.test") for start in ("", "ftp://", "socks4://")),
    ],
)
def test_a_bad_value_is_refused_with_an_example_and_no_password(name, value):
    with pytest.raises(SimleaseError, match=f"The option {name}") as raised:
        parse_options({name: value})
    assert f"{name}=" in raised.value.hint
    assert "s3cret" not in raised.value.message


def test_values_are_read_as_people_write_them():
    assert all(parse_options({spec.name: spec.example for spec in SPECS}))
    values = {"viewport": " 390 X 844", "locale": "ZH_hant_tw", "timezone": "utc"}
    options = parse_options(values | {"allow": "HTTPS://Bücher.example./, ws://[0::1]:81,"})
    assert options[:3] == ((390, 844), "zh-Hant-TW", "UTC")
    assert options.allow == ((True, "xn--bcher-kva.example", 443), (False, "::1", 81))


def test_an_operators_size_replaces_the_default_and_not_a_requests():
    args = ["--window-size=900,700"]
    assert WindowSizer(args).arguments(args, None) == args
    assert args[0] not in WindowSizer(args).arguments(args, Size(800, 600))


async def test_a_browser_with_another_toolbar_gets_the_same_viewport(host):
    chromium()
    driver = WebDriver(Web(args=(OFFLINE,)), host)
    driver._windows._frame = Size(8, 139)
    device = await driver.create(Handle(id="dev_1", spec=(await driver.offer()).kinds[0].spec))
    try:
        png = await driver.screenshot(device := await driver.start(device))
        assert (int.from_bytes(png[16:20]), int.from_bytes(png[20:24])) == (1280, 720)
    finally:
        await driver.destroy(device)
        await driver.close()
