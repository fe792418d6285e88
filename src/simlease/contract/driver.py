"""What a worker asks of a driver.

The worker stores each step before it calls the driver, never runs two steps on one device at
once, and cancels a step that it no longer wants. After a crash it repeats the step or destroys
the device, so every method must cope with finding its work half done or done already. Each
method keeps its own deadline, and fails by raising `SimleaseError` (TOOL_FAILED unless another
code says more) with a message that names the tool and the cause.
"""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from simlease.contract.modes import Mode
from simlease.contract.records import (
    BaselineVersion,
    DeviceClass,
    ExposedPort,
    Finding,
    Option,
    OptionSpec,
    Orientation,
    Record,
    Spec,
)
from simlease.contract.versions import version_key


class Setup(Record, frozen=True):
    """What a device must be started with to suit its next holder."""

    by_token: bool = False
    """The holder came with a token, and may be anywhere. Otherwise it is the daemon's own user."""
    ports: tuple[ExposedPort, ...] = ()
    """Exposed ports that have to be set at the start: a local holder's that lead to another port,
    and with `Offer.exposes_at_start`, all those of a holder with a token."""
    options: tuple[Option, ...] = ()
    """The request's, which are among `Offer.options`. A change of them is made by a `reset`."""
    baseline: BaselineVersion | None = None
    """For the driver's information. The worker calls `restore` with its path."""


class Handle(Record, frozen=True, kw_only=True):
    """A device as its driver knows it. The worker stores what each step returns."""

    id: str
    """simlease's id. It is all that `destroy` may rely on after a `create` was cut short."""
    spec: Spec
    name: str = ""
    """The platform tool's id: `driverDeviceId` to callers, SIMLEASE_DEVICE to commands."""
    address: str | None = None
    tunnel: str | None = None
    """host:port that a tunnel to the device connects to; default: from `address`."""
    environment: dict[str, str] = {}
    """What a holder on this machine needs to reach the device."""
    notes: dict[str, str] = {}
    """Whatever else the driver wants stored with the device."""
    setup: Setup = Setup()
    """Set by the worker before `start`, `reset` or `restore`. Its `by_token` and `ports` are
    set only if the driver's offer has a `setup`."""
    files: str | None = None
    """A folder that the device can read and write, which becomes the folder of its next lease.
    `reset` must leave an empty one."""
    unconfined: bool = False
    """A browser that should have been kept from the worker's files, and could not be."""
    not_slim: str | None = None
    """Why its last boot left it full, although `spec.mode` is slim."""


class Kind(Record, frozen=True):
    """A spec that a driver can lend, and the other ways to ask for it."""

    spec: Spec
    device_class: DeviceClass | None = None
    aliases: tuple[str, ...] = ()
    can_be_slim: bool = False
    """The driver also takes this spec with `mode` set."""


class Build(Record, frozen=True):
    """The exact software behind an OS version."""

    os_version: str
    image_tag: str | None
    name: str
    """A baseline is stale once this is not what it was saved with."""


class Offer(Record, frozen=True, kw_only=True):
    """What a driver can lend on this machine, and at what cost."""

    kinds: tuple[Kind, ...]
    """Best first: of those that fit a request and have the newest OS, the first is created."""
    model_first: bool = False
    """The first kind that fits is created, even if another model has a newer OS."""
    fixed: tuple[Handle, ...] | None = None
    """Devices that exist without simlease, which never creates or destroys them."""
    default_class: DeviceClass | None = None
    """Used when a request names neither a model nor a class."""
    max_running: int
    max_devices: int
    spare: int = 0
    """Clean devices that may run beyond `max_running`, so that a release hands over at once.
    They are among `max_devices`, and there are never more leases than `max_running`."""
    memory_bytes: int = 0
    """What one running device uses."""
    slim_memory_bytes: int = 0
    """What a slim one uses, if that is less."""
    modes: tuple[Mode, ...] = ()
    """What requests may ask for, the default first. With none, every request gets a full device."""
    create_ms: int = 0
    start_ms: int = 0
    reset_ms: int = 0
    check_before_grant: bool = False
    """For devices that can go away with no alert, such as a board on a cable."""
    setup: Setup | None = None
    """For a driver that starts a device differently for different holders: the setup of warm
    devices. A device with another setup than its next holder needs is reset before the grant."""
    exposes_at_start: bool = False
    """Its devices can expose only the ports that they were started with."""
    abilities: tuple[str, ...] = ()
    """Shown in the catalog. The worker adds `expose` for an `ExposingDriver`. A `BaselineDriver`
    lists `baselines` if it can save as it is configured, and `portable-baselines` too if each
    baseline is one file that any worker with this driver can restore."""
    builds: tuple[Build, ...] = ()
    options: tuple[OptionSpec, ...] = ()
    """What requests may set."""
    tools: tuple[str, ...] = ()
    install_hint: str | None = None
    """How to get a missing OS version or image. `{os}` and `{tag}` stand for the request's."""

    def best_of(self, fitting: Sequence[Kind]) -> Kind:
        """The one to create. `fitting` is in the order of `kinds`."""
        if self.model_first:
            return fitting[0]
        return max(fitting, key=lambda kind: version_key(kind.spec.os_version))


class Health(NamedTuple):
    state: Literal["running", "stopped", "missing", "absent", "unknown"]
    """`missing`: gone for good. `absent`: a phone that cannot be used now. `unknown`: the check
    itself failed, which never counts against the device."""
    reason: str = ""
    attached: bool = False
    """An `absent` device that is still connected, such as a locked phone. Its lease goes on."""


class Command(NamedTuple):
    """A holder's command, which the worker runs in the lease's folder and ends with the lease."""

    argv: Sequence[str]
    env: Mapping[str, str]
    """The whole environment. The worker adds the lease's variables."""


