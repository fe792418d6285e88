"""What each operation takes and what it answers."""

from collections.abc import AsyncGenerator, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, field

from simlease.contract import limits
from simlease.contract.events import Event
from simlease.contract.modes import Mode, SlimCategory
from simlease.contract.policy import PlainName, Priority
from simlease.contract.records import (
    Baseline,
    CleanupAction,
    Device,
    DeviceClass,
    ExposedPort,
    Finding,
    Lease,
    LeaseFile,
    LeaseRequest,
    Notice,
    Orientation,
    Record,
    Role,
    Token,
    Waiting,
    Worker,
)

ONE_LINE = r"^[^\x00-\x1f\x7f]*$(?!\n)"
NO_NUL = r"^[^\x00]*$"
EVENTS_LIMIT = 500

Id = Annotated[str, Meta(min_length=1, max_length=limits.ID_CHARS, pattern=ONE_LINE)]
Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_CHARS, pattern=ONE_LINE)]
Label = Annotated[str, Meta(max_length=limits.LABEL_CHARS, pattern=ONE_LINE)]
Requester = Annotated[str, Meta(min_length=1, max_length=limits.REQUESTER_CHARS, pattern=ONE_LINE)]
ChosenId = Annotated[str, Meta(pattern=limits.LEASE_ID_PATTERN + r"(?!\n)")]
Key = Annotated[str, Meta(min_length=1, max_length=limits.IDEMPOTENCY_KEY_CHARS, pattern=ONE_LINE)]
FileName = Annotated[str, Meta(min_length=1, max_length=1024, pattern=ONE_LINE)]
Ttl = Annotated[int, Meta(ge=limits.MIN_TTL_MS, le=limits.DURATION_MS)]
Duration = Annotated[int, Meta(ge=0, le=limits.DURATION_MS)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
ExposedPorts = Annotated[tuple[ExposedPort, ...], Meta(max_length=limits.EXPOSED_PORTS)]
Argument = Annotated[str, Meta(pattern=NO_NUL)]
BaselineName = Annotated[str, Meta(pattern=rf"^{limits.BASELINE_NAME_PATTERN}$(?!\n)")]
AnyBaselineName = Annotated[
    str, Meta(pattern=rf"^(?:[A-Za-z0-9._-]{{1,128}}/)?{limits.BASELINE_NAME_PATTERN}$(?!\n)")
]
"""NAME, or TEAM/NAME for another team's."""
Note = Annotated[str, Meta(max_length=limits.BASELINE_NOTE_CHARS, pattern=ONE_LINE)]
Options = Annotated[
    dict[PlainName, Annotated[str, Meta(max_length=limits.OPTION_VALUE_CHARS, pattern=ONE_LINE)]],
    Meta(max_length=limits.OPTIONS),
]
GroupSize = Annotated[int, Meta(ge=1, le=limits.GROUP_DEVICES)]
Metadata = Annotated[
    dict[
        Annotated[str, Meta(min_length=1, max_length=limits.METADATA_KEY_CHARS)],
        Annotated[str, Meta(max_length=limits.METADATA_VALUE_CHARS)],
    ],
    Meta(max_length=limits.METADATA_KEYS),
]


class Params(Record, frozen=True, forbid_unknown_fields=True):
    """An operation's path parameters together with its query or its JSON body."""


class ById(Params, frozen=True):
    id: Id


class ByPlatform(Params, frozen=True):
    platform: Name | None = None


class AskForDevices(Params, frozen=True):
    """Which kind of device, and how many."""

    platform: Name
    device: Name | None = None
    device_class: DeviceClass | None = field(default=None, name="class")
    os: Name | None = None
    image_tag: Name | None = None
    physical: bool = False
    count: GroupSize = 1
    baseline: AnyBaselineName | None = None
    options: Options = {}
    mode: Mode | None = None
    slim_except: Annotated[tuple[SlimCategory, ...], Meta(max_length=limits.SLIM_EXCEPTIONS)] = (
        field(default=(), name="except")
    )
    """The categories of services that a slim simulator keeps."""


class AskForLease(AskForDevices, frozen=True):
    others: Annotated[tuple[AskForDevices, ...], Meta(max_length=limits.GROUP_DEVICES)] = field(
        default=(), name="and"
    )
    """Further kinds of device. All are granted together, or none."""
    ttl_ms: Ttl | None = None
    timeout_ms: Duration | None = None
    no_wait: bool = False
    allow_download: bool = False
    """A worker may download the exact `os` if it is missing. A gateway never does."""
    record: bool = False
    """Keep a video, the logs and a last screenshot of each lease, for `GET /artifacts`."""
    lease_id: ChosenId | None = None
    requester_id: Requester | None = None
    label: Label | None = None
    expose: ExposedPorts = ()
    """The device must be able to expose these. `POST /leases/{id}/exposed-ports` then does it."""
    requires: Annotated[tuple[PlainName, ...], Meta(max_length=limits.REQUIRED_NAMES)] = ()
    """Tags or capabilities that each device's worker must have."""
    priority: Priority = 0
    run_id: PlainName | None = None
    metadata: Metadata = {}
    """For the admission command. It is never stored."""
    holding: Annotated[tuple[Id, ...], Meta(max_length=limits.HELD_LEASES)] = ()
    """The leases that the caller keeps while it waits, by which a deadlock is noticed."""
    idempotency_key: Key | None = None
    """Over HTTP, the Idempotency-Key header."""


class ByBaseline(Params, frozen=True):
    name: AnyBaselineName


class NewBaseline(Params, frozen=True):
    name: BaselineName
    note: Note | None = None
    shared: bool | None = None
    """Whether other teams may use it. By default as its last version was, or else not."""


class SaveBaseline(NewBaseline, frozen=True, kw_only=True):
    lease_id: Id


class ImportBaseline(NewBaseline, frozen=True):
    platform: Name = "web"


class ShareBaseline(ByBaseline, frozen=True):
    shared: bool


class ByRun(Params, frozen=True):
    id: PlainName


class PollRequest(ById, frozen=True):
    wait: Annotated[float, Meta(ge=0)] = 0


class Renew(ById, frozen=True):
    ttl_ms: Ttl | None = None


class Exec(ById, frozen=True):
    tool: Name
    args: Annotated[list[Argument], Meta(max_length=limits.EXEC_ARGS)] = []
    stdin: str | None = None
    stdin_file: FileName | None = None
    requester_id: Requester | None = None
    """If given, it must be the holder's."""
    cwd: Argument | None = None
    """Unix socket only: where to run, in place of the lease's folder."""


class Expose(ById, frozen=True):
    ports: ExposedPorts


class ExposeToAgentDevice(Params, frozen=True):
    ports: ExposedPorts


class AttachStream(ById, frozen=True):
    """Resumes the lease's stream `name`, which its holder chose."""

    name: ChosenId
    open: bool = False
    """Open the stream if there is none of that name."""


class StreamCall(Params, frozen=True):
    """A holder's first line on a stream."""

    operation: Name
    params: dict[str, Any] = {}


class AttachProcess(ById, frozen=True):
    """A process on the worker's machine that must end, with its children, when the lease does."""

    pid: Count
    started: Name


class ByFile(ById, frozen=True):
    name: FileName


class PutFile(ByFile, frozen=True):
    executable: bool = False
    modified_at: Annotated[int, Meta(ge=0, le=2**43)] | None = None
    """The file's modification time, in milliseconds since 1970. By default, now."""


class ReadEvents(Params, frozen=True):
    since: Name | None = None
    """By default 1h, or with `limit` or `before`, all that is kept."""
    after: Count | None = None
    limit: Annotated[int, Meta(ge=1, le=EVENTS_LIMIT)] | None = None
    """The latest so many. With `after` and no `before`, the first so many."""
    before: Id | None = None
    """An event's id or seq. The page ends just before that event."""
    worker: Name | None = None
    """On a gateway: only the events of the worker with this id or label."""


class FollowEvents(Params, frozen=True):
    after: Count | None = None


class CreateToken(Params, frozen=True):
    role: Role
    label: Label | None = None
    ttl_ms: Ttl | None = None
    team: PlainName | None = None


class Enrol(Params, frozen=True):
    platform: Name
    id: Name


class Seed(Params, frozen=True):
    platform: Name
    device: Name
    os: Name | None = None
    image_tag: Name | None = None


class Rotate(ById, frozen=True):
    orientation: Orientation


class Diagnose(Params, frozen=True):
    fix: bool = False
    purge_orphans: bool = False


class CleanUp(Params, frozen=True):
    dry_run: bool = False
    rule: Literal["idle-shutdown", "idle-destroy"] | None = None


class ForgetLearned(Params, frozen=True):
    """Whatever is left out matches every kind."""

    platform: Name | None = None
    model: Name | None = None
    os: Name | None = None
    image_tag: Name | None = None
    mode: Mode | None = None


class Nuke(Params, frozen=True):
    delete_devices: bool = False


class Ok(Record, frozen=True):
    ok: bool


class OneRequest(Record, frozen=True):
    request: LeaseRequest


class Requests(Record, frozen=True):
    requests: list[Waiting]


class OneLease(Record, frozen=True):
    lease: Lease


class Leases(Record, frozen=True):
    leases: list[Lease]


class Renewed(Record, frozen=True):
    lease_id: str
    expires_at: str
    notices: list[Notice]
    lease: Lease


class Released(Record, frozen=True):
    released: bool
    device: Device


class ReleasedAll(Record, frozen=True):
    lease_ids: list[str]
    unreachable: list[str] = []
    """Not released, because their workers are not connected."""


class ReleasedRun(Record, frozen=True):
    lease_ids: list[str]
    request_ids: list[str]
    unreachable: list[str] = []
    """Leases that were not released, because their workers are not connected."""


class Baselines(Record, frozen=True):
    baselines: list[Baseline]


class OneBaseline(Record, frozen=True):
    baseline: Baseline
    lease_id: str | None = None
    """The lease that was saved, which has ended."""


class RemovedBaseline(Record, frozen=True):
    name: str
    versions: list[int]
    deleted_devices: list[str]
    """Always empty: an idle device that had the baseline is reset, not deleted."""


class Workers(Record, frozen=True):
    workers: list[Worker]


class Drained(Record, frozen=True):
    worker_id: str
    drained: bool


class Removed(Record, frozen=True):
    worker_id: str
    removed: bool


class Devices(Record, frozen=True):
    devices: list[Device]


class Files(Record, frozen=True):
    files: list[LeaseFile]
    folder: str | None = None
    """The path at which the device sees these files, if it does."""


class Exposed(Record, frozen=True):
    ports: list[ExposedPort]
    """All of the lease's."""
    environment: dict[str, str]
    """Variables that say where a device finds them, if that is not at `localhost`."""


class WorkerSeed(Record, frozen=True):
    worker_id: str
    source_id: str
    outcome: Literal["settled", "already-settled"]


class Seeded(Record, frozen=True):
    source_id: str
    """From a gateway, the first worker's."""
    outcome: Literal["settled", "already-settled"]
    """From a gateway, `settled` if any worker had to prepare it."""
    workers: list[WorkerSeed] = []
    errors: list[Finding] = []
    """The workers that have the model and failed."""


class Rotated(Record, frozen=True):
    lease_id: str
    orientation: Orientation


class LeaseIds(Record, frozen=True):
    lease_ids: list[str]


class StreamHead(Record, frozen=True):
    """A worker's first line on a stream."""

    ttl_ms: int
    """The lease's, which is how long it is worth trying to resume."""


class Events(Record, frozen=True):
    events: list[Event]
    more: bool = False
    """Ask again with `after` set to the last seq, or for older ones, `before` to the first id."""


class NewToken(Record, frozen=True):
    secret: str
    token: Token


class Tokens(Record, frozen=True):
    tokens: list[Token]


class Revoked(Record, frozen=True):
    revoked: bool


class Findings(Record, frozen=True):
    findings: list[Finding]


class CleanedUp(Record, frozen=True):
    actions: list[CleanupAction]
    errors: list[Finding] = []
    """On a gateway: one for each worker that did not do its part."""


class Forgotten(Record, frozen=True):
    forgotten: int
    """How many learned kinds."""
    errors: list[Finding] = []
    """On a gateway: one for each worker that did not do its part."""


class Nuked(Record, frozen=True):
    released_lease_ids: list[str]
    deleted_devices: list[str]
    unreachable: list[str] = []
    """Leases that were not ended, because their workers are not connected."""
    errors: list[Finding] = []
    """On a gateway: one for each worker that did not delete its devices."""


class Output(Record, frozen=True):
    """Part of a command's output. Bytes that are not UTF-8 travel as base64."""

    stream: Literal["stdout", "stderr"]
    chunk: str
    encoding: Literal["base64"] | None = None


class Exit(Record, frozen=True):
    exit_code: int


class Frame(NamedTuple):
    """One server-sent event. A stream that fails once it is open ends with `error {error}`."""

    name: str
    data: object


OPEN = Frame("", None)
"""Opens a stream that has no event yet. An error before the first frame is an HTTP error."""

Frames = AsyncGenerator[Frame, None]


BYTES = "application/octet-stream"


class Blob(NamedTuple):
    """Bytes in either direction. Whoever takes a blob closes its chunks."""

    chunks: AsyncGenerator[bytes, None]
    size: int | None = None
    media_type: str = BYTES
    status: int = 200
    headers: Mapping[str, str] = {}
    """This and `status` are for a reply that is relayed from another HTTP server."""
    whole: bytes | None = None
    """The whole body, if it is already in memory. Then `chunks` need not be read or closed."""

    @classmethod
    def of(
        cls,
        whole: bytes,
        media_type: str = BYTES,
        status: int = 200,
        headers: Mapping[str, str] = {},
    ) -> "Blob":
        return cls(_once(whole), len(whole), media_type, status, headers, whole)


async def _once(data: bytes) -> AsyncGenerator[bytes, None]:
    yield data
