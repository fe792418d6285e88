"""Writes `0.1.0/surface/` from the installed simlease. See docs/releases.md."""

import contextlib

from release.homes import write_json
from release.surface import READERS, RELEASE
from support.lab import Lab

import simlease

# These strings have the form of an event's name, but name files and agent-device's methods.
_NOT_EVENTS = {
    "daemon.json",
    "daemon.stopped",
    "lease.allocate",
    "lease.heartbeat",
    "lease.release",
}


def main():
    assert simlease.__version__ == RELEASE.name, f"this is simlease {simlease.__version__}"
    (RELEASE / "surface").mkdir(exist_ok=True)
    for part, read in READERS.items():
        with contextlib.closing(Lab()) as lab:
            found = {name: value for name, value in read(lab) if name not in _NOT_EVENTS}
        write_json(RELEASE / "surface" / f"{part}.json", dict(sorted(found.items())))


if __name__ == "__main__":
    main()
