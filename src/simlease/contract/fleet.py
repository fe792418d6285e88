"""What a gateway and its workers say to each other over the uplink.

These messages only ever gain optional fields, so that a fleet can be upgraded one machine at a
time. No time of day in them is compared with another machine's: `wall` only shifts what is shown.
"""

import hashlib
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

from msgspec import field
from msgspec.structs import replace

from simlease.contract import messages as m
from simlease.contract.driver import Offer
from simlease.contract.events import Event
from simlease.contract.hosting import HostCall
from simlease.contract.operations import SERVICE_OPERATIONS, Operation
from simlease.contract.records import (
    Capability,
    Device,
    EndReason,
    Host,
    Install,
    Lease,
    LeaseRequest,
    Record,
    RequestState,
    Spec,
    Timing,
    Want,
)

UPLINK_PATH = "/v1/uplink"
KEY_HEADER = "X-Simlease-Worker-Key"
INSTANCE_HEADER = "X-Simlease-Worker-Instance"
LABEL_HEADER = "X-Simlease-Worker-Label"
THROUGH_GATEWAY = "gw:"


def worker_id_of(key: str) -> str:
    """A worker's id comes from its secret key, so no other worker can claim it."""
    return f"wrk_{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:20]}"


def owner_prefix(gateway_id: str) -> str:
    """A worker puts this before the owner id of each lease taken through that gateway."""
    return f"{THROUGH_GATEWAY}{gateway_id}:"


class Welcome(Record, frozen=True):
    """The gateway's first message, as text. Frames follow unless it has a `refusal`."""

    gateway_id: str
    epoch: int
    refusal: str | None = None
    version: str | None = None
    """A 0.1.0 gateway sends none."""


class Offered(Record, frozen=True):
    platform: str
    physical: bool
    offer: Offer


class Profile(Record, frozen=True, kw_only=True):
    """The part of a worker's state that seldom changes."""

    version: str
    host: Host
    offers: list[Offered]
    capabilities: list[Capability]
    complete: bool
    """False while some driver has not yet said what it has."""
    tags: tuple[str, ...] = ()
    baselines: tuple[str, ...] = ()
    """The ids of this gateway's baselines of which it has a copy."""
    installs: tuple[Install, ...] = ()
    """Without their percent, which changes too often."""


class Room(Record, frozen=True):
    platform: str
    physical: bool
    slots: int
    """How many more requests the driver could start on now, evicting idle devices if need be."""
    crowded: bool = False
    """It has no slots only because other platforms use the capacity that they share."""
    pressed: bool = False
    """The machine is under memory pressure, so a gateway tries other workers first."""
    slim_slots: int = 0
    """`slots` for slim devices, if there is room for more of those."""


class LeaseReport(Record, frozen=True):
    """A live lease. If it was granted to a dispatch, its `requestId` is that dispatch's id."""

    lease: Lease
    timing: Timing
    environment: dict[str, str] = {}

    def added_to(self, request: LeaseRequest, device: Device) -> LeaseRequest:
        lease, environment, timing = self.lease, self.environment, self.timing
        if lease.baseline:
            device = replace(device, spec=replace(device.spec, baseline=lease.baseline))
        return replace(request, lease=lease, device=device, environment=environment, timing=timing)


class Progress(Record, frozen=True):
    """A dispatch that has no lease: it is under way, or it was refused."""

    id: str
    state: RequestState
    eta_seconds: float | None = None
    error: dict[str, Any] | None = None


class Report(Record, frozen=True, kw_only=True):
    """First all of a worker's state, then each change, in the order in which they were stored."""

    wall: int
    last_seq: int | None = None
    """The seq of the worker's latest event. Only the first report has it."""
    profile: Profile | None = None
    rooms: list[Room] | None = None
    capacity: dict[str, dict[str, int]] | None = None
    devices: list[Device] = []
    gone_devices: list[str] = []
    leases: list[LeaseReport] = field(default_factory=list, name="holdings")
    ended: dict[str, EndReason] = {}
    dispatches: list[Progress] = []


