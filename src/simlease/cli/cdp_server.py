"""The server behind `simlease cdp`, which runs in a thread of its own."""

import asyncio
import contextlib
import re
import socket
import threading
from collections.abc import Iterator

from aiohttp import web

from simlease.cdp.endpoint import answer, refuse_web_pages
from simlease.cdp.session import DEFAULT_IDLE_MS, DEFAULT_TTL_MS, Sessions, Terms
from simlease.cli import output
from simlease.cli.cdp_lease import ClientLease
from simlease.client.calls import Client, Json
from simlease.contract.errors import SimleaseError

_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d{1,5})?", re.IGNORECASE)
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_RELEASE_SECONDS = 35
_CLOSING_SECONDS = 2


@contextlib.contextmanager
def serving(
    listener: socket.socket, client: Client, body: Json, idle_ms: int | None
) -> Iterator[None]:
    """At the end of the block, connections are closed and the lease is released."""
    terms = Terms(
        lambda: ClientLease(client, body),
        "all",
        body.get("ttlMs", DEFAULT_TTL_MS),
        DEFAULT_IDLE_MS if idle_ms is None else idle_ms,
    )
    loop, stop = asyncio.new_event_loop(), asyncio.Event()
    work = _serve(listener, terms, stop)
    thread = threading.Thread(target=loop.run_until_complete, args=(work,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


async def _serve(listener: socket.socket, terms: Terms, stop: asyncio.Event) -> None:
    sessions = Sessions(output.error)

    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            refuse_web_pages(request)
            # A page whose own name has been made to resolve to 127.0.0.1 sends that name.
            if not _LOOPBACK.fullmatch(host := request.headers.get("Host", "")):
                raise SimleaseError("FORBIDDEN", "The Host header must be 127.0.0.1 or localhost.")
            return await answer(
                request,
                sessions,
                terms,
                path=request.path,
                query=request.rel_url.raw_query_string,
                socket_url=lambda path: f"ws://{host}{path}",
                headers=_HEADERS,
            )
        except SimleaseError as error:
            return web.json_response(
                {"error": error.to_wire()}, status=error.status, headers=_HEADERS
            )

    app = web.Application()
    app.add_routes(web.route(method, "/{path:.*}", handle) for method in ("GET", "PUT"))
    runner = web.AppRunner(
        app, handler_cancellation=True, shutdown_timeout=_CLOSING_SECONDS, access_log=None
    )
    await runner.setup()
    await web.SockSite(runner, listener).start()
    await stop.wait()
    await sessions.stop(
        SimleaseError("STREAM_CLOSED", "`simlease cdp` was stopped."), _RELEASE_SECONDS
    )
    await runner.cleanup()
