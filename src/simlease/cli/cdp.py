"""`cdp`: a browser's debugging port on this machine, with a lease behind it while it is in use."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

from simlease.cli import acquire, output
from simlease.cli.command import Command, check_runnable
from simlease.cli.invocation import Invocation, duration, port_number, usage
from simlease.cli.request_flags import add_request_flags, request_body
from simlease.client.choose import unique_requester
from simlease.client.request_fields import group_size
from simlease.client.tunnel import listen_on_loopback

_PLACEHOLDER = "{cdp}"
_POLL_SECONDS = 0.25


def cdp(call: Invocation) -> int:
    call.add("--port", type=port_number, default=0, help="on 127.0.0.1 (default: a free one)")
    call.add(
        "--idle",
        type=duration,
        help="release a browser that is unused for this long if another request waits "
        "(default: 5m; 0 is never)",
    )
    add_request_flags(call)
    args = call.parse(tail=f"[-- COMMAND [ARGS...]], in which {_PLACEHOLDER} is the endpoint's URL")
    args.platform = args.platform or "web"
    body = request_body(args, unique_requester())
    if group_size(body) > 1:
        raise usage("An endpoint has one browser.", "Leave out --count and --and.")
    if "leaseId" in body:
        raise usage("An endpoint takes many leases, each with its own id.", "Use --run or --label.")
    if args.tail:
        check_runnable(args.tail[0])
    is_bound = args.bind_pid is not None
    owner_is_gone = acquire.watch_owner(args.bind_pid) if is_bound else lambda: False
    client = call.client
    with listen_on_loopback(args.port) as listener:
        port = listener.getsockname()[1]
        url = f"http://127.0.0.1:{port}"
        command = None
        if args.tail:
            argv = [word.replace(_PLACEHOLDER, url) for word in args.tail]
            # It forks, so no thread may run yet.
            command = Command(argv, {**os.environ, "SIMLEASE_CDP_URL": url})
            command.start()
        try:
            # Only now, so that the command does not wait for aiohttp to load.
            from simlease.cli.cdp_server import serving

            with serving(listener, client, body, args.idle):
                if command:
                    return _supervise(command, owner_is_gone if is_bound else None)
                with suppress(acquire.Interrupted):
                    acquire.interrupt_on_signals()
                    socket_url = f"ws://127.0.0.1:{port}/devtools/browser"
                    output.result({"url": url, "webSocketUrl": socket_url, "port": port})
                    while not owner_is_gone():
                        time.sleep(_POLL_SECONDS)
                return 0
        except BaseException:
            if command:
                command.stop_everything()
            raise


def _supervise(command: Command, owner_is_gone: Callable[[], bool] | None) -> int:
    while (code := command.wait(poll=owner_is_gone is not None)) is None:
        if owner_is_gone and owner_is_gone():
            command.stop_everything()
    command.stop_leftovers()
    return code
