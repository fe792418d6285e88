"""Which downloads a request for a lease needs and may have, and how far they have come."""

import contextlib

from msgspec.structs import replace

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.records import LeaseRequest, Want
from simlease.core.matching import wants_of
from simlease.core.state import Download, DriverKey, StoredRequest
from simlease.worker.runtime import WorkerRuntime


class RequestDownloads:
    def __init__(self, runtime: WorkerRuntime) -> None:
        self._runtime = runtime
        self._installs = runtime.installs
        self._pool = runtime.pool
        self._drivers = runtime.drivers

    async def downloads_for(self, ask: m.AskForLease) -> tuple[Download, ...] | SimleaseError:
        """What has to be downloaded first, or the refusal of a request that may not download."""
        if not any(each.os for each in (ask, *ask.others)):
            return ()
        policy = self._runtime.policy.downloads.policy
        allowed = ask.allow_download or (policy == "always" and not ask.no_wait)
        downloads: dict[Download, None] = {}
        for want in dict.fromkeys(wants_of(ask)):
            if (refusal := self._why_not_served(want)) is None:
                continue
            download = None if _has_baseline(ask, want) else await self._download_for(want, refusal)
            if download is None:
                return refusal if downloads else ()
            if policy == "never" or not allowed:
                return _missing(want, download, refusal, downloadable=policy != "never")
            try:
                self._installs.check_room_for(download)
            except SimleaseError as busy:
                return busy
            downloads[download] = None
        return tuple(downloads)

    def with_progress(self, shown: LeaseRequest, request: StoredRequest) -> LeaseRequest:
        download = request.downloads[0]
        job = self._installs.jobs.get(download)
        if job is None or job.started_at is None:
            first = next((d for d in self._installs.jobs if d.platform == download.platform), None)
            return replace(shown, component=str(download), waiting=first not in (None, download))
        return replace(shown, component=str(download), waiting=False, percent=job.percent)

    def _why_not_served(self, want: Want) -> SimleaseError | None:
        try:
            self._pool.can_serve(want)
        except SimleaseError as error:
            return error
        return None

    async def _download_for(self, want: Want, refusal: SimleaseError) -> Download | None:
        """A model is unknown too while no runtime that it needs is installed."""
        if refusal.code not in ("RUNTIME_MISSING", "UNKNOWN_MODEL"):
            return None
        if want.physical or want.image_tag or not want.os_version:
            return None
        with contextlib.suppress(SimleaseError):  # Then the refusal is the better answer.
            tools = self._installs.tools(want.platform)
            version = tools.version_to_install(want.os_version)
            if await tools.would_serve(want, version):
                return Download(want.platform, version)
            if Download(want.platform, version) in self._installs.jobs:
                # It may be installed already, and only missing from the driver's last offer.
                await self._drivers.read_again(DriverKey.of(want))
        return None


def _has_baseline(ask: m.AskForLease, want: Want) -> bool:
    """A baseline fits only the very runtime that it was saved on, so no download helps it."""
    return any(
        each.baseline
        and (each.platform.strip().lower(), each.os) == (want.platform, want.os_version)
        for each in (ask, *ask.others)
    )


def _missing(
    want: Want, download: Download, refusal: SimleaseError, *, downloadable: bool
) -> SimleaseError:
    install = f"`simlease component install {download}`"
    hint = f"Pass --allow-download (allowDownload) to download it, or run {install}."
    if not downloadable:
        by_hand = refusal.hint if refusal.code == "RUNTIME_MISSING" else None
        hint = f'downloads.policy is "never", so it is not downloaded. {by_hand or ""}'.strip()
    message, details = refusal.message, refusal.details
    if refusal.code != "RUNTIME_MISSING":
        message = f"{want.model or want.platform} needs {download}, which is not installed."
        details = {"runtimes": [], "platform": want.platform, "osVersion": want.os_version}
    details = details | {"downloadable": downloadable}
    return SimleaseError("RUNTIME_MISSING", message, hint=hint, **details)
