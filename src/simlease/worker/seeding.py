"""Has a driver prepare a seed before a lease needs it."""

from simlease.contract import messages as m
from simlease.contract.driver import SeedingDriver
from simlease.contract.errors import SimleaseError
from simlease.core.matching import resolve, wants_of
from simlease.core.state import DriverKey
from simlease.worker.driver_results import as_failure
from simlease.worker.runtime import WorkerRuntime


async def prepare_seed(runtime: WorkerRuntime, params: m.Seed) -> m.Seeded:
    """The seed of the device that a lease with the same flags would be given."""
    ask = m.AskForLease(params.platform, params.device, os=params.os, image_tag=params.image_tag)
    (want,) = wants_of(ask)
    if unserved := await runtime.drivers.prepare(want):
        raise unserved
    key = DriverKey.of(want)
    driver, offer = runtime.drivers.get(key), runtime.pool.offer(key)
    if offer is None:
        raise runtime.drivers.refusal(key)
    if not isinstance(driver, SeedingDriver):
        raise SimleaseError(
            "CAPABILITY_MISSING",
            f"{want.platform} devices are not made from seeds.",
            hint="To have one ready before it is asked for, add a target to [warmPool].",
        )
    spec = resolve(want, offer).best.spec
    try:
        source_id, was_settled = await driver.seed(spec)
    except Exception as error:
        raise as_failure(error, f"preparing a seed of {spec.model}") from error
    return m.Seeded(source_id, "already-settled" if was_settled else "settled")
