"""The records that callers see. Times are epoch milliseconds unless they are ISO strings."""

import functools
from collections.abc import Container
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from simlease.contract.modes import Mode
from simlease.contract.passwords import without_password

Role = Literal["agent", "operator", "viewer", "worker"]
DeviceClass = Literal["phone", "tablet", "watch", "tv", "vision", "auto", "desktop"]
DeviceState = Literal[
    "provisioning", "ready", "leased", "reclaiming", "shutdown", "quarantined", "absent", "deleted"
]
HeldBy = Literal["local", "group"]
RequestState = Literal[
    "queued",
    "downloading",
    "reclaiming",
    "provisioning",
    "booting",
    "granted",
    "failed",
    "cancelled",
]
EndReason = Literal["released", "expired", "killed", "device-lost", "max-hold"]
WaitCause = Literal[
    "busy", "memory", "team-limit", "group", "drained", "away", "out-of-service", "starting"
]
"""Why a request waits. docs/teams.md explains each."""
WarmOrigin = Literal["target", "learned", "spare"]
Shortage = Literal["capacity", "memory", "memory-pressure", "boot-failed", "unavailable", "paused"]
"""Why fewer devices are kept ready than are wanted. docs/warm.md explains each."""
Pressure = Literal["normal", "warn", "critical"]

Port = Annotated[int, Meta(ge=1, le=65535)]

SETTLED_STATES = frozenset({"granted", "failed", "cancelled"})


class Record(Struct, frozen=True, rename="camel", omit_defaults=True):
    """camelCase on the wire, where a field that has its default is left out."""


def iso_time(epoch_ms: int) -> str:
    return f"{_iso_second(epoch_ms // 1000)}.{epoch_ms % 1000:03}Z"


@functools.lru_cache(maxsize=1024)  # Every renewal and relayed call shows its lease's two times.
def _iso_second(epoch: int) -> str:
    return datetime.fromtimestamp(epoch, UTC).isoformat()[:19]


class Caller(Record, frozen=True):
    """Who makes a call, as the API established it."""

    principal: str
    """A token's id, or `local` for the unix socket. Leases belong to a principal."""
    name: str
    role: Role
    via: Literal["socket", "token"]
    team: str | None = None
    """If unset, the principal is a team of its own, with the principal as its name."""

    @property
    def token_label(self) -> str | None:
        return None if self.name == self.principal else self.name

    @property
    def team_name(self) -> str:
        return self.team or self.principal

    def may_read(self, owner: str) -> bool:
        return self.role in ("operator", "viewer") or self.principal == owner

    def may_change(self, owner: str) -> bool:
        return self.role == "operator" or self.principal == owner


LOCAL = Caller("local", "local", "operator", "socket")


class BaselineVersion(Record, frozen=True):
    """One saved state. Saving under the same name again makes another."""

    name: str
    version: int
    team: str
    id: str
    portable: bool = False
    """It can be copied to any worker that lends the platform."""


class Option(Record, frozen=True):
    name: str
    value: str

    def shown(self) -> "Option":
        """Without the password of a URL, such as a proxy's."""
        return Option(self.name, without_password(self.value))


class OptionSpec(Record, frozen=True):
    """An option that a driver takes."""

    name: str
    description: str = ""
    choices: tuple[str, ...] = ()
    """If there are any, no other value is accepted."""
    example: str | None = None


Orientation = Literal["portrait", "portrait_upside_down", "landscape_left", "landscape_right"]
"""`landscape_left` is a quarter turn anticlockwise from `portrait`, as Apple names it."""


class Spec(Record, frozen=True):
    """A kind of device. Devices with the same spec are interchangeable."""

    platform: str
    model: str
    os_version: str
    physical: bool
    image_tag: str | None = None
    baseline: BaselineVersion | None = None
    """Only in a grant."""
    mode: Literal["slim"] | None = None
    """Set if it is started slim. `Device.mode` says whether that has worked."""


class ExposedPort(Record, frozen=True):
    """`localhost:port` on the device leads to port `to` of the holder's machine."""

    port: Port
    to: Port


class Want(Record, frozen=True):
    """The kind of device that a request asks for, as its caller wrote it."""

    platform: str
    model: str | None = None
    device_class: DeviceClass | None = field(default=None, name="class")
    os_version: str | None = None
    image_tag: str | None = None
    physical: bool = False
    hosted: bool = False
    """The lease needs an agent-device daemon of its own."""
    expose: tuple[ExposedPort, ...] = ()
    requires: tuple[str, ...] = ()
    """Tags or capabilities that the worker must have."""
    options: tuple[Option, ...] = ()
    """Sorted by name."""
    baseline: BaselineVersion | None = None
    mode: Mode | None = None
    record: bool = False

    def shown(self) -> "Want":
        return (
            replace(self, options=tuple(map(Option.shown, self.options))) if self.options else self
        )