class Dispatch(m.Params, frozen=True, kw_only=True, forbid_unknown_fields=False):
    """A request that must not queue on the worker. Its outcome comes in reports."""

    id: str
    lease_id: str
    requester: str
    want: Want
    ttl_ms: int
    label: str | None = None
    team: str | None = None
    token_label: str | None = None
    run_id: str | None = None
    max_hold_ms: int | None = None


class Abandon(m.Params, frozen=True, forbid_unknown_fields=False):
    """Cancel the dispatch, or release the lease that it was granted."""

    id: str
    lease_id: str


class BaselineCopy(m.Params, frozen=True, kw_only=True, forbid_unknown_fields=False):
    """The files of one version of a baseline, as a worker has them."""

    id: m.ChosenId
    spec: Spec
    size_bytes: m.Count
    sha256: str | None = None
    """Of its one file, if it is portable."""
    build: str | None = None
    """The name of the `Build` that it was saved with."""


class CaptureBaseline(m.ById, frozen=True, forbid_unknown_fields=False):
    """Save the device of lease `id`. The lease goes on."""

    baseline_id: m.ChosenId
    max_bytes: int
    max_device_bytes: int | None = None
    """In place of `max_bytes`, for a simulator or an emulator."""


class ConvertBaseline(m.Params, frozen=True, forbid_unknown_fields=False):
    """Make a baseline from the call's body."""

    platform: str
    baseline_id: m.ChosenId
    max_bytes: int


def size_limit(params: CaptureBaseline | ConvertBaseline, spec: Spec) -> tuple[int, str]:
    """The most bytes that the baseline may have, and the key of `baselines` that says so."""
    is_whole_disk = spec.platform in ("ios", "android")
    if is_whole_disk and isinstance(params, CaptureBaseline) and params.max_device_bytes:
        return params.max_device_bytes, "maxDeviceBytes"
    return params.max_bytes, "maxBytes"


class CheckOptions(m.Params, frozen=True, forbid_unknown_fields=False):
    want: Want


class EventBatch(Record, frozen=True):
    wall: int
    events: list[Event]


UPLINK_OPERATIONS = {
    operation.name: operation
    for operation in (
        *(operation for operation in SERVICE_OPERATIONS if operation.scope != "daemon"),
        Operation("dispatch", "", "hold", Dispatch, None),
        Operation("abandon", "", "operate", Abandon, None),
        Operation("relay", "", "hold", HostCall, m.Blob, scope="lease"),
        Operation("relay_body", "", "hold", HostCall, m.Blob, upload=True, scope="lease"),
        Operation("check_options", "", "hold", CheckOptions, None),
        Operation("capture_baseline", "", "hold", CaptureBaseline, BaselineCopy, scope="lease"),
        Operation("convert_baseline", "", "hold", ConvertBaseline, BaselineCopy, upload=True),
        Operation("read_baseline", "", "operate", m.ById, m.Blob),
        Operation("write_baseline", "", "operate", BaselineCopy, None, upload=True),
        Operation("drop_baseline", "", "operate", m.ById, None),
        Operation("delete_idle_devices", "", "operate", m.Params, m.Nuked),
        Operation("relay_events", "", "inspect", m.FollowEvents, m.Frame),
    )
}
"""What a gateway may call on a worker."""

Handlers = Callable[[str], Callable[..., Any]]
"""Gives the method for the name of one of `UPLINK_OPERATIONS`."""


class UplinkWorker(Protocol):
    """A worker, as its uplink sees it."""

    @property
    def key(self) -> str: ...

    def connected(
        self, welcome: Welcome, send: Callable[[Report], None]
    ) -> AbstractAsyncContextManager[Handlers]:
        """Report to that gateway, and answer it, until the block is left."""

    def disconnected(self, why: str) -> None:
        """An attempt to connect has failed, or a link has ended."""


class JoiningWorker(NamedTuple):
    """A worker that is opening its uplink."""

    id: str
    label: str
    token_id: str
