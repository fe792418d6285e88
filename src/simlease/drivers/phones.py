"""What is the same for every driver of physical devices."""

from simlease.contract.driver import Handle, Offer
from simlease.contract.errors import SimleaseError


class Phones:
    """A phone is never switched off, and simlease stores only its handle."""

    @staticmethod
    def _offer(tool: str) -> Offer:
        # The pool fills in the phones that are enrolled.
        return Offer(
            kinds=(),
            fixed=(),
            max_running=0,
            max_devices=0,
            reset_ms=5_000,
            check_before_grant=True,
            tools=(tool,),
        )

    async def create(self, device: Handle) -> Handle:
        hint = f"Enrol one with `simlease device add --platform {device.spec.platform} ID`."
        raise SimleaseError("CAPABILITY_MISSING", "A phone cannot be created.", hint=hint)

    async def stop(self, device: Handle) -> Handle:
        return device

    async def destroy(self, device: Handle) -> None:
        """A phone has no files or processes here to remove."""

    async def inventory(self) -> list[Handle]:
        return []
