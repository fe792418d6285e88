"""A stand-in Xcode: `install(folder)` sets it up, and `Xcode(folder)` reads and changes it."""

import json
import os
import plistlib
import shlex
import sys
from pathlib import Path

from stand_ins.xcode_tools.world import State

PHONE = "00008120-000000000000000A"
"""The UDID of an iPhone 14 Pro that is plugged in from the start."""

_XCRUN = Path(__file__).parents[1] / "stand_ins" / "xcrun"
_MODELS = {
    "iPhone 15 Pro": ("iPhone", 17),
    "iPhone 15": ("iPhone", 17),
    "iPhone 16 Pro": ("iPhone", 18),
    "iPhone 16": ("iPhone", 18),
    "iPhone Duo": ("iPhone", 27),
    "iPhone X": ("iPhone", 11),
    "iPad Air (5th generation)": ("iPad", 15),
    "Apple TV": ("Apple TV", 9),
}


def install(folder):
    """Returns the environment variables that select the stand-in. It lives in `folder`/bin."""
    folder = Path(folder)
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    older = ["iPhone 15 Pro", "iPhone 15", "iPad Air (5th generation)"]
    state = {
        "devicetypes": [_model(name) for name in _MODELS],
        "runtimes": [
            _runtime("iOS", "17.5", "21F79", older),
            _runtime("iOS", "18.4", "22E238", [*older, "iPhone 16 Pro", "iPhone 16"]),
            _runtime("tvOS", "18.5", "22L572", ["Apple TV"]),
        ],
        "sets": {},
        "phones": {},
        "layout": "old",
        "missing": [],
        "faults": {},
        "installer_lag": 0,
        "first_boots": 0,
        "first_boot_work_s": 0,
        "xcode": "26.4.1",
        "hangs": 0,
        "calls": [],
        "unknown": [],
    }
    (folder / "state.json").write_text(json.dumps(state))
    Xcode(folder).phone(PHONE)
    command = shlex.join([sys.executable, "-S", "-E", str(_XCRUN)])
    launcher = folder / "bin" / "xcrun"
    launcher.write_text(
        f'#!/bin/sh\nexport XCRUN_STAND_IN={shlex.quote(str(folder))}\nexec {command} "$@"\n'
    )
    launcher.chmod(0o755)
    path = [str(folder / "bin"), os.path.dirname(sys.executable), "/usr/bin", "/bin"]
    return {"PATH": os.pathsep.join(path)}


def info_plist(bundle):
    """All that the stand-in needs in an .app folder, as its Info.plist."""
    return plistlib.dumps({"CFBundleIdentifier": bundle})


class Xcode:
    def __init__(self, folder):
        self.folder = Path(folder)

    def edit(self):
        """A context manager that gives the state, to be changed in place."""
        return State(self.folder)

    @property
    def state(self):
        return json.loads((self.folder / "state.json").read_text())

    def fault(self, verb, *faults):
        """What the next calls of `verb` do; see stand_ins/xcode_tools/world.py."""
        with self.edit() as state:
            state["faults"][verb] = list(faults)

    def calls(self, verb):
        """The calls of one simctl verb so far."""
        return [call[3:] for call in self.state["calls"] if call[3:4] == [verb]]

    def simulators(self, device_set="set"):
        """By UDID, in the sets of that name: `set`, `src` (its seeds) or `Devices` (Xcode's)."""
        sets = [
            found for path, found in self.state["sets"].items() if Path(path).name == device_set
        ]
        return {udid: device for found in sets for udid, device in found.items()}

    def simulator(self, udid, **changes):
        with self.edit() as state:
            next(found[udid] for found in state["sets"].values() if udid in found).update(changes)

    def add_runtime(self, version, build, models):
        with self.edit() as state:
            state["runtimes"].append(_runtime("iOS", version, build, models))

    def allow_slim(self):
        """Add iOS 18.5. Returns the folder for `ios.slim.launchdFolder`."""
        self.add_runtime("18.5", "22F77", ["iPhone 16"])
        (root := self.folder / "launchd").mkdir()
        with self.edit() as state:
            state["launchd"] = str(root)
        return root

    def turned_off(self, udid):
        """The services that a simulator booted without."""
        device = next(found[udid] for found in self.state["sets"].values() if udid in found)
        return {label for label, off in device["overrides"].items() if off}

    def phone(self, udid=PHONE, **changes):
        """Plug a phone in, or change it: `transport=None` unplugs it."""
        new = {
            "name": "Lab phone",
            "model": "iPhone 14 Pro",
            "type": "iPhone",
            "os": "18.4.1",
            "reality": "physical",
            "transport": "wired",
            "pairing": "paired",
            "developer_mode": "enabled",
            "locked": False,
            "apps": ["com.example.enrolled"],
            "stuck": [],
        }
        with self.edit() as state:
            state["phones"].setdefault(udid, new).update(changes)


def _model(name):
    family, first = _MODELS[name]
    slug = name.replace(" ", "-").replace("(", "").replace(")", "")
    return {
        "name": name,
        "identifier": f"com.apple.CoreSimulator.SimDeviceType.{slug}",
        "productFamily": family,
        "minRuntimeVersion": first << 16,
    }


def _runtime(platform, version, build, models):
    return {
        "identifier": f"com.apple.CoreSimulator.SimRuntime.{platform}-{version.replace('.', '-')}",
        "name": f"{platform} {version}",
        "platform": platform,
        "version": version,
        "buildversion": build,
        "isAvailable": True,
        "supportedDeviceTypes": [_model(name) for name in models],
    }
