"""Writes `0.1.0/surface/`. Run it with a Python in which that release is installed:

PYTHONPATH=tests python -m release.record_surface
"""

import contextlib
import json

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
        lines = [f"{json.dumps(name)}: {json.dumps(found[name])}" for name in sorted(found)]
        (RELEASE / "surface" / f"{part}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
