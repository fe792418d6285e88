"""Components: the runtimes and system images that a worker can download and remove."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Protocol, runtime_checkable

from msgspec import Meta, field

from simlease.contract.messages import Name, Params
from simlease.contract.records import Finding, Record, Want

Version = Annotated[str, Meta(min_length=1, max_length=40)]


class Installed(Record, frozen=True, kw_only=True):
    """A component as its driver finds it on this machine."""

    id: str
    """It differs if the component is removed and installed again, by whatever means."""
    version: str
    variant: str
    image_tag: str | None = None
    """With `version`, it is what the specs of this component's devices have."""
    size_bytes: int | None = None
    foreign_devices: int = 0
    """Devices of the machine's user that need it."""


class Space(NamedTuple):
    """What a download needs free."""

    folder: Path
    size_bytes: int


class ComponentTools(Protocol):
    """The worker runs one `install` or `remove` at a time, and cancels one that takes too long."""

    @property
    def image_tag(self) -> str | None:
        """That of the components which `install` downloads."""

    def version_to_install(self, version: str) -> str:
        """As the platform's tool names it. Raises BAD_REQUEST for anything but one version."""

    async def would_serve(self, want: Want, version: str) -> bool:
        """Whether that version is missing, and has a model that `want` would accept."""

    def space(self) -> Space: ...

    async def installed(self) -> list[Installed]: ...

    async def install(
        self, version: str, on_percent: Callable[[int], None], *, accept_licenses: bool
    ) -> None:
        """Return once `installed` lists it. LICENSE_NOT_ACCEPTED if that is what it takes."""

    async def remove(self, component: Installed) -> None:
        """Return once `installed` no longer lists it."""


@runtime_checkable
class DownloadingDriver(Protocol):
    """A `Driver` whose OS versions can be downloaded."""

    @property
    def components(self) -> ComponentTools: ...


class InstallComponent(Params, frozen=True):
    platform: Name
    version: Version
    workers: Annotated[tuple[Name, ...], Meta(min_length=1)] | Literal["all"] | None = None
    """On a gateway: ids or labels."""


class RemoveComponent(Params, frozen=True):
    platform: Name
    version: Version
    dry_run: bool = False
    worker: Name | None = None
    """On a gateway: an id or a label."""


class Component(Record, frozen=True, kw_only=True):
    platform: str
    version: str
    variant: str
    """An iOS runtime's build, or an Android image's tag."""
    size_bytes: int | None = None
    is_ours: bool = field(name="installedBySimlease")
    installed_at: int | None = None
    devices: int
    foreign_devices: int
    worker_id: str | None = None


class Components(Record, frozen=True):
    components: list[Component]
    errors: list[Finding] = []
    """One for each platform or worker that could not be asked."""


class InstallProgress(Record, frozen=True):
    stage: Literal["waiting", "downloading"]
    fraction: float | None = None
    worker_id: str | None = None


class WorkerResult(Record, frozen=True, kw_only=True):
    platform: str
    component: str
    """As in `ios 18.1`."""
    version: str
    outcome: Literal["installed", "already-installed", "failed"]
    """Only a gateway answers `failed`, if a worker did. A worker itself sends `error`."""
    worker_id: str | None = None
    error: dict[str, Any] | None = None


class InstallResult(WorkerResult, frozen=True, kw_only=True):
    results: list[WorkerResult] = []
    """On a gateway: one for each worker."""


class RemovedComponent(Record, frozen=True):
    platform: str
    version: str
    outcome: Literal["removed", "would-remove"]
    worker_id: str | None = None
