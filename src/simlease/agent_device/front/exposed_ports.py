"""The ports that `simlease expose --profile` serves for all of a token's agent-device leases.

`agent-device open URL` takes a lease and navigates at once, so the front exposes the ports itself
before it answers. Nothing is stored: the command registers them again after a restart.
"""

import asyncio
import contextlib
from collections.abc import Sequence

from simlease.contract import limits
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import HostLink
from simlease.contract.records import Caller, ExposedPort
from simlease.contract.service import LeaseService

_RECHECK_SECONDS = 5
"""Nothing notifies the front of a lease that ends, or that a returning worker reports."""


class TokenPorts:
    def __init__(self, service: LeaseService, link: HostLink) -> None:
        self._service = service
        self._link = link
        self._commands: dict[str, dict[asyncio.Event, Sequence[ExposedPort]]] = {}
        """By principal: each running command's ports, under the event that wakes its stream."""

    def of(self, caller: Caller) -> tuple[ExposedPort, ...]:
        commands = self._commands.get(caller.principal, {})
        return tuple(dict.fromkeys(port for ports in commands.values() for port in ports))

    async def register(self, caller: Caller, ports: Sequence[ExposedPort]) -> m.Frames:
        """Keep `ports` until the stream closes, and send the caller's leases as they change."""
        _check_together([*self.of(caller), *ports])
        has_new_lease, sent = asyncio.Event(), None
        commands = self._commands.setdefault(caller.principal, {})
        commands[has_new_lease] = ports
        try:
            while True:
                has_new_lease.clear()
                if (lease_ids := sorted(await self._link.held(caller))) != sent:
                    sent = lease_ids
                    yield m.Frame("leases", m.LeaseIds(lease_ids))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RECHECK_SECONDS):
                        await has_new_lease.wait()
        finally:
            del commands[has_new_lease]
            if not commands:
                del self._commands[caller.principal]

    async def expose(self, caller: Caller, lease_id: str) -> None:
        """Expose the caller's ports on a lease that was just granted, and tell its commands."""
        if ports := self.of(caller):
            await self._service.expose(caller, m.Expose(lease_id, ports))
        for has_new_lease in self._commands.get(caller.principal, ()):
            has_new_lease.set()


def _check_together(ports: Sequence[ExposedPort]) -> None:
    """Refuse now what would otherwise make each of the token's allocates fail."""
    targets: dict[int, int] = {}
    for each in ports:
        if (first := targets.setdefault(each.port, each.to)) != each.to:
            raise SimleaseError(
                "PORT_IN_USE",
                f"Port {each.port} of this token's devices already leads to port {first}.",
                hint="End the other `simlease expose`, or use another port.",
                port=each.port,
            )
    if len(targets) > limits.EXPOSED_PORTS:
        message = f"A token can expose at most {limits.EXPOSED_PORTS} ports to agent-device."
        raise SimleaseError("BAD_REQUEST", message)
