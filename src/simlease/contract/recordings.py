"""Recordings: what callers see of them, and what a driver may add. See docs/recordings.md."""

import hashlib
from collections.abc import AsyncGenerator
from typing import Annotated, Literal, Protocol, runtime_checkable

from msgspec import Meta

from simlease.contract import messages as m
from simlease.contract.driver import Driver, Handle
from simlease.contract.errors import SimleaseError
from simlease.contract.records import EndReason, Finding, Record

ABILITY = "record"
"""A worker that can record adds this to each of its offers."""

VIDEO = "video.webm"
SCREENSHOT = "screenshot.jpg"
CONSOLE = "console.jsonl"
FAILED_REQUESTS = "failed-requests.jsonl"

OWN_SOURCE = "simlease"
"""The `source` of a console message that simlease wrote, and the device did not."""

LATEST_MS = 2**46
Time = Annotated[int, Meta(ge=0, le=LATEST_MS)]


class Artifact(Record, frozen=True):
    """One file of a recording."""

    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$(?!\n)")]
    size: m.Count


class Recording(Record, frozen=True, kw_only=True):
    id: str
    lease_id: str
    state: Literal["recording", "encoding", "finished"]
    platform: str
    device: str
    requester_id: str
    team: str
    label: str | None = None
    run_id: str | None = None
    started_at: Time
    ended_at: Time | None = None
    end_reason: EndReason | None = None
    video_offset_ms: m.Count = 0
    """How long after `startedAt` the video begins."""
    files: list[Artifact]
    """Empty until it is finished."""
    notes: list[str] = []
    """What is missing from it, and why."""
    worker_id: str | None = None


class Recordings(Record, frozen=True):
    recordings: list[Recording]
    """Newest first."""
    errors: list[Finding] = []
    """On a gateway: one for each worker that could not be asked."""


class OneRecording(Record, frozen=True):
    recording: Recording


class ListRecordings(m.Params, frozen=True):
    id: m.Id | None = None
    """Only the recordings of the lease with this id, or the recording with this id."""
    limit: Annotated[int, Meta(ge=1, le=1_000)] = 200


class GetRecording(m.ById, frozen=True):
    """`id` is a recording's, or a lease's for its latest recording."""

    wait: Annotated[float, Meta(ge=0)] = 0
    """How many seconds to wait for an encoding to end."""


class ConsoleMessage(Record, frozen=True):
    at: int
    """When the message was written, in milliseconds since the recording began."""
    level: Literal["debug", "info", "warning", "error", "exception"]
    text: str
    source: str | None = None
    """Where it was written, such as a script's URL and line."""


class FailedRequest(Record, frozen=True):
    at: int
    method: str
    url: str
    status: int | None = None
    error: str | None = None
    """Why it got no answer, or only part of one."""


LogEntry = ConsoleMessage | FailedRequest


@runtime_checkable
class LoggingDriver(Driver, Protocol):
    """Adds what a device's apps log, and their failed requests, to a recording."""

    def logs(
        self, device: Handle, started_at: int, since: int
    ) -> AsyncGenerator[LogEntry | None, None]:
        """Yield None as soon as no later entry can be missed, and each entry as it happens.

        `started_at` is the time of day, in milliseconds since 1970, from which `at` counts.
        Entries with an `at` up to `since` are recorded already. If the generator ends or raises,
        as when the device restarts, this is called again. It is closed before the next reset.
        """


def recording_id_of(lease_id: str, request_id: str) -> str:
    """A chosen lease id may be used again, but never for the same request.

    It starts with the worker's id if the lease's does, so that a gateway knows whom to ask.
    """
    worker_id, dot, _ = lease_id.rpartition(".")
    digest = hashlib.sha256(f"{request_id} {lease_id}".encode()).hexdigest()
    return f"{worker_id}{dot}rec_{digest[:20]}"


def unknown_recording(named: str) -> SimleaseError:
    return SimleaseError(
        "UNKNOWN_RECORDING",
        f"There is no recording of {named}. It was not recorded, is another team's, or has been "
        "removed.",
        hint="`simlease artifacts list` shows those that you can read.",
    )


def cannot_record(platform: str) -> SimleaseError:
    return SimleaseError(
        "CAPABILITY_MISSING",
        f"No worker that lends such a {platform} device can record it.",
        hint="Upgrade a worker to simlease 0.2.0 or later, or leave out --record.",
    )
