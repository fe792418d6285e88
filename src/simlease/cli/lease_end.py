"""What `tunnel` and `expose` share: they serve a lease that another holds, until it ends."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

from simlease.cli import acquire
from simlease.cli.progress import announce
from simlease.cli.which_lease import which_lease
from simlease.client.calls import (
    DEFAULT_POLICY,
    OUTAGES,
    Backoff,
    Client,
    Json,
    holder_policy,
)
from simlease.client.request import UNREACHABLE, loss_notice
from simlease.client.urls import route
from simlease.contract.errors import EXIT_LEASE_LOST, SimleaseError


def serve_until_lease_ends(
    client: Client, named: str | None, start: Callable[[Json, ExitStack], None]
) -> int:
    """The exit code. `start` gets the lease, and puts what has to be closed on the stack."""
    lease = client.call("GET", route("/leases/{}", which_lease(client, named)))["lease"]
    try:
        acquire.interrupt_on_signals()
        with ExitStack() as stack:
            start(lease, stack)
            ending = _wait_for_end(client, lease)
    except acquire.Interrupted:
        return 0
    announce(ending)
    return EXIT_LEASE_LOST


def _wait_for_end(client: Client, lease: Json) -> Json:
    """The notice of the lease's end. Like a holder, it gives up after an outage of one TTL."""
    path = route("/leases/{}/events", lease["id"])
    backoff = Backoff(client, holder_policy(lease))

    def on_error(error: SimleaseError) -> None:
        if error.code != "TOO_MANY_REQUESTS":  # The client has waited already.
            backoff.wait_or_raise(error)

    try:
        with client.follow(path, DEFAULT_POLICY, on_error) as frames:
            while (frame := next(frames))[0] != "lease_lost":
                backoff.reset()
            return frame[1]
    except SimleaseError as error:
        # After the backoff's whole TTL, a gateway's UNKNOWN_LEASE is final too.
        if error.code in ("LEASE_ENDED", "UNKNOWN_LEASE"):
            return loss_notice(lease, client.end_reason(error) or "unknown")
        if error.code in OUTAGES:
            return loss_notice(lease, UNREACHABLE) | {"cause": error.message}
        raise
