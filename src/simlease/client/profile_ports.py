"""Serves exposed ports for every agent-device lease of one token, as leases come and go."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from simlease.client.calls import OUTAGES, Client, RetryPolicy
from simlease.client.expose import Ports, PortServer, expose_ports
from simlease.client.ports import ports_on_wire, too_old_to_expose
from simlease.contract.errors import SimleaseError
from simlease.system.clocks import elapsed_ms

_RETRY_SECONDS = 0.25
"""Short, because a lease that is taken before this has reconnected starts without the ports."""
_QUIET_OUTAGE_MS = 10_000
_ASSUMED_TTL_MS = 60_000
"""Only until a lease's worker has said what it is."""


class ProfilePorts:
    def __init__(self, client: Client, ports: Ports, warn: Callable[[str], None]) -> None:
        self._client = client
        self._ports = ports
        self._warn = warn
        self._servers: dict[str, PortServer] = {}
        self._is_ready = False
        self._warn_at: float | None = None
        """During an outage, when to say that it goes on."""

    def serve(self, on_ready: Callable[[list[str]], None]) -> NoReturn:
        """Retries through outages. `on_ready` gets the leases that existed at the start."""
        while True:
            try:
                self._follow(on_ready)
            except SimleaseError as error:
                if error.code == "UNKNOWN_REQUEST":
                    raise too_old_to_expose() from None
                # A failure at the start is more likely a wrong URL than an outage.
                if not self._is_ready or error.code not in (*OUTAGES, "TOO_MANY_REQUESTS"):
                    raise
                self._report_long_outage(error)
            time.sleep(_RETRY_SECONDS)

    def close(self) -> None:
        for wait in (False, True):  # All of them start to close before the first is waited for.
            for server in self._servers.values():
                server.close(wait=wait)

    def _follow(self, on_ready: Callable[[list[str]], None]) -> None:
        body = {"ports": ports_on_wire(self._ports)}
        for name, data in self._client.frames("POST", "/agent-device-ports", body):
            if name != "leases":
                continue
            self._warn_at = None
            self._serve_only(data["leaseIds"])
            if not self._is_ready:
                self._is_ready = True
                for lease_id in self._servers:
                    # Its server does this too, a moment later, and reports a failure.
                    with suppress(SimleaseError):
                        expose_ports(self._client, lease_id, self._ports, RetryPolicy(outage_ms=0))
                on_ready(list(self._servers))

    def _serve_only(self, lease_ids: list[str]) -> None:
        for lease_id in self._servers.keys() - lease_ids:
            self._servers.pop(lease_id).close()
        for lease_id in lease_ids:
            if lease_id not in self._servers:
                self._start_server(lease_id)

    def _start_server(self, lease_id: str) -> None:
        def on_error(error: SimleaseError) -> None:
            self._warn(f"Lease {lease_id}: {error}")

        lease = {"id": lease_id, "ttlMs": _ASSUMED_TTL_MS}
        self._servers[lease_id] = PortServer(self._client, lease, self._ports, on_error)
        self._servers[lease_id].start()

    def _report_long_outage(self, error: SimleaseError) -> None:
        if self._warn_at is None:
            self._warn_at = elapsed_ms() + _QUIET_OUTAGE_MS
        elif elapsed_ms() >= self._warn_at:
            self._warn_at = float("inf")
            self._warn(f"{error.message} Still trying.")
