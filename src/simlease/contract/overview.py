"""What `GET /overview` and `GET /history` take and answer: one filtered page of each list.

Nothing here counts down, so an answer keeps its ETag until something changes.
"""

from typing import Annotated, Generic, Literal, TypeVar

from msgspec import Meta

from simlease.contract.messages import Count, Params
from simlease.contract.records import Baseline, HeldBy, Record, Uplink, Waiting, WorkerName

T = TypeVar("T")

FILTER_CHARS = 400
Filter = Annotated[str, Meta(max_length=FILTER_CHARS)]


def device_key(worker_id: str | None, device_id: str) -> str:
    """Names a device in a fleet, where two workers may have devices with the same id."""
    return f"{worker_id}/{device_id}" if worker_id else device_id


class ReadOverview(Params, frozen=True):
    """Each number chooses a page of the list of that name, from 0."""

    filter: Filter = ""
    devices: Count = 0
    leases: Count = 0
    unreachable: Count = 0
    queue: Count = 0
    workers: Count = 0
    teams: Count = 0
    baselines: Count = 0


class ReadHistory(Params, frozen=True):
    """Each number chooses a page of the list of that name, from 0."""

    filter: Filter = ""
    ended: Count = 0
    timeline: Count = 0
    events: Count = 0


class Page(Record, Generic[T], frozen=True):
    rows: list[T]
    page: int
    """The page that was asked for, or the last if there are fewer."""
    size: int
    """How many rows a full page has."""
    found: int
    """How many rows match the filter."""
    total: int


class Holder(Record, frozen=True):
    requester_id: str | None = None
    label: str | None = None
    team: str | None = None
    token_label: str | None = None
    run_id: str | None = None


class DeviceName(Record, frozen=True, kw_only=True):
    """`id` and `worker` together name a device."""

    id: str
    name: str
    """Its own name. Where that is a generated id, its model and the end of that id."""
    udid: str
    platform: str
    model: str
    worker: WorkerName | None = None


class LeaseRow(Record, frozen=True, kw_only=True):
    id: str
    state: Literal["live", "unreachable", "ended"]
    holder: Holder
    device: DeviceName
    granted_at: int
    request_id: str | None = None
    group_size: int | None = None
    """How many leases of its request are held, if that is more than one."""
    baseline: str | None = None
    ttl_ms: int | None = None
    ttl_deadline: int | None = None
    """Left out if the time left is not known."""
    hold_deadline: int | None = None
    crash_cause: str | None = None
    ended_at: int | None = None
    end_reason: str | None = None
    local: bool = False
    """On a gateway: it was taken on its worker, and not through this gateway."""
    recording_id: str | None = None


class DeviceRow(Record, frozen=True, kw_only=True):
    device: DeviceName
    os: str
    state: str
    """The device's, or in its place `crashed`, `stranded`, `drained` or `unreachable`."""
    drained: bool = False
    note: str | None = None
    """Why it is in that state, or the step that it is in."""
    held_by: HeldBy | None = None
    lease: LeaseRow | None = None


class WorkerRow(Record, frozen=True, kw_only=True):
    id: str
    label: str
    connection: str
    drained: bool
    lease_count: int
    platforms: list[str]
    tags: list[str] = []
    version: str | None = None
    last_seen_at: int | None = None
    """Unless it is connected."""


class TeamRow(Record, frozen=True, kw_only=True):
    name: str
    lease_count: int
    waiting_count: int
    weight: float | None = None
    """This and the limits are set for a team that has a table in `[teams]`."""
    max_leases: int | None = None
    max_waiting: int | None = None


class Overview(Record, frozen=True, kw_only=True):
    mode: Literal["worker", "gateway"]
    version: str
    uplink: Uplink | None = None
    device_states: dict[str, int]
    """How many devices are in each state, whatever the filter. So are the next two."""
    connected_workers: int
    waiting_since: int | None = None
    devices: Page[DeviceRow]
    leases: Page[LeaseRow]
    unreachable: Page[LeaseRow]
    queue: Page[Waiting]
    workers: Page[WorkerRow]
    teams: Page[TeamRow]
    baselines: Page[Baseline]


class Lane(Record, frozen=True):
    """Who has held one device in the last hour, oldest first."""

    device: DeviceName
    leases: list[LeaseRow]
    omitted_until: int | None = None
    """If it had more leases than a lane shows: when the last of those left out ended."""


class EventRow(Record, frozen=True, kw_only=True):
    seq: int
    timestamp: int
    event: str
    holder: Holder | None = None
    details: list[str]
    """The device, the worker and the reason, as far as the event has them."""


class History(Record, frozen=True, kw_only=True):
    complete_from: int | None = None
    """If older leases have been dropped: the time from which none is missing."""
    ended: Page[LeaseRow]
    timeline: Page[Lane]
    events: Page[EventRow]
