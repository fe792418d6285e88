"""What the pytest plugin does with the recordings of a test's devices. See docs/pytest.md."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import simlease
from simlease.client.recordings import discard


def describe(device: simlease.Device) -> str:
    """A line for a failure's report."""
    folder = f"recording-{device.lease_id.rpartition('.')[2]}"
    return f"Recording of {device.name}: simlease artifacts get {device.lease_id} {folder}"


def discard_all(devices: Sequence[simlease.Device]) -> None:
    """A recording that stays is no reason to fail a test that passed."""
    for device in devices:
        try:
            discard(device._member.client, str(device.recording_id))
        except simlease.SimleaseError as error:
            text, extra = "A recording could not be discarded. %s", {"simlease_warning": "kept"}
            logging.getLogger("simlease").warning(text, error.message, extra=extra)
