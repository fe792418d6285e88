"""`run`: one lease for the life of one command."""

from __future__ import annotations

import os
from collections.abc import Callable

from simlease.cli import acquire, output
from simlease.cli.command import Command, check_runnable
from simlease.cli.invocation import Invocation, usage
from simlease.cli.progress import announce
from simlease.client.calls import Json
from simlease.client.choose import endpoint_variables, unique_requester
from simlease.client.daemon_variables import GRANTED_NAMES
from simlease.client.renewer import loss_notice
from simlease.client.request import UNREACHABLE
from simlease.client.session import LeaseSession
from simlease.client.urls import route
from simlease.contract.errors import EXIT_LEASE_LOST, SimleaseError


def run(call: Invocation) -> int:
    acquire.add_request_flags(call)
    args = call.parse(tail="-- COMMAND [ARGS...]")
    body = acquire.request_body(args, unique_requester())
    if not args.tail:
        raise usage("Name the command to run.", "As in `simlease run --platform web -- npm test`.")
    check_runnable(args.tail[0])
    is_bound = args.bind_pid is not None
    outlives_parent = acquire.is_under_nohup() and not is_bound
    owner_is_gone = (lambda: False) if outlives_parent else acquire.watch_owner(args.bind_pid)
    session = LeaseSession(call.client, body, output.notice)
    try:
        acquire.wait_for_grant(session, owner_is_gone)
        if not acquire.connect_device(session, session.expose, session.open_tunnel):
            return EXIT_LEASE_LOST
        command = Command(args.tail, _environment(session))  # It forks, so no thread may run yet.
        try:
            code = _supervise(session, command, owner_is_gone if is_bound else None)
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
        reason = acquire.close(session)
        if reason is None or reason == UNREACHABLE:
            return code
        announce(loss_notice(session.grant.lease, reason))
    command.stop_everything()
    return EXIT_LEASE_LOST


def _supervise(
    session: LeaseSession, command: Command, owner_is_gone: Callable[[], bool] | None
) -> int | None:
    """The command's exit code, or None if the lease was lost first."""

    def on_notice(notice: Json) -> None:
        command.wake()
        announce(notice)

    session.start(on_notice)
    try:
        if session.client.endpoint.is_local and not _attach(session, command):
            return None
        command.start()
        while (code := command.wait(poll=owner_is_gone is not None)) is None and not session.lost:
            if owner_is_gone and owner_is_gone():
                command.stop_everything()
        if not session.lost:
            command.stop_leftovers()
        return None if session.lost else code
    finally:
        session.stop()


def _attach(session: LeaseSession, command: Command) -> bool:
    """Have the daemon end the command before the next holder, even if we are killed outright."""
    path = route("/leases/{}/processes", session.lease_id)
    try:
        session.client.call("POST", path, command.process._asdict())
    except SimleaseError as error:
        if error.code != "LEASE_ENDED":
            raise
        session.renewer.lose_if_ended(error)
    return not session.lost


def _environment(session: LeaseSession) -> dict[str, str]:
    grant, variables = session.grant, session.variables()
    if dropped := [name for name in grant.variables() if name not in variables]:
        output.notice(f"Left out {', '.join(dropped)}: of use only on the worker's machine.")
    # Unset an enclosing `run`'s address, in case this device has none.
    merged = {
        **os.environ,
        "SIMLEASE_DEVICE_ADDRESS": None,
        **endpoint_variables(session.client.endpoint),
        **dict.fromkeys(dropped),
        **variables,
    }
    if grant.environment:
        merged[GRANTED_NAMES] = " ".join(
            [*os.environ.get(GRANTED_NAMES, "").split(), *grant.environment]
        )
    return {name: value for name, value in merged.items() if value is not None}
