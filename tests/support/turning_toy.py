"""A plug-in driver that keeps seeds and turns its devices, by writing files."""

from support.saving_toy import SavingToy
from support.saving_toy import install as install_saving_toy

from simlease.drivers import SimleaseError


class TurningToy(SavingToy):
    async def seed(self, spec):
        if (self.host.home / "fail").exists():
            raise SimleaseError("TOOL_FAILED", "The toy broke.")
        seed = self.host.home / "seed"
        was_settled = seed.exists()
        seed.touch()
        return f"{spec.model}-{spec.os_version}", was_settled

    async def rotate(self, device, orientation):
        self.disk(device).write_text(orientation)


def install(lab, more=""):
    install_saving_toy(lab, more)
    entry_points = next(lab.root.glob("site/*/entry_points.txt"))
    entry_points.write_text(f"[simlease.drivers]\ntoy = {__name__}:TurningToy\n")
    return lab
