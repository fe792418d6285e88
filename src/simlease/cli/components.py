"""`component install`, `list` and `remove`."""

import contextlib
import os
from collections.abc import Iterator

from simlease.cli import output
from simlease.cli.invocation import Invocation, usage
from simlease.client.calls import SLOW_WORK, Json
from simlease.client.request_fields import too_old_for
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError

_OUTCOMES = {"installed": "Installed {}", "already-installed": "{} was installed already"}


def install(call: Invocation) -> None:
    _add_component(call)
    call.add(
        "--worker",
        action="append",
        metavar="ID",
        help="through a gateway: the id or label of a worker to install it on; repeatable",
    )
    call.switch("--all-workers", "through a gateway: on every worker that lends the platform")
    args = call.parse(json=True)
    if args.worker and args.all_workers:
        raise usage("--worker and --all-workers cannot go together.", "Pass one of them.")
    body = {"platform": args.platform, "version": args.version}
    if workers := "all" if args.all_workers else args.worker:
        body["workers"] = workers
    result = _follow(call, body)
    each = result.get("results", [result])
    if done := [_describe(one) for one in each if "error" not in one]:
        call.show(result, lambda _: output.text("\n".join(done)), even_if_piped=True)
    elif call.wants_json:
        output.result(result)
    if errors := [SimleaseError.from_wire(one["error"]) for one in each if "error" in one]:
        for error in errors[:-1]:
            output.error(error, as_json=call.wants_json)
        raise errors[-1]


def listing(call: Invocation) -> None:
    call.add("--platform", help="only this platform")
    args = call.parse(json=True)
    with _explaining_no_route():
        path = route("/components", platform=args.platform)
        reply = call.client.call("GET", path, policy=SLOW_WORK)
    call.show(reply, _show_table)


def remove(call: Invocation) -> None:
    _add_component(call)
    call.switch("--dry-run", "only say whether it could be removed")
    call.switch("--yes", "do not ask first")
    call.add("--worker", metavar="ID", help="through a gateway: the worker's id or label")
    args = call.parse(json=True)
    query = {"dryRun": "true" if args.dry_run else None, "worker": args.worker}
    path = route("/components/{}/{}", args.platform, args.version, **query)
    if not args.dry_run:
        call.confirm(output.printable(f"Remove {args.platform} {args.version}?"))
    with _explaining_no_route():
        reply = call.client.call_once("DELETE", path, policy=SLOW_WORK)
    verb = "Would remove" if args.dry_run else "Removed"
    call.report(reply, f"{verb} {reply['platform']} {reply['version']}.")


def _add_component(call: Invocation) -> None:
    call.add("platform", metavar="PLATFORM", help="ios or android")
    call.add("version", metavar="VERSION", help="an iOS version such as 18.1, or an API level")


def _follow(call: Invocation, body: Json) -> Json:
    """Shows the progress, and returns the result."""
    is_live = output.is_terminal(output.STDERR) and os.environ.get("TERM") != "dumb"
    component = f"{body['platform']} {body['version']}"
    latest: dict[str | None, str] = {}
    call.client.ensure_connected()
    frames = call.client.frames("POST", "/components/install", body)
    with _explaining_no_route(), contextlib.closing(frames):
        for name, data in frames:
            if name == "result":
                return data
            if name != "progress":
                continue
            worker = data.get("workerId")
            latest[worker] = _stage(data)
            if is_live:
                output.draw_live_line(f"Downloading {component}: {', '.join(latest.values())}")
            else:
                sentence = f"Downloading {component}{_on(data)}: {latest[worker]}"
                output.aside({"push": "progress", "component": component, **data}, sentence)
    raise call.client.endpoint.unreachable("it closed the connection")


def _stage(progress: Json) -> str:
    if progress["stage"] == "waiting":
        return "waiting for another download"
    return f"{progress['fraction']:.0%}" if "fraction" in progress else "starting"


def _on(row: Json) -> str:
    return f" on {row['workerId']}" if "workerId" in row else ""


def _describe(result: Json) -> str:
    sentence = _OUTCOMES[result["outcome"]].format(result["component"])
    return output.printable(f"{sentence}{_on(result)}.")


def _show_table(reply: Json) -> None:
    from simlease.cli.tables import line, table

    rows = [
        (
            *(each["platform"], each["version"], each["variant"]),
            f"{each['sizeBytes'] / 2**30:.1f} GiB" if "sizeBytes" in each else "",
            "simlease" if each["installedBySimlease"] else "other",
            *(str(each["devices"]), str(each["foreignDevices"]), each.get("workerId", "")),
        )
        for each in reply["components"]
    ]
    headings = ("PLATFORM", "VERSION", "VARIANT", "SIZE", "INSTALLED BY", "DEVICES")
    if rows:
        table((*headings, "OTHER DEVICES", "WORKER"), rows)
    else:
        line("No iOS runtime or Android system image was found.")
    for error in reply.get("errors", ()):
        output.notice(error["message"])


@contextlib.contextmanager
def _explaining_no_route() -> Iterator[None]:
    try:
        yield
    except SimleaseError as error:
        if error.code == "UNKNOWN_REQUEST" and "worker" not in error.message:
            raise too_old_for("components") from None
        raise
