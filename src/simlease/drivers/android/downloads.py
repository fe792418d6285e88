"""Downloads and removes system images with sdkmanager."""

import asyncio
import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from tempfile import NamedTemporaryFile

from simlease.contract.components import Installed, Space
from simlease.contract.errors import SimleaseError, bad_request
from simlease.contract.records import Want
from simlease.contract.text import fold_name
from simlease.contract.versions import version_key
from simlease.drivers.android import output
from simlease.drivers.android.catalog import class_of
from simlease.drivers.android.sdk import Image, Sdk, host_abis, read_properties
from simlease.drivers.android.sdk_tools import SdkTools
from simlease.drivers.download_output import run_download
from simlease.drivers.files import temp_folder
from simlease.drivers.host import DriverHost
from simlease.drivers.running import describe_failure, failing_as, tail
from simlease.system.ledger import Completed

_SPACE_BYTES = 2 << 30
_OLDEST_API = 21
_FIRST_TOOLS_THAT_NEVER_ASK = (23,)
_MOST_LICENSES = 10
_HANDHELD = ("phone", "tablet")
_SETTING = "`simlease config set downloads.acceptAndroidLicenses true`"


class SystemImages:
    image_tag = "google_apis"

    def __init__(self, find_sdk: Callable[[], Sdk], tools: SdkTools, host: DriverHost) -> None:
        self._find_sdk = find_sdk
        self._tools = tools
        self._scope = host.ledger.scope("android-download")

    def version_to_install(self, version: str) -> str:
        is_level = re.fullmatch(r"[1-9][0-9](\.[0-9])?", version := version.strip())
        if not is_level or version_key(version) < (_OLDEST_API,):
            message = f"{version[:40]!r} is not an API level that can be downloaded."
            raise bad_request(message, f"Name one level, {_OLDEST_API} or later, such as 35.")
        return version

    async def would_serve(self, want: Want, version: str) -> bool:
        sdk = self._find_sdk()
        if self._image(sdk, version) or want.device_class not in (None, *_HANDHELD):
            return False
        if want.model is None:
            return True
        done = await self._tools.run(sdk, [sdk.avdmanager, "list", "device"])
        return any(
            fold_name(want.model) in (fold_name(profile.name), fold_name(profile.id))
            for profile in output.profiles(done.stdout)
            if class_of(profile) in _HANDHELD
        )

    def space(self) -> Space:
        images = self._find_sdk().root / "system-images"  # It may be a link to another disk.
        return Space(images if images.exists() else images.parent, _SPACE_BYTES)

    async def installed(self) -> list[Installed]:
        with failing_as("Listing the system images"):
            return await asyncio.to_thread(_installed, self._find_sdk())

    async def install(
        self, version: str, on_percent: Callable[[int], None], *, accept_licenses: bool
    ) -> None:
        sdk = self._find_sdk()
        package = f"system-images;android-{version};{self.image_tag};{host_abis()[0]}"
        by_hand = f"run `{sdk.install_command(version, self.image_tag)}` yourself"
        if not accept_licenses and _never_asks(sdk):
            raise SimleaseError(
                "LICENSE_NOT_ACCEPTED",
                "This sdkmanager accepts Google's licences without asking, so it was not run.",
                hint=f"On the worker, {by_hand}, or agree to them with {_SETTING}.",
            )
        # Answering here accepts this image's licences alone. `--licenses` would accept them all.
        answer = b"y\n" if accept_licenses else b"n\n"
        done = await self._sdkmanager(sdk, "--install", package, answer, on_percent)
        if done.ok and self._image(sdk, version):
            return
        if re.search(rb"license is not accepted|were not accepted", done.stdout):
            raise SimleaseError(
                "LICENSE_NOT_ACCEPTED",
                f"The licence of {package} has not been accepted.",
                hint=f"On the worker, read and accept it with `{sdk.sdkmanager} --licenses`, "
                f"or let simlease accept it with {_SETTING}.",
            )
        raise _failure(f"`sdkmanager --install {package}`", done)

    async def remove(self, component: Installed) -> None:
        sdk, package = self._find_sdk(), component.id.rpartition("@")[0]
        done = await self._sdkmanager(sdk, "--uninstall", package, b"n\n", lambda percent: None)
        if sdk.image(package):
            raise _failure(f"`sdkmanager --uninstall {package}`", done)

    def _image(self, sdk: Sdk, version: str) -> Image | None:
        return next((i for i in sdk.images() if (i.api, i.tag) == (version, self.image_tag)), None)

    async def _sdkmanager(
        self, sdk: Sdk, verb: str, package: str, answer: bytes, on_percent: Callable[[int], None]
    ) -> Completed:
        argv = [str(sdk.sdkmanager), f"--sdk_root={sdk.root}", verb, package]
        what, env = f"`sdkmanager {verb}`", sdk.environment(_users_avd_homes()[0])
        with failing_as(what), NamedTemporaryFile(prefix="simlease-", dir=temp_folder()) as answers:
            answers.write(answer * _MOST_LICENSES)
            answers.flush()
            return await run_download(self._scope, what, argv, env, on_percent, Path(answers.name))


def _never_asks(sdk: Sdk) -> bool:
    """From cmdline-tools 23, sdkmanager runs Android CLI, which writes the acceptance itself."""
    known = read_properties(sdk.sdkmanager.parents[1] / "source.properties")
    return version_key(known.get("Pkg.Revision", "")) >= _FIRST_TOOLS_THAT_NEVER_ASK


def _failure(what: str, done: Completed) -> SimleaseError:
    if done.ok:
        said = tail(done.stdout) or "nothing"
        return SimleaseError("TOOL_FAILED", f"{what} exited 0 but changed nothing. It said: {said}")
    return SimleaseError("TOOL_FAILED", describe_failure(what, done, 0))


def _installed(sdk: Sdk) -> list[Installed]:
    """Blocks."""
    used = [
        Path(read_properties(config).get("image.sysdir.1", "")).parts[-4:]
        for config in _users_avd_configs()
    ]
    found = []
    for image in sdk.images():
        parts = tuple(image.package.split(";"))
        folder = sdk.root.joinpath(*parts)
        with contextlib.suppress(FileNotFoundError):  # It is being removed.
            files = [path for path in folder.rglob("*") if path.is_file()]
            # sdkmanager writes package.xml at each install. The other files come from the archive.
            stamp = folder / "package.xml"
            written = stamp.stat().st_mtime_ns if stamp.exists() else 0
            found.append(
                Installed(
                    id=f"{image.package}@{written}",
                    version=image.api,
                    variant=image.tag,
                    image_tag=image.tag,
                    size_bytes=sum(path.stat().st_size for path in files),
                    foreign_devices=used.count(parts),
                )
            )
    return found


def _users_avd_homes() -> list[Path]:
    """The SDK's tools differ in which of these they use."""
    places = (
        ("ANDROID_AVD_HOME", ""),
        ("ANDROID_USER_HOME", "avd"),
        ("ANDROID_SDK_HOME", ".android/avd"),
    )
    named = [Path(os.environ[name], below) for name, below in places if os.environ.get(name)]
    return [*named, Path(os.path.expanduser("~/.android/avd"))]


def _users_avd_configs() -> set[Path]:
    """An AVD's ini file names its folder, which may be anywhere."""
    inis = [ini for home in _users_avd_homes() for ini in home.glob("*.ini")]
    folders = (Path(read_properties(ini).get("path") or ini.with_suffix(".avd")) for ini in inis)
    return {folder / "config.ini" for folder in folders}
