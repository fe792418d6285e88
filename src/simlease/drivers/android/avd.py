"""One emulator's files: the folder `devices/android/<id>`, which is also its AVD home.

A copy of an AVD keeps the original's name, in a home of its own, because the emulator does not load
the snapshots of a renamed one.
"""

import asyncio
import hashlib
import os
import re
from pathlib import Path

from msgspec.structs import replace

from simlease.config.settings import Android
from simlease.contract.errors import SimleaseError
from simlease.drivers.android.catalog import Pair
from simlease.drivers.android.graphics import gpu_flags
from simlease.drivers.android.json_files import JsonFile, load, store
from simlease.drivers.android.sdk import Sdk, read_properties
from simlease.drivers.copying import copy_tree
from simlease.drivers.files import remove_tree
from simlease.drivers.running import describe_failure, tail
from simlease.system.ledger import Scope
from simlease.system.private_files import write_private
from simlease.system.tools import MESSAGE_BYTES

_LOG_TAIL_BYTES = 64 << 10


class Baseline(JsonFile, frozen=True):
    mark: str
    """The value of a property that exists only in the snapshot's memory."""
    inputs: str
    """A digest of all that the snapshot depends on."""


class Saved(JsonFile, frozen=True):
    id: str
    build: str
    """The emulator and the image that it was saved with."""


class State(JsonFile, frozen=True):
    package: str
    port: int | None = None
    """None before a launch."""
    blank: bool = True
    """No holder has data on it, so the next boot wipes it."""
    baseline: Baseline | None = None
    """Its snapshot."""
    name: str | None = None
    """A copy's."""
    saved: Saved | None = None
    """Set in a user's baseline, and in the copies that leases run."""


class Avd:
    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.home = folder
        self._file = folder / "state.json"
        if name is None and (state := load(self._file, State)):
            name = state.name
        self.name: str = name or f"simlease_{re.sub(r'[^A-Za-z0-9_.-]', '_', folder.name)}"
        self.content = folder / f"{self.name}.avd"
        self.runtime = folder / "run"
        self.log = folder / "emulator.log"
        self._ini = folder / f"{self.name}.ini"
        self._config = self.content / "config.ini"

    def find_state(self) -> State | None:
        """None unless it was created in full."""
        return load(self._file, State) if self._config.is_file() else None

    @property
    def state(self) -> State:
        if (state := self.find_state()) is None:
            raise SimleaseError("TOOL_FAILED", f"The AVD in {self.home} is gone or damaged.")
        return state

    def update(self, **changes: object) -> None:
        store(self._file, replace(self.state, **changes))

    async def create(self, sdk: Sdk, pair: Pair, scope: Scope, timeout_ms: int) -> None:
        # Without this folder, avdmanager would fall back on the user's own AVD home.
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        names = ["-n", self.name, "-k", pair.image.package, "-d", pair.profile.id]
        done = await scope.run(
            [str(sdk.avdmanager), "create", "avd", *names],
            timeout_ms=timeout_ms,
            env=sdk.environment(self.home),
            keep_last=MESSAGE_BYTES,
            stdin=b"no\n",  # Do you wish to create a custom hardware profile?
        )
        what = "`avdmanager create avd`"
        if not done.ok:
            hint = None
            if b"Package path is not valid" in done.stderr + done.stdout:
                hint = f'Run `{sdk.sdkmanager} --install "cmdline-tools;latest" "{names[3]}"`.'
            raise SimleaseError("TOOL_FAILED", describe_failure(what, done, timeout_ms), hint=hint)
        if not (self._ini.is_file() and self._config.is_file()):
            said = tail(done.stderr + done.stdout) or "nothing"
            message = f"{what} exited 0 but made no AVD in {self.home}. It said: {said}"
            raise SimleaseError("TOOL_FAILED", message)
        # Older cmdline-tools write this for an API level with a minor part, and it does not boot.
        ini, target = self._ini.read_bytes(), f"target={pair.image.platform}".encode()
        self._ini.write_bytes(re.sub(rb"(?m)^target=android-0\b", target, ini))
        store(self._file, State(pair.image.package))

    async def copy_to(self, home: Path, scope: Scope, timeout_ms: int, **changes: object) -> "Avd":
        """Call it only while no emulator runs this AVD. The copy's state has `changes`."""
        copy = Avd(home, self.name)
        await asyncio.to_thread(copy.remove)
        home.mkdir(mode=0o700, parents=True)
        # A snapshot loads only if the files keep their times.
        await copy_tree(self.content, copy.content, scope, timeout_ms)
        write_private(copy._ini, self._ini.read_bytes())
        _set_key(copy._ini, "path", str(copy.content))
        store(copy._file, replace(self.state, name=self.name, **changes))
        return copy

    def remove(self) -> None:
        """The state goes first, so that half an AVD is never taken for a whole one. Blocks."""
        self._file.unlink(missing_ok=True)
        remove_tree(self.home)

    def snapshot(self, sdk: Sdk, settings: Android) -> Baseline | None:
        """Its snapshot, if it has one that this emulator can load with these settings."""
        found = state.baseline if (state := self.find_state()) else None
        return found if found and found.inputs == self.inputs(sdk, settings) else None

    def as_baseline(self, sdk: Sdk) -> Saved:
        """Raises BASELINE_STALE unless this SDK can run it."""
        state = self.find_state()
        if state is None or state.saved is None:
            fault = "is damaged, or was saved by a newer simlease"
        elif state.saved.build != (build := sdk.build(state.package)):
            fault = f"was saved with {state.saved.build}, and the worker now has {build}"
        else:
            return state.saved
        raise SimleaseError("BASELINE_STALE", f"The baseline {fault}.", hint="Save it again.")

    def inputs(self, sdk: Sdk, settings: Android) -> str:
        image = sdk.image(self.state.package)
        hardware = sorted(p for p in read_properties(self._config).items() if p[0][:3] == "hw.")
        options = (gpu_flags(settings), settings.headless, settings.args)
        inputs = (sdk.emulator_version(), image and image.revision, options, hardware)
        return hashlib.sha256(repr(inputs).encode()).hexdigest()

    def prepare_launch(self, *, wipe: bool) -> None:
        """Call it only while no emulator runs this AVD. Blocks."""
        self.log.unlink(missing_ok=True)
        remove_tree(self.runtime)
        self.runtime.mkdir(mode=0o700)
        # A killed emulator leaves its locks, and the next one would refuse to start.
        for lock in self.content.glob("*.lock"):
            if lock.is_dir():
                remove_tree(lock)
            else:
                lock.unlink()
        if wipe:
            remove_tree(self.content / "snapshots")
            # Here, so that an AVD which an earlier release made gets it too.
            _set_key(self._config, "hw.gpu.enabled", "yes")

    def log_errors(self) -> str:
        """The emulator's errors, or else the end of its log."""
        try:
            with self.log.open("rb") as file:
                file.seek(max(0, self.log.stat().st_size - _LOG_TAIL_BYTES))
                said = file.read()
        except OSError:
            return ""
        return tail(b" ".join(re.findall(rb"(?m)^(?:ERROR|FATAL|PANIC).*", said)) or said)


def _set_key(ini: Path, key: str, value: str) -> None:
    name = key.encode()
    kept = [line for line in ini.read_bytes().splitlines() if line.split(b"=")[0].strip() != name]
    write_private(ini, b"\n".join([*kept, name + b"=" + os.fsencode(value), b""]))
