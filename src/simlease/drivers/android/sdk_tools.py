"""Asks the SDK's tools for device profiles and flags. Answers are cached until a tool changes."""

import asyncio
import os
import re
from collections.abc import Sequence
from pathlib import Path

from simlease.config.settings import Android
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Spec
from simlease.drivers.android import catalog, output
from simlease.drivers.android.graphics import gpu_flags
from simlease.drivers.android.json_files import JsonFile, load, store
from simlease.drivers.android.output import Profile
from simlease.drivers.android.sdk import Image, Sdk
from simlease.drivers.running import describe_failure, failing_as, tail
from simlease.system.ledger import Completed, Scope
from simlease.system.tools import LISTING_BYTES

_JAVA_HINT = (
    "avdmanager needs Java 17 or newer. Install Android Studio, whose Java is found by itself, or "
    "install a JDK. After changing JAVA_HOME or PATH, run `simlease daemon restart`."
)


class _Profiles(JsonFile, frozen=True):
    key: str
    profiles: list[Profile]


class SdkTools:
    def __init__(self, folder: Path, scope: Scope, settings: Android) -> None:
        self._file = folder / "profiles.json"
        self._empty_home = folder / ".no-avds"
        self._scope = scope
        self._settings = settings
        self._listing = asyncio.Lock()
        self._known_flags: tuple[object, set[str]] | None = None

    async def pairs(self, sdk: Sdk) -> dict[Spec, catalog.Pair]:
        if not (images := sdk.images()):
            return {}
        profiles = await self._profiles(sdk, images)
        return catalog.pairs(profiles, images, self._settings.default_models)

    async def flags(self, sdk: Sdk) -> list[str]:
        key = (sdk.emulator, sdk.emulator_version())
        if self._known_flags is None or self._known_flags[0] != key:
            # Its exit code means nothing: some versions end their help with 1.
            done = await self.run(sdk, [sdk.emulator, "-help"])
            known = set(re.findall(r"-[a-z][-a-z]+", (done.stdout + done.stderr).decode("latin-1")))
            if "-avd" not in known:
                raise self._failure("`emulator -help`", done)
            self._known_flags = (key, known)
        # It avoids a prompt, but an emulator exits at a flag that it does not know.
        flags = ["-no-metrics"] if "-no-metrics" in self._known_flags[1] else []
        flags += ["-no-boot-anim"]
        flags += ["-no-window", "-no-audio"] if self._settings.headless else []
        return flags + gpu_flags(self._settings)

    async def run(
        self, sdk: Sdk, argv: Sequence[str | Path], avd_home: Path | None = None
    ) -> Completed:
        with failing_as(Path(argv[0]).name):
            self._empty_home.mkdir(mode=0o700, parents=True, exist_ok=True)
            return await self._scope.run(
                list(map(str, argv)),
                timeout_ms=self._settings.tool_timeout_ms,
                env=sdk.environment(avd_home or self._empty_home),
                keep_last=LISTING_BYTES,
            )

    async def _profiles(self, sdk: Sdk, images: Sequence[Image]) -> list[Profile]:
        # Profiles come with the tools, with some images, and from the user's devices.xml.
        user = os.environ.get("ANDROID_USER_HOME") or os.path.expanduser("~/.android")
        tools = sdk.avdmanager.parents[1]
        sources = (sdk.avdmanager, tools / "source.properties", Path(user, "devices.xml"))
        changed = [(str(path), path.stat().st_ctime_ns) for path in sources if path.exists()]
        key = repr((changed, [(image.package, image.revision) for image in images]))
        async with self._listing:
            if (kept := load(self._file, _Profiles)) and kept.key == key:
                return kept.profiles
            done = await self.run(sdk, [sdk.avdmanager, "list", "device"])
            if not done.ok or not (profiles := output.profiles(done.stdout)):
                raise self._failure("`avdmanager list device`", done)
            with failing_as(f"Writing {self._file}"):
                store(self._file, _Profiles(key, profiles))
            return profiles

    def _failure(self, what: str, done: Completed) -> SimleaseError:
        message = describe_failure(what, done, self._settings.tool_timeout_ms)
        about_java = "java" in tail(done.stderr + done.stdout).lower()
        return SimleaseError("TOOL_FAILED", message, hint=_JAVA_HINT if about_java else None)
