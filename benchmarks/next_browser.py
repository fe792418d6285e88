"""From a request to its first CDP reply, back to back with holds of 1 s, beside browserless."""

import asyncio
import contextlib
import functools
import itertools
import json
import time

import aiohttp
import psutil
from support.lab import OFFLINE_BROWSER
from support.waiting import until

from benchmarks import browserless
from benchmarks.harness import SETTLE_SECONDS, Figure, Unavailable, interleave, private_home, timing

_CONFIG = f"[web]\nmaxRunning = 1\nspare = 1\n{OFFLINE_BROWSER}"
_HOLD_SECONDS = 1
_RESTED = 2
"""The first leases of a series find browsers that had time to rest, so they are not counted."""
_COOKIE = {
    "name": "session",
    "value": "logged-in",
    "domain": "localhost",
    "path": "/",
    "expires": -1,
    "httpOnly": True,
    "secure": False,
    "sameSite": "Lax",
}
_ORIGIN = {"origin": "http://localhost:3000", "localStorage": [{"name": "user", "value": "ada"}]}


def run(quick):
    with (
        private_home(_CONFIG) as plain,
        private_home(_CONFIG) as saved,
        browserless.serving(plain) as url,
    ):
        plain.start()
        _save_login(saved)
        sides = (
            functools.partial(_leased, plain),
            functools.partial(_leased, saved, baseline="login"),
            functools.partial(contextlib.nullcontext, url),
        )
        trials = [functools.partial(_series, side, 2 if quick else 5) for side in sides]
        samples = [itertools.chain(*each) for each in interleave(1 if quick else 6, *trials)]
        [learned] = saved.status()["warmPool"]["targets"]
        assert (learned["origin"], learned["spec"]["baseline"]["name"]) == ("learned", "login")
        memory = _spare_bytes(plain)
    yield (peer := timing(f"browserless {browserless.VERSION}", samples[2]))
    for label, seconds, at_most in (
        ("the next holder", samples[0], 0.1),
        ("the next holder, with a learned baseline", samples[1], 0.2),
    ):
        yield (ours := timing(label, seconds))
        yield Figure("ratio", ours.value / peer.value, "x", at_most=at_most)
    yield Figure("memory of a spare browser", memory / 2**20, "MiB", note="proportional set size")


def _series(side, count):
    async def use_browsers():
        async with aiohttp.ClientSession() as session:
            return [await _use(session, side) for _ in range(_RESTED + count)]

    seconds = asyncio.run(use_browsers())
    time.sleep(2 * SETTLE_SECONDS)  # The last reset must not slow the next side.
    return seconds[_RESTED:]


async def _use(session, side):
    began = time.perf_counter()
    with side() as address:
        if address.startswith("http"):  # As Playwright finds the WebSocket.
            async with session.get(f"{address}/json/version") as reply:
                address = (await reply.json())["webSocketDebuggerUrl"]
        async with asyncio.timeout(60), session.ws_connect(address) as browser:
            await browser.send_json({"id": 1, "method": "Storage.getCookies"})
            cookies = (await browser.receive_json())["result"]["cookies"]
            seconds = time.perf_counter() - began
            assert bool(cookies) == ("baseline" in side.keywords), cookies
            await asyncio.sleep(_HOLD_SECONDS)
    return seconds


@contextlib.contextmanager
def _leased(lab, **more):
    request = lab.http("POST", "/v1/lease-requests", {"platform": "web", **more}).json["request"]
    while "lease" not in request:
        assert request["state"] not in ("failed", "cancelled"), request
        request = lab.http("GET", f"/v1/lease-requests/{request['id']}?wait=30").json["request"]
    yield request["lease"]["address"]
    assert lab.http("DELETE", f"/v1/leases/{request['lease']['id']}").json["released"]


def _save_login(lab):
    state = json.dumps({"cookies": [_COOKIE], "origins": [_ORIGIN]}).encode()
    reply = lab.start().http("PUT", "/v1/baselines/login", state)
    if reply.status != 201:
        raise Unavailable(f"no baseline can be saved: {reply.error['message']}")


def _spare_bytes(lab):
    """Of the browser that is ready while the other is held, with shared pages divided up."""
    with _leased(lab):
        [spare] = until(lambda: [d for d in lab.status()["devices"] if d["state"] == "ready"])
        named = [
            process
            for process in psutil.process_iter(["cmdline"])
            if any(spare["id"] in word for word in process.info["cmdline"] or ())
        ]
        processes = {*named, *(child for each in named for child in each.children(recursive=True))}
        assert processes
        sizes = [process.memory_full_info() for process in processes]
        return sum(getattr(size, "pss", size.uss) for size in sizes)
