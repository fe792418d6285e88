"""How the agent-device front reaches devices: the host link, and the host behind it.

A *hosted* lease is one that was asked for through the front. Its worker runs one agent-device
daemon for it, and it ends when that daemon or its device dies, or when the worker restarts.
"""

from collections.abc import AsyncGenerator
from typing import Any, Literal, NamedTuple, Protocol

from simlease.contract import messages as m
from simlease.contract.records import Caller, Device, EndReason, Lease

CAPABILITY = "agent-device"
SCOPE = ("runId", "clientId", "leaseProvider", "deviceKey")
"""The fields, besides the backend, that a daemon requires on every call under its lease."""
DAEMON_BYTES = 160 << 20
"""What one agent-device daemon counts for in a worker's memory budget."""


class AskForHostedLease(m.AskForLease, frozen=True):
    """For `LeaseService.request_lease`. It is placed only on a worker that has the capability."""


class HostCall(m.ById, frozen=True, kw_only=True, forbid_unknown_fields=False):
    """One HTTP request for the agent-device daemon of lease `id`."""

    method: str
    path: str
    """The path on that daemon, with its query, such as `/rpc`."""
    headers: dict[str, str] = {}
    rpc: dict[str, Any] | None = None
    """The body of a `POST /rpc`. Any other body comes as a blob."""


class ReplyHead(NamedTuple):
    status: int
    headers: dict[str, str]
    size: int | None
    whole: bytes | None = None
    """The body, if all of it came with the head. Then nothing follows."""


class Live(NamedTuple):
    """Do not show this to callers: on a gateway, it has the worker's own ids and times."""

    lease: Lease
    device: Device
    hosted: bool
    """A gateway knows this from its own records, so it is right for a 0.1.0 worker too."""


class Ended(NamedTuple):
    reason: EndReason | None


class Unreachable(NamedTuple):
    """The lease's worker is not connected, so its state is unknown."""


LeaseStatus = Live | Ended | Unreachable | Literal["foreign", "overdue"]
"""`foreign`: not a lease of this caller's. `overdue`: a restarted gateway has stored that the
caller had this lease, but its worker has not returned within the grace period."""


class HostLink(Protocol):
    """The one place that says whether a lease is live, ended or unreachable."""

    async def lease_status(self, caller: Caller, lease_id: str) -> LeaseStatus: ...

    async def held(self, caller: Caller) -> dict[str, Live | Unreachable]:
        """The caller's own hosted leases that have not ended."""

    async def confirm(self, caller: Caller, lease_id: str, *, retained: bool) -> None:
        """Record that the allocate succeeded. A restart abandons an unconfirmed lease."""

    def is_retained(self, lease_id: str) -> bool:
        """Whether, before a restart, its allocate asked that `close` should not release it."""

    async def closed(self, lease_id: str) -> None:
        """Record the close, so that a restart still releases the lease."""

    async def abandon(self, caller: Caller, lease_id: str) -> None:
        """The allocate failed before `confirm`. Its lease is released as soon as it can be."""

    async def relay(self, caller: Caller, call: HostCall, body: m.Blob | None) -> m.Blob:
        """The daemon's reply, with its status and headers. The first call starts the daemon.

        It, or its chunks, raise WORKER_UNREACHABLE if the link is down or drops, and LEASE_ENDED
        if the lease is over or ends. Nothing is ever sent twice.
        """


class HostedDevice(NamedTuple):
    """What a host needs to know to confine a daemon to one device."""

    lease: Lease
    device: Device
    environment: dict[str, str]


class HostedDaemon(Protocol):
    """The agent-device daemon of one lease."""

    def call(self, call: HostCall, body: m.Blob | None) -> AsyncGenerator[ReplyHead | bytes, None]:
        """The reply's head, then its body. The first call starts the daemon."""

    async def close(self) -> None:
        """Called when the lease and its calls have ended, before its processes are killed."""
