"""Reads and writes a running browser's cookies and storage over DevTools."""

import asyncio
import base64
import contextlib
import json
import time
from collections.abc import AsyncIterator, Sequence
from importlib import resources
from typing import Any

import msgspec

from simlease.drivers.web import devtools
from simlease.drivers.web.baseline_archive import Cookie
from simlease.drivers.web.baseline_storage_state import (
    MAX_BYTES,
    MAX_ORIGINS,
    Origin,
    StorageState,
    origin_of,
)
from simlease.drivers.web.connection import Connection
from simlease.drivers.web.devtools import DevToolsError

_TIMEOUT_S = 120
_EMPTY_PAGE = {
    "responseCode": 200,
    "responseHeaders": [{"name": "Content-Type", "value": "text/html"}],
    "body": base64.b64encode(b"<link rel=icon href=data:,>").decode(),
}


class Refused(DevToolsError):
    """The browser works, but will not take or give this state."""


class BrowserState:
    """Makes one call at a time. A `context` of None is the default one."""

    def __init__(self, browser: Connection) -> None:
        self._browser = browser
        self._opening = ""

    async def other_contexts(self) -> list[str]:
        return list((await self._call("Target.getBrowserContexts"))["browserContextIds"])

    async def cookies(self, context: str | None = None) -> list[Cookie]:
        return [
            msgspec.convert(
                each | {"expires": None if each["session"] else each["expires"]}, Cookie
            )
            for each in await self._raw_cookies(context)
            if not each.get("partitionKeyOpaque")  # It ends with the frame that set it.
        ]

    async def set_cookies(self, cookies: Sequence[Cookie]) -> None:
        try:
            await self._call("Storage.setCookies", cookies=msgspec.to_builtins(unexpired(cookies)))
        except Refused:
            if len(cookies) == 1:
                raise refused_cookie(cookies[0]) from None
            for cookie in cookies:  # The browser does not say which one it was.
                await self.set_cookies([cookie])

    async def read(self, context: str | None) -> StorageState:
        """Only origins that its pages have shown, or that set a cookie: none lists the others."""
        origins, size = [], 0
        if names := await self._known_origins(context):
            async with self._empty_page(context) as page:
                for name in names:
                    found = await self._run(page, "read", Origin(name))
                    if (size := size + len(json.dumps(found))) > MAX_BYTES:
                        raise Refused(f"the context holds more than {MAX_BYTES >> 20} MiB")
                    origins.append(msgspec.convert(found, Origin))
        used = [each for each in origins if each.local_storage or each.indexed_db]
        return StorageState(await self.cookies(context), used)

    async def write_origins(self, origins: Sequence[Origin]) -> None:
        async with self._empty_page(None) as page:
            for origin in origins:
                await self._run(page, "write", origin)

    async def _raw_cookies(self, context: str | None) -> Any:
        return (await self._call("Storage.getCookies", **_in(context)))["cookies"]

    async def _known_origins(self, context: str | None) -> list[str]:
        urls, others = [], await self.other_contexts()
        for target in (await self._call("Target.getTargets"))["targetInfos"]:
            own = target.get("browserContextId")
            if target["type"] == "page" and (own if own in others else None) == context:
                page = await self._attach(target["targetId"])
                history = await self._call("Page.getNavigationHistory", page)
                urls += [entry["url"] for entry in history["entries"]]
        for cookie in await self._raw_cookies(context):
            scheme, usual = ("https", 443) if cookie["sourceScheme"] == "Secure" else ("http", 80)
            port = "" if cookie["sourcePort"] in (usual, -1) else f":{cookie['sourcePort']}"
            urls.append(f"{scheme}://{cookie['domain'].lstrip('.')}{port}")
        origins = list(dict.fromkeys(filter(None, map(origin_of, urls))))
        if len(origins) > MAX_ORIGINS:
            raise Refused(f"the context has more than {MAX_ORIGINS} origins")
        return origins

    @contextlib.asynccontextmanager
    async def _empty_page(self, context: str | None) -> AsyncIterator[str]:
        """A page whose requests are all answered from here, so that no site is contacted."""
        target = await self._call("Target.createTarget", url="about:blank", **_in(context))
        page = await self._attach(target["targetId"])
        await self._call("Network.enable", page)
        await self._call("Network.setBypassServiceWorker", page, bypass=True)
        await self._call("Fetch.enable", page)
        try:
            yield page
        except Refused:
            await self._call("Target.closeTarget", **target)
            raise
        await self._call("Target.closeTarget", **target)

    async def _attach(self, target: str) -> str:
        attached = await self._call("Target.attachToTarget", targetId=target, flatten=True)
        return str(attached["sessionId"])

    async def _run(self, page: str, action: str, origin: Origin) -> Any:
        self._opening = origin.origin
        await self._call("Page.navigate", page, url=f"{origin.origin}/")
        script = resources.files(__package__).joinpath("baseline_origin.js").read_text()
        # It goes as text, because a JavaScript literal would treat `__proto__` specially.
        text = json.dumps(json.dumps(msgspec.to_builtins(origin)))
        expression = f"{script}('{action}', {text})"
        reply = await self._call("Runtime.evaluate", page, expression=expression, awaitPromise=True)
        outcome = json.loads(reply["result"]["value"])
        if "error" in outcome:
            why = outcome["error"][:200].rstrip(".")
            raise Refused(f"the browser cannot {action} the storage of {origin.origin!r}: {why}")
        return outcome["value"]

    async def _call(self, method: str, page: str | None = None, **params: object) -> Any:
        number = self._browser.queue(page, method, **params)
        while True:
            reply = await self._browser.receive()
            if reply.get("method") == "Fetch.requestPaused":
                self._answer(reply["sessionId"], reply["params"])
            elif reply.get("id") == number:
                if "error" in reply:
                    raise Refused(f"the browser refused {method} ({reply['error']['message']})")
                return reply["result"]

    def _answer(self, page: str, paused: Any) -> None:
        request = {"requestId": paused["requestId"]}
        if paused["request"]["url"].partition(":")[0] == self._opening.partition(":")[0]:
            self._browser.queue(page, "Fetch.fulfillRequest", **request, **_EMPTY_PAGE)
        else:  # Chromium tries https first, and goes back to http if that fails.
            failure = {"errorReason": "ConnectionRefused"}
            self._browser.queue(page, "Fetch.failRequest", **request, **failure)


@contextlib.asynccontextmanager
async def connect(address: str) -> AsyncIterator[BrowserState]:
    # The limit is inside, so that `devtools` reports it as it does its own.
    async with (
        devtools.connect(address, timeout_s=_TIMEOUT_S) as socket,
        asyncio.timeout(_TIMEOUT_S),
    ):
        yield BrowserState(Connection(socket))


def unexpired(cookies: Sequence[Cookie]) -> list[Cookie]:
    return [each for each in cookies if each.expires is None or each.expires > time.time()]


def refused_cookie(cookie: Cookie) -> Refused:
    return Refused(f"the browser refuses the cookie {cookie.name[:80]!r} of {cookie.domain[:80]!r}")


def _in(context: str | None) -> dict[str, Any]:
    return {"browserContextId": context} if context else {}
