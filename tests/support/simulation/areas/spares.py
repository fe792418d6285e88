"""Drivers that keep a clean device running beyond their limit."""

from support.simulation.areas.area import Area


class Spares(Area):
    name = "spares"

    def granted(self, held, lease):
        machine, platform = held.machine, held.device.platform
        running = sum(d.running and d.platform == platform for d in machine.devices.values())
        self.world.paths["spare running"] += running > machine.lends.get(platform, running)
