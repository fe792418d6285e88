"""Which mode a request gets, and how much memory a device of that mode takes."""

from collections.abc import Iterable

from msgspec.structs import replace

from simlease.contract.driver import Kind, Offer
from simlease.contract.errors import SimleaseError
from simlease.contract.modes import EXCEPT_OPTION, SLIM_PLATFORM
from simlease.contract.records import Option, Spec, Want


def as_slim(kind: Kind) -> Kind:
    return replace(kind, spec=replace(kind.spec, mode="slim"))


def creatable(offer: Offer) -> dict[Spec, Kind]:
    """Each kind, in each mode that the offer lends it in."""
    full = [k for k in offer.kinds if not k.can_be_slim or "full" in offer.modes]
    slim = [as_slim(k) for k in offer.kinds if k.can_be_slim and "slim" in offer.modes]
    return {kind.spec: kind for kind in (*full, *slim)}


def except_option(categories: Iterable[str]) -> tuple[Option, ...]:
    """Sorted, so that requests for the same categories share their devices."""
    value = ",".join(sorted(set(categories)))
    return (Option(EXCEPT_OPTION, value),) if value else ()


def memory_of(offer: Offer, spec: Spec) -> int:
    return (offer.slim_memory_bytes if spec.mode else 0) or offer.memory_bytes


def gets_slim(want: Want, offer: Offer, best: Kind) -> bool:
    """Raises if the driver refuses the mode. What cannot be slim is given full."""
    has_except = any(option.name == EXCEPT_OPTION for option in want.options)
    if not offer.modes:
        # Only a worker of release 0.1.0 has simulators and no modes, and it would ignore the flag.
        if want.platform == SLIM_PLATFORM and (want.mode == "slim" or has_except):
            raise SimleaseError(
                "MODE_UNAVAILABLE",
                "No worker that has such a simulator can make it slim.",
                hint="A worker needs simlease 0.2.0 for that.",
                modes=["full"],
            )
        return False
    mode = want.mode or offer.modes[0]
    if mode not in offer.modes and (best.can_be_slim or not want.baseline):
        raise SimleaseError(
            "MODE_UNAVAILABLE",
            f"{want.platform} devices are lent only as {offer.modes[0]} here, not as {mode}.",
            hint=f"`{want.platform}.modes` in the worker's config.toml lists the modes.",
            modes=list(offer.modes),
        )
    if has_except and mode == "full" and not want.baseline:
        message = "`except` is for slim simulators, and the default mode here is full."
        raise SimleaseError("BAD_REQUEST", message, hint="Ask for the mode slim too.")
    return mode == "slim" and best.can_be_slim
