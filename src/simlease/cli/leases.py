"""`lease`, `lease renew`, `release` and `cancel`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable

from simlease.cli import acquire, output
from simlease.cli.invocation import Invocation, duration, usage
from simlease.cli.progress import announce
from simlease.cli.request_flags import add_request_flags, request_body
from simlease.client.calls import SLOW_WORK, Json
from simlease.client.choose import default_requester
from simlease.client.held_lease import HeldLease
from simlease.client.outer_run import numbered_variables
from simlease.client.request import release as release_lease
from simlease.client.request_fields import check_run_id, if_no_route, too_old_for
from simlease.client.session import LeaseSession
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError


def lease(call: Invocation) -> int:
    add_request_flags(call)
    call.switch("--detach", "print the grant and exit; renewing and releasing are up to you")
    call.switch("--export-env", "print shell `export` lines instead of JSON")
    args = call.parse()
    if args.detach and args.bind_pid is not None:
        raise usage("--bind-pid needs a holder, and --detach leaves none.", "Pass one of them.")
    body = request_body(args, default_requester())
    owner_is_gone = acquire.watch_owner(args.bind_pid)
    session = LeaseSession(call.client, body, output.notice, is_detached=args.detach)
    try:
        acquire.wait_for_grant(session, owner_is_gone)
        if not acquire.connect_devices(session, session.expose):
            return acquire.release_the_rest(session)
        if args.export_env:
            output.text(_exports(session.variables()))
        else:
            role = "admin" if call.client.role == "operator" else "agent"
            grants = [_describe_grant(member) for member in session.members]
            members = {"members": grants} if session.is_group else {}
            output.result({**grants[0], "role": role, **members})
        if args.detach:
            if args.expose and not call.client.endpoint.is_local:
                for member in session.members:
                    _say_how_to_serve(args, member.lease_id)
            return 0
        if _hold(session, owner_is_gone):
            return acquire.release_the_rest(session)
    except acquire.Interrupted as interruption:
        acquire.close(session)
        # For a holder this is the usual way to finish. --detach was cut short.
        return interruption.exit_code if args.detach else 0
    except BaseException:
        acquire.close(session)
        raise
    acquire.close(session)
    return 0


def renew(call: Invocation) -> None:
    call.add("id", metavar="LEASE")
    call.add("--ttl", type=duration, help="a new TTL, which later renewals keep")
    args = call.parse()
    body = {} if args.ttl is None else {"ttlMs": args.ttl}
    renewed = call.client.call("POST", route("/leases/{}/renew", args.id), body)
    for notice in renewed["notices"]:
        announce(notice)
    output.result(renewed["lease"])


def release(call: Invocation) -> None:
    call.add("id", metavar="LEASE", nargs="?")
    call.switch("--all", "end every lease, whoever holds it")
    call.switch("--yes", "do not ask before --all")
    call.add("--run", metavar="ID", help="end that run's leases, and cancel its requests")
    args = call.parse()
    if [args.id is not None, args.all, args.run is not None].count(True) != 1:
        raise usage(
            "Name one lease, or pass --all or --run.", "`simlease list --leases` shows them."
        )
    if args.run is not None:
        _release_run(call, args.run)
    elif args.all:
        call.confirm("End every lease?")
        report_sweep(call.client.call_once("DELETE", "/leases"))
    else:
        release_lease(call.client, args.id)
        output.result({"leaseId": args.id})


def cancel(call: Invocation) -> None:
    call.add("id", metavar="REQUEST", help="an id from the waiter, or from `status`")
    args = call.parse()
    try:
        call.client.call("DELETE", route("/lease-requests/{}", args.id))
    except SimleaseError as error:
        if error.code == "UNKNOWN_LEASE_REQUEST":
            error.hint = "`simlease status` shows them. To end a lease, use `release`."
        raise
    output.result({"requestId": args.id})


def _release_run(call: Invocation, run_id: str) -> None:
    check_run_id(run_id)
    with if_no_route(too_old_for("runs (--run)")):
        reply = call.client.call_once("DELETE", route("/runs/{}", run_id), policy=SLOW_WORK)
    report_sweep(reply)


def report_sweep(reply: Json) -> None:
    """Prints what `release` or `nuke` did to many leases, and fails if it left a lease out."""
    output.result(reply)
    if missed := reply.get("unreachable"):
        raise SimleaseError(
            "WORKER_UNREACHABLE",
            f"Not released, for want of a link to the worker: {', '.join(missed[:10])}"
            f"{', ...' if len(missed) > 10 else ''}.",
            hint="Try again when `simlease --gateway worker list` shows it connected.",
            leaseIds=missed,
        )


def _describe_grant(member: HeldLease) -> Json:
    environment = member.grant.environment | member.port_variables
    return member.grant._replace(environment=environment)._asdict()


def _say_how_to_serve(args: Namespace, lease_id: str) -> None:
    from shlex import join

    daemon = ["--gateway"] if args.gateway else []
    command = join(["simlease", *daemon, "expose", *args.expose, "--lease", lease_id])
    # A token does not belong in a log, so the flags are named and not repeated.
    flags = " with the same --url and --token" if args.url or args.token else ""
    output.notice(f"The device reaches your ports only while `{command}` runs{flags}.")


def _hold(session: LeaseSession, owner_is_gone: Callable[[], bool]) -> bool:
    """Until the owner goes or a lease is lost. Returns whether one was lost."""
    if output.is_terminal(output.STDERR):
        names = ", ".join(member.grant.device["driverDeviceId"] for member in session.members)
        output.notice(f"Holding {names}. Ctrl-C releases {'it' if session.size == 1 else 'them'}.")
    from threading import Event

    is_lost = Event()

    def on_notice(notice: Json) -> None:
        announce(notice)
        if notice["event"] == "lease_lost":
            is_lost.set()

    session.start(on_notice)
    while not is_lost.wait(0.25) and not owner_is_gone():
        pass
    session.stop()
    return session.loss is not None


def _exports(variables: dict[str, str]) -> str:
    from shlex import quote

    # These lines go to `eval`, and a name cannot be quoted.
    if bad := [name for name in variables if not (name.isascii() and name.isidentifier())]:
        raise SimleaseError(
            "USAGE", f"A shell cannot export the variable {bad[0]!r}.", hint="Use `simlease run`."
        )
    stale = [name for name in numbered_variables() if name not in variables]
    lines = [f"unset {name}" for name in stale if name.isascii() and name.isidentifier()]
    return "\n".join(lines + [f"export {name}={quote(value)}" for name, value in variables.items()])
