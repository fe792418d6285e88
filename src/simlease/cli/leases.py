"""`lease`, `lease renew` and `release`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable

from simlease.cli import acquire, output
from simlease.cli.invocation import Invocation, duration, usage
from simlease.cli.progress import announce
from simlease.client.calls import Json
from simlease.client.choose import default_requester
from simlease.client.request import release as release_lease
from simlease.client.session import LeaseSession
from simlease.client.urls import route
from simlease.contract.errors import EXIT_LEASE_LOST, SimleaseError


def lease(call: Invocation) -> int:
    acquire.add_request_flags(call)
    call.switch("--detach", "print the grant and exit; renewing and releasing are up to you")
    call.switch("--export-env", "print shell `export` lines instead of JSON")
    args = call.parse()
    if args.detach and args.bind_pid is not None:
        raise usage("--bind-pid needs a holder, and --detach leaves none.", "Pass one of them.")
    body = acquire.request_body(args, default_requester())
    owner_is_gone = acquire.watch_owner(args.bind_pid)
    session = LeaseSession(call.client, body, output.notice, is_detached=args.detach)
    try:
        acquire.wait_for_grant(session, owner_is_gone)
        if not acquire.connect_device(session, session.expose):
            return EXIT_LEASE_LOST
        if args.export_env:
            output.text(_exports(session.variables()))
        else:
            role = "admin" if call.client.role == "operator" else "agent"
            environment = session.grant.environment | session.port_variables
            output.result({**session.grant._asdict(), "environment": environment, "role": role})
        if args.detach:
            if args.expose and not call.client.endpoint.is_local:
                _say_how_to_serve(args, session.lease_id)
            return 0
        if _hold(session, owner_is_gone):
            return EXIT_LEASE_LOST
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
    call.refuse("--run")
    args = call.parse()
    if args.all == (args.id is not None):
        raise usage("Name one lease, or pass --all.", "`simlease list --leases` shows them.")
    if args.all:
        call.confirm("End every lease?")
        report_sweep(call.client.call_once("DELETE", "/leases"))
    else:
        release_lease(call.client, args.id)
        output.result({"leaseId": args.id})


def report_sweep(reply: Json) -> None:
    """Prints what `release --all` or `nuke` did, and fails if it left a lease out."""
    output.result(reply)
    if missed := reply.get("unreachable"):
        raise SimleaseError(
            "WORKER_UNREACHABLE",
            f"Not released, for want of a link to the worker: {', '.join(missed[:10])}"
            f"{', ...' if len(missed) > 10 else ''}.",
            hint="Try again when `simlease --gateway worker list` shows it connected.",
            leaseIds=missed,
        )


def _say_how_to_serve(args: Namespace, lease_id: str) -> None:
    from shlex import join

    daemon = ["--gateway"] if args.gateway else []
    command = join(["simlease", *daemon, "expose", *args.expose, "--lease", lease_id])
    # A token does not belong in a log, so the flags are named and not repeated.
    flags = " with the same --url and --token" if args.url or args.token else ""
    output.notice(f"The device reaches your ports only while `{command}` runs{flags}.")


def _hold(session: LeaseSession, owner_is_gone: Callable[[], bool]) -> bool:
    """Until the owner goes or the lease is lost. Returns whether it was lost."""
    if output.is_terminal(output.STDERR):
        output.notice(f"Holding {session.grant.device['driverDeviceId']}. Ctrl-C releases it.")
    session.start(announce)
    while not session.renewer.wait(0.25) and not owner_is_gone():
        pass
    session.stop()
    return session.lost is not None


def _exports(variables: dict[str, str]) -> str:
    from shlex import quote

    # These lines go to `eval`, and a name cannot be quoted.
    if bad := [name for name in variables if not (name.isascii() and name.isidentifier())]:
        raise SimleaseError(
            "USAGE", f"A shell cannot export the variable {bad[0]!r}.", hint="Use `simlease run`."
        )
    return "\n".join(f"export {name}={quote(value)}" for name, value in variables.items())
