"""A browser's options, on a real daemon and a real browser. Every name leads to loopback."""

import base64
import contextlib
import json
import select
import socket
import struct
from urllib.parse import quote, urlsplit

import psutil
import pytest
from support.browser_clients import chromium
from support.cdp import Cdp
from support.lab import Lab
from support.proxies import Proxy, Site
from support.waiting import until

import simlease

pytestmark = pytest.mark.outside

RULES = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
PASSWORD = "s3cret/p@ss, w:rd"
LOCAL_FACTS = """[navigator.language, (1234.5).toLocaleString().at(-2), new Date(0).getHours(),
    Intl.DateTimeFormat().resolvedOptions().locale,
    Intl.DateTimeFormat().resolvedOptions().timeZone]"""
IN_TOKYO = ["de-AT", ",", 9, "de-AT", "Asia/Tokyo"]


@pytest.fixture(scope="module")
def lab():
    chromium()
    with contextlib.closing(Lab()) as lab:
        lab.configure(
            f"[web]\nmaxRunning = 1\nargs = ['{RULES}']\n[capacity]\nmemoryBytes = '4GiB'\n"
        )
        yield lab.start()


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def lease(stack, lab, *, by_token, expose=None, **options):
    """A connection to a leased browser."""
    if by_token:
        where = {"url": lab.url, "token": lab.token("agent")}
        block = simlease.lease("web", options=options, expose=expose, **where)
        address = stack.enter_context(block).address
    else:
        flags = [f"--option={name}={value}" for name, value in options.items()]
        grant = lab.lease("web", *flags, *([f"--expose={expose}"] if expose else []))
        stack.callback(lab.http, "DELETE", f"/v1/leases/{grant['lease']['id']}")
        address = grant["device"]["address"]
    return stack.enter_context(contextlib.closing(Cdp(address)))


def sizes(page):
    png = base64.b64decode(page.call("Page.captureScreenshot")["data"])
    return {tuple(page.evaluate("[innerWidth, innerHeight]")), struct.unpack(">II", png[16:24])}


def fetches(page, url):
    return page.evaluate(f"fetch('{url}', {{mode: 'no-cors'}}).then(() => true, () => false)")


def opens_websocket(page, url):
    return page.evaluate(
        f"""new Promise(done => Object.assign(new WebSocket('{url}'),
            {{onopen: () => done(true), onerror: () => done(false)}}))"""
    )


def in_workers(page, expression):
    """What a dedicated, a shared and a service worker make of it."""
    scripts = [
        f"(async () => postMessage(await {expression}))()",
        f"onconnect = async e => e.ports[0].postMessage(await {expression})",
        f"onmessage = async e => e.source.postMessage(await {expression})",
    ]
    own, shared, service = (json.dumps(f"/?js={quote(script)}") for script in scripts)
    return page.evaluate(
        f"""{{
        const from = port => new Promise(done => port.onmessage = e => done(e.data));
        const all = navigator.serviceWorker;
        all.register({service}).then(() => all.ready).then(it => it.active.postMessage(0));
        Promise.all([new Worker({own}), new SharedWorker({shared}).port, all].map(from))
        }}"""
    )


def navigation_error(page, url):
    return page.call("Page.navigate", url=url).get("errorText")


def test_every_tab_of_a_plain_browser_is_1280_by_720(stack, lab):
    cdp = lease(stack, lab, by_token=False)
    for where in ({}, {"newWindow": True}, cdp.call("Target.createBrowserContext")):
        assert sizes(cdp.new_page(**where)) == {(1280, 720)}
    assert "Europe/Zurich" in lab.cli("catalog").stdout


def test_a_local_browser_keeps_its_options_while_the_daemon_restarts(stack, lab):
    site, mine, other = (stack.enter_context(Site()) for _ in range(3))
    options = {"viewport": "390x844", "locale": "de_at", "timezone": "asia/tokyo"}
    allowed, refused = f"http://a.test:{site.port}", f"http://a.test:{other.port}"
    expose = f"3000:{mine.port}"
    cdp = lease(stack, lab, by_token=False, expose=expose, allow=allowed, **options)
    page = cdp.new_page("http://localhost:3000/")
    assert sizes(page) == {(390, 844)}
    assert page.evaluate(LOCAL_FACTS) == IN_TOKYO
    assert in_workers(page, LOCAL_FACTS) == [IN_TOKYO] * 3
    assert b"Accept-Language: de-AT,de;q=0.9\r\n" in mine.requests[0]
    assert (fetches(page, allowed), fetches(page, refused)) == (True, False)

    lab.crash()
    assert (fetches(page, allowed), fetches(page, refused)) == (False, False)
    lab.start()
    until(lambda: fetches(page, allowed) and fetches(page, "http://localhost:3000/"))
    until(lambda: page.evaluate(LOCAL_FACTS) == IN_TOKYO)
    assert cdp.new_page(allowed).evaluate(LOCAL_FACTS) == IN_TOKYO
    assert (fetches(page, refused), other.connections) == (False, 0)


