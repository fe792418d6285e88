"""The few DevTools (CDP) calls that the driver makes."""

import asyncio
import base64
import contextlib
import itertools
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

_MESSAGE_BYTES = 64 << 20
_QUICK_CLOSE = aiohttp.ClientWSTimeout(ws_close=0.2)
"""A hung browser never answers a close, and its next holder waits for that."""
_PAGE_POLL_S = 0.005
_BLANK_PAGES = ("about:blank", "chrome://new")
_DIALOG_PROBE_S = 1
_DIALOG_PROBES = 2
# A system key's character has no text and is passed to no listener, so a page cannot notice it.
_UNSEEN_KEY = {"type": "char", "isSystemKey": True}


class DevToolsError(Exception):
    """The browser did not answer, or refused."""


async def await_first_page(endpoint: str) -> None:
    """Return once the browser has replied over CDP that it has a page. The caller sets a limit."""
    async with _session(None) as session, session.ws_connect(endpoint) as socket:
        while True:
            targets = (await _call(socket, "Target.getTargets"))["targetInfos"]
            if any(target["type"] == "page" for target in targets):
                return
            await asyncio.sleep(_PAGE_POLL_S)


async def ping(address: str, *, timeout_s: float) -> None:
    async with _session(timeout_s) as session, session.get(f"{address}/json/version") as reply:
        await reply.read()


async def call_browser(address: str, method: str, *, timeout_s: float, **params: object) -> Any:
    """One call on the browser itself, and not on a page."""
    async with _session(timeout_s) as session, await _to_browser(session, address) as socket:
        return await _call(socket, method, **params)


@contextlib.asynccontextmanager
async def connect(
    address: str, *, timeout_s: float
) -> AsyncIterator[aiohttp.ClientWebSocketResponse[Any]]:
    """A connection to the browser itself. The limit is only on making it."""
    async with _session(None) as session:
        socket = await asyncio.wait_for(_to_browser(session, address), timeout_s)
        async with socket:
            yield socket


async def frame_size(address: str, *, timeout_s: float) -> tuple[int, int]:
    """By how much the first window is wider and higher than its page."""
    async with _session(timeout_s) as session:
        pages = await _pages(session, address)
        async with session.ws_connect(f"{address}/devtools/page/{pages[0]['id']}") as socket:
            window = (await _call(socket, "Browser.getWindowForTarget"))["bounds"]
            page = (await _call(socket, "Page.getLayoutMetrics"))["cssLayoutViewport"]
    return window["width"] - page["clientWidth"], window["height"] - page["clientHeight"]


async def pages(address: str, *, timeout_s: float) -> list[Any]:
    """At least one. The page that was last opened or brought forward is the first."""
    async with _session(timeout_s) as session:
        return await _pages(session, address)


def front_page(pages: list[Any]) -> Any:
    """The page that was last opened or brought forward, unless that one is blank."""
    return min(pages, key=lambda page: page["url"].startswith(_BLANK_PAGES))


async def capture(address: str, *, timeout_s: float) -> bytes:
    """A PNG of the front page."""
    async with _session(timeout_s) as session:
        page = front_page(await _pages(session, address))
        url = f"{address}/devtools/page/{page['id']}"
        async with session.ws_connect(url, max_msg_size=_MESSAGE_BYTES) as socket:
            shot = asyncio.create_task(_call(socket, "Page.captureScreenshot"))
            dialog = asyncio.create_task(_until_dialog(session, url))
            try:
                await asyncio.wait([shot, dialog], return_when=asyncio.FIRST_COMPLETED)
                if not shot.done() and not dialog.exception():
                    raise DevToolsError(
                        "a JavaScript dialog (alert, confirm, prompt or beforeunload) is blocking "
                        "its page; accept or dismiss the dialog first"
                    )
                return base64.b64decode((await shot)["data"])
            finally:
                shot.cancel()
                dialog.cancel()
                await asyncio.gather(shot, dialog, return_exceptions=True)


async def _to_browser(
    session: aiohttp.ClientSession, address: str
) -> aiohttp.ClientWebSocketResponse[Any]:
    async with session.get(f"{address}/json/version") as reply:
        endpoint = (await reply.json())["webSocketDebuggerUrl"]
    return await session.ws_connect(endpoint, max_msg_size=_MESSAGE_BYTES, timeout=_QUICK_CLOSE)


async def _pages(session: aiohttp.ClientSession, address: str) -> list[Any]:
    async with session.get(f"{address}/json/list") as reply:
        pages = [target for target in await reply.json() if target["type"] == "page"]
    if not pages:
        raise DevToolsError("it has no page open")
    return pages


async def _until_dialog(session: aiohttp.ClientSession, url: str) -> None:
    """Return once a dialog is blocking the page, and leave the dialog as it is.

    Only a client that was attached when a dialog opened is told of it, so it has to be inferred.
    The page then answers nothing, while the browser acknowledges input at once by dropping it.
    A page that is merely busy leaves both unanswered.
    """
    await asyncio.sleep(_DIALOG_PROBE_S)
    async with session.ws_connect(url, max_msg_size=_MESSAGE_BYTES) as socket:
        numbers = itertools.count(1)
        while True:
            query = next(numbers)
            await socket.send_json({"id": query, "method": "Page.getFrameTree"})
            # Send several keys, because a busy page may answer one just before the query.
            for _ in range(_DIALOG_PROBES):
                key = {"id": next(numbers), "method": "Input.dispatchKeyEvent"}
                await socket.send_json(key | {"params": _UNSEEN_KEY})
                if query in await _reply_ids(socket, key["id"]):
                    break
            else:
                return


async def _reply_ids(socket: aiohttp.ClientWebSocketResponse[Any], awaited: object) -> set[object]:
    """Collect the ids of replies, until shortly after the reply to `awaited`."""
    ids: set[object] = set()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as limit:
            async for message in socket:
                ids.add(message.json().get("id"))
                if awaited in ids and limit.when() is None:
                    limit.reschedule(asyncio.get_running_loop().time() + _DIALOG_PROBE_S)
            raise DevToolsError("it closed the connection")
    return ids


@contextlib.asynccontextmanager
async def _session(timeout_s: float | None) -> AsyncIterator[aiohttp.ClientSession]:
    try:
        async with (
            asyncio.timeout(timeout_s),
            aiohttp.ClientSession(raise_for_status=True) as session,
        ):
            yield session
    except TimeoutError as error:
        raise DevToolsError("it did not answer in time") from error
    except (aiohttp.ClientError, OSError, ValueError, KeyError) as error:
        raise DevToolsError(str(error) or type(error).__name__) from error


async def _call(socket: aiohttp.ClientWebSocketResponse[Any], method: str, **params: object) -> Any:
    await socket.send_json({"id": 1, "method": method, "params": params})
    async for message in socket:
        if message.type is aiohttp.WSMsgType.TEXT and (reply := message.json()).get("id") == 1:
            if "error" in reply:
                raise DevToolsError(f"it refused {method} ({reply['error'].get('message')})")
            return reply["result"]
    raise DevToolsError("it closed the connection")
