"""The objects that a `simlease.lease` or `simlease.leases` block gives its holder."""

from __future__ import annotations

import os
from subprocess import CompletedProcess

from simlease.client._python_session import PythonSession
from simlease.client._threads import in_thread
from simlease.client.calls import do_nothing
from simlease.client.held_lease import HeldLease


class _DeviceInfo:
    def __init__(self, session: PythonSession, member: HeldLease) -> None:
        self._session = session
        self._member = member

    def __repr__(self) -> str:
        return f"<simlease.{type(self).__name__} {self.name!r} of lease {self.lease_id}>"

    @property
    def lease_id(self) -> str:
        return str(self._member.grant.lease["id"])

    @property
    def recording_id(self) -> str | None:
        """Set if the lease is being recorded."""
        return self._member.grant.lease.get("recordingId")

    @property
    def name(self) -> str:
        """The driver's name for the device: a UDID, an AVD, or a name from a pool."""
        return str(self._member.grant.device["driverDeviceId"])

    @property
    def address(self) -> str | None:
        """Where to connect from this machine, if the device has such a place."""
        return self._member.variables().get("SIMLEASE_DEVICE_ADDRESS")

    @property
    def fence(self) -> int:
        """Higher for each later holder of the device."""
        return int(self._member.grant.lease["fence"])

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which a child process finds the device."""
        return self._member.variables()

    @property
    def model(self) -> str:
        return str(self._member.grant.lease["device"])

    @property
    def os(self) -> str:
        return str(self._member.grant.lease["os"])

    @property
    def mode(self) -> str | None:
        """`slim` or `full`, as it was granted. A physical device has none."""
        lease = self._member.grant.lease
        return None if self._member.grant.device["physical"] else str(lease.get("mode", "full"))

    @property
    def lost(self) -> str | None:
        """Why this lease or one of its group was lost, or None. Unlike `check`, it can lag."""
        return self._session.lost.reason if self._session.lost else None


class Device(_DeviceInfo):
    """A leased device. Each method raises `LeaseLost` once it or one of its group is lost."""

    def check(self) -> None:
        """Return once the device's worker has confirmed the lease."""
        self._session.check(self._member, do_nothing)

    def exec(self, tool: str, *args: str | os.PathLike[str]) -> CompletedProcess[bytes]:
        """Run one of the device's tools. A non-zero exit code is returned, not raised."""
        return self._session.execute(self._member, tool, args, do_nothing)

    def screenshot(self) -> bytes:
        """A PNG."""
        return self._session.screenshot(self._member, do_nothing)

    def upload(self, path: str | os.PathLike[str]) -> str:
        """Make a file or folder available to `exec`, and return its path for the tool."""
        return self._session.upload(self._member, os.fspath(path), do_nothing)


class AsyncDevice(_DeviceInfo):
    """`Device` for asyncio. Cancelling `exec` kills the tool."""

    async def check(self) -> None:
        await in_thread(lambda tick: self._session.check(self._member, tick))

    async def exec(self, tool: str, *args: str | os.PathLike[str]) -> CompletedProcess[bytes]:
        return await in_thread(lambda tick: self._session.execute(self._member, tool, args, tick))

    async def screenshot(self) -> bytes:
        return await in_thread(lambda tick: self._session.screenshot(self._member, tick))

    async def upload(self, path: str | os.PathLike[str]) -> str:
        return await in_thread(
            lambda tick: self._session.upload(self._member, os.fspath(path), tick)
        )
