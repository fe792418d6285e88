"""A simulator's launchd. It reads its overrides at a boot, from a folder that simctl never touches.

The boot's fault `overrides` makes it ignore them.
"""

import os
import plistlib


def boot(root, device, fault):
    folder = os.path.join(root, f"com.apple.CoreSimulator.SimDevice.{device['udid']}")
    os.makedirs(folder, exist_ok=True)
    path, device["overrides"] = os.path.join(folder, "disabled.plist"), {}
    if fault != "overrides" and os.path.isfile(path):
        with open(path, "rb") as file:
            device["overrides"] = plistlib.load(file, fmt=plistlib.FMT_XML)


def print_disabled(device):
    print("\n\tdisabled services = {")
    for label, off in device.get("overrides", {}).items():
        print(f'\t\t"{label}" => {"disabled" if off else "enabled"}')
    print("\t}")
