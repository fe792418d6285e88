"""Turns a simulator. A reset replaces or erases it, so there is nothing to undo."""

import sys

from simlease.contract.driver import Handle
from simlease.contract.errors import SimleaseError, cannot_rotate
from simlease.contract.records import Orientation
from simlease.drivers.host import DriverHost
from simlease.drivers.ios import orientation_event
from simlease.drivers.ios.xcrun import PLATFORM, Xcrun
from simlease.drivers.running import describe_failure, failing_as, tail

_UI_DEVICE_ORIENTATIONS: dict[Orientation, int] = {
    "portrait": 1,
    "portrait_upside_down": 2,
    "landscape_left": 3,
    "landscape_right": 4,
}


async def rotate(simctl: Xcrun, host: DriverHost, device: Handle, orientation: Orientation) -> None:
    if not device.spec.model.startswith(("iPhone", "iPad", "iPod")):
        raise cannot_rotate(f"The screen of {device.spec.model} does not turn.")
    developer = (await simctl.locate()).removesuffix("/usr/bin/simctl")
    device_set = device.environment.get("SIMLEASE_IOS_DEVICE_SET", "")
    program = [sys.executable, "-I", orientation_event.__file__]
    argv = [*program, developer, device_set, device.name, str(_UI_DEVICE_ORIENTATIONS[orientation])]
    what = f"Turning simulator {device.name}"
    with failing_as(what):
        scope = host.ledger.scope(PLATFORM)
        done = await scope.run(argv, timeout_ms=simctl.timeout_ms, env=simctl.environment())
    if done.code == orientation_event.UNSUPPORTED:
        raise cannot_rotate(f"Simulators cannot be turned on this worker. {tail(done.stderr)}")
    if not done.ok:
        raise SimleaseError("TOOL_FAILED", describe_failure(what, done, simctl.timeout_ms))
