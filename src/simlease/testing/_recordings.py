"""What the pytest plugin does with the recordings of a test's devices. See docs/pytest.md."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import simlease
from simlease.client.recordings import command_to_get, discard


def describe(device: simlease.Device) -> str:
    """A line for a failure's report."""
    return f"Recording of {device.name}: {command_to_get(device.lease_id)}"


def discard_all(devices: Sequence[simlease.Device]) -> None:
    """A recording that stays is no reason to fail a test that passed."""
    for device in devices:
        try:
            discard(device._member.client, str(device.recording_id))
        except simlease.SimleaseError as error:
            text, extra = "A recording could not be discarded. %s", {"simlease_warning": "kept"}
            logging.getLogger("simlease").warning(text, error.message, extra=extra)
