"""`run`: one lease, or a group of them, for the life of one command."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

from simlease.cli import acquire, output
from simlease.cli.command import Command, check_runnable
from simlease.cli.invocation import Invocation, usage
from simlease.cli.progress import announce
from simlease.cli.request_flags import add_request_flags, request_body
from simlease.client.calls import Json
from simlease.client.choose import endpoint_variables, unique_requester
from simlease.client.daemon_variables import GRANTED_NAMES
from simlease.client.held_lease import HeldLease
from simlease.client.outer_run import OUTER_LEASES, numbered_variables
from simlease.client.request import UNREACHABLE
from simlease.client.session import LeaseSession
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError


def run(call: Invocation) -> int:
    add_request_flags(call, can_fail=True)
    call.add("--save-baseline", metavar="NAME", help="save the device if the command succeeds")
    args = call.parse(tail="-- COMMAND [ARGS...]")
    body = request_body(args, unique_requester())
    if not args.tail:
        raise usage("Name the command to run.", "As in `simlease run --platform web -- npm test`.")
    if args.record and args.tail[0] in ("always", "on-failure"):
        raise usage(f"Write --record={args.tail[0]}, with the equals sign.")
    check_runnable(args.tail[0])
    save: Callable[[str], None] | None = None
    if args.save_baseline is not None:
        from simlease.cli import baselines

        baselines.check_before_run(call, args.save_baseline, body)
        save = functools.partial(baselines.save_after_run, call.client, args.save_baseline)
    is_bound = args.bind_pid is not None
    outlives_parent = acquire.is_under_nohup() and not is_bound
    owner_is_gone = (lambda: False) if outlives_parent else acquire.watch_owner(args.bind_pid)
    session = LeaseSession(call.client, body, output.notice)
    code = None
    try:
        code = _lease_and_run(session, args.tail, body, owner_is_gone, is_bound, save)
        return code
    finally:
        if args.record and session.members:
            from simlease.cli.artifacts import after_run

            after_run(args, session, succeeded=code == 0)


def _lease_and_run(
    session: LeaseSession,
    argv: list[str],
    body: Json,
    owner_is_gone: Callable[[], bool],
    is_bound: bool,
    save: Callable[[str], None] | None,
) -> int:
    try:
        acquire.wait_for_grant(session, owner_is_gone)
        if not acquire.connect_devices(session, session.expose, session.open_tunnels):
            return acquire.release_the_rest(session)
        environment = _environment(session, body.get("runId"))
        command = Command(argv, environment)  # It forks, so no thread may run yet.
        try:
            code = _supervise(session, command, owner_is_gone if is_bound else None, save)
        except BaseException:
            command.stop_everything()
            raise
    except acquire.Interrupted as interruption:
        acquire.close(session)
        return interruption.exit_code
    except BaseException:
        acquire.close(session)
        raise
    if code is not None:
        # The daemon kills the command when the lease ends, and may do so before its notice
        # arrives. So only the release can confirm that the command had the device throughout.
        loss = acquire.close(session)
        was_saved = save and code == 0  # That ended the lease, and needed it to be live.
        if loss is None or loss["reason"] == UNREACHABLE or was_saved:
            return code
        announce(loss)
    command.stop_everything()  # First, since it may still be using the other devices.
    return acquire.release_the_rest(session)


def _supervise(
    session: LeaseSession,
    command: Command,
    owner_is_gone: Callable[[], bool] | None,
    save: Callable[[str], None] | None,
) -> int | None:
    """The command's exit code, or None if a lease was lost first."""
    is_saving = False

    def on_notice(notice: Json) -> None:
        command.wake()
        if not is_saving:
            announce(notice)

    session.start(on_notice)
    try:
        if session.client.endpoint.is_local and not _attach(session, command):
            return None
        command.start()
        while (code := command.wait(poll=owner_is_gone is not None)) is None and not session.loss:
            if owner_is_gone and owner_is_gone():
                command.stop_everything()
        if not session.loss:
            command.stop_leftovers()
        if save and code == 0 and not session.loss:
            is_saving = True
            save(session.members[0].lease_id)  # Here, so that a slow save is still renewed.
            return code
        return None if session.loss else code
    finally:
        session.stop()


def _attach(session: LeaseSession, command: Command) -> bool:
    """Have the daemon end the command before the next holder, even if we are killed outright."""

    def attach(member: HeldLease) -> None:
        path = route("/leases/{}/processes", member.lease_id)
        session.client.call("POST", path, command.process._asdict())

    try:
        session.for_each(attach)
    except SimleaseError:
        if not session.loss:
            raise
    return not session.loss


def _environment(session: LeaseSession, run_id: str | None) -> dict[str, str]:
    variables = session.variables()
    on_worker = session.variables(lambda member: member.grant.variables())
    if dropped := [name for name in on_worker if name not in variables]:
        output.notice(f"Left out {', '.join(dropped)}: of use only on the worker's machine.")
    merged = {
        **os.environ,
        # Unset an enclosing `run`'s address and members, in case these devices replace none.
        **dict.fromkeys(["SIMLEASE_DEVICE_ADDRESS", *numbered_variables()]),
        **endpoint_variables(session.client.endpoint),
        **dict.fromkeys(dropped),
        **variables,
        OUTER_LEASES: " ".join(session.holding) or None,
        "SIMLEASE_RUN": run_id,
    }
    granted = session.variables(lambda member: member.grant.environment)
    if granted := granted | session.variables(lambda member: member.port_variables):
        merged[GRANTED_NAMES] = " ".join([*os.environ.get(GRANTED_NAMES, "").split(), *granted])
    return {name: value for name, value in merged.items() if value is not None}
