"""The read-only commands: `status`, `list`, `catalog`, `events` and `whoami`."""

import os

from simlease._version import __version__
from simlease.cli import output, status_view, views
from simlease.cli.invocation import Invocation, duration, usage
from simlease.client.calls import Json
from simlease.client.history import follow_events, read_events
from simlease.client.inherited import inherited_by
from simlease.client.urls import route

CLEANUP_RULES = ("idle-shutdown", "idle-destroy")

_HOUR_MS = 3_600_000


def status(call: Invocation) -> None:
    call.parse(json=True)
    state = call.client.call("GET", "/status")
    state["cliVersion"] = __version__
    if inherited := inherited_by(call.client.endpoint):
        state["inherited"] = inherited
    call.show(state, status_view.status, even_if_piped=True)


def catalog(call: Invocation) -> None:
    call.add("--platform", help="show only this platform")
    args = call.parse(json=True)
    reply = call.client.call("GET", route("/catalog", platform=args.platform))
    call.show(reply, views.catalog, even_if_piped=True)


def whoami(call: Invocation) -> None:
    call.parse(json=True)
    call.show(call.client.call("GET", "/identity"), views.identity, even_if_piped=True)


def listing(call: Invocation) -> None:
    call.switch("--devices", "list the devices (the default)")
    call.switch("--leases", "list the live leases")
    call.switch("--requests", "list the waiting requests")
    call.switch("--rules", "list the rules that `cleanup` applies")
    args = call.parse(json=True)
    chosen = [
        f"--{name}" for name in ("devices", "leases", "requests", "rules") if vars(args)[name]
    ]
    if len(chosen) > 1:
        raise usage(f"{' and '.join(chosen)} cannot go together.", "Pass one of them.")
    if args.rules:
        call.show([{"name": name} for name in CLEANUP_RULES], views.rules)
    elif args.requests:
        call.show(_rows(call, "/lease-requests", "requests"), views.requests, even_if_piped=True)
    elif args.leases:
        call.show(_rows(call, "/leases", "leases"), views.leases)
    else:
        devices = _rows(call, "/devices", "devices")
        call.show(devices, lambda rows: views.devices(rows, call.client.call("GET", "/status")))


def _rows(call: Invocation, path: str, name: str) -> list[Json]:
    rows: list[Json] = call.client.call("GET", path)[name]
    return rows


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
