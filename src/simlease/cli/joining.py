"""`join` and `leave`: whether this machine's worker belongs to a fleet."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from simlease.cli import acquire, output
from simlease.cli.invocation import Invocation, usage
from simlease.cli.reloading import CannotReload, reload_daemon
from simlease.client.calls import Client
from simlease.client.inherited import FILE_NAME, describe_variables, inherited_by
from simlease.client.local import LocalEndpoint
from simlease.config.edit import UNSET, set_keys
from simlease.config.load import load_settings
from simlease.config.service_variables import select_variables
from simlease.config.urls import split_list
from simlease.contract.errors import SimleaseError
from simlease.system.clocks import ListeningClock

_UNSET_GATEWAY = [(f"gateway.{key}", UNSET) for key in ("url", "token", "pin", "plainHttp")]
_DIAL_MS = 18_000
"""The longest that a worker spends on one URL, directly and through a proxy."""
_RETRY_MS = 1_500
"""How much longer to wait once every URL has failed."""
_POLL_SECONDS = 0.05


def join(call: Invocation) -> int:
    call.add("gateway_url", metavar="URL", help="the gateway's URL; separate several by commas")
    call.add("--label", metavar="TEXT", help="this worker's name (default: the host name)")
    args = call.parse(json=True)
    daemon = _worker(call)
    if not (token := (args.token or os.environ.get("SIMLEASE_TOKEN", "")).strip()):
        raise usage(
            "Joining needs --token.",
            "`simlease --gateway token create --role worker` shows the whole command.",
        )
    pin = os.environ.get("SIMLEASE_PIN", "") if args.pin is None else args.pin
    changes = [*_UNSET_GATEWAY, ("gateway.token", token)]
    changes += [("gateway.pin", _as_setting(pin))] if pin or args.pin is not None else []
    changes += [("gateway.plainHttp", "true")] if args.plain_http else []
    changes += [] if args.label is None else [("gateway.label", args.label)]
    changes += [("gateway.url", _as_setting(args.gateway_url))]
    was_running, applied = daemon.find().state != "gone", False
    acquire.interrupt_on_signals()
    try:
        with set_keys(call.home(), changes):
            load_settings(call.home())  # Bad settings must fail before the daemon is touched.
            applied = True
            if _lacks_our_network_variables(daemon):
                output.notice("Restarting the daemon, to give it your proxy and trust variables.")
                daemon.stop()
            _apply(daemon)
            _await_link(Client(daemon), len(split_list(args.gateway_url)))
    except BaseException as failure:
        if applied:
            with suppress(SimleaseError):
                _apply(daemon) if was_running else daemon.stop()
        if isinstance(failure, acquire.Interrupted):
            return failure.exit_code
        raise
    sentence = f"Joined {args.gateway_url}. This machine's own agents are served as before."
    call.report({"status": "joined", "url": args.gateway_url}, sentence)
    return 0


def leave(call: Invocation) -> None:
    call.parse(json=True)
    daemon = _worker(call)
    if not load_settings(call.home())[0].gateway.url:
        call.report({"status": "not-joined"}, "This machine has joined no gateway.")
        return
    with set_keys(call.home(), _UNSET_GATEWAY):
        pass
    if daemon.find().state != "gone":
        _apply(daemon)
    sentence = "Left the fleet. Leases that were taken through it end when their TTLs have run."
    call.report({"status": "left"}, sentence)


def _worker(call: Invocation) -> LocalEndpoint:
    if call.is_gateway:
        raise usage(f"`simlease {call.name}` is for a worker.", "Leave --gateway out.")
    return call.daemon()


def _as_setting(text: str) -> str:
    items = split_list(text)
    return json.dumps(items) if len(items) > 1 or items == [UNSET] else items[0]


def _apply(daemon: LocalEndpoint) -> None:
    """Have a daemon run with the settings as they are now."""
    try:
        if reload_daemon(daemon) is not None:
            return
    except CannotReload:
        daemon.stop()
    Client(daemon).ensure_connected()


def _lacks_our_network_variables(daemon: LocalEndpoint) -> bool:
    """Only for a daemon that a command started. Any other was given its variables on purpose."""
    if not (inherited_by(daemon) or {}).get("onDemand"):
        return False
    try:
        theirs = json.loads(Path(daemon.home.directory, FILE_NAME).read_bytes())["variables"]
    except (OSError, ValueError):
        return False
    ours = describe_variables({})
    names = select_variables({**theirs, **ours}, store=None)
    return any(ours.get(name) != theirs.get(name) for name in names)


def _await_link(client: Client, urls: int) -> None:
    if why := why_no_link(client, urls):
        raise SimleaseError(
            "REMOTE_UNREACHABLE",
            f"Could not join {why}.",
            hint="Nothing was changed. On the gateway, `simlease --gateway token create --role "
            "worker` shows the command to paste.",
        )


def why_no_link(client: Client, urls: int) -> str | None:
    """Waits until the worker has a link, or has tried each of its gateway's URLs."""
    clock, deadline = ListeningClock(), _DIAL_MS * urls + _RETRY_MS
    reasons: dict[str, str] = {}
    while clock.now() < deadline:
        uplink = client.call("GET", "/status").get("uplink", {})
        if uplink.get("connected"):
            return None
        if reason := uplink.get("reason"):
            reasons[reason.partition(": ")[0]] = reason
        if len(reasons) >= urls:
            deadline = min(deadline, clock.now() + _RETRY_MS)
        time.sleep(_POLL_SECONDS)
    return "; ".join(reasons.values()) or "the gateway: it did not answer"
