"""What the simulator tests share."""

import asyncio
import subprocess
from pathlib import Path

from support.waiting import eventually

from simlease.drivers import Handle, Spec


def new(device_id="dev_1", model="iPhone 16", version="18.4"):
    return Handle(id=device_id, spec=Spec("ios", model, version, False))


async def running(driver, *args):
    return await driver.start(await driver.create(new(*args)))


async def cut_short(xcode, verb, step):
    """Cancel `step` once simctl has done `verb`, but before it has said so."""
    hangs = xcode.state["hangs"]
    xcode.fault(verb, "hang-after")
    task = asyncio.create_task(step)
    await eventually(lambda: xcode.state["hangs"] > hangs)
    task.cancel()
    await asyncio.wait([task])


def folder(device):
    return Path(device.environment["SIMLEASE_IOS_DEVICE_SET"], device.name)


def logs():
    return {path.name for path in (Path.home() / "Library/Logs/CoreSimulator").glob("*")}


def simctl(device_set, *args):
    """A call that does not go through simlease."""
    Path(device_set).mkdir(parents=True, exist_ok=True)
    argv = ["xcrun", "simctl", "--set", str(device_set), *map(str, args)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=60).stdout.strip()


def create(device_set, name):
    model = "com.apple.CoreSimulator.SimDeviceType.iPhone-16"
    return simctl(device_set, "create", name, model, "com.apple.CoreSimulator.SimRuntime.iOS-18-4")


def note(device, *value):
    """Write a value in the simulator's preferences, or with none, read it."""
    call = ("defaults", "write" if value else "read", "test", "note", *value)
    return simctl(folder(device).parent, "spawn", device.name, *call)


def boots_seen_by(device):
    """Each boot writes its UDID through each of the seven paths that the simulator stores."""
    data = folder(device) / "data"
    files = (*data.glob("last-boot.*"), *(data / "Library/Logs").glob("last-boot.*"))
    return [file.read_text() for file in files]
