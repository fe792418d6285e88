"""How an emulator draws. As avdmanager leaves it, it uses no GPU and may never finish booting."""

import itertools
import sys

from simlease.config.settings import Android


def gpu_flags(settings: Android, system: str = sys.platform) -> list[str]:
    """What `android.args` says about the GPU or Vulkan is left to it."""
    given = list(itertools.pairwise(settings.args))
    in_args = next((value for flag, value in reversed(given) if flag == "-gpu"), None)
    on_mac = system == "darwin"
    mode = in_args or settings.gpu or ("host" if on_mac else "auto")
    flags = [] if in_args else ["-gpu", mode]
    may_use_host = mode == "host" or (mode == "auto" and (on_mac or not settings.headless))
    if may_use_host and not any(flag == "-feature" and "Vulkan" in value for flag, value in given):
        # On the host's GPU, no snapshot can be saved once an app has used Vulkan.
        flags += ["-feature", "-Vulkan"]
    return flags
