"""`simlease.get_artifacts`. See docs/recordings.md."""

from __future__ import annotations

import os
from pathlib import Path

from simlease.client.calls import Client
from simlease.client.choose import choose_endpoint
from simlease.client.recordings import save_recording


def get_artifacts(
    lease_id: str,
    folder: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    url: str | None = None,
    token: str | None = None,
    pin: str | None = None,
) -> dict[str, Path]:
    """Save the recording of an ended lease in `folder`, and return each file's path by its name.

    It waits for the video to be encoded. `lease_id` may also be a recording's id.
    """
    client = Client(choose_endpoint(url, token, pin=pin))
    recording = save_recording(client, lease_id, os.fspath(folder), overwrite=overwrite)
    return {file["name"]: Path(file["path"]) for file in recording["files"]}
