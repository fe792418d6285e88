"""`xcodebuild -downloadPlatform`, and simctl's commands on runtimes. Nothing is fetched.

While the file `hold` is in the stand-in's folder, a download stays at 42%, and a runtime that is
being deleted stays listed.
"""

import json
import os
import sys
import time

from .world import Failure, State, Unknown

BUILDS = {"16.4": "20E247", "18.0": "22A3351", "18.1": "22B81", "18.3": "22D8075", "26.0": "23A343"}
_PATCHED = {"18.3": "18.3.1"}
_HOLD_S = 60


def download(folder, version):
    """It runs without the state's lock, since simctl answers during a real download."""
    with State(folder) as state:
        state["calls"].append(["xcodebuild", "-downloadPlatform", "iOS", "-buildVersion", version])
        faults = state["faults"].get("download")
        fault = faults.pop(0) if faults else None
    print("Finding content...", flush=True)
    if fault == "no-service":
        print("Unable to connect to simulator.", file=sys.stderr)
        return 70
    if version not in BUILDS:
        print(f"iOS {version} is not available for download.", file=sys.stderr)
        return 70
    name = f"Downloading iOS {version} Simulator ({BUILDS[version]})"
    for percent in ("0.0", "7.5", "42.3"):
        print(f"{name}: {percent}% (551.5 MB of 7.34 GB)", end="\r", flush=True)
    deadline = time.monotonic() + _HOLD_S
    while os.path.exists(f"{folder}/hold") and time.monotonic() < deadline:
        time.sleep(0.02)
    if fault == "lie":
        print("\ncurl: (56) Recv failure: Operation timed out")
        return 0
    with State(folder) as state:
        add(state, version)
    print(f"\n{name}: Done.")
    return 0


def add(state, version):
    major, minor = map(int, version.split("."))
    models = [
        model
        for model in state["devicetypes"]
        if model["productFamily"] in ("iPhone", "iPad")
        and model["minRuntimeVersion"] <= major << 16 | minor << 8
    ]
    digits = os.urandom(16).hex().upper()
    runtime = {
        "identifier": f"com.apple.CoreSimulator.SimRuntime.iOS-{major}-{minor}",
        "name": f"iOS {version}",
        "platform": "iOS",
        "version": _PATCHED.get(version, version),
        "buildversion": BUILDS[version],
        "isAvailable": True,
        "supportedDeviceTypes": models,
    }
    state["runtimes"].append(runtime)
    image = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
    state.setdefault("images", {})[image] = {
        "identifier": image,
        "build": BUILDS[version],
        "version": runtime["version"],
        "runtimeIdentifier": runtime["identifier"],
        "sizeBytes": 7_340_000_000,
        "state": "Ready",
        "deletable": True,
    }


def simctl(state, args):
    """The calls that name no device set."""
    images = state.setdefault("images", {})
    match args:
        case ["list", "-j"]:
            devices = {}
            for folder, found in state["sets"].items():
                for device in found.values() if os.path.basename(folder) == "Devices" else ():
                    row = {key: device[key] for key in ("udid", "name", "state")}
                    devices.setdefault(device["runtime"], []).append(row)
            listing = {key: state[key] for key in ("devicetypes", "runtimes")}
            print(json.dumps({**listing, "devices": devices}, indent=2))
        case ["runtime", "list", "-j"]:
            print(json.dumps(images, indent=2))
            deleting = [each for each in images.values() if each["state"] == "Deleting"]
            is_held = os.path.exists(f"{os.environ['XCRUN_STAND_IN']}/hold")
            for image in () if is_held else deleting:
                del images[image["identifier"]]
                kept = [r for r in state["runtimes"] if r["buildversion"] != image["build"]]
                state["runtimes"] = kept
        case ["runtime", "delete", image] if image in images:
            images[image]["state"] = "Deleting"  # It is listed once more.
        case ["runtime", "delete", image]:
            raise Failure(2, f"No runtime disk images or bundles found matching '{image}'.")
        case _:
            raise Unknown
