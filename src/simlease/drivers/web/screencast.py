"""A browser's screencast, over a CDP connection of its own.

It sets no viewport, emulation or auto-attach, so the holder's session goes on as if it were alone.
"""

import asyncio
import base64
import contextlib
import html
from collections.abc import AsyncGenerator
from typing import Any

from simlease.contract.errors import SimleaseError
from simlease.contract.screens import Dialog, Tab, Tabs
from simlease.drivers.web import devtools
from simlease.drivers.web.connection import Connection, page_text
from simlease.system.tasks import Tasks, first_of

_CONNECT_SECONDS = 10
_LIST_SECONDS = 1
_PAUSE_SECONDS = 0.05
_IDLE_SECONDS = 0.008
"""Half of the time between two of the browser's frames."""
_REPLY_SECONDS = 2
_TABS = 50
_TEXT_CHARS = 2_000
_FORMAT = {"format": "jpeg", "quality": 70, "maxWidth": 1920, "maxHeight": 1920}
_FORMAT["sendLastFrame"] = True  # Or a late acknowledgement could lose the end of an animation.
_PAGES_ONLY = [{"type": "page"}]


class Screencasts:
    """The running screencasts, by device. Input goes to the tab that the screencast shows."""

    def __init__(self) -> None:
        self._by_device: dict[str, Screencast] = {}

    def find(self, device_id: str) -> "Screencast | None":
        return self._by_device.get(device_id)

    async def run(self, device_id: str, address: str | None) -> AsyncGenerator[bytes | Tabs, None]:
        tasks, cast = Tasks(), None
        try:
            if address is None:
                raise devtools.DevToolsError("it is not running")
            async with devtools.connect(address, timeout_s=_CONNECT_SECONDS) as socket:
                cast = self._by_device[device_id] = Screencast(Connection(socket))
                following = tasks.start(cast.follow(address), awaited=True)
                following.add_done_callback(lambda _: cast.changed.set())
                while True:
                    yield await cast.next_update(following)
        except devtools.DevToolsError as error:
            message = f"Browser {device_id} gives no picture: {error}."
            raise SimleaseError("TOOL_FAILED", message) from error
        finally:
            if self._by_device.get(device_id) is cast:
                self._by_device.pop(device_id, None)
            await tasks.close()


