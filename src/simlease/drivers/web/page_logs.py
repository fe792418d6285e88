"""Reads the console messages and the failed requests of all of a browser's pages and workers.

It has a CDP connection of its own, and only listens, so the holder's session is left as it is.
Each new target is paused until it is listened to, so that its first load is not missed.
"""

import math
import re
from collections import Counter
from collections.abc import AsyncGenerator, Iterator
from typing import Any, Literal

import msgspec

from simlease.contract.errors import SimleaseError
from simlease.contract.recordings import OWN_SOURCE, ConsoleMessage, FailedRequest, LogEntry
from simlease.drivers.web import devtools
from simlease.drivers.web.connection import AutoAttachingConnection, Json, decode, page_text
from simlease.system.clocks import wall_ms

_CONNECT_SECONDS = 10
_MESSAGES_PER_SECOND = 1_000
_TEXT_CHARS = 8_000
_URL_CHARS = 2_000
_OPEN_REQUESTS = 10_000
_RELEASE_EVERY = 100
_FLOOD = f"Over {_MESSAGES_PER_SECOND} such messages came in one second. The rest are left out."
_PARSED_CHARS = 4 << 20
_TOO_LONG = f"A message of more than {_PARSED_CHARS >> 20} MiB is left out."
_LOGGED = re.compile(
    r'{"method":"(Runtime.consoleAPICalled","params":{"type":"\w+|Runtime.exceptionThrown|Log\.)'
)
_UNUSED = re.compile(
    r'{"method":"Network\.(webSocketFrame(Sent|Received)|eventSource|dataReceived|\w+ExtraInfo)'
)
# No response and no request body is kept for this connection. A limit of 0 would mean none.
_NO_BODIES = {"maxTotalBufferSize": 1, "maxResourceBufferSize": 1, "maxPostDataSize": 1}
_FORMAT = re.compile("%[sdifoOc]")
_LEVELS: dict[str, Literal["debug", "warning", "error"]] = {
    "debug": "debug",
    "verbose": "debug",
    "warning": "warning",
    "error": "error",
    "assert": "error",
}


async def follow(
    address: str | None, started_at: int, since: int
) -> AsyncGenerator[LogEntry | None, None]:
    """As `LoggingDriver.logs`."""
    try:
        if address is None:
            raise devtools.DevToolsError("it is not running")
        async with devtools.connect(address, timeout_s=_CONNECT_SECONDS) as socket:
            browser = AutoAttachingConnection(socket)
            logs = PageLogs(browser, started_at, since)
            while True:
                for entry in logs.read(await browser.receive_text(), wall_ms()):
                    yield entry
    except devtools.DevToolsError as error:
        raise SimleaseError("TOOL_FAILED", f"The browser gave no logs: {error}.") from error


