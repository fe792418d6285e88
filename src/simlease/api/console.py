"""The web console's files. They hold no data, so they need no token; the page calls /v1."""

import functools
from collections.abc import Mapping
from pathlib import Path

from aiohttp import web

from simlease.api.replies import NO_SNIFF

_FOLDER = Path(__file__).with_name("console_files")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "media-src blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    **NO_SNIFF,
}


def mount_console(app: web.Application, headers: Mapping[str, str]) -> None:
    """A route for each file, so no request names a path on disk.

    They are read now, so that an upgrade cannot pair a new page with a running old daemon.
    """
    for file in _FOLDER.iterdir():
        if file.suffix in _TYPES:
            path = "/" if file.name == "index.html" else f"/console/{file.name}"
            serve = functools.partial(_serve, file.read_bytes(), _TYPES[file.suffix], headers)
            app.router.add_get(path, serve)


async def _serve(
    body: bytes, media_type: str, headers: Mapping[str, str], request: web.Request
) -> web.Response:
    return web.Response(
        body=body, content_type=media_type, charset="utf-8", headers={**headers, **_HEADERS}
    )