class Screencast:
    def __init__(self, browser: Connection) -> None:
        self.changed = asyncio.Event()
        self.tabs = Tabs()
        self.session: str | None = None
        """That of the tab which is shown."""
        self.size: tuple[float, float] | None = None
        """Of the picture, in the CSS pixels that input is given in."""
        self._browser = browser
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._targets_changed = asyncio.Event()
        self._chosen: str | None = None
        self._told: Tabs | None = None
        self._casting: str | None = None
        self._start = 0
        """The id of the latest command that started the screencast."""
        self._start_was_refused = False
        self._latest: dict[str, Any] | None = None
        self._last_data: str | None = None
        self._has_crashed = False
        self._is_awaited = False
        self._delivered = asyncio.Event()

    async def follow(self, address: str) -> None:
        await first_of(self._read(), self._follow_tabs(address), self._stop_when_idle())

    async def next_update(self, following: asyncio.Task[None]) -> bytes | Tabs:
        self._is_awaited = True
        try:
            return await self._next_update(following)
        finally:
            self._is_awaited = False
            self._delivered.set()

    async def _stop_when_idle(self) -> None:
        """The screencast is stopped unless the next picture is wanted at once.

        Holding back acknowledgements would limit the rate too. But Chromium then goes on copying
        every frame, sends old ones, and drops the last one of an animation.
        """
        while True:
            await self._delivered.wait()
            self._delivered.clear()
            await asyncio.sleep(_IDLE_SECONDS)
            if self._casting and not self._is_awaited:
                self._casting = None
                await self.send("Page.stopScreencast")

    async def _next_update(self, following: asyncio.Task[None]) -> bytes | Tabs:
        while True:
            self.changed.clear()
            if following.done():
                following.result()
                raise devtools.DevToolsError("it closed the connection")
            if self.tabs != self._told:
                self._told = self.tabs
                return self.tabs
            if self._has_crashed:
                raise devtools.DevToolsError("its page has crashed")
            if self._start_was_refused:  # As it is for a moment during each navigation.
                self._start_was_refused, self._casting = False, None
                await self.send("Page.stopScreencast")
                await asyncio.sleep(_PAUSE_SECONDS)
            if self._casting != self.session:
                self._casting, self._latest, self._start = self.session, None, 0
                if self.session:
                    self._start = self._browser.queue(
                        self.session, "Page.startScreencast", **_FORMAT
                    )
                    await self._browser.flush()
            if (frame := self._latest) is not None:
                self._latest, about = None, frame["metadata"]
                scale = about["pageScaleFactor"] or 1
                self.size = about["deviceWidth"] / scale, about["deviceHeight"] / scale
                if frame["data"] != self._last_data:
                    self._last_data = frame["data"]
                    return base64.b64decode(frame["data"])
            await self.changed.wait()

    async def send(self, method: str, **params: object) -> None:
        """To the tab that is shown, with no wait: a busy page answers late, or never."""
        if self.session is not None:
            self._browser.queue(self.session, method, **params)
            await self._browser.flush()

    async def call(self, session: str | None, method: str, **params: object) -> dict[str, Any]:
        """The reply, with `result` or `error`. Empty if it takes long, or a dialog opens."""
        number = self._browser.queue(session, method, **params)
        reply = self._replies[number] = asyncio.Future[dict[str, Any]]()
        try:
            await self._browser.flush()
            async with asyncio.timeout(_REPLY_SECONDS if session else _CONNECT_SECONDS):
                return await reply
        except TimeoutError:
            return {}
        finally:
            del self._replies[number]

    async def show_tab(self, tab_id: str) -> None:
        if all(tab.id != tab_id for tab in self.tabs.tabs):
            raise SimleaseError("BAD_REQUEST", "That tab is not open.")
        await self.call(None, "Target.activateTarget", targetId=tab_id)
        self._chosen = tab_id
        self._targets_changed.set()

    async def _read(self) -> None:
        while True:
            message = await self._browser.receive()
            method, params = message.get("method", ""), message.get("params", {})
            if reply := self._replies.get(message.get("id", 0)):
                _settle(reply, message)
            elif "error" in message and message.get("id") == self._start:
                self._start_was_refused = True
                self.changed.set()
            elif method.startswith("Target."):
                self._targets_changed.set()
            elif self.session and message.get("sessionId") == self.session:
                await self._on_page_event(method, params)

    async def _on_page_event(self, method: str, params: dict[str, Any]) -> None:
        if method == "Page.screencastFrame":
            if self._casting == self.session:
                self._latest = params
                await self.send("Page.screencastFrameAck", sessionId=params["sessionId"])
        elif method == "Page.javascriptDialogOpening":
            dialog = Dialog(_text(params["type"]), _text(params["message"]))
            self.tabs = Tabs(self.tabs.tabs, self.tabs.shown, dialog)
            # The input that opened it is not answered until it has closed.
            for reply in self._replies.values():
                _settle(reply, {})
        elif method == "Page.javascriptDialogClosed":
            self.tabs = Tabs(self.tabs.tabs, self.tabs.shown)
        elif method == "Inspector.targetCrashed":
            self._has_crashed = True
        else:
            return
        self.changed.set()

    async def _follow_tabs(self, address: str) -> None:
        await self.call(None, "Target.setDiscoverTargets", discover=True, filter=_PAGES_ONLY)
        while True:
            self._targets_changed.clear()
            await self._show_front_tab(await devtools.pages(address, timeout_s=_CONNECT_SECONDS))
            await asyncio.sleep(_PAUSE_SECONDS)
            # No event says that a tab was brought forward, or has changed its title.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._targets_changed.wait(), _LIST_SECONDS)

    async def _show_front_tab(self, pages: list[Any]) -> None:
        front = pages[0] if pages[0]["id"] == self._chosen else devtools.front_page(pages)
        dialog = self.tabs.dialog
        if front["id"] != self.tabs.shown:
            if former := self.session:
                self.session = None
                await self.call(None, "Target.detachFromTarget", sessionId=former)
            reply = await self.call(
                None, "Target.attachToTarget", targetId=front["id"], flatten=True
            )
            if "result" not in reply:  # It has just been closed.
                self.tabs = Tabs(self.tabs.tabs)
                return
            self.session, self._last_data, dialog = reply["result"]["sessionId"], None, None
            await self.send("Page.enable")  # For the events of dialogs.
        # The browser lists the latest used first, but a row of tabs should keep its order.
        places = {tab.id: place for place, tab in enumerate(self.tabs.tabs)}
        listed = [front, *(page for page in pages if page is not front)][:_TABS]
        listed.reverse()
        listed.sort(key=lambda page: places.get(page["id"], _TABS))
        tabs = tuple(
            Tab(x["id"], _text(html.unescape(x["title"])), _text(x["url"])) for x in listed
        )
        self.tabs = Tabs(tabs, front["id"], dialog)
        self.changed.set()


def _settle(reply: asyncio.Future[Any], result: object) -> None:
    if not reply.done():
        reply.set_result(result)


def _text(text: str) -> str:
    return page_text(text, _TEXT_CHARS)