class Device(Record, frozen=True, kw_only=True):
    id: str
    driver_device_id: str
    spec: Spec
    state: Literal[DeviceState, "unknown"]
    """`unknown` on a gateway that has not heard from the device's worker since it started."""
    physical: bool
    device_class: DeviceClass | None = field(default=None, name="class")
    address: str | None = None
    lease_id: str | None = None
    step: str | None = None
    transition_age_ms: int | None = None
    quarantine_cause: str | None = None
    stranded: bool = False
    """Quarantined, and out of retries."""
    worker_id: str | None = None
    absent_reason: str | None = None
    mode: Mode | None = None
    """A phone has none."""
    mode_reason: str | None = None
    """Why a device that was started slim is full."""
    crash_cause: str | None = None
    """It is leased, has crashed, and has not been restarted yet."""
    held_by: HeldBy | None = None
    """On a gateway, for a leased device with no lease here: a caller of the worker itself has it,
    or it is set aside for a group that is not complete."""
    drained: bool = False
    """On a gateway: its worker is drained, so it is given to no request."""
    unreachable: bool = False
    """On a gateway: its worker is not connected, so its state is the last that was reported."""

    def shown_to(self, caller: Caller, own_leases: Container[str | None] = ()) -> "Device":
        """An address gives access to the device, so only operators and the holder see it."""
        if caller.role == "operator" or self.lease_id in own_leases:
            return self
        return replace(
            self, address=None, lease_id=self.lease_id if caller.role == "viewer" else None
        )


class WorkerName(Record, frozen=True):
    id: str
    label: str


class Lease(Record, frozen=True, kw_only=True):
    id: str
    state: Literal["live", "unreachable"]
    request_id: str
    requester_id: str
    owner_id: str
    id_chosen_by_requester: bool
    label: str | None = None
    team: str | None = None
    token_label: str | None = None
    run_id: str | None = None
    fence: int
    device_id: str
    platform: str
    device: str
    os: str
    image_tag: str | None = None
    mode: Mode | None = None
    udid: str
    address: str | None = None
    data_plane: None
    ttl_ms: int
    remaining_ms: int
    time_left_unknown: bool = False
    """A gateway has not heard from its worker since it started, and does not store renewals. The
    times left and the deadlines are then those of the grant, and say nothing about now."""
    baseline: BaselineVersion | None = None
    hold_remaining_ms: int | None = None
    """The time until `maxHoldMs` ends it, however it is renewed."""
    recording_id: str | None = None
    granted_at: int
    last_renewed_at: int
    ttl_deadline: int
    created_at: str
    expires_at: str
    worker_id: str | None = None
    worker: WorkerName | None = None

    def shown_to(self, caller: Caller) -> "Lease":
        """A viewer may only look, and an address gives access to the device."""
        return replace(self, address=None) if caller.role == "viewer" else self


class Timing(Record, frozen=True):
    """What the driver expects each step to take for this kind of device."""

    estimated_provision_ms: int
    estimated_boot_ms: int
    estimated_reclaim_ms: int
    estimated_ready_ms: int


class Member(Record, frozen=True):
    """One device of a group that was granted."""

    lease: Lease
    device: Device
    environment: dict[str, str]
    timing: Timing


class LeaseRequest(Record, frozen=True, kw_only=True):
    """`lease`, `device`, `environment` and `timing` are set while its lease is live."""

    id: str
    created_at: str
    state: RequestState
    queue_position: int | None = None
    eta_seconds: float | None = None
    reason: str | None = None
    cause: WaitCause | None = None
    priority: int = 0
    """After the team's `maxPriority` and the admission command."""
    warning: str | None = None
    """Set while the request seems to be in a deadlock."""
    component: str | None = None
    """While `downloading`: what, as in `ios 18.1`."""
    waiting: bool | None = None
    """While `downloading`: whether another download comes first."""
    percent: int | None = None
    error: dict[str, Any] | None = None
    lease: Lease | None = None
    device: Device | None = None
    environment: dict[str, str] | None = None
    timing: Timing | None = None
    members: list[Member] = []
    """A group's devices in the order asked for. The four fields above repeat the first."""


class Waiting(Record, frozen=True, kw_only=True):
    id: str
    requester_id: str
    spec: Want
    created_at: int
    stage: Literal["queued", "starting"]
    queue_position: int | None = None
    reason: str | None = None
    worker_id: str | None = None
    members: list[Want] = []
    """What a group asks for. `spec` repeats the first."""
    team: str | None = None
    token_label: str | None = None
    label: str | None = None
    run_id: str | None = None
    priority: int = 0
    cause: WaitCause | None = None
    eta_seconds: float | None = None


class Notice(Record, frozen=True):
    """Something that happened to a held device."""

    event: Literal[
        "device_unhealthy",
        "device_recovered",
        "hold_ending",
        "control_taken",
        "control_returned",
        "lease_lost",
    ]
    lease_id: str
    device_id: str
    attempts: int | None = None
    reason: EndReason | None = None
    address: str | None = None
    remaining_ms: int | None = None
    """With `hold_ending`: the time that was left until `maxHoldMs` ends the lease."""
    controller: str | None = None
    """Who has taken or returned control."""