def test_a_tokens_browser_reaches_only_what_is_allowed(stack, lab):
    site, mine, other = (stack.enter_context(Site()) for _ in range(3))
    udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    udp.bind(("127.0.0.1", 0))
    allow = f"http://*.a.test:{site.port}/ , https://b.test"
    expose = f"3000:{mine.port}"
    cdp = lease(stack, lab, by_token=True, expose=expose, allow=allow, viewport="800x600")
    page = cdp.new_page("http://localhost:3000/")
    assert sizes(page) == {(800, 600)}
    allowed = f"http://www.a.test:{site.port}/"
    assert fetches(page, f"{allowed}?to={allowed}")
    assert opens_websocket(page, allowed.replace("http", "ws"))
    assert in_workers(page, f"fetch('{allowed}').then(() => 1, () => 0)") == [1, 1, 1]
    for host in ("a.test", "evila.test", "127.0.0.1"):
        assert not fetches(page, f"http://{host}:{site.port}/")

    refused = f"http://127.0.0.1:{other.port}/"
    assert not fetches(page, f"{allowed}?to={refused}")
    assert not opens_websocket(page, refused.replace("http", "ws"))
    second = cdp.new_page("http://127.0.0.1:3000/")
    assert in_workers(second, f"fetch('{refused}').then(() => 1, () => 0)") == [0, 0, 0]
    page.evaluate(f"void open('{refused}')")
    assert navigation_error(second, refused) == "net::ERR_SOCKS_CONNECTION_FAILED"
    for proxy in (refused[:-1], "direct://"):
        own = {"proxyServer": proxy, "proxyBypassList": "<-loopback>"}
        tab = cdp.new_page(**cdp.call("Target.createBrowserContext", **own))
        assert navigation_error(tab, refused)
        over_udp(tab, udp.getsockname()[1], other.port)
    over_udp(page, udp.getsockname()[1], other.port)
    assert (other.connections, select.select([udp], [], [], 0)[0]) == (0, [])


def over_udp(page, udp_port, tcp_port):
    """Returns once WebRTC and WebTransport have given up, or have had time to send."""
    page.evaluate(
        f"""(async () => {{
        const turn = 'turn:127.0.0.1:{tcp_port}?transport=tcp';
        const peer = new RTCPeerConnection({{iceServers: [{{urls: 'stun:127.0.0.1:{udp_port}'}},
            {{urls: turn, username: 'a', credential: 'b'}}]}});
        const ended = new Promise(done => peer.onicecandidate = e => e.candidate || done());
        peer.createDataChannel('a');
        await peer.setLocalDescription();
        const quic = self.WebTransport && new WebTransport('https://127.0.0.1:{udp_port}/').ready;
        const both = Promise.allSettled([ended, quic]);
        await Promise.race([both, new Promise(done => setTimeout(done, 1000))]);
        }})()"""
    )


def test_a_proxy_on_the_holders_machine_gets_its_password_and_nobody_else_does(stack, lab):
    site = stack.enter_context(Site())
    proxy = stack.enter_context(Proxy(site, "ana", PASSWORD))
    url = f"http://ana:{PASSWORD}@localhost:8080"
    cdp = lease(stack, lab, by_token=True, expose=f"8080:{proxy.port}", proxy=url)
    page = cdp.new_page("http://shop.example/cart")
    sent = "fetch('/pay', {method: 'POST', body: 'x'.repeat(1e6)}).then(reply => reply.text())"
    assert page.evaluate(sent).endswith("x" * 10**6)
    assert opens_websocket(page, "ws://shop.example/")
    expected = {"GET http://shop.example/cart", "POST http://shop.example/pay"}
    assert {*expected, "CONNECT shop.example:80"} <= set(proxy.requests)

    [device] = lab.status()["devices"]
    debugging = urlsplit(device["address"]).port
    assert not fetches(page, f"http://worker.example:{debugging}/json")
    assert not any(str(debugging) in request for request in proxy.requests)

    routes = ("status", "events", "leases", "lease-requests", "catalog", "devices")
    shown = [lab.http("GET", f"/v1/{route}").body for route in routes]
    shown += [path.read_bytes() for path in lab.home.rglob("*.log") if path.is_file()]
    for process in psutil.Process(lab.daemon.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            shown.append(repr((process.cmdline(), process.environ())).encode())
    assert any(b"--proxy-server" in text for text in shown)
    assert not any(b"s3cret" in text for text in shown)


def test_a_bad_value_is_refused_before_it_waits(lab):
    options = {"timezone": "Tokyo"}
    error = lab.http("POST", "/v1/lease-requests", {"platform": "web", "options": options}).error
    assert error["code"] == "BAD_REQUEST"
    assert "Asia/Tokyo" in error["message"]
