"""One lease from the request to the release, for the CLI, the Python API and the MCP server."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from simlease.client.calls import Client, Json, RetryPolicy, Tick, do_nothing
from simlease.client.inherited import describe_differences
from simlease.client.ports import too_old_to_expose
from simlease.client.request import UNREACHABLE, Grant, LeaseRequest
from simlease.contract.errors import SimleaseError
from simlease.system.clocks import elapsed_ms

# Methods import what only a held or a remote lease needs, so that `lease --detach` starts quickly.
if TYPE_CHECKING:
    from simlease.client.expose import PortServer
    from simlease.client.renewer import Renewer
    from simlease.client.tunnel import Tunnel

_DEFAULT_TTL_MS = 60_000
"""Short, so that a holder that is killed outright frees its device within a minute."""


class LeaseSession:
    """A lease, and all that runs on this machine for it.

    The steps are `acquire`, `expose`, `open_tunnel`, `start`, and then `release` or `close`,
    which undo however much of the others was done. No thread runs before `start`, so a caller may
    fork until then. Every call blocks, and a `tick` may raise to end the call that it is given.
    """

    grant: Grant
    """Set by `acquire`."""
    renewer: Renewer
    """Set by `start`."""

    def __init__(
        self,
        client: Client,
        body: Json,
        warn: Callable[[str], None],
        *,
        is_detached: bool = False,
        idempotency_key: str | None = None,
    ) -> None:
        """A detached lease is not renewed from here, so it gets the daemon's default TTL."""
        self.client = client
        self.is_started = False
        ttl_ms = None if is_detached else _DEFAULT_TTL_MS
        self._request = LeaseRequest(client, body, default_ttl_ms=ttl_ms, key=idempotency_key)
        self._platform = body["platform"]
        self._warn = warn
        self._ports = {each["port"]: each["to"] for each in body.get("expose", ())}
        self.port_variables: dict[str, str] = {}
        """Where the device finds the exposed ports, if that is not at `localhost`."""
        self._port_server: PortServer | None = None
        self._tunnel: Tunnel | None = None

    @property
    def lease_id(self) -> str:
        return str(self.grant.lease["id"])

    @property
    def lost(self) -> str | None:
        """Why the lease was lost while it was being renewed, or None."""
        return self.renewer.lost if self.is_started else None

    def acquire(self, on_progress: Callable[[Json], None], tick: Tick) -> None:
        try:
            self.grant = self._request.wait(on_progress, tick)
            self._granted_at = elapsed_ms()
        except SimleaseError as error:
            # Release 0.1.0 says this of every field that it does not know.
            if error.code == "BAD_REQUEST" and error.message.startswith("`expose` is not a field"):
                raise too_old_to_expose() from None
            raise
        finally:
            # Afterwards, since the request may have started the daemon.
            if differences := describe_differences(self.client.endpoint, self._platform):
                self._warn(differences)

    def expose(
        self, tick: Tick = do_nothing, on_error: Callable[[SimleaseError], None] | None = None
    ) -> None:
        """Have the device lead the request's exposed ports to this machine's, if it has any."""
        if not self._ports:
            return
        from simlease.client.expose import PortServer, expose_ports

        policy = RetryPolicy(outage_ms=self.grant.lease["ttlMs"], tick=tick, is_holder=True)
        exposed = expose_ports(self.client, self.lease_id, self._ports, policy)
        self.port_variables = exposed["environment"]
        if not self.client.endpoint.is_local:
            on_error = on_error or (lambda error: self._warn(str(error)))
            self._port_server = PortServer(self.client, self.grant.lease, self._ports, on_error)
            if self.is_started:
                self._port_server.start()

    def open_tunnel(
        self, tick: Tick = do_nothing, on_error: Callable[[SimleaseError], None] | None = None
    ) -> None:
        """Listen on a local port for the device's, if it has one and is on another machine.

        A connection that fails later is a warning, unless there is an `on_error`.
        """
        if self.client.endpoint.is_local:
            return
        from simlease.client.tunnel import describe_tunnel_error, tunnel_to

        on_error = on_error or (lambda error: self._warn(describe_tunnel_error(error)))
        self._tunnel = tunnel_to(self.client, self.grant, on_error, tick)
        if self._tunnel and self.is_started:
            self._tunnel.start()

    def start(self, on_notice: Callable[[Json], None]) -> None:
        """Start the threads that renew the lease and serve its ports. They call `on_notice`."""
        from simlease.client.renewer import Renewer

        age_ms = elapsed_ms() - self._granted_at
        self.renewer = Renewer(self.client, self.grant.lease, on_notice, age_ms)
        self.is_started = True
        self.renewer.start()
        for server in filter(None, [self._tunnel, self._port_server]):
            server.start()

    def stop(self) -> None:
        """Stop what `start` started, without releasing. Any thread may call it, more than once."""
        if self.is_started:
            self.renewer.close()
        for server in filter(None, [self._tunnel, self._port_server]):
            server.close()

    def release(self, tick: Tick = do_nothing) -> None:
        """Cancel the request or release the lease. Raises if that fails or the lease had ended."""
        self.stop()  # First, or our own release would be reported as a loss.
        self._request.withdraw(tick)

    def close(self, tick: Tick = do_nothing) -> str | None:
        """`release`, with a warning if it fails. Returns why the lease ended early, if it did.

        That is UNREACHABLE if the daemon could not be asked and the TTL may have run out.
        """
        self.stop()
        was_within_ttl = self.is_started and self.renewer.is_within_ttl
        try:
            self.release(tick)
        except SimleaseError as error:
            reason = self.client.end_reason(error)
            if reason is None:
                self._warn(
                    f"Could not give the device back; it will be freed in time. {error.message}"
                )
            # Within the TTL, a lease can only have expired while its release was on the way.
            if self.is_started and not (was_within_ttl and reason in (None, "expired")):
                return reason or UNREACHABLE
        return None

    def variables(self) -> dict[str, str]:
        """The grant's variables that are of use on this machine, pointing at the tunnel if any."""
        if self.client.endpoint.is_local:
            return self.grant.variables() | self.port_variables
        from simlease.client.remote_env import remote_variables

        variables = remote_variables(self.grant, self._tunnel.port if self._tunnel else None)
        return {
            name: value for name, value in variables.items() if value is not None
        } | self.port_variables

    def with_local_address(self, record: Json) -> Json:
        """`record`, with the address at which the device is reached from this machine."""
        if self._tunnel is None:
            return record
        from simlease.client.remote_env import tunnelled

        return record | {"address": tunnelled(record.get("address"), self._tunnel.port)}
