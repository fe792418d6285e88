"""The commands that only look: `status`, `list`, `catalog`, `events` and `whoami`."""

from __future__ import annotations

import os
from collections.abc import Callable

from simlease.cli import output, views
from simlease.cli.invocation import Invocation, duration, usage
from simlease.client.calls import Json, route
from simlease.client.history import follow_events, read_events
from simlease.client.inherited import inherited_by

_HOUR_MS = 3_600_000


def status(call: Invocation) -> None:
    call.offer_json()
    call.parse()
    state = call.client.call("GET", "/status")
    if inherited := inherited_by(call.client.endpoint):
        state["inherited"] = inherited
    if call.wants_json:
        output.result(state)
    else:
        views.status(state)


def catalog(call: Invocation) -> None:
    call.add("--platform", help="show only this platform")
    call.offer_json()
    args = call.parse()
    _show(call, route("/catalog", platform=args.platform), views.catalog)


def whoami(call: Invocation) -> None:
    call.offer_json()
    call.parse()
    _show(call, "/identity", views.identity)


def listing(call: Invocation) -> None:
    call.switch("--devices", "the devices (the default)")
    call.switch("--leases", "the live leases")
    call.switch("--requests", "the waiting requests")
    call.offer_json()
    call.refuse("--rules")
    args = call.parse()
    if args.devices + args.leases + args.requests > 1:
        raise usage("--devices, --leases and --requests cannot go together.", "Pass one of them.")
    if args.requests:
        rows, view = call.client.call("GET", "/lease-requests")["requests"], views.requests
    elif args.leases:
        rows, view = call.client.call("GET", "/leases")["leases"], views.leases
    else:
        rows, view = call.client.call("GET", "/devices")["devices"], views.devices
    if call.shows_table or (args.requests and not call.wants_json):
        view(rows)
    else:
        output.result(rows)


def events(call: Invocation) -> None:
    call.add("--since", type=duration, help="how far back to start (default: 1h; 0 with --follow)")
    call.switch("--follow", "keep printing new events")
    args = call.parse()
    if not args.follow:
        for event in read_events(call.client, _HOUR_MS if args.since is None else args.since):
            output.result(event)
        return
    subscription = f"sub_{os.urandom(6).hex()}"
    for is_live, event in follow_events(call.client, args.since or 0):
        output.result({"subscriptionId": subscription, "event": event} if is_live else event)


def _show(call: Invocation, path: str, view: Callable[[Json], None]) -> None:
    reply = call.client.call("GET", path)
    if call.wants_json:
        output.result(reply)
    else:
        view(reply)
