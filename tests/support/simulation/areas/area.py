"""What a world asks of each of its areas."""


class Area:
    name = ""
    share = 0.1
    """Of the seeds."""
    agent = None
    """A kind of agent, two of which take the place of ordinary ones."""
    needs_files = False
    """Its workers have homes on the real file system."""

    def __init__(self, world):
        self.world, self.rng, self.checker = world, world.rng, world.checker

    def replacements(self):
        """Each as an owner, a name and a value."""
        return []

    def operators(self):
        """Further callers. Called once, when the machines have been made."""
        return []

    def granted(self, held, lease):
        """A worker's disk has a new lease, of which `lease` is the record."""

    async def finish(self):
        """The last checks, when the faults are over and every caller has left."""
