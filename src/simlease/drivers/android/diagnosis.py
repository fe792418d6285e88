"""What `simlease doctor` says about Android."""

import functools
from collections.abc import Sequence

from simlease.config.constraints import as_tuple
from simlease.config.settings import Android
from simlease.contract.records import Finding
from simlease.drivers.android import catalog, output
from simlease.drivers.android.avd import Avd
from simlease.drivers.android.sdk import Sdk, host_abis
from simlease.drivers.android.sdk_tools import SdkTools
from simlease.drivers.default_models import either
from simlease.drivers.findings import finding
from simlease.drivers.running import tail

_SUGGESTED_API = "35"
_finding = functools.partial(finding, "android")


async def examine(
    sdk: Sdk, tools: SdkTools, settings: Android, avds: Sequence[Avd]
) -> list[Finding]:
    images = sdk.images()
    if not images:
        message = f"The Android SDK at {sdk.root} has no {host_abis()[0]} system image."
        hint = f"Run `{sdk.install_command(_SUGGESTED_API, 'google_apis')}`."
        return [_finding("warning", message, hint)]
    pairs = (await tools.pairs(sdk)).values()
    names = ", ".join(f"{image.api} {image.tag}" for image in images)
    found = [_finding("info", f"Emulator {sdk.emulator_version()} in {sdk.root} runs {names}.")]

    acceleration = await tools.run(sdk, [sdk.emulator, "-accel-check"])
    if not acceleration.ok:
        said = tail(acceleration.stdout + acceleration.stderr)
        hint = "On Linux, switch KVM on and give this user access to /dev/kvm."
        found.append(_finding("error", f"The emulator has no hardware acceleration: {said}", hint))

    for name, model in settings.default_models.items():
        profiles = [pair.profile for pair in pairs if pair.kind.device_class == name]
        if model and not any(catalog.is_named(p, m) for p in profiles for m in as_tuple(model)):
            message = f"android.defaultModels.{name} is {either(model)}, which is no {name} here."
            found.append(_finding("warning", message, "`simlease catalog` lists the models."))

    listing = await tools.run(sdk, [sdk.sdkmanager, "--list_installed"])
    registered = output.installed_images(listing.stdout)
    for image in images:
        if listing.ok and image.package not in registered:
            message = f"sdkmanager does not list {image.package}, so avdmanager may refuse it."
            hint = f'Run `{sdk.sdkmanager} --install "{image.package}"`.'
            found.append(_finding("warning", message, hint))

    for avd in avds:
        found += await _examine_avd(sdk, tools, avd)
    return found


async def _examine_avd(sdk: Sdk, tools: SdkTools, avd: Avd) -> list[Finding]:
    state = avd.find_state()
    if state is None or state.blank:
        return []
    listing = await tools.run(sdk, [sdk.avdmanager, "list", "avd"], avd.home)
    if avd.name in output.avds(listing.stdout).broken:
        hint = f"Reinstall {state.package}, or let `simlease cleanup` remove the device."
        return [_finding("warning", f"avdmanager cannot load {avd.name}.", hint)]
    if state.baseline is None:
        message = f"{avd.name} could not save a snapshot, so each reset is a wipe and a boot."
        return [_finding("warning", message, "daemon.log has the cause. Try another android.gpu.")]
    return []
