"""Finds the Android SDK and its system images. It only reads folders."""

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from simlease.contract.errors import SimleaseError
from simlease.contract.versions import version_key
from simlease.drivers.android import output
from simlease.drivers.android.java import java_variables
from simlease.system.process_settings import inherited_environment

_ADB = "platform-tools/adb"
_GET_SDK = (
    "Install Android Studio, or the command-line tools from "
    "https://developer.android.com/studio, and set ANDROID_HOME or android.sdk."
)
# Each of these would send adb to another server or device, or add to its output.
_REDIRECTIONS = ("ADB_SERVER_SOCKET", "ANDROID_ADB_SERVER_ADDRESS", "ANDROID_SERIAL", "ADB_TRACE")


class Image(NamedTuple):
    package: str
    """As in system-images;android-35;google_apis;x86_64."""
    api: str
    tag: str
    """Its folder's name, which is what a request's imageTag means."""
    tags: frozenset[str]
    revision: str

    @property
    def platform(self) -> str:
        return self.package.split(";")[1]


class Sdk(NamedTuple):
    root: Path
    adb: Path
    emulator: Path
    avdmanager: Path

    @property
    def sdkmanager(self) -> Path:
        return self.avdmanager.with_name("sdkmanager")

    def environment(self, avd_home: Path) -> dict[str, str]:
        root = str(self.root)
        own = {"ANDROID_HOME": root, "ANDROID_SDK_ROOT": root, "ANDROID_AVD_HOME": str(avd_home)}
        return tool_environment() | java_variables() | own

    def emulator_version(self) -> str:
        known = read_properties(self.emulator.with_name("source.properties"))
        return known.get("Pkg.Revision") or f"of {self.emulator.stat().st_mtime_ns}"

    def build(self, package: str) -> str:
        """What a saved disk and its snapshot depend on."""
        image = self.image(package)
        revision = f"image revision {image.revision}" if image else "no image"
        return f"emulator {self.emulator_version()} and {revision}"

    def images(self) -> list[Image]:
        """Those that this machine can run: one for each API level and tag."""
        found: dict[tuple[str, str], Image] = {}
        for abi in host_abis():
            # Sorted by name, so that android-34 comes before android-34-ext8.
            for folder in sorted(self.root.glob(f"system-images/android-*/*/{abi}")):
                if image := self.image(";".join(folder.relative_to(self.root).parts)):
                    found.setdefault((image.api, image.tag), image)
        return list(found.values())

    def image(self, package: str) -> Image | None:
        _, platform, tag, _ = parts = package.split(";")
        known = read_properties(self.root.joinpath(*parts, "source.properties"))
        if "AndroidVersion.ApiLevel" not in known:
            return None
        # A preview's ApiLevel is that of the release before it, so its folder's name decides.
        api = re.sub(r"-ext[0-9]+$", "", platform.removeprefix("android-"))
        if not re.fullmatch(r"[0-9]+(\.[0-9]+)?|[A-Za-z]+", api):
            api = known.get("AndroidVersion.CodeName") or known["AndroidVersion.ApiLevel"]
        tags = {tag, *(name.strip() for name in known.get("SystemImage.TagId", tag).split(","))}
        return Image(package, api, tag, frozenset(tags), known.get("Pkg.Revision", ""))

    def install_command(self, api: str, tag: str) -> str:
        return f'{self.sdkmanager} --install "system-images;android-{api};{tag};{host_abis()[0]}"'


def find_sdk(configured: str | None, home: Path) -> Sdk:
    """The first complete SDK, or NO_DRIVER with what the first incomplete one lacks."""
    faults = []
    for root in _roots(configured, home):
        managers = sorted(
            filter(shutil.which, root.glob("cmdline-tools/*/bin/avdmanager")),
            key=lambda path: (path.parts[-3] == "latest", version_key(path.parts[-3])),
        )
        if not managers:
            hint = (
                "Android Studio does not install them by itself: in its SDK Manager, under SDK "
                'Tools, tick "Android SDK Command-line Tools (latest)". Without Studio, unpack '
                f"them into {root}/cmdline-tools/latest."
            )
            faults.append((f"The Android SDK at {root} has no cmdline-tools.", hint))
            continue
        sdk = Sdk(root, root / _ADB, root / "emulator/emulator", managers[-1])
        lacking = [tool.parent.name for tool in (sdk.adb, sdk.emulator) if not shutil.which(tool)]
        if not lacking:
            return sdk
        hint = f"Run `{sdk.sdkmanager} --install {' '.join(lacking)}`."
        faults.append((f"The Android SDK at {root} has no {' and no '.join(lacking)}.", hint))
    absent = (
        f"There is no Android SDK at {configured}." if configured else "No Android SDK was found."
    )
    message, hint = faults[0] if faults else (absent, _GET_SDK)
    raise SimleaseError("NO_DRIVER", message, hint=hint)


def find_adb(configured: str | None, home: Path) -> Path:
    """An SDK's adb, however incomplete the SDK is, or else the one on PATH."""
    for root in _roots(configured, home):
        if shutil.which(root / _ADB):
            return root / _ADB
    if not configured and (on_path := shutil.which("adb")):
        return Path(on_path).absolute()
    raise SimleaseError(
        "NO_DRIVER",
        f"There is no {_ADB} in {configured}." if configured else "No adb was found.",
        hint="Run `sdkmanager --install platform-tools`, `apt install adb` "
        "or `brew install android-platform-tools`.",
    )


def tool_environment() -> dict[str, str]:
    return {k: v for k, v in inherited_environment().items() if k not in _REDIRECTIONS}


def host_abis() -> tuple[str, ...]:
    machine = os.uname()
    # Under Rosetta only the kernel's version shows the real processor.
    if machine.machine in ("arm64", "aarch64") or "RELEASE_ARM64" in machine.version:
        return ("arm64-v8a",)
    return ("x86_64", "x86")


def read_properties(path: Path) -> dict[str, str]:
    try:
        return output.properties(path.read_bytes())
    except OSError:
        return {}


def _roots(configured: str | None, home: Path) -> list[Path]:
    usual = [os.environ.get("ANDROID_HOME"), os.environ.get("ANDROID_SDK_ROOT")]
    names = [configured] if configured else [*usual, "~/Library/Android/sdk", "~/Android/Sdk"]
    roots = (home / os.path.expanduser(name) for name in names if name)
    return [root for root in roots if os.path.isdir(root)]
