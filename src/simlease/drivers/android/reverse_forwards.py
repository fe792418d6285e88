"""Leads a device's exposed ports to this machine with `adb reverse`.

A reverse forward lasts as long as the connection between the adb server and the device. A reset
ends that connection, so it removes those of an earlier daemon too.
"""

import contextlib

from simlease.contract.driver import PortTarget
from simlease.contract.errors import SimleaseError
from simlease.drivers.android import output
from simlease.drivers.android.adb import Adb


class ReverseForwards:
    def __init__(self) -> None:
        self._by_device: dict[str, dict[str, str]] = {}
        """For each device's id, its ends with the ends on this machine that they lead to."""

    async def add(self, adb: Adb, device_id: str, port: int, target: PortTarget) -> None:
        on_device, on_host = f"tcp:{port}", f"tcp:{await target.listen()}"
        try:
            await adb.run("reverse", on_device, on_host)
        except SimleaseError as error:
            if "Address already in use" not in error.message:
                raise
            raise SimleaseError(
                "PORT_IN_USE",
                f"A program on {adb.serial} already listens on port {port}.",
                hint=f"Let the device use another one, as in --expose {port % 65535 + 1}:{port}.",
                port=port,
            ) from None
        self._by_device.setdefault(device_id, {})[on_device] = on_host

    async def restore(self, adb: Adb, device_id: str) -> None:
        """Add those that are gone, as after `adb root`, a reboot or a loose cable.

        The worker notices none of these, and a holder with a token may not run `adb reverse`.
        """
        if not (wanted := self._by_device.get(device_id)):
            return
        with contextlib.suppress(SimleaseError):  # The next check tries again.
            present = output.reverse_forwards((await adb.run("reverse", "--list")).stdout)
            for on_device, on_host in wanted.items() - present.items():
                await adb.run("reverse", on_device, on_host)

    def forget(self, device_id: str) -> None:
        self._by_device.pop(device_id, None)
