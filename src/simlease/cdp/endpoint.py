"""Answers what a client asks of a browser's debugging port. Only a WebSocket takes a lease."""

import contextlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from aiohttp import web

from simlease._version import __version__
from simlease.cdp.browser import FIRST_PAGE, Reply, fetch
from simlease.cdp.client_socket import is_upgrade
from simlease.cdp.relay import serve_socket
from simlease.cdp.session import Session, Sessions, Terms
from simlease.contract.errors import SimleaseError, bad_request

BROWSER_PATH = "/devtools/browser"

_SOCKET = re.compile(r"(?:/devtools/browser(?:/[\w-]+)?|/devtools/page/([\w-]{1,64}))?", re.ASCII)
_ACTION = re.compile(r"/json/(?:new|protocol|(?:activate|close)/[\w-]{1,64})", re.ASCII)
_LISTS = ("/json", "/json/list")
_URL_MARKS = "".join(map(chr, range(33, 127)))
# A browser sets these itself. Node's fetch sends Sec-Fetch-Mode, so that one proves nothing.
_FROM_A_PAGE = ("Origin", "Referer", "Sec-Fetch-Site")


def refuse_web_pages(request: web.Request) -> None:
    if header := next((name for name in _FROM_A_PAGE if name in request.headers), None):
        raise SimleaseError(
            "FORBIDDEN",
            "A web page cannot use this endpoint.",
            hint=f"If this is a program, have it send no {header} header.",
        )


async def answer(
    request: web.Request,
    sessions: Sessions,
    terms: Terms,
    *,
    path: str,
    query: str = "",
    socket_url: Callable[[str], str],
    headers: Mapping[str, str],
) -> web.StreamResponse:
    """`path` and `query` are the browser's part of the URL. `socket_url` makes a URL of a path."""
    path = path.rstrip("/")
    if socket := _SOCKET.fullmatch(path):
        if not is_upgrade(request):
            raise bad_request(
                "This is a CDP endpoint.",
                "Give its URL to Playwright, Puppeteer or another client.",
            )
        return await serve_socket(request, sessions, terms, socket[1], headers)
    session = sessions.live(terms.name)
    if path == "/json/version" or path in _LISTS:
        reply = await _discover(session, path)
    elif not _ACTION.fullmatch(path):
        raise SimleaseError(
            "UNKNOWN_REQUEST", "A CDP endpoint has no such path.", hint="Try /json/version."
        )
    elif session is None:
        raise bad_request(
            "There is no browser yet.", "Open the WebSocket that /json/version names first."
        )
    else:
        session.use()
        target = f"{path}?{quote(query, _URL_MARKS, errors='replace')}" if query else path
        reply = await fetch(session.lease, target, request.method)
    try:
        document = json.loads(reply.body)
    except ValueError:
        return web.Response(
            body=reply.body, status=reply.status, headers=headers, content_type="text/plain"
        )
    for each in document if isinstance(document, list) else [document]:
        _point_here(each, socket_url)
    return web.json_response(document, status=reply.status, headers=headers)


async def _discover(session: Session | None, path: str) -> Reply:
    """The browser's answer, or without one what a client needs in order to connect."""
    if session:
        with contextlib.suppress(SimleaseError):  # Its lease may be ending.
            return await fetch(session.lease, path)
    version = {
        "Browser": f"simlease/{__version__}",
        "Protocol-Version": "1.3",
        "webSocketDebuggerUrl": BROWSER_PATH,
    }
    page = {
        "id": FIRST_PAGE,
        "type": "page",
        "title": "",
        "url": "about:blank",
        "webSocketDebuggerUrl": f"/devtools/page/{FIRST_PAGE}",
    }
    return Reply(200, json.dumps([page] if path in _LISTS else version).encode())


def _point_here(target: Any, socket_url: Callable[[str], str]) -> None:
    if isinstance(target, dict) and isinstance(url := target.get("webSocketDebuggerUrl"), str):
        path = urlsplit(url).path
        # The browser's id is left out, so that the URL outlasts this lease.
        target["webSocketDebuggerUrl"] = socket_url(
            BROWSER_PATH if path.startswith(BROWSER_PATH) else path
        )
        target.pop("devtoolsFrontendUrl", None)  # That is a web page, which would be refused.