class Driver(Protocol):
    @property
    def platform(self) -> str: ...

    async def offer(self) -> Offer:
        """Read at start and again when asked for the catalog. NO_DRIVER if its tools are absent."""

    async def create(self, device: Handle) -> Handle:
        """Make a clean, stopped device of `device.spec`."""

    async def start(self, device: Handle) -> Handle:
        """Bring a stopped device up with its state intact, and return once it really answers.

        After a crash under a lease, keep the address if that is possible.
        """

    async def reset(self, device: Handle) -> Handle:
        """Leave the device running, with nothing left of its last holder, connections included."""

    async def check(self, device: Handle) -> Health:
        """Look at a device that should be running. Runs every few seconds; changes nothing."""

    async def stop(self, device: Handle) -> Handle:
        """End the device's processes and keep its state. Stopping a stopped device succeeds."""

    async def destroy(self, device: Handle) -> None:
        """Stop the device and remove all trace of it. Destroying nothing succeeds."""

    async def screenshot(self, device: Handle) -> bytes:
        """A PNG, or CAPABILITY_MISSING."""

    def command(
        self, device: Handle, tool: str, args: Sequence[str], *, confine_to: Path | None
    ) -> Command:
        """Build the command that runs a tool on the device, or raise PASSTHROUGH_REFUSED.

        A tool that the offer does not have is UNKNOWN_PASSTHROUGH_TOOL.

        With `confine_to`, arguments that name host paths outside that folder are refused.
        """

    async def diagnose(self) -> list[Finding]:
        """What `simlease doctor` should say about this driver's tools."""

    async def inventory(self) -> list[Handle]:
        """The devices that this driver created and that still exist, stored or not."""

    async def close(self) -> None:
        """End the driver's own tasks, because the daemon is stopping. Devices keep running."""


@runtime_checkable
class PhoneDriver(Driver, Protocol):
    """Lends physical devices that an operator enrols. They are never created or destroyed."""

    async def enrol(self, device_id: str, name: str) -> tuple[Handle, Kind]:
        """Record what is on the phone `name` now as clean, or raise DEVICE_NOT_ENROLLABLE."""


HARDWARE_ID = "hardwareId"
"""The key of a phone's notes that has its own serial, if its name is only an address."""


@runtime_checkable
class DiscoveringDriver(PhoneDriver, Protocol):
    """Finds phones for `devices.autoEnroll`."""

    async def attached(self) -> list[str]:
        """The names of the phones that are connected and trust this machine."""

    async def why_personal(self, name: str) -> str | None:
        """A sign that the phone is somebody's own, whose apps a reset must not uninstall."""


@runtime_checkable
class OptionDriver(Driver, Protocol):
    """Checks the values of options that have no fixed choices."""

    def check_options(self, options: Mapping[str, str]) -> None:
        """Raise BAD_REQUEST, saying what would be accepted, and without repeating a password."""


@runtime_checkable
class BaselineDriver(Driver, Protocol):
    """Saves a device's state, from which later leases start."""

    async def save(self, device: Handle, path: Path) -> None:
        """Write the state of a running device to `path`, as a new file or folder.

        The device may be left stopped. Its lease ends afterwards, unless this fails.
        """

    async def restore(self, device: Handle, path: Path) -> Handle:
        """Leave the device running in the saved state, with nothing else of any earlier holder.

        It is called in place of `reset`, and of `start` for a device that nobody holds, so the
        device may be new, stopped or running. Nothing that the device does may change `path`.
        """


@runtime_checkable
class ImportingDriver(BaselineDriver, Protocol):
    """Makes a baseline from a file that another tool wrote."""

    async def import_baseline(self, source: Path, path: Path) -> None:
        """Write to `path` as `save` does. Raise BAD_REQUEST if `source` is not such a file."""


@runtime_checkable
class SeedingDriver(Driver, Protocol):
    """Copies new devices from a seed: a device whose slow first boot has been done once."""

    async def seed(self, spec: Spec) -> tuple[str, bool]:
        """Prepare the seed of a spec from the offer, as the first `create` of it would.

        Returns the seed's id, and whether it was settled already. Raises CAPABILITY_MISSING if
        the settings turn seeds off. It may run beside a `create` of the same spec.
        """


@runtime_checkable
class RotatingDriver(Driver, Protocol):
    """Turns a device, as a hand would."""

    async def rotate(self, device: Handle, orientation: Orientation) -> None:
        """It lasts until the next `reset`. Raise ROTATION_UNSUPPORTED if this one cannot turn."""


@runtime_checkable
class RenewingDriver(Driver, Protocol):
    """Has devices that still run, but were made in a way that it no longer lends."""

    def needs_reset(self, device: Handle) -> bool:
        """If so, a device that nobody holds is reset where it would have been started."""


class PortTarget(Protocol):
    """The port of the holder's machine to which an exposed port leads, until the lease ends."""

    @property
    def local_port(self) -> int | None:
        """The port, if the holder's machine is this one."""

    async def listen(self, port: int = 0) -> int:
        """A port on this machine's loopback that leads there: `port`, or with 0, any.

        Raises PORT_IN_USE if something else has `port`.
        """

    def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Take over a connection that the driver has accepted by itself."""


@runtime_checkable
class ExposingDriver(Driver, Protocol):
    """Lets a device reach servers on its holder's machine."""

    async def expose(self, device: Handle, port: int, target: PortTarget) -> Mapping[str, str]:
        """Make `localhost:port` on the device lead to `target`, until the next `reset`.

        It is called again after the device or the daemon has restarted. The result is variables
        for the lease's commands, if the device finds the port elsewhere than at `localhost`.
        """
