"""The objects that a `simlease.lease` block gives its holder."""

from __future__ import annotations

import os
from subprocess import CompletedProcess

from simlease.client._python_session import PythonSession
from simlease.client._threads import in_thread
from simlease.client.calls import do_nothing


class _DeviceInfo:
    def __init__(self, session: PythonSession) -> None:
        self._session = session

    def __repr__(self) -> str:
        return f"<simlease.{type(self).__name__} {self.name!r} of lease {self.lease_id}>"

    @property
    def lease_id(self) -> str:
        return str(self._session.grant.lease["id"])

    @property
    def name(self) -> str:
        """The driver's name for the device: a UDID, an AVD, or a name from a pool."""
        return str(self._session.grant.device["driverDeviceId"])

    @property
    def address(self) -> str | None:
        """Where to connect from this machine, if the device has such a place."""
        return self._session.variables.get("SIMLEASE_DEVICE_ADDRESS")

    @property
    def fence(self) -> int:
        """Higher for each later holder of the device."""
        return int(self._session.grant.lease["fence"])

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which a child process finds the device."""
        return dict(self._session.variables)

    @property
    def model(self) -> str:
        return str(self._session.grant.lease["device"])

    @property
    def os(self) -> str:
        return str(self._session.grant.lease["os"])

    @property
    def lost(self) -> str | None:
        """Why the lease was lost, or None. It makes no call, so it can lag; `check` cannot."""
        return self._session.lost.reason if self._session.lost else None


class Device(_DeviceInfo):
    """A leased device. Each method raises `LeaseLost` once the lease is lost."""

    def check(self) -> None:
        """Return once the device's worker has confirmed the lease."""
        self._session.check(do_nothing)

    def exec(self, tool: str, *args: str | os.PathLike[str]) -> CompletedProcess[bytes]:
        """Run one of the device's tools. A non-zero exit code is returned, not raised."""
        return self._session.execute(tool, args, do_nothing)

    def screenshot(self) -> bytes:
        """A PNG."""
        return self._session.screenshot(do_nothing)

    def upload(self, path: str | os.PathLike[str]) -> str:
        """Make a file or folder available to `exec`, and return its path for the tool."""
        return self._session.upload(os.fspath(path), do_nothing)


class AsyncDevice(_DeviceInfo):
    """`Device` for asyncio. Cancelling `exec` kills the tool."""

    async def check(self) -> None:
        await in_thread(self._session.check)

    async def exec(self, tool: str, *args: str | os.PathLike[str]) -> CompletedProcess[bytes]:
        return await in_thread(lambda tick: self._session.execute(tool, args, tick))

    async def screenshot(self) -> bytes:
        return await in_thread(self._session.screenshot)

    async def upload(self, path: str | os.PathLike[str]) -> str:
        return await in_thread(lambda tick: self._session.upload(os.fspath(path), tick))
