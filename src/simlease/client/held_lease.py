"""One granted lease, and all that runs on this machine for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from simlease.client.calls import Client, Json, Tick, holder_policy
from simlease.client.request import Grant
from simlease.contract.errors import SimleaseError
from simlease.system.clocks import ListeningClock

# Methods import what only a held or a remote lease needs, so that `lease --detach` starts quickly.
if TYPE_CHECKING:
    from simlease.client.expose import PortServer
    from simlease.client.renewer import Renewer
    from simlease.client.tunnel import Tunnel

OnError = Callable[["HeldLease", SimleaseError], None]


class HeldLease:
    """A member of a `LeaseSession`, which takes all of its members through each step."""

    renewer: Renewer
    """Set by `start`."""

    def __init__(self, client: Client, grant: Grant) -> None:
        self.client = client
        self.grant = grant
        self.is_started = False
        self.port_variables: dict[str, str] = {}
        """Where the device finds the exposed ports, if that is not at `localhost`."""
        self._since_grant = ListeningClock()
        self._port_server: PortServer | None = None
        self._tunnel: Tunnel | None = None

    @property
    def lease_id(self) -> str:
        return str(self.grant.lease["id"])

    def expose(self, ports: dict[int, int], tick: Tick, on_error: OnError) -> None:
        from simlease.client.expose import PortServer, expose_ports

        policy = holder_policy(self.grant.lease, tick)
        exposed = expose_ports(self.client, self.lease_id, ports, policy)
        self.port_variables = exposed["environment"]
        if not self.client.endpoint.is_local:
            self._port_server = PortServer(
                self.client, self.grant.lease, ports, lambda error: on_error(self, error)
            )
            if self.is_started:
                self._port_server.start()

    def open_tunnel(self, tick: Tick, on_error: OnError) -> None:
        from simlease.client.tunnel import tunnel_to

        self._tunnel = tunnel_to(self.client, self.grant, lambda error: on_error(self, error), tick)
        if self._tunnel and self.is_started:
            self._tunnel.start()

    def start(self, on_notice: Callable[[Json], None]) -> None:
        from simlease.client.renewer import Renewer

        self.renewer = Renewer(self.client, self.grant.lease, on_notice, self._since_grant)
        self.is_started = True
        self.renewer.start()
        for server in filter(None, [self._tunnel, self._port_server]):
            server.start()

    def stop(self) -> None:
        if self.is_started:
            self.renewer.close()
        for server in filter(None, [self._tunnel, self._port_server]):
            server.close()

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