class Image(Record, frozen=True):
    runtime: str
    tag: str


class PlatformCatalog(Record, frozen=True, kw_only=True):
    platform: str
    models: list[str]
    runtimes: list[str]
    default_runtime: str | None = None
    model_runtimes: dict[str, list[str]]
    model_aliases: dict[str, list[str]]
    model_classes: dict[str, DeviceClass]
    class_defaults: dict[str, str]
    images: list[Image] = []
    tools: list[str] = []
    abilities: list[str] = []
    options: list[OptionSpec] = []
    modes: list[Mode] = []
    default_mode: Mode | None = None
    slim_runtimes: list[str] = []
    slim_categories: list[str] = []
    model_workers: dict[str, list[str]] = {}
    runtime_workers: dict[str, list[str]] = {}


class Catalog(Record, frozen=True):
    platforms: list[PlatformCatalog]
    physical_devices: list[Device] = []


class DaemonInfo(Record, frozen=True, kw_only=True):
    health: Literal["starting", "running", "standby"]
    mode: Literal["worker", "gateway"]
    version: str
    pid: int
    epoch: int
    url: str | None
    public_url: str | None = None
    """The URL for other machines, if it differs."""
    pin: str | None = None
    """The certificate's hash, if the daemon made the certificate."""


class Host(Record, frozen=True):
    os: str
    os_version: str
    arch: str


class Capability(Record, frozen=True):
    name: str
    state: Literal["available", "unavailable"]
    reason: str | None = None


class Worker(Record, frozen=True, kw_only=True):
    id: str
    label: str
    connection: Literal["connected", "connecting", "disconnected"]
    drained: bool
    last_seen_at: int
    platforms: list[str]
    lease_count: int
    version: str | None = None
    host: Host | None = None
    capacity: dict[str, dict[str, int]] = {}
    capabilities: list[Capability] = []
    tags: list[str] = []


class Uplink(Record, frozen=True):
    """A worker's link to its gateway."""

    connected: bool
    reason: str | None = None


class WarmKind(Record, frozen=True):
    """One kind of device that is kept ready."""

    spec: Want
    wanted: int
    ready: int
    booting: int
    origin: WarmOrigin
    short: Shortage | None = None
    by_token: bool = False
    """The devices are started for a holder with a token."""


class WarmPool(Record, frozen=True):
    enabled: bool
    targets: list[WarmKind]
    memory_pressure: Pressure = "normal"


class Install(Record, frozen=True):
    """A download that is under way, or `waiting` for another of its platform to end."""

    platform: str
    version: str
    waiting: bool
    percent: int | None = None
    started_at: int | None = None
    worker_id: str | None = None


class Status(Record, frozen=True, kw_only=True):
    daemon: DaemonInfo
    host: Host
    capacity: dict[str, dict[str, int]]
    """`global` and each platform have running, maxRunning, warm, used, limit, reserved and
    overLimit. `ramBudget` has limitBytes and usedBytes."""
    devices: list[Device]
    leases: list[Lease]
    queue_depth: int
    # A default that comes from a function is not left out, and simlock's scripts expect these two.
    installs: list[Install] = field(default_factory=lambda: [])  # noqa: PIE807
    physical_queue_depth: int = field(default_factory=int)
    """How many of the waiting requests are for phones."""
    warm_pool: WarmPool | None = None
    """On a worker."""
    waiting: list[Waiting]
    capabilities: list[Capability]
    workers: list[Worker] | None = None
    """On a gateway."""
    uplink: Uplink | None = None
    """On a worker that has joined one."""


class Baseline(Record, frozen=True, kw_only=True):
    name: str
    version: int
    team: str
    shared: bool
    platform: str
    model: str
    os_version: str
    image_tag: str | None = None
    mode: Mode | None = None
    note: str | None = None
    size_bytes: int
    saved_at: int
    stale_reason: str | None = None
    """Why no lease can start from it any more."""
    worker_id: str | None = None
    """On a gateway: one of `workerIds`, which are the workers that have a copy."""
    worker_ids: list[str] = []


class Finding(Record, frozen=True, kw_only=True):
    """One line of `simlease doctor`."""

    kind: str
    severity: Literal["info", "warning", "error"]
    message: str
    hint: str | None = None
    platform: str | None = None
    device_id: str | None = None
    worker_id: str | None = None
    fixed: bool = False


class CleanupAction(Record, frozen=True):
    rule: Literal["idle-shutdown", "idle-destroy"]
    action: Literal["shutdown", "destroy"]
    target: str
    reason: str
    worker_id: str | None = None


class Token(Record, frozen=True, kw_only=True):
    id: str
    role: Role
    label: str | None = None
    team: str | None = None
    created_at: int
    expires_at: int | None = None


class LeaseFile(Record, frozen=True):
    name: str
    size: int
    executable: bool | None = None
    modified_at: int | None = None
    """In the listing of a folder that the device shares, where a file may change by itself."""
