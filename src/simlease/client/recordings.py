"""Lists, fetches and deletes recordings."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
from collections.abc import Callable

from simlease.client.calls import SLOW_WORK, Client, Json, RetryPolicy, do_nothing
from simlease.client.files import file_errors
from simlease.client.request_fields import if_no_route, too_old_for
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError

_WAIT_SECONDS = 30
_FILE_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_QUICK = RetryPolicy(silence_ms=10_000, busy_ms=10_000)


def list_recordings(client: Client, named: str | None, limit: int | None) -> Json:
    with if_no_route(too_old_for("recordings")):
        return client.call("GET", route("/artifacts", id=named, limit=limit), policy=SLOW_WORK)


def delete_recording(client: Client, named: str) -> Json:
    """Returns the recording. It is found first, so that a repeat cannot delete an earlier one."""
    recording = _get(client, named, 0)
    discard(client, recording["id"], SLOW_WORK)
    return recording


def discard(client: Client, recording_id: str, policy: RetryPolicy = _QUICK) -> None:
    client.call(
        "DELETE",
        route("/artifacts/{}", recording_id),
        policy=policy,
        already_done=lambda error: error.code == "UNKNOWN_RECORDING",
    )


def command_to_get(lease_id: str, *flags: str) -> str:
    """The shell command that saves a lease's recording in a new folder."""
    folder = f"recording-{lease_id.rpartition('.')[2]}"
    return shlex.join(["simlease", *flags, "artifacts", "get", lease_id, folder])


def save_recording(
    client: Client,
    named: str,
    folder: str,
    *,
    overwrite: bool = False,
    on_encoding: Callable[[], None] = do_nothing,
) -> Json:
    """Save all of a recording's files in `folder`, or none. Returns it, with each file's `path`."""
    recording = _get(client, named, 0)
    if recording["state"] == "recording":
        message = f"Lease {recording['leaseId']} is still being recorded."
        raise SimleaseError("RECORDING_UNFINISHED", message, hint="Release the lease first.")
    if recording["state"] == "encoding":
        on_encoding()
    while recording["state"] == "encoding":
        recording = _get(client, recording["id"], _WAIT_SECONDS)
    paths = {file["name"]: _place(folder, file["name"], overwrite) for file in recording["files"]}
    with file_errors("write in", folder):
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".simlease-", dir=folder) as staging:
            for name in paths:
                _fetch(client, recording["id"], name, os.path.join(staging, name))
            for name, path in paths.items():
                os.replace(os.path.join(staging, name), path)
    return recording | {"files": [f | {"path": paths[f["name"]]} for f in recording["files"]]}


def _get(client: Client, named: str, wait: int) -> Json:
    with if_no_route(too_old_for("recordings")):
        reply = client.call("GET", route("/artifacts/{}", named, wait=wait), policy=SLOW_WORK)
    recording: Json = reply["recording"]
    return recording


def _place(folder: str, name: str, overwrite: bool) -> str:
    if not re.fullmatch(_FILE_NAME, name):
        raise SimleaseError(
            "PROTOCOL_VERSION_UNSUPPORTED",
            f"Nothing was saved, because the worker calls a file {name[:100]!r}.",
            hint="Tell whoever runs that worker.",
        )
    path = os.path.abspath(os.path.join(folder, name))
    if os.path.isdir(path) or (os.path.lexists(path) and not overwrite):
        raise SimleaseError(
            "USAGE",
            f"Nothing was saved, because {path!r} exists.",
            hint="Name another folder." if overwrite else "Name another folder, or use overwrite.",
        )
    return path


def _fetch(client: Client, recording_id: str, name: str, path: str) -> None:
    def attempt() -> None:
        # Private, as on the worker: a recording shows whatever was on the screen.
        with (
            open(path, "wb", opener=lambda file, flags: os.open(file, flags, 0o600)) as saved,
            client.open("GET", route("/artifacts/{}/{}", recording_id, name)) as reply,
        ):
            for block in reply.parts():
                with file_errors("save", name):
                    saved.write(block)

    client.retry(attempt, RetryPolicy())
