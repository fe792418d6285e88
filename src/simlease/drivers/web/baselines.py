"""Saves, restores and imports a browser's cookies, local storage and IndexedDB.

Cookies go over DevTools, because session cookies are in no file and the others are encrypted for
one system. Storage goes as the profile's own files, which keep every kind of value, and which
need no page to be opened when they are restored.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

from simlease.contract.driver import Driver, Handle, Setup
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Spec
from simlease.contract.versions import version_key
from simlease.drivers.running import failing_as
from simlease.drivers.web import baseline_archive as archive
from simlease.drivers.web import baseline_storage_state
from simlease.drivers.web.baseline_archive import Contents, Cookie
from simlease.drivers.web.baseline_devtools import Refused, connect, refused_cookie, unexpired
from simlease.drivers.web.baseline_storage_state import StorageState
from simlease.drivers.web.devtools import DevToolsError
from simlease.drivers.web.profile import Profile

T = TypeVar("T")

_log = logging.getLogger(__name__)

CONVERTER = "_converter"
"""The id of the browser that turns a storageState into files. Nobody can lease it."""

_COOKIES_TO_SET = "cookies.v1.json"
_CONTEXT_HINT = (
    "A context from Playwright's new_context() is gone once its script disconnects. Log in with "
    "browser.contexts[0], or save while the script is connected, or pass the file of "
    "context.storage_state(path=...) to --storage-state."
)


class Quit(Protocol):
    def __call__(self, device_id: str, *, grace_ms: int) -> Awaitable[bool]:
        """Whether the browser quit by itself, and so wrote all that it had."""


class Baselines:
    def __init__(
        self, driver: Driver, profile_of: Callable[[str], Profile], quit: Quit, args: Sequence[str]
    ) -> None:
        self.converting = asyncio.Lock()
        self._driver = driver
        self._profile_of = profile_of
        self._quit = quit
        flags = dict(arg.partition("=")[::2] for arg in args)
        self._profile_name = flags.get("--profile-directory") or "Default"

    async def save(self, device: Handle, path: Path) -> None:
        with _failing(f"Saving browser {device.id}"):
            async with connect(device.address or "") as browser:
                others = [await browser.read(each) for each in await browser.other_contexts()]
                if used := [state for state in others if any(state)]:
                    if len(used) > 1 or any(await browser.read(None)):
                        raise _several_contexts()
                else:
                    cookies = await browser.cookies()
                    await browser.set_cookies(cookies)  # Better to fail now than at each restore.
            if used:
                await self._convert(used[0], device.spec, path)
            elif not await self._quit_and_write(device, cookies, path):
                message = "The browser has no cookies, local storage or IndexedDB to save."
                raise SimleaseError("TOOL_FAILED", message, hint=_CONTEXT_HINT)

    async def import_file(self, source: Path, spec: Spec, path: Path) -> None:
        with _failing("Importing the storageState file"):
            state = await asyncio.to_thread(baseline_storage_state.read, source)
            try:
                await self._convert(state, spec, path)
            except Refused as error:
                message = f"The storageState file cannot be used: {error}."
                raise SimleaseError("BAD_REQUEST", message, hint="Correct or remove it.") from None

    async def unpack(self, device: Handle, path: Path) -> None:
        """Fill a new profile, whose browser is yet to be launched."""
        profile = self._profile_of(device.id)
        folder = profile.user_data / self._profile_name
        contents = await _in_thread(lambda: archive.unpack(path, folder))
        _keep_for_launch(profile, contents.cookies)
        if version_key(contents.browser.split(".")[0]) > version_key(device.spec.os_version):
            _log.warning("%s may not read the storage of browser %r", device.id, contents.browser)

    async def remove_leftover_converter(self) -> None:
        """A daemon that crashed during an import has left its browser running."""
        if self._profile_of(CONVERTER).folder.parent.exists():
            async with self.converting:
                await self._driver.destroy(Handle(id=CONVERTER, spec=Spec("web", "", "", False)))

    async def _convert(self, state: StorageState, spec: Spec, path: Path) -> None:
        """Only a browser can write a profile's files, so one is started for the purpose."""
        device = Handle(id=CONVERTER, spec=spec, setup=Setup(by_token=True))
        async with self.converting:
            try:
                device = await self._driver.reset(device)
                async with connect(device.address or "") as browser:
                    await browser.write_origins(state.origins)
                    await browser.set_cookies(state.cookies)
                    cookies = await browser.cookies()
                # The browser drops some cookies without an error.
                kept = {(each.name, each.value) for each in cookies}
                for each in {_key(each): each for each in unexpired(state.cookies)}.values():
                    if (each.name, each.value) not in kept:
                        raise refused_cookie(each)
                if not await self._quit_and_write(device, cookies, path):
                    message = "The file has no storage, and no cookie that has not expired."
                    raise SimleaseError("BAD_REQUEST", message, hint="Log in, and write it again.")
            finally:
                await self._driver.destroy(device)

    async def _quit_and_write(self, device: Handle, cookies: list[Cookie], path: Path) -> bool:
        """False if there is nothing to write."""
        profile = self._profile_of(device.id)
        # If the save fails the lease goes on, and quitting must not have logged its holder out.
        _keep_for_launch(profile, cookies)
        has_quit = await self._quit(device.id, grace_ms=60_000)
        await self._driver.stop(device)
        if not has_quit:
            message = f"Browser {device.id} did not quit, so its storage may not be whole."
            raise SimleaseError("TOOL_FAILED", message, hint="Save it again.")

        def write() -> bool:
            folder = profile.user_data / self._profile_name
            files = archive.storage_files(profile.user_data, self._profile_name)
            if not (cookies or archive.has_stored_data(files, folder)):
                return False
            archive.write(path, Contents(device.spec.os_version, cookies, files), folder)
            return True

        return await _in_thread(write)


async def set_kept_cookies(profile: Profile, address: str) -> None:
    """Give a browser that was just launched the cookies that were kept for it, if any."""
    kept = profile.folder / _COOKIES_TO_SET
    try:
        cookies = msgspec.json.decode(kept.read_bytes(), type=list[Cookie])
    except (FileNotFoundError, msgspec.DecodeError):  # A power cut may leave it empty.
        return
    with _failing("Restoring the cookies"):
        async with connect(address) as browser:
            await browser.set_cookies(cookies)
        kept.unlink()


def _keep_for_launch(profile: Profile, cookies: Sequence[Cookie]) -> None:
    if cookies:
        (profile.folder / _COOKIES_TO_SET).write_bytes(msgspec.json.encode(cookies))


def _key(cookie: Cookie) -> object:
    """Of two cookies with one key, the later replaces the earlier."""
    return cookie.name, cookie.domain.lower(), cookie.path, cookie.partition_key


async def _in_thread(work: Callable[[], T]) -> T:
    """A cancellation waits for the thread, which could otherwise write into the next profile."""
    running = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(running)
    finally:
        while not running.done():
            with contextlib.suppress(asyncio.CancelledError):  # The first one is being raised.
                await asyncio.wait([running])


@contextlib.contextmanager
def _failing(what: str) -> Iterator[None]:
    try:
        with failing_as(what):
            yield
    except DevToolsError as error:
        raise SimleaseError("TOOL_FAILED", f"{what} failed: {error}.") from error


def _several_contexts() -> SimleaseError:
    return SimleaseError(
        "TOOL_FAILED",
        "More than one of the browser's contexts has cookies or storage, and a baseline holds one.",
        hint="Close the other contexts, or pass the file of context.storage_state(path=...) to "
        "--storage-state.",
    )
