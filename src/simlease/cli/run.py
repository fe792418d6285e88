"""`run`: one lease for the life of one command."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

from simlease.cli import acquire, output
from simlease.cli.command import Command, check_runnable
from simlease.cli.inherited import noting_differences
from simlease.cli.invocation import Invocation, usage
from simlease.cli.progress import announce
from simlease.client.asking import HELD_TTL_MS, Ask, Grant
from simlease.client.calls import Client, Json, route
from simlease.client.choose import endpoint_variables, unique_requester
from simlease.client.daemon_variables import GRANTED_NAMES
from simlease.client.holding import Holder, loss
from simlease.contract.errors import EXIT_LEASE_LOST, SimleaseError
from simlease.system.clocks import elapsed_ms

if TYPE_CHECKING:
    from simlease.client.tunnel import Tunnel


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
    ask = Ask(call.client, body, default_ttl_ms=HELD_TTL_MS)
    try:
        acquire.interrupt_on_signals()
        with noting_differences(call.client, args.platform):
            grant = acquire.wait_for_grant(ask, owner_is_gone)
        granted_at = elapsed_ms()
        try:
            tunnel = None if call.client.endpoint.is_local else _tunnel_to(call.client, grant)
        except SimleaseError as error:
            if error.code != "LEASE_ENDED":
                raise
            announce(loss(grant.lease, error.details.get("reason", "unknown")))
            return EXIT_LEASE_LOST
        command = Command(args.tail, _environment(call.client, grant, tunnel))

        def on_notice(notice: Json) -> None:
            command.wake()
            announce(notice)

        holder = Holder(call.client, grant.lease, on_notice, elapsed_ms() - granted_at)
        try:
            with holder, tunnel or nullcontext():
                code = _supervise(
                    call.client, grant, command, holder, owner_is_gone if is_bound else None
                )
        except BaseException:
            command.stop_everything()
            raise
    except acquire.Interrupted as interruption:
        acquire.withdraw(ask)
        return interruption.exit_code
    except BaseException:
        acquire.withdraw(ask)
        raise
    if code is not None:
        # The daemon ends the command when the lease ends, and may have been quicker than its
        # notice. So only the release can tell that the command had the device to the last.
        ended_in_time = holder.is_within_ttl
        if (refusal := acquire.withdraw(ask)) is None:
            return code
        reason = refusal.details.get("reason", "unknown")
        if reason == "expired" and ended_in_time:  # While the release was on its way.
            return code
        announce(loss(grant.lease, reason))
    command.stop_everything()
    return EXIT_LEASE_LOST


def _supervise(
    client: Client,
    grant: Grant,
    command: Command,
    holder: Holder,
    owner_is_gone: Callable[[], bool] | None,
) -> int | None:
    """The command's exit code, or None if the lease was lost first."""
    if client.endpoint.is_local and not _attach(client, grant, command, holder):
        return None
    command.start()
    while (code := command.wait(poll=owner_is_gone is not None)) is None and not holder.lost:
        if owner_is_gone and owner_is_gone():
            command.stop_everything()
    if not holder.lost:
        command.stop_leftovers()
    return None if holder.lost else code


def _tunnel_to(client: Client, grant: Grant) -> Tunnel | None:
    from simlease.cli.tunnel import report_trouble
    from simlease.client.tunnel import tunnel_to

    return tunnel_to(client, grant, report_trouble)


def _attach(client: Client, grant: Grant, command: Command, holder: Holder) -> bool:
    """Have the daemon end the command before the next holder, even if we are killed outright."""
    path = route("/leases/{}/processes", grant.lease["id"])
    try:
        client.call("POST", path, command.process._asdict())
    except SimleaseError as error:
        if error.code != "LEASE_ENDED":
            raise
        holder.lose(error.details.get("reason", "unknown"))
    return not holder.lost


def _environment(client: Client, grant: Grant, tunnel: Tunnel | None) -> dict[str, str]:
    variables: dict[str, str | None] = dict(grant.variables())
    if not client.endpoint.is_local:
        from simlease.client.afar import variables_afar

        variables = variables_afar(grant, tunnel.port if tunnel else None)
        if dropped := [name for name, value in variables.items() if value is None]:
            output.notice(f"Left out {', '.join(dropped)}: of use only on the worker's machine.")
    # An enclosing `run` must not lend its address to a device that has none.
    merged = {
        **os.environ,
        "SIMLEASE_DEVICE_ADDRESS": None,
        **endpoint_variables(client.endpoint),
        **variables,
    }
    if grant.environment:
        merged[GRANTED_NAMES] = " ".join(
            [*os.environ.get(GRANTED_NAMES, "").split(), *grant.environment]
        )
    return {name: value for name, value in merged.items() if value is not None}
