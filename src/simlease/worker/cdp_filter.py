"""Checks what a holder sends through the tunnel to a browser, whatever client it uses."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncGenerator, Callable
from urllib.parse import unquote

from simlease.contract.cdp import (
    DOWNLOAD_COMMANDS,
    UPLOAD_COMMANDS,
    CdpConnection,
    Message,
    decode,
    encode,
    files_of,
    is_within,
)
from simlease.contract.driver import Handle, Offer
from simlease.contract.websocket import Unreadable
from simlease.system.tasks import Tasks

Chunks = AsyncGenerator[bytes, None]

_URL_PARAMETERS = {
    "Page.navigate": "url",
    "Target.createTarget": "url",
    "Network.loadNetworkResource": "url",
    "Network.continueInterceptedRequest": "url",
    "Fetch.continueRequest": "url",
    "PWA.install": "installUrlOrBundleUrl",
    "PWA.launch": "url",
}
# Each of these reads files, or opens a way to the browser that this filter would not see.
_ALWAYS_REFUSED = frozenset(
    {
        "Extensions.loadUnpacked",
        "PWA.launchFilesInApp",
        "Page.handleFileChooser",
        "Target.exposeDevToolsProtocol",
        "Target.openDevTools",
        "Target.setRemoteLocations",
        "Tethering.bind",
    }
)
_NESTING = "Target.sendMessageToTarget"
_NESTING_LEVELS = 8
# A list of what is allowed, because the browser's own pages, such as chrome:, can open files too.
_WEB_URL = re.compile(
    r"\Z|(?:blob:)?https?:|blob:null/|data:|javascript:|about:blank(?:[?#]|\Z)", re.IGNORECASE
)


class _Refused(Exception):
    """The text names what was asked for."""


def filter_for(device: Handle, offer: Offer | None) -> CdpConnection | None:
    if device.unconfined:
        return CdpFilter(device.files)
    if device.files and device.setup.by_token and offer and "confined" in offer.abilities:
        return DownloadRedirect(device.files)
    return None


class DownloadRedirect(CdpConnection):
    """For a confined browser: it saves only in the lease's folder, where the limits apply."""

    commands = DOWNLOAD_COMMANDS

    def __init__(self, folder: str) -> None:
        super().__init__(strict=False)
        self._folder = folder

    def on_command(self, command: Message) -> None:
        _redirect_downloads(command["params"], self._folder)
        self.send_to_browser(command)


class CdpFilter(CdpConnection):
    """For a browser that no sandbox keeps from the worker's files."""

    commands = frozenset(
        {*DOWNLOAD_COMMANDS, *UPLOAD_COMMANDS, *_URL_PARAMETERS, *_ALWAYS_REFUSED, _NESTING}
    )

    def __init__(self, folder: str | None) -> None:
        """`folder` is the lease's, the only one that the holder may name."""
        super().__init__(strict=True)
        self._folder = folder

    def on_request(self, target: str) -> None:
        path, _, query = target.partition("?")
        if "new" in unquote(path).lower():
            _check_url(unquote(query.partition("&")[0]))

    def on_command(self, command: Message) -> None:
        try:
            self._check(command, _NESTING_LEVELS)
        except _Refused as refused:
            self.send_error(command, _refusal(refused))
        else:
            self.send_to_browser(command)

    def _check(self, command: Message, levels_left: int) -> None:
        method, params = command["method"], command["params"]
        if method in _ALWAYS_REFUSED:
            raise _Refused(method)
        if method in _URL_PARAMETERS:
            _check_url(params.get(_URL_PARAMETERS[method], ""))
        elif method == "Input.dispatchDragEvent":
            _check_drag(command)
        elif method in UPLOAD_COMMANDS:
            if not all(_is_in(self._folder, path) for path in files_of(command)):
                raise _Refused("files outside the lease's folder")
        elif method in DOWNLOAD_COMMANDS:
            _redirect_downloads(params, self._folder)
        elif method == _NESTING:
            text = params.get("message")
            if not (levels_left and isinstance(text, str) and (inner := decode(text))):
                raise _Refused("a nested message that it cannot read")
            self._check(inner, levels_left - 1)
            params["message"] = encode(inner)


async def filtered(
    connect: Callable[[Chunks], Chunks], incoming: Chunks, cdp: CdpConnection
) -> Chunks:
    """`connect(incoming)`, with `cdp` between the holder and the browser."""
    # Whether more may follow. It has one slot, so a holder that does not read stops both sides.
    ready, tasks = asyncio.Queue[bool](1), Tasks()

    async def hang_up(error: Exception) -> None:
        cdp.send_last_words(_refusal(error))
        await ready.put(False)

    async def commands() -> Chunks:
        async with contextlib.aclosing(incoming):
            async for chunk in incoming:
                try:
                    cdp.from_script(chunk)
                except (Unreadable, _Refused) as error:
                    await hang_up(error)
                    return
                if data := _take(cdp.to_browser):
                    yield data
                if cdp.has_output_for_script:
                    await ready.put(True)

    async def read_answers() -> None:
        try:
            async for chunk in answers:
                cdp.from_browser(chunk)
                await ready.put(True)
        except (Unreadable, OSError) as error:
            await hang_up(error)
        else:
            await ready.put(False)

    async with contextlib.aclosing(connect(commands())) as answers:
        yield await anext(answers)
        try:
            tasks.start(read_answers())
            has_more = True
            while has_more:
                has_more = await ready.get()
                if data := _take(cdp.to_script):
                    yield data
        finally:
            await tasks.close()


def _take(buffer: bytearray) -> bytes:
    data = bytes(buffer)
    buffer.clear()
    return data


def _is_in(folder: str | None, path: object) -> bool:
    if folder is None or not is_within(path, folder):
        return False
    try:
        return is_within(os.path.realpath(str(path)), os.path.realpath(folder))
    except ValueError:  # It cannot be encoded.
        return False


def _redirect_downloads(params: Message, folder: str | None) -> None:
    """Refusing would shut out 0.1.0 clients: Playwright names its own folder as it connects."""
    if "downloadPath" in params and not _is_in(folder, params["downloadPath"]):
        if folder is None:
            raise _Refused("a download folder")
        params["downloadPath"] = folder


def _check_url(url: object) -> None:
    if not (isinstance(url, str) and _WEB_URL.match(url)):
        raise _Refused(f"the URL {str(url)[:40]!a}")


def _check_drag(command: Message) -> None:
    # A page that ignores a drop opens the file, and a file: page can go on to any other file.
    if files_of(command):
        raise _Refused("dragging files")
    match command["params"]:
        case {"data": {"items": list(items)}}:
            for item in items:
                if isinstance(item, dict) and item.get("mimeType") == "text/uri-list":
                    _check_url(item.get("data"))


def _refusal(what: Exception) -> str:
    return f"The worker refuses {what}, because its browsers are not confined."
