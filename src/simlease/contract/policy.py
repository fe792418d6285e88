"""The tables of config.toml that steer a pool's decisions."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from simlease.contract.limits import DURATION_MS, MIN_TTL_MS, PLAIN_NAME_PATTERN, PRIORITY
from simlease.contract.modes import Mode, SlimCategory
from simlease.contract.records import DeviceClass

MINUTE = 60_000

Duration = Annotated[int, Meta(ge=0, le=DURATION_MS)]
Period = Annotated[int, Meta(ge=MIN_TTL_MS, le=DURATION_MS)]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Percent = Annotated[int, Meta(ge=0, le=100)]
Priority = Annotated[int, Meta(ge=-PRIORITY, le=PRIORITY)]
PlainName = Annotated[str, Meta(pattern=PLAIN_NAME_PATTERN + r"(?!\n)")]


class Table(Struct, frozen=True, rename="camel"):
    """One table of config.toml."""


class LeasePolicy(Table, frozen=True):
    default_ttl_ms: Period = 15 * MINUTE
    max_ttl_ms: Period = 240 * MINUTE
    max_per_requester: Positive = 1
    max_waiting: Positive = 10_000
    abandon_after_ms: Period = MINUTE
    request_retention_ms: Period = 10 * MINUTE
    max_request_records: Positive = 10_000
    ended_id_retention_ms: Period = 1_440 * MINUTE
    max_hold_ms: Period | None = None
    priority_step_ms: Period = MINUTE
    """Waiting this long is worth one point of priority."""
    long_wait_ms: Period = 5 * MINUTE
    """A request that has waited this long gets the event `lease.long-wait-detected`."""


class TeamPolicy(Table, frozen=True):
    weight: Annotated[float, Meta(ge=0.001, le=1_000_000)] = 1
    max_leases: Positive | None = None
    max_waiting: Positive | None = None
    max_priority: Priority = PRIORITY
    max_hold_ms: Period | None = None
    """In place of `lease.maxHoldMs`."""


class AdmissionPolicy(Table, frozen=True):
    command: tuple[str, ...] = ()
    timeout_ms: Annotated[int, Meta(ge=MIN_TTL_MS, le=MINUTE)] = 5_000


class BaselinePolicy(Table, frozen=True):
    max_bytes: Positive = 1 << 30
    """Of one baseline."""
    max_device_bytes: Positive = 32 << 30
    """Of a simulator's or an emulator's, which is a whole disk."""
    max_per_team: Positive = 50


class ArtifactPolicy(Table, frozen=True):
    max_bytes: Annotated[int, Meta(ge=1 << 20)] = 512 << 20
    """Of one recording."""
    max_total_bytes: Annotated[int, Meta(ge=1 << 20)] = 5 << 30
    retention_ms: Period = 7 * 1_440 * MINUTE
    ffmpeg: str = "ffmpeg"
    encode_timeout_ms: Period | None = None
    """If unset, a minute and a second for each frame."""


class DevicePolicy(Table, frozen=True):
    auto_enroll: bool = False
    forget_after_ms: Duration = 10 * MINUTE
    """How long a phone that was enrolled automatically may be away."""


class DownloadPolicy(Table, frozen=True):
    policy: Literal["never", "on-request", "always"] = "on-request"
    timeout_ms: Period = 20 * MINUTE
    """Of one download, from when its turn comes."""
    accept_android_licenses: bool = False


class CapacityPolicy(Table, frozen=True):
    """Shared by the devices that use this machine's memory."""

    max_running: Positive | None = None
    memory_bytes: Positive | None = None


class IdlePolicy(Table, frozen=True):
    shutdown_after_ms: Duration = 10 * MINUTE
    delete_after_ms: Duration = 60 * MINUTE


class HealthPolicy(Table, frozen=True):
    enabled: bool = True
    probe_interval_ms: Period = 5_000
    stable_observations: Positive = 2
    max_recovery_attempts: Count = 3
    recovery_backoff_ms: Duration = 5_000


class QuarantinePolicy(Table, frozen=True):
    max_retries: Count = 3
    retry_backoff_ms: Period = 5_000
    retry_backoff_multiplier: Annotated[float, Meta(ge=1, le=100)] = 2
    max_retry_backoff_ms: Period = 5 * MINUTE


class WarmTarget(Table, frozen=True):
    platform: str
    count: Count = 1
    model: str | None = None
    device_class: DeviceClass | None = field(default=None, name="class")
    os_version: str | None = None
    image_tag: str | None = None
    mode: Mode | None = None
    slim_except: tuple[SlimCategory, ...] = field(default=(), name="except")


class WarmPolicy(Table, frozen=True):
    enabled: bool = True
    learn: bool = True
    """In a file that sets a key of `idle`, the default is false."""
    baseline_learn_after: Positive = 3
    """The leases after which a kind with a baseline or options is kept ready."""
    targets: tuple[WarmTarget, ...] = ()
    quarantine: QuarantinePolicy = QuarantinePolicy()


class PauseWarming(Table, frozen=True):
    level: Literal["warn", "critical"] = "warn"
    min_available_percent: Percent = 20


class PauseNewDevices(Table, frozen=True):
    level: Literal["warn", "critical"] = "critical"
    min_available_percent: Percent = 10


class MemoryPressurePolicy(Table, frozen=True):
    enabled: bool = True
    pause_warming: PauseWarming = PauseWarming()
    pause_new_devices: PauseNewDevices = PauseNewDevices()
    clear_after_ms: Duration = MINUTE


class Policy(Table, frozen=True):
    lease: LeasePolicy = LeasePolicy()
    capacity: CapacityPolicy = CapacityPolicy()
    idle: IdlePolicy = IdlePolicy()
    health: HealthPolicy = HealthPolicy()
    warm_pool: WarmPolicy = WarmPolicy()
    memory_pressure: MemoryPressurePolicy = MemoryPressurePolicy()
    baselines: BaselinePolicy = BaselinePolicy()
    artifacts: ArtifactPolicy = ArtifactPolicy()
    devices: DevicePolicy = DevicePolicy()
    downloads: DownloadPolicy = DownloadPolicy()
    teams: dict[PlainName, TeamPolicy] = {}
    tags: tuple[PlainName, ...] = ()
    """A worker's, for requests with `requires`."""


class FleetPolicy(Table, frozen=True):
    """How long a gateway waits for its workers."""

    grace_ms: Duration = MINUTE
    away_ms: Duration = 5 * MINUTE
    redispatch_ms: Duration = 10_000
    disconnected_retention_ms: Period = 1_440 * MINUTE
