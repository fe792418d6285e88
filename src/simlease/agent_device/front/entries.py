"""What the front knows of a lease beyond what the host link says. A restart may lose it safely."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from simlease.contract.durations import format_duration
from simlease.contract.hosting import Live
from simlease.contract.records import Caller

_HOLD_WARNING_MS = 5 * 60_000
_TARGETS = {"tv": "tv", "desktop": "desktop"}


@dataclass(slots=True, eq=False)
class Entry:
    id: str
    caller: Caller
    live: Live
    """The lease and its device, as the host link last reported them."""
    asked_for: str | None = None
    """The allocate's --device, which may be an alias."""
    device_key: str | None = None
    retained: bool = False
    """Its allocate asked that `close` should not release it."""
    running: int = 0
    renewal: asyncio.TimerHandle | None = None
    closed: bool = False
    pending_downloads: set[str] = field(default_factory=set)
    """Once it is closed, the downloads that its release waits for."""
    downloaded: asyncio.Event | None = None

    @property
    def platform(self) -> str:
        return self.live.lease.platform

    @property
    def address(self) -> str:
        if self.platform == "web":
            return "agent-browser-chrome"
        return self.live.device.address or self.live.lease.udid

    @property
    def target(self) -> str:
        if self.platform == "web":
            return "desktop"
        return _TARGETS.get(self.live.device.device_class or "", "mobile")

    @property
    def hold_warning(self) -> str | None:
        """From the lease and not from its notice, which a restart of the front would lose."""
        left_ms = self.live.lease.hold_remaining_ms
        if left_ms is None or left_ms > _HOLD_WARNING_MS:
            return None
        return (
            f"simlease ends this lease in {format_duration(left_ms)}, when it reaches maxHoldMs. "
            "Save what you need, and close the session."
        )

    def matches(self, flags: dict[str, Any]) -> bool:
        """Whether the device fits --platform and --target, where they are given."""
        platform = "ios" if flags.get("platform") == "apple" else flags.get("platform")
        return platform in (None, self.platform) and flags.get("target") in (None, self.target)

    def has_address(self, address: object) -> bool:
        return address in (self.address, self.live.lease.udid)

    def has_name(self, name: object) -> bool:
        names = (self.asked_for, self.live.lease.device)
        return self.has_address(name) or (
            isinstance(name, str) and _fold(name) in [_fold(each) for each in names if each]
        )

    def listed(self) -> dict[str, Any]:
        virtual = {"android": "emulator", "ios": "simulator"}.get(self.platform, "device")
        return {
            "platform": self.platform,
            "id": self.address,
            "name": self.live.lease.device,
            "kind": "device" if self.live.device.physical else virtual,
            "target": self.target,
            "booted": True,
        }


def _fold(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
