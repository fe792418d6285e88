"""A plug-in driver with baselines and options. A device's state is the file at its address."""

from pathlib import Path

from msgspec.structs import replace
from support.toy_driver import Toy
from support.waiting import eventually

from simlease.drivers import OptionSpec, SimleaseError

OPTIONS = (OptionSpec("colour", choices=("red", "blue")), OptionSpec("proxy"))


class SavingToy(Toy):
    """A save stops half way while the file `hang` is in the home, and fails if `fail` is."""

    def __init__(self, table, host):
        super().__init__(host)
        self.portable = table.get("portable", True)

    async def offer(self):
        abilities = ("baselines", "portable-baselines")[: 1 + self.portable]
        return replace(await super().offer(), abilities=abilities, options=OPTIONS)

    def check_options(self, options):
        if not options.get("proxy", "http://").startswith("http://"):
            raise SimleaseError("BAD_REQUEST", "A proxy starts with http://.")

    async def save(self, device, path):
        path.write_bytes(b"half")
        await eventually(lambda: not (self.host.home / "hang").exists())
        if (self.host.home / "fail").exists():
            raise SimleaseError("TOOL_FAILED", "The toy broke.")
        path.write_bytes(self.disk(device).read_bytes())

    async def restore(self, device, path):
        self.disk(device).write_bytes(path.read_bytes())
        return await self.start(device)

    async def import_baseline(self, source, path):
        path.write_bytes(source.read_bytes())


def install(lab, more=""):
    """Has the lab's daemon find the driver through an entry point. `more` follows its table."""
    package = lab.root / "site" / "saving_toy-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: saving_toy\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[simlease.drivers]\ntoy = {__name__}:SavingToy\n")
    lab.env["PYTHONPATH"] = f"{package.parent}:{Path(__file__).resolve().parents[1]}"
    lab.configure(f"[drivers.toy]\n{more}")
    return lab


def disk(lease):
    return Path(lease["address"])


def copies(lab):
    """The contents of the baselines' files on a worker, with those being written."""
    return sorted(path.read_text() for path in lab.home.glob("baselines.v1/*/state"))
