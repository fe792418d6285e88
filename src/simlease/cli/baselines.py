"""`baseline save`, `list`, `share` and `remove`, and `run --save-baseline`."""

import argparse
import re
import signal
import time
from collections.abc import Iterator

from simlease.cli import output
from simlease.cli.invocation import Invocation, usage
from simlease.cli.which_lease import add_lease_flag, which_lease
from simlease.client.calls import SLOW_WORK, Client, Json
from simlease.client.outer_run import outer_lease_ids
from simlease.client.request_fields import if_no_route
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError
from simlease.contract.limits import BASELINE_NAME_PATTERN

_CHUNK_BYTES = 256 << 10
_NAMED = "NAME, or TEAM/NAME for an operator"


def save(call: Invocation) -> None:
    call.add("name", metavar="NAME", help="saving under a name again makes its next version")
    add_lease_flag(call)
    call.add("--storage-state", metavar="FILE", help="save this file of Playwright's, not a lease")
    call.add("--note", metavar="TEXT", help="shown by `baseline list`")
    call.switch("--shared", "let other teams use it, and so have its credentials")
    args = call.parse(json=True)
    if args.lease is not None and args.storage_state is not None:
        raise usage("--lease and --storage-state name different states.", "Pass one of them.")
    _check_name(args.name)
    with if_no_route(_too_old()):
        reply = _save_lease(call, args) if args.storage_state is None else _save_file(call, args)
    ended = f" Lease {reply['leaseId']} has ended." if "leaseId" in reply else ""
    call.report(reply, _describe_saved(reply["baseline"]) + ended)


def listing(call: Invocation) -> None:
    call.parse(json=True)
    call.show(_list(call.client), _show_table)


def share(call: Invocation) -> None:
    call.add("name", metavar="NAME", help=_NAMED)
    call.switch("--off", "stop sharing it; leases that have it go on")
    args = call.parse(json=True)
    with if_no_route(_too_old()):
        path = route("/baselines/{}", args.name)
        reply = call.client.call("POST", path, {"shared": not args.off})
    users = "Only team {team}" if args.off else "Every team"
    call.report(reply, f"{users} can use the baseline {{name}}.".format_map(reply["baseline"]))


def remove(call: Invocation) -> None:
    call.add("name", metavar="NAME", help=_NAMED)
    call.switch("--yes", "do not ask first")
    call.add("--worker", metavar="ID", help="not needed: it is removed from every worker")
    args = call.parse(json=True)
    path = route("/baselines/{}", args.name)
    call.confirm(f"Delete the baseline {output.printable(args.name)}?")
    with if_no_route(_too_old()):
        reply = call.client.call_once("DELETE", path)
    call.report(reply, f"Removed the baseline {reply['name']}.")


def check_before_run(call: Invocation, name: str, body: Json) -> None:
    """Fails before the command has logged in for nothing."""
    _check_name(name)
    if body.get("count", 1) > 1 or "and" in body:
        raise usage("--save-baseline saves one device.", "Leave out --count and --and.")
    _list(call.client)


def save_after_run(client: Client, name: str, lease_id: str) -> None:
    def tick() -> None:
        # `run` blocks its signals, so look for a pending one.
        if signal.sigpending() & {signal.SIGINT, signal.SIGTERM}:
            hint = "`simlease baseline list` shows whether it was saved."
            raise SimleaseError("BASELINE_SAVE_FAILED", "A signal ended the wait.", hint=hint)

    body = {"name": name, "leaseId": lease_id}
    reply = client.call_once("POST", "/baselines", body, policy=SLOW_WORK._replace(tick=tick))
    output.notice(_describe_saved(reply["baseline"]))


def _save_lease(call: Invocation, args: argparse.Namespace) -> Json:
    lease_id = which_lease(call.client, args.lease)
    if lease_id in outer_lease_ids(call.client.endpoint):
        raise usage(
            "Saving ends the lease, and `simlease run` would then kill this command.",
            f"Use `simlease run --save-baseline {args.name}`, which saves once it has succeeded.",
        )
    body = {"name": args.name, "leaseId": lease_id, "note": args.note}
    body |= {"shared": True} if args.shared else {}
    return call.client.call_once("POST", "/baselines", body, policy=SLOW_WORK)


def _save_file(call: Invocation, args: argparse.Namespace) -> Json:
    path = route("/baselines/{}", args.name, note=args.note, shared="true" if args.shared else None)

    def chunks() -> Iterator[bytes]:
        try:
            with open(0 if args.storage_state == "-" else args.storage_state, "rb") as file:
                yield b""
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk
        except OSError as error:
            raise usage(f"Cannot read {args.storage_state!r}: {error.strerror}.") from None

    next(body := chunks())  # Opens the file, so that a wrong name fails before any call.
    return call.client.call_once("PUT", path, body, policy=SLOW_WORK)


def _list(client: Client) -> Json:
    with if_no_route(_too_old()):
        return client.call("GET", "/baselines")


def _check_name(name: str) -> None:
    if not re.fullmatch(BASELINE_NAME_PATTERN, name):
        raise usage(
            f"{name[:80]!r} cannot be the name of a baseline.",
            "Use up to 64 lower-case letters, digits, dots, - and _, and begin with a letter or "
            "a digit.",
        )


def _too_old() -> SimleaseError:
    message = "This daemon is too old to have baselines."
    hint = "Upgrade simlease where it runs, and then run `simlease daemon restart` there."
    return SimleaseError("CAPABILITY_MISSING", message, hint=hint)


def _describe_saved(baseline: Json) -> str:
    shared = ", which every team can use" if baseline["shared"] else ""
    return f"Saved version {baseline['version']} of the baseline {baseline['name']}{shared}."


def _show_table(reply: Json) -> None:
    from rich.filesize import decimal

    from simlease.cli.tables import NOTE, line, table

    if not reply["baselines"]:
        line("There are no baselines. `simlease run --save-baseline NAME` makes one.")
        return
    rows = [
        (
            each["name"],
            str(each["version"]),
            each["platform"] + (" slim" if each.get("mode") == "slim" else ""),
            each["team"] + (", shared" if each["shared"] else ""),
            decimal(each["sizeBytes"]),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(each["savedAt"] / 1000)),
            f"stale: {each['staleReason']}" if "staleReason" in each else each.get("note", ""),
        )
        for each in reply["baselines"]
    ]
    table(("BASELINE", "VERSION", "PLATFORM", "TEAM", "SIZE", "SAVED", NOTE), rows, essential=4)
