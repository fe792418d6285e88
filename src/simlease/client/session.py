"""One request from the asking to the release, for the CLI, the Python API and the MCP server."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from simlease.client.calls import Client, Json, Tick, do_nothing
from simlease.client.held_lease import HeldLease, OnError
from simlease.client.inherited import describe_differences
from simlease.client.outer_run import outer_lease_ids
from simlease.client.request import UNREACHABLE, LeaseRequest, loss_notice
from simlease.client.request_fields import group_size
from simlease.client.simlock_variables import describe_ignored_variables
from simlease.contract.errors import SimleaseError
from simlease.contract.limits import HELD_LEASES

_DEFAULT_TTL_MS = 60_000
"""Short, so that a holder that is killed outright frees its device within a minute."""


class LeaseSession:
    """The lease, or the group of leases, that one request is granted.

    The steps are `acquire`, `expose`, `open_tunnels`, `start`, and then `release` or `close`,
    which undo however much of the others was done. No thread runs before `start`, so a caller may
    fork until then. Every call blocks, and a `tick` may raise to end the call that it is given.
    """

    def __init__(
        self,
        client: Client,
        body: Json,
        warn: Callable[[str], None],
        *,
        is_detached: bool = False,
        idempotency_key: str | None = None,
        holding: Sequence[str] = (),
    ) -> None:
        """A detached lease is not renewed from here, so it gets the daemon's default TTL.

        `holding` names the leases that the caller keeps while it waits, besides an outer `run`'s.
        """
        self.client = client
        self.members: list[HeldLease] = []
        """Set by `acquire`, in the order asked for."""
        self.loss: Json | None = None
        """The `lease_lost` notice of the first member that was lost."""
        self.size = group_size(body)
        self.is_group = "count" in body or "and" in body
        """True for a count of 1 too, so that a script can take its count from a variable."""
        self.holding = [*holding, *outer_lease_ids(client.endpoint)][:HELD_LEASES]
        self._body = body
        self._request = LeaseRequest(
            client,
            body | ({"holding": self.holding} if self.holding else {}),
            default_ttl_ms=None if is_detached else _DEFAULT_TTL_MS,
            key=idempotency_key,
        )
        self._warn = warn
        self._warnings: set[str] = set()
        self._ports = {each["port"]: each["to"] for each in body.get("expose", ())}

    def acquire(
        self,
        on_progress: Callable[[Json], None],
        tick: Tick,
        on_warning: Callable[[str, str], None] | None = None,
    ) -> None:
        """`on_warning` gets `deadlock` or `priority_lowered` and a sentence, once for each."""

        def warn_about(request: Json) -> None:
            for kind, sentence in _warnings(request, self._body.get("priority")).items():
                if sentence not in self._warnings:
                    self._warnings.add(sentence)
                    on_warning(kind, sentence) if on_warning else self._warn(sentence)

        def on_change(request: Json) -> None:
            on_progress(request)
            warn_about(request)

        if ignored := describe_ignored_variables():
            self._warn(ignored)
        try:
            self._request.wait(on_change, tick)
            self.members = [HeldLease(self.client, grant) for grant in self._request.grants]
            warn_about(self._request.latest or {})
        finally:
            # Afterwards, since the request may have started the daemon.
            platforms = [kind["platform"] for kind in (self._body, *self._body.get("and", ()))]
            notices = (describe_differences(self.client.endpoint, each) for each in platforms)
            for differences in filter(None, dict.fromkeys(notices)):
                self._warn(differences)

    def expose(self, tick: Tick = do_nothing, on_error: OnError | None = None) -> None:
        """Have each device lead the request's exposed ports to this machine's, if it has any."""
        if self._ports:
            report = on_error or (lambda _, error: self._warn(str(error)))
            self.for_each(lambda member: member.expose(self._ports, tick, report))

    def open_tunnels(self, tick: Tick = do_nothing, on_error: OnError | None = None) -> None:
        """Listen on a local port for each device that has one and is on another machine.

        A connection that fails later is a warning, unless there is an `on_error`.
        """
        if self.client.endpoint.is_local:
            return
        from simlease.client.tunnel import describe_tunnel_error

        report = on_error or (lambda _, error: self._warn(describe_tunnel_error(error)))
        self.for_each(lambda member: member.open_tunnel(tick, report))

    def for_each(self, step: Callable[[HeldLease], object]) -> None:
        """If a step's error proves that its member has ended, `loss` is set before it is raised."""
        for member in self.members:
            try:
                step(member)
            except SimleaseError as error:
                if member.is_started:
                    member.renewer.lose_if_ended(error)
                elif reason := self.client.end_reason(error):
                    self.loss = self.loss or loss_notice(member.grant.lease, reason)
                raise

    def start(self, on_notice: Callable[[Json], None]) -> None:
        """Start the threads that renew the leases and serve their ports. They call `on_notice`.

        When one member is lost, the others are renewed until the holder has stopped using them.
        `on_notice` must not call `stop`: two members' threads could wait for each other there.
        """

        def record(notice: Json) -> None:
            if notice["event"] == "lease_lost" and self.loss is None:
                self.loss = notice
            on_notice(notice)

        for member in self.members:
            member.start(record)

    def member(self, lease_id: str) -> HeldLease | None:
        return next((each for each in self.members if each.lease_id == lease_id), None)

    def stop(self) -> None:
        """Stop what `start` started, without releasing. It may be called more than once."""
        for member in self.members:
            member.stop()

    def forget_lost(self) -> None:
        """Leave out of the release the members that were lost, or whose TTL has run out."""
        for member in self.members:
            if member.is_started and (member.renewer.lost or not member.renewer.is_within_ttl):
                self._request.forget(member.lease_id)

    def release(self, tick: Tick = do_nothing) -> None:
        """Cancel the request or release each lease. Raises if that fails or a lease had ended."""
        self.stop()  # First, or our own release would be reported as a loss.
        self._request.withdraw(tick)

    def close(self, tick: Tick = do_nothing) -> Json | None:
        """`release`, with a warning if it fails. Returns the notice of a lease that ended early.

        Its reason is UNREACHABLE if the daemon could not be asked and the TTL may have run out.
        """
        self.stop()
        started = [member for member in self.members if member.is_started]
        within_ttl = [member for member in started if member.renewer.is_within_ttl]
        errors = self._request.give_back(tick)
        if failure := next((e for e in errors.values() if not self.client.end_reason(e)), None):
            self._warn(
                f"Could not give the device back; it will be freed in time. {failure.message}"
            )
        losses = []
        for member in started:
            if error := errors.get(member.lease_id):
                reason = self.client.end_reason(error)
                # Within the TTL, a lease can only have expired while its release was on the way.
                if not (member in within_ttl and reason in (None, "expired")):
                    losses.append(loss_notice(member.grant.lease, reason or UNREACHABLE))
        # A lease that is known to have ended says more than one that could not be asked about.
        return min(losses, key=lambda notice: notice["reason"] == UNREACHABLE, default=None)

    def variables(
        self, of_member: Callable[[HeldLease], dict[str, str]] = HeldLease.variables
    ) -> dict[str, str]:
        """The first member's, and in a group each member's with `_1`, `_2` and so on appended."""
        each = [of_member(member) for member in self.members]
        numbered = {
            f"{name}_{number}": value
            for number, variables in enumerate(each if self.is_group else (), 1)
            for name, value in variables.items()
        }
        return each[0] | numbered


def _warnings(request: Json, asked_priority: int | None) -> dict[str, str]:
    found = {"deadlock": request["warning"]} if request.get("warning") else {}
    if asked_priority is not None and (priority := request.get("priority", 0)) < asked_priority:
        found["priority_lowered"] = (
            f"The request has priority {priority}, not the {asked_priority} that you asked for. "
            "Your team's maxPriority or the admission command lowered it."
        )
    return found
