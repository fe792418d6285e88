"""Every key of config.toml, with its default. docs/configuration.md explains them."""

from typing import Annotated, Literal

from msgspec import Meta, field

from simlease.contract.alerts import AlertSettings
from simlease.contract.modes import Mode, SlimCategory
from simlease.contract.policy import (
    MINUTE,
    AdmissionPolicy,
    Count,
    Duration,
    FleetPolicy,
    Period,
    PlainName,
    Policy,
    Positive,
    Table,
)
from simlease.contract.records import DeviceClass

VERSION = 1

Port = Annotated[int, Meta(ge=0, le=65_535)]
Models = str | tuple[str, ...]
"""A model, or several of which the first that is installed is used."""


class Http(Table, frozen=True):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: Port | None = None
    """If unset, 4701 or else a free port, which later starts reuse. 0 means any free port."""
    tls: bool | None = None
    """If unset, TLS is on when `tls_cert` is set or the host is not loopback."""
    tls_cert: str | None = None
    tls_key: str | None = None
    public_url: str | None = None


class GatewaySettings(FleetPolicy, frozen=True):
    """A worker reads `url`, `token`, `pin`, `plainHttp` and `label`. A gateway reads the rest.

    Both read `admission`, for the requests that are made to them.
    """

    url: str | tuple[str, ...] | None = None
    token: str | None = None
    pin: str | tuple[str, ...] | None = None
    """The SHA-256 of a certificate to trust, in place of the system's authorities."""
    plain_http: bool = False
    store: str | None = None
    """The URL of the store that this gateway shares with its standbys."""
    node_ttl_ms: Annotated[int, Meta(ge=500, le=600_000)] = 10_000
    label: str | None = None
    admission: AdmissionPolicy = AdmissionPolicy()


class AgentDevice(Table, frozen=True):
    enabled: bool = True
    hold_ms: Duration = 0
    """How long a request that has not been sent waits for a worker that is away."""
    node: str | None = None
    packages: str | None = None
    """The folder whose node_modules has agent-device. Unset: where `agent-device setup` puts it."""


class ExecSettings(Table, frozen=True):
    timeout_ms: Period = 10 * MINUTE


class EventLog(Table, frozen=True):
    retention_ms: Period = 7 * 1_440 * MINUTE
    max_events: Positive = 1_000_000


class Platform(Table, frozen=True):
    """What each built-in platform has. Unset limits are derived from cores and memory."""

    enabled: bool = True
    max_running: Positive | None = None
    max_devices: Positive | None = None
    memory_bytes: Positive | None = None


class Web(Platform, frozen=True):
    executable: str | None = None
    args: tuple[str, ...] = ()
    confine: bool = True
    spare: Count | None = None
    """If unset, 1 where `max_running` is unset too, and else 0."""
    start_timeout_ms: Period = MINUTE


class IosModels(Table, frozen=True):
    phone: Models | None = None
    tablet: Models | None = None
    watch: Models | None = None
    tv: Models | None = None
    vision: Models | None = None


class IosSlim(Table, frozen=True):
    categories: tuple[SlimCategory, ...] | None = None
    """Those that are turned off. If unset, all."""
    include: tuple[PlainName, ...] = ()
    """Labels of services that stay on."""
    exclude: tuple[PlainName, ...] = ()
    """Labels of further services to turn off."""
    boot_timeout_ms: Period = 10 * MINUTE
    launchd_folder: str = "/private/var/tmp"
    """Where each simulator's launchd has its folder."""


class Ios(Platform, frozen=True):
    default_models: IosModels = IosModels()
    default_mode: Mode | None = None
    """If unset, full, unless `modes` lacks that."""
    modes: tuple[Mode, ...] = ("full", "slim")
    slim: IosSlim = IosSlim()
    slim_memory_bytes: Positive | None = None
    device_root: str | None = None
    device_set: Literal["auto", "private", "default"] = "auto"
    max_seeds: Annotated[int, Meta(ge=0)] = 3
    settle_timeout_ms: Duration = MINUTE
    start_timeout_ms: Period = 5 * MINUTE
    timeout_ms: Period = MINUTE


class Android(Platform, frozen=True):
    sdk: str | None = None
    adb_server_port: Port | None = None
    """The port of the emulators' own adb server. If unset or 0, a free one is chosen and reused."""
    phone_adb_port: Annotated[int, Meta(ge=1, le=65_535)] = 5037
    headless: bool = True
    gpu: str | None = None
    args: tuple[str, ...] = ()
    default_models: dict[str, Models] = {}
    """By device class."""
    boot_timeout_ms: Period = 5 * MINUTE
    snapshot_timeout_ms: Period = 2 * MINUTE
    tool_timeout_ms: Period = MINUTE
    phone_wait_ms: Period = 15_000
    network_devices: tuple[str, ...] = ()
    """The `host:port` of each phone that may be enrolled over the network."""


class PoolOption(Table, frozen=True, forbid_unknown_fields=True):
    choices: tuple[str, ...] | None = None
    default: str | None = None
    description: str | None = None


def option_variable(name: str) -> str:
    return f"SIMLEASE_OPTION_{name.upper().replace('-', '_')}"


class Pool(Table, frozen=True, forbid_unknown_fields=True):
    """A scripted pool: either `devices`, or `create` and `max`. Hooks are shell commands.

    An unknown key is an error here, because a misspelt `reset` would hand out dirty devices.
    """

    devices: tuple[str, ...] | None = None
    create: str | None = None
    destroy: str | None = None
    max: Positive | None = None
    max_running: Positive | None = None
    start: str | None = None
    reset: str | None = None
    check: str | None = None
    stop: str | None = None
    screenshot: str | None = None
    save: str | None = None
    restore: str | None = None
    timeout_ms: Period = MINUTE
    create_timeout_ms: Period | None = None
    destroy_timeout_ms: Period | None = None
    start_timeout_ms: Period | None = None
    reset_timeout_ms: Period | None = None
    check_timeout_ms: Period | None = None
    stop_timeout_ms: Period | None = None
    save_timeout_ms: Period | None = None
    restore_timeout_ms: Period | None = None
    options: dict[str, PoolOption] = {}
    tools: dict[str, tuple[str, ...]] = {}
    env: dict[str, str] = {}
    model: str | None = None
    device_class: DeviceClass | None = field(default=None, name="class")
    os_version: str | None = None
    memory_bytes: Positive | None = None


class Settings(Policy, frozen=True):
    version: Positive = VERSION
    http: Http = Http()
    gateway: GatewaySettings = GatewaySettings()
    agent_device: AgentDevice = AgentDevice()
    exec: ExecSettings = ExecSettings()
    event_log: EventLog = EventLog()
    alerts: AlertSettings = AlertSettings()
    web: Web = Web()
    ios: Ios = Ios()
    android: Android = Android()
    pools: dict[str, Pool] = {}
    drivers: dict[str, dict[str, object]] = {}
    """The tables of drivers that plug in by entry point."""
