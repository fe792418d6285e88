"""Applying config.toml to a running daemon: the answer, and what it means for the drivers."""

from typing import NamedTuple, Protocol, runtime_checkable

from simlease.contract.driver import Driver
from simlease.contract.records import Record


class Reloaded(Record, frozen=True):
    """Keys are named as in config.toml. Values are left out, since they may be secret."""

    changed: list[str]
    """The keys that this reload applied."""
    needs_restart: list[str]
    """The keys that differ from those in effect, and take effect only at a start."""
    warnings: list[str]


class DriverChange(NamedTuple):
    platform: str
    physical: bool
    driver: Driver | None
    """Made from the new settings. None if they have no such driver."""
    takes_over: bool = False
    """The devices that exist suit the new settings, so the new driver runs their next steps."""


@runtime_checkable
class SharingDriver(Protocol):
    """A driver with parts that must exist only once, such as a listener or a lock."""

    def share_state_with(self, former: Driver) -> None:
        """Use those parts of the driver that this one replaces. Closing either closes them."""


@runtime_checkable
class ListingDriver(Protocol):
    """A driver whose fixed devices may all run at once, unless its settings say otherwise."""

    @property
    def running_limit(self) -> int | None: ...