class PageLogs:
    """Turns a browser's messages into entries, and queues the commands that they call for."""

    def __init__(self, browser: AutoAttachingConnection, started_at: int, since: int) -> None:
        self._browser = browser
        self._started_at = started_at
        self._since = since
        self._requests: dict[str, tuple[str, str]] = {}
        self._second = self._messages = 0
        self._in_second = Counter[str]()

    def read(self, text: str, now: int) -> Iterator[LogEntry | None]:
        if now // 1000 != self._second:
            self._second, self._in_second = now // 1000, Counter()
        # A flood is dropped before it is parsed. Each kind is counted apart, so that a flood of
        # `console.log` hides no error.
        if kind := _LOGGED.match(text):
            self._in_second[kind[0]] += 1
            if (excess := self._in_second[kind[0]] - _MESSAGES_PER_SECOND) > 0:
                if excess == 1:
                    yield ConsoleMessage(self._at(now), "warning", _FLOOD, OWN_SOURCE)
                return
            if len(text) > _PARSED_CHARS:  # Parsing it would hold up every lease's renewals.
                yield ConsoleMessage(self._at(now), "warning", _TOO_LONG, OWN_SOURCE)
                return
        elif _UNUSED.match(text):
            return
        message = decode(text)
        if entry := self._handle(message, self._at(now)):
            yield entry
        if self._browser.completes_setup(message):
            yield None

    def _handle(self, message: Json, at: int) -> LogEntry | None:
        params = message.get("params", {})
        match message.get("method"):
            case "Target.attachedToTarget":
                self._listen_to(params["sessionId"], params["targetInfo"]["type"])
            case "Runtime.consoleAPICalled":
                self._messages += 1
                if self._messages % _RELEASE_EVERY == 0:
                    # Or the page would keep every logged object alive for this connection.
                    group = {"objectGroup": "console"}
                    self._browser.queue(message["sessionId"], "Runtime.releaseObjectGroup", **group)
                level = _LEVELS.get(params["type"], "info")
                callers = params.get("stackTrace", {}).get("callFrames") or [{}]
                return self._message(params, level, _format(params["args"]), callers[0])
            case "Runtime.exceptionThrown":
                details = params["exceptionDetails"]
                thrown = _show(details["exception"]) if "exception" in details else ""
                text = details["text"]
                if thrown.partition("\n")[0] in text:  # A replayed one has it in both places.
                    text = text.removesuffix(thrown.partition("\n")[0]).strip()
                return self._message(params, "exception", f"{text} {thrown}".strip(), details)
            case "Log.entryAdded" if params["entry"]["source"] not in ("network", "worker"):
                entry = params["entry"]  # The browser's own, as about CORS. The others come twice.
                level = _LEVELS.get(entry["level"], "info")
                return self._message(entry, level, entry["text"], entry)
            case "Network.requestWillBeSent":
                self._opened(params, params["request"]["method"], params["request"]["url"])
            case "Network.responseReceived" if params["response"]["status"] >= 400:
                return self._failed(params, at, status=int(params["response"]["status"]))
            case "Network.loadingFailed" if not params.get("canceled"):
                why = params["errorText"] or f"blocked ({params.get('blockedReason')})"
                return self._failed(params, at, error=why)
            case "Network.webSocketCreated":
                self._opened(params, "GET", params["url"])
            case "Network.webSocketFrameError":
                return self._failed(params, at, error=page_text(params["errorMessage"], _URL_CHARS))
            case "Network.loadingFinished" | "Network.loadingFailed" | "Network.webSocketClosed":
                self._requests.pop(params["requestId"], None)
            case "Inspector.targetCrashed":
                return ConsoleMessage(at, "error", "A page crashed.", OWN_SOURCE)
        return None

    def _listen_to(self, session: str, kind: str) -> None:
        if kind in ("page", "iframe") or kind.endswith("worker"):
            self._browser.queue(session, "Network.enable", **_NO_BODIES)
            self._browser.queue(session, "Runtime.enable")
            self._browser.queue(session, "Log.enable")
        self._browser.resume(session)

    def _message(self, timed: Json, level: Any, text: str, place: Json) -> ConsoleMessage | None:
        """A page repeats its earlier messages to each new connection."""
        at = math.floor(timed["timestamp"]) - self._started_at
        if at <= self._since:
            return None
        line = f":{place['lineNumber'] + 1}" if "lineNumber" in place else ""
        source = _url(place["url"]) + line if place.get("url") else None
        shown = page_text(text, _TEXT_CHARS + 1)
        cut = "…" if len(shown) > _TEXT_CHARS else ""
        return ConsoleMessage(max(at, 0), level, shown[:_TEXT_CHARS] + cut, source)

    def _opened(self, params: Json, method: str, url: str) -> None:
        self._requests[params["requestId"]] = page_text(method, 32), _url(url)
        if len(self._requests) > _OPEN_REQUESTS:
            del self._requests[next(iter(self._requests))]

    def _failed(self, params: Json, at: int, **how: Any) -> FailedRequest | None:
        request = self._requests.pop(params["requestId"], None)
        return FailedRequest(at, *request, **how) if request else None

    def _at(self, now: int) -> int:
        return max(now - self._started_at, 0)


def _url(url: str) -> str:
    if url.startswith("data:"):
        return page_text(url[:64].partition(",")[0], 64)
    return page_text(url, _URL_CHARS)


def _format(arguments: list[Json]) -> str:
    """As a browser's console does, with `%s` and the like replaced."""
    first, *rest = [_show(each)[: 2 * _TEXT_CHARS] for each in arguments] or [""]

    def fill(found: re.Match[str]) -> str:
        value = rest.pop(0) if rest else found[0]
        return "" if found[0] == "%c" else value

    return " ".join([_FORMAT.sub(fill, first) if rest else first, *rest])


def _show(value: Json) -> str:
    """From what came with the message. Asking the page for more could run its code."""
    if "value" in value:
        shown = value["value"]
        return shown if isinstance(shown, str) else msgspec.json.encode(shown).decode()
    preview, kind = value.get("preview"), value.get("subtype")
    if preview is None or kind not in (None, "array"):
        return str(value.get("description", value["type"]))
    items = [
        ("" if kind == "array" else f"{each['name']}: ") + each.get("value", each["type"])
        for each in preview["properties"]
    ]
    listed = ", ".join(items + ["…"] * preview["overflow"])
    return f"[{listed}]" if kind == "array" else f"{{{listed}}}"
