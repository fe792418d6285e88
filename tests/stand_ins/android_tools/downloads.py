"""`sdkmanager --install` and `--uninstall`. Nothing is fetched.

While the file `hold` is in the stand-in's state folder, a download stays at 42%.
"""

import os
import shutil
import sys
import time

from .world import fail

LEVELS = ("30", "31", "33", "36")


def _bar(percent, text):
    print(f"[{'=' * (percent * 39 // 100):39}] {percent}% {text}", end="\r", flush=True)


def install(world, package):
    _, platform, tag, abi = package.split(";")
    api, folder = platform.removeprefix("android-"), f"{world.sdk}/{package.replace(';', '/')}"
    _bar(25, "Loading local repository...")
    _bar(100, "Computing updates...")
    if api not in LEVELS:
        return fail(f"Warning: Failed to find package '{package}'")
    if not _is_accepted(world):
        print(f"Skipping following packages as the license is not accepted:\n{package}")
        return 0
    os.makedirs(f"{folder}/.installer", exist_ok=True)
    for percent in (10, 42):
        _bar(percent, f"Downloading {abi}-{api}_r01.zip...")
    while os.path.exists(f"{world.folder}/hold") and world.exists():
        time.sleep(0.02)
    _bar(100, f"Unzipping... {abi}/system.img")
    with open(f"{folder}/source.properties", "w") as file:
        file.write(f"AndroidVersion.ApiLevel={api}\nSystemImage.TagId={tag}\nPkg.Revision=1\n")
    with open(f"{folder}/package.xml", "w"):
        os.rmdir(f"{folder}/.installer")
    return 0


def uninstall(world, package):
    shutil.rmtree(f"{world.sdk}/{package.replace(';', '/')}")
    return 0


def _is_accepted(world):
    """From cmdline-tools 23 it accepts the licence without asking."""
    accepted = f"{world.sdk}/licenses/android-sdk-license"
    properties, never_asks = f"{world.sdk}/cmdline-tools/latest/source.properties", False
    if os.path.exists(properties):
        with open(properties) as file:
            never_asks = "Pkg.Revision=23" in file.read()
    if not (os.path.exists(accepted) or never_asks):
        print("\nLicense android-sdk-license:\nTerms and Conditions\nAccept? (y/N): ", end="")
        if sys.stdin.readline().strip() != "y":
            return False
    os.makedirs(os.path.dirname(accepted), exist_ok=True)
    with open(accepted, "w"):
        return True
