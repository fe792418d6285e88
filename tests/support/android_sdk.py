"""A stand-in Android SDK, with phones to plug in and faults to switch on.

    lab.env |= android_sdk.install(lab.root / "android")
    lab.configure(android_sdk.config())

Its processes exit when its folder is removed, or on `Sdk(folder).close()`.
"""

import platform
import shlex
import socket
import sys
import time
from pathlib import Path

from stand_ins.android_tools.world import VARIABLE, World, blank_disk, read, write

from simlease.drivers import Handle, Spec

SPEC = Spec("android", "Pixel 8", "35", False, "google_apis")
STAND_INS = Path(__file__).parents[1] / "stand_ins"
ABI = "arm64-v8a" if platform.machine() in ("arm64", "aarch64") else "x86_64"
PROGRAMS = (
    "platform-tools/adb",
    "emulator/emulator",
    "cmdline-tools/latest/bin/avdmanager",
    "cmdline-tools/latest/bin/sdkmanager",
)


def install(folder):
    """Set the SDK up in `folder`. Returns the variables that select it."""
    sdk = Sdk(folder)
    sdk.state.mkdir(parents=True)
    write(sdk.state / "state", {"faults": {}, "emulators": {}, "phones": {}, "servers": {}})
    for program in (sdk.root / name for name in PROGRAMS):
        program.parent.mkdir(parents=True, exist_ok=True)
        command = shlex.join([sys.executable, "-SE", str(STAND_INS / program.name)])
        state = shlex.quote(str(sdk.state))
        # A daemon may run under libfaketime, where Python's `time.sleep` fails.
        prelude = f"#!/bin/sh\nunset LD_PRELOAD\nexport {VARIABLE}={state}\n"
        program.write_text(f'{prelude}exec {command} "$@"\n')
        program.chmod(0o755)
    (sdk.root / "emulator/source.properties").write_text("Pkg.Revision=35.2.10\n")
    sdk.add_image("34", "google_apis")
    sdk.add_image("35", "google_apis")
    sdk.add_image("35", "google_apis_playstore")
    return {"ANDROID_HOME": str(sdk.root)}


async def boot(driver, name="dev_1", spec=SPEC):
    return await driver.start(await driver.create(Handle(id=name, spec=spec)))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def config(more=""):
    """The [android] table of config.toml. `more` holds further keys of it."""
    return f"[android]\nphoneAdbPort = {free_port()}\nmaxRunning = 2\nmemoryBytes = 1024\n{more}\n"


class Sdk:
    def __init__(self, folder):
        self.root, self.state = Path(folder) / "sdk", Path(folder) / "state"
        self.adb = str(self.root / PROGRAMS[0])
        self.world = World(self.state)

    def add_image(self, api, tag, *, abi=ABI, revision=1, more=""):
        folder = self.root / f"system-images/android-{api}/{tag}/{abi}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "package.xml").touch()
        (folder / "source.properties").write_text(
            f"AndroidVersion.ApiLevel={api.partition('-')[0]}\nSystemImage.TagId={tag}\n"
            f"SystemImage.Abi={abi}\nPkg.Revision={revision}\n{more}"
        )
        return folder

    def fail(self, fault, times=-1):
        """Switch a fault on, permanently or for a number of calls. 0 switches it off."""
        with self.world as state:
            state["faults"][fault] = times

    def plug(self, serial, state="device", *, packages=(), **more):
        """Attach a phone. One that was attached before keeps its apps."""
        props = {"ro.product.model": "Pixel 7", "ro.build.version.sdk": "34"}
        new = {"props": props, "disk": blank_disk() | {"packages": list(packages)}}
        with self.world as world:
            world["phones"].setdefault(serial, new | more)["state"] = state

    def join_network(self, address, hardware_serial, *, packages=()):
        """Put a phone at an address, in place of any other. adb has it once it is dialled."""
        with self.world as world:
            world["phones"].pop(address, None)
        self.plug(address, packages=packages, network=True, joined_at=time.time())
        with self.world as world:
            world["phones"][address]["props"]["ro.serialno"] = hardware_serial

    def unplug(self, serial):
        self.plug(serial, None)

    def packages(self, serial):
        with self.world as state:
            if serial in state["phones"]:
                return state["phones"][serial]["disk"]["packages"]
            return read(f"{state['emulators'][serial]['avd']}/userdata")["packages"]

    def reverse_forwards(self, serial):
        """For each of the device's ports, the port of this machine that it leads to."""
        with self.world as state:
            return {
                int(remote.removeprefix("tcp:")): int(local.removeprefix("tcp:"))
                for port, server in state["servers"].items()
                if self.world.runs(f"server-{port}")
                for remote, local in server["reverses"].get(serial, {}).items()
            }

    def emulator_pid(self, serial):
        with self.world as state:
            return state["emulators"][serial]["pid"]

    def servers(self):
        """The pids of the adb servers that run, by port."""
        with self.world as state:
            servers = state["servers"].items()
            return {port: s["pid"] for port, s in servers if self.world.runs(f"server-{port}")}

    def calls(self, holding=""):
        return [line for line in self._lines("calls") if holding in line]

    def unknown_calls(self):
        with self.world:
            return self._lines("unknown")

    def close(self):
        """End the stand-ins, and fail if one of them met a call that it does not know."""
        unknown = self.unknown_calls()
        (self.state / "state").unlink()
        assert not unknown, unknown

    def _lines(self, name):
        path = self.state / name
        return path.read_text().splitlines() if path.exists() else []
