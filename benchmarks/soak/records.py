"""What agents and devices write down. The checks see nothing else of simlease.

Times are seconds since this machine's boot. A shell reads them from /proc/uptime, which rounds
down to a `TICK`. Each line is one append, so a writer that is killed leaves no half of one.
"""

import json
import os
import time
from typing import NamedTuple

TICK = 0.01
WRONG_BYTES = "WRONG_BYTES"
"""The error of a stream that brought other bytes than it should have, or too few."""
NO_SESSION = ("LEASE_ENDED_BY_HOST", "REFUSED", "SESSION_NOT_FOUND")
"""What agent-device is told if its lease has ended, or if no `open` ever succeeded."""
BROWSER_WORKER = "w4"
LONGEST_TTL = 40
"""The gateways' limit, and so the TTL that agent-device gets."""


def now():
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Note(NamedTuple):
    """A line of the record of an agent, a device's port or the supervisor."""

    agent: str
    kind: str
    """A call: ask, renew, release, exec, stream, or hosted for a command of agent-device.
    Or: group, marker, letting-go, gave-up, lost, resumed, resting, crashed. From a port: received.
    From the noisy token: flood. From the supervisor: started and upgraded under a daemon's name,
    all-upgraded, and only-floods for a time with no other fault."""
    at: float
    """For a call, when it was answered."""
    sent: float | None = None
    """For `received`, when the connection's last bytes came."""
    lease: str | None = None
    error: str | None = None
    reason: str | None = None
    """Why the lease ended, or else the error's message."""
    device: str | None = None
    fence: int | None = None
    ttl: float | None = None
    mark: str | None = None
    """What an exec told its tool to write, what a stream or a flood carried, or the marker of a
    browser's holder."""
    asked: int | None = None
    """The size of a group."""
    granted: int | None = None
    """How many devices its last answer had."""
    listed: int | None = None
    """How many of its leases were in a list after that, if the answer had none."""
    found: str | None = None
    """The markers that a browser had."""
    command: str | None = None
    """Of agent-device."""
    answered: int | None = None
    """How many calls of a flood succeeded."""


class Touch(NamedTuple):
    """A line of a device's record, which is in the order in which they happened."""

    device: str
    at: float
    what: str
    """use, or a hook: start, stop, and wipe and wiped at the two ends of a reset."""
    mark: str
    """A hook's pid, or what the agent passed."""
    lease: str | None = None
    fence: int | None = None


class NoteWriter:
    def __init__(self, path, agent):
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._agent = agent

    def write(self, kind, **facts):
        note = Note(self._agent, kind, now(), **facts)._asdict()
        known = {name: value for name, value in note.items() if value is not None}
        os.write(self._fd, f"{json.dumps(known)}\n".encode())


def read_notes(folder):
    lines = (line for path in sorted(folder.glob("*.notes")) for line in _lines(path))
    return sorted((Note(**json.loads(line)) for line in lines), key=lambda note: note.at)


def read_touches(folder):
    paths = sorted(folder.glob("*.touches"))
    return [_touch(path.stem, *line.split()) for path in paths for line in _lines(path)]


def _touch(device, at, what, mark, lease=None, fence=None):
    return Touch(device, float(at), what, mark, lease, fence and int(fence))


def _lines(path):
    return path.read_text().split("\n")[:-1]
