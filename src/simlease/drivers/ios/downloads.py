"""Downloads iOS runtimes with xcodebuild, and removes them with simctl."""

import asyncio
import json
import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from simlease.contract.components import Installed, Space
from simlease.contract.errors import SimleaseError, bad_request
from simlease.contract.records import Want
from simlease.contract.text import fold_name
from simlease.contract.versions import parse_os_range, version_key
from simlease.drivers.download_output import run_download
from simlease.drivers.host import DriverHost
from simlease.drivers.ios.catalog import kind_of
from simlease.drivers.ios.simctl_output import Listing, Model, Runtime, is_udid, parse_listing
from simlease.drivers.ios.xcrun import Xcrun
from simlease.drivers.running import describe_failure, tail

_SPACE_BYTES = 8 << 30
_OLDEST = 16
_RUNTIME_PREFIX = "com.apple.CoreSimulator.SimRuntime.iOS"
_OUR_SIMULATORS = "simlease-"
_POLL_SECONDS = 1
_POLLS_AFTER_DOWNLOAD = 60
_STARTS_TRIED = 100


class DiskImage(msgspec.Struct, frozen=True, rename="camel"):
    """A runtime that was downloaded. One that came with Xcode has none."""

    identifier: str
    build: str = ""
    runtime_identifier: str = ""
    size_bytes: int | None = None


def parse_disk_images(stdout: bytes) -> list[DiskImage]:
    """What `simctl runtime list -j` prints. Raises ValueError."""
    text = stdout.decode(errors="replace")
    for start in [each.start() for each in re.finditer(r"(?m)^\{", text)][:_STARTS_TRIED]:
        try:
            whole = text[start : json.JSONDecoder().raw_decode(text, start)[1]]
            images = msgspec.json.decode(whole, type=dict[str, DiskImage]).values()
        except (ValueError, msgspec.DecodeError, RecursionError):
            continue
        # The id becomes an argument of `runtime delete`, for which `all` is a word.
        return [image for image in images if is_udid(image.identifier)]
    raise ValueError("no list of runtimes in it")


class Runtimes:
    image_tag = None

    def __init__(self, simctl: Xcrun, host: DriverHost) -> None:
        self._simctl = simctl
        self._xcodebuild = Xcrun("xcodebuild", host, simctl.timeout_ms)
        self._scope = host.ledger.scope("ios-download")

    def version_to_install(self, version: str) -> str:
        is_version = re.fullmatch(r"[1-9][0-9](\.[0-9]{1,2}){0,2}", version := version.strip())
        if not is_version or version_key(version) < (_OLDEST,):
            message = f"{version[:40]!r} is not an iOS version that can be downloaded."
            raise bad_request(message, f"Name one version, {_OLDEST}.0 or later, such as 18.1.")
        major, minor, patch = (*version_key(version), 0, 0)[:3]
        return f"{major}.{minor}.{patch}" if patch else f"{major}.{minor}"

    async def would_serve(self, want: Want, version: str) -> bool:
        listing = await self._listing()
        return not _has(listing, version) and any(_suits(m, want, version) for m in listing.models)

    def space(self) -> Space:
        """Runtimes go under /Library, whatever disk the home is on."""
        library = Path("/Library")
        return Space(library if library.exists() else library.parent, _SPACE_BYTES)

    async def installed(self) -> list[Installed]:
        listing, images = await self._listing(), await self._disk_images()
        by_build = {(image.runtime_identifier, image.build): image for image in images}
        foreign = [s.runtime for s in listing.simulators if not s.name.startswith(_OUR_SIMULATORS)]
        return [
            Installed(
                id=image.identifier if image else f"{runtime.identifier} {runtime.buildversion}",
                version=runtime.version,
                variant=runtime.buildversion,
                size_bytes=image.size_bytes if image else None,
                foreign_devices=foreign.count(runtime.identifier),
            )
            for runtime in _available(listing)
            for image in [by_build.get((runtime.identifier, runtime.buildversion))]
        ]

    async def install(
        self, version: str, on_percent: Callable[[int], None], *, accept_licenses: bool
    ) -> None:
        args = ["-downloadPlatform", "iOS", "-buildVersion", version]
        what = f"`xcodebuild {' '.join(args)}`"
        argv, env = self._xcodebuild.argv(*args), self._xcodebuild.environment()
        done = await run_download(self._scope, what, argv, env, on_percent)
        if not done.ok and b"Unable to connect to simulator" in done.stdout:
            await self._listing()  # This starts the service that xcodebuild did not wait for.
            done = await run_download(self._scope, what, argv, env, on_percent)
        if not done.ok:
            if b"agreed to the Xcode" in done.stdout:
                message = "Xcode's licence has not been accepted."
                hint = "On the worker, read and accept it with `sudo xcodebuild -license`."
                raise SimleaseError("LICENSE_NOT_ACCEPTED", message, hint=hint)
            raise SimleaseError("TOOL_FAILED", describe_failure(what, done, 0))
        # It can exit 0 after a failed transfer, and a runtime is listed only once it is mounted.
        has_failed = re.search(rb"(?i)\b(error|fail(ed|ure)|not available)\b", done.stdout)
        for _ in range(_POLLS_AFTER_DOWNLOAD):
            if _has(await self._listing(), version):
                return
            if has_failed:
                break
            await asyncio.sleep(_POLL_SECONDS)
        said = tail(done.stdout) or "nothing"
        message = f"{what} exited 0, but simctl lists no iOS {version}. It said: {said}"
        raise SimleaseError("TOOL_FAILED", message)

    async def remove(self, component: Installed) -> None:
        if not is_udid(component.id):
            raise SimleaseError("TOOL_FAILED", f"iOS {component.version} has no image to delete.")
        await self._output("runtime", "delete", component.id)
        # simctl returns while the image is still being unmounted.
        while component.id in [each.identifier for each in await self._disk_images()]:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async def _listing(self) -> Listing:
        """With the simulators of Xcode's own set."""
        try:
            return parse_listing(await self._output("list", "-j"), "runtimes")
        except ValueError as error:
            raise SimleaseError("TOOL_FAILED", f"`simctl list` printed {error}.") from None

    async def _disk_images(self) -> list[DiskImage]:
        try:
            return parse_disk_images(await self._output("runtime", "list", "-j"))
        except ValueError as error:
            raise SimleaseError("TOOL_FAILED", f"`simctl runtime list` printed {error}.") from None

    async def _output(self, *args: str) -> bytes:
        what = f"`simctl {' '.join(args)}`"
        done = await self._simctl.run(what, *args)
        if not done.ok:
            message = describe_failure(what, done, self._simctl.timeout_ms)
            raise SimleaseError("TOOL_FAILED", message)
        return done.stdout


def _available(listing: Listing) -> list[Runtime]:
    of_ios = (each for each in listing.runtimes if each.identifier.startswith(_RUNTIME_PREFIX))
    return [runtime for runtime in of_ios if runtime.is_available]


def _has(listing: Listing, version: str) -> bool:
    """Asking for 18.3 may bring 18.3.1."""
    return any(parse_os_range(version).admits(each.version) for each in _available(listing))


def _suits(model: Model, want: Want, version: str) -> bool:
    major, minor, patch = (*version_key(version), 0)[:3]
    packed = major << 16 | minor << 8 | patch
    kind = kind_of(model, version)
    if kind.device_class not in ("phone", "tablet"):
        return False
    if not model.min_runtime_version <= packed <= model.max_runtime_version:
        return False
    if want.model is None:
        return kind.device_class == (want.device_class or "phone")
    return fold_name(want.model) in map(fold_name, (model.name, *kind.aliases))
