"""The two device sets that may hold this home's simulators, each with its seeds."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path

from simlease.config.settings import Ios
from simlease.contract.driver import Handle
from simlease.drivers.host import DriverHost
from simlease.drivers.ios.catalog import Pairing
from simlease.drivers.ios.default_set import DefaultSet
from simlease.drivers.ios.device_set import DeviceSet
from simlease.drivers.ios.first_release_seeds import FirstReleaseSeeds
from simlease.drivers.ios.seeds import Seeds
from simlease.drivers.ios.xcrun import PLATFORM, Xcrun

_DEFAULT_SEEDS = "src-x"


class Sets:
    """A set's seeds are in a folder whose path is as long as its own; see repair.py."""

    def __init__(self, settings: Ios, host: DriverHost, simctl: Xcrun) -> None:
        def private(folder: Path) -> DeviceSet:
            return DeviceSet(folder, simctl, settings)

        self._settings = settings
        # Homes that share a root, or were copied, must not take each other's simulators.
        digest = hashlib.sha256(os.fsencode(host.home.resolve())).hexdigest()[:12]
        root = own = host.folder(PLATFORM).resolve()
        if settings.device_root is not None:
            shared = host.home / os.path.expanduser(settings.device_root)
            root = shared.resolve() / f"simlease-{digest}"
        self.private = private(root / "set")
        self.default = DefaultSet(own / f"claims.v1-{digest}", simctl, settings)
        self.both = (self.private, self.default)
        self.current: DeviceSet = self.private
        """Where new simulators go."""

        former = FirstReleaseSeeds(private(root / "seeds"), root / "ready")
        self._own_seeds = {self.private.folder: Seeds(private(root / "src"), self.private, former)}
        room = len(bytes(self.default.folder)) - len(bytes(own)) - 1
        if room >= len(_DEFAULT_SEEDS):
            sources = private(own / _DEFAULT_SEEDS.ljust(room, "x"))
            self._own_seeds[self.default.folder] = Seeds(sources, self.default)
        self._seeds = dict(self._own_seeds)
        """With those of the drivers that this one has replaced, by the folder of their clones."""

    @property
    def seeds(self) -> Seeds | None:
        """None if the home's path is too long to hold seeds for the default set."""
        return self._seeds.get(self.current.folder)

    def share_state_with(self, former: "Sets") -> None:
        self._seeds = former._seeds
        for folder, seeds in self._own_seeds.items():
            self._seeds.setdefault(folder, seeds)

    def choose(self, pairings: Collection[Pairing], *, default: bool) -> None:
        self.current = self.default if default else self.private
        for folder, own in self._own_seeds.items():
            self._seeds[folder].configure(own, self._settings, in_use=folder == self.current.folder)
            self._seeds[folder].keep_for(pairings)

    def of(self, device: Handle) -> DeviceSet:
        """A simulator stays in its set until its next reset."""
        if not device.name:
            return self.current
        stored = device.environment.get("SIMLEASE_IOS_DEVICE_SET")
        return self.default if stored == str(self.default.folder) else self.private

    def simulator_deleted(self) -> None:
        self._seeds[self.private.folder].simulator_deleted()

    async def close(self) -> None:
        for each in self.both:
            await each.shared.close()
        for seeds in self._seeds.values():
            await seeds.close()
