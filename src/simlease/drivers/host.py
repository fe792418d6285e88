"""What a worker provides to its drivers."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from simlease.system.ledger import Ledger


@dataclass(frozen=True)
class DriverHost:
    home: Path
    ledger: Ledger
    """Starts every process. A device's scope is named by the device's id."""
    alert: Callable[[str], None]
    """Asks the worker to check the device with this id now."""

    def folder(self, platform: str) -> Path:
        """Where a platform keeps its devices' files. It may not exist yet."""
        return self.home / "devices" / platform
