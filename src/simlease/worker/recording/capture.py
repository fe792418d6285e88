"""Follows one live lease's screen and logs, until the lease ends."""

import asyncio
import contextlib

from simlease.contract.driver import Driver, Handle
from simlease.contract.errors import SimleaseError
from simlease.contract.recordings import LoggingDriver
from simlease.contract.screens import ScreencastDriver, Tabs
from simlease.runtime.shared_screen import Subscription
from simlease.system.backoff import ExponentialDelay
from simlease.system.clocks import wall_ms
from simlease.system.tasks import Tasks, first_of
from simlease.worker.driver_results import as_failure
from simlease.worker.pool.state import StoredLease
from simlease.worker.recording.store import Entry
from simlease.worker.recording.writer import Writer
from simlease.worker.runtime import WorkerRuntime
from simlease.worker.screen_capture import screen_of, to_jpeg

_SCREENCAST_FPS = 4
_SCREENSHOT_FPS = 1
_LISTEN_SECONDS = 2
"""How long a holder is kept waiting for a device's logs to be followed."""
_LAST_PICTURE_SECONDS = 1
_LAST_ENTRIES_SECONDS = 0.05
_CLEANUP_SECONDS = 0.25


class Capture:
    def __init__(
        self, runtime: WorkerRuntime, lease: StoredLease, entry: Entry, writer: Writer
    ) -> None:
        """Call it while the lease is live."""
        self._runtime = runtime
        self._lease = lease
        self._entry = entry
        self._writer = writer
        self._screen = screen_of(runtime, lease)
        self._listening, self._ended, self._stopped = (asyncio.Event() for _ in range(3))
        self._listen_until = asyncio.get_running_loop().time() + _LISTEN_SECONDS
        self._screen_problem: str | None = None
        """Why there has been no frame yet."""
        self._has_frames = False
        runtime.resources(lease).on_end = self._end

    async def until_listening(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(self._listen_until):
                await self._listening.wait()

    async def run(self) -> None:
        """Returns once the lease has ended, and all that was captured is written."""
        following, writing = Tasks(), Tasks()
        try:
            await self._writer.open()
            writing.start(self._writer.keep_writing())
            following.start(self._follow_screen())
            following.start(self._follow_logs())
            await self._ended.wait()
            last_picture = following.start(self._take_last_picture())
            await asyncio.sleep(_LAST_ENTRIES_SECONDS)
            await asyncio.wait([last_picture], timeout=_LAST_PICTURE_SECONDS)
        finally:
            # The device is reset for its next holder only after this. A hung one may keep the
            # cancelled tasks from ending, but they take nothing more from it.
            following.cancel()
            asyncio.get_running_loop().call_later(_CLEANUP_SECONDS, self._stopped.set)
            self._listening.set()
            try:
                await following.close()
                self._stopped.set()
            finally:
                await writing.close()
            if self._screen_problem and not self._has_frames:
                self._entry.note(f"The screen could not be captured. {self._screen_problem}")
            await self._writer.flush()

    async def _end(self) -> None:
        ended = self._runtime.ended(self._lease.id)
        self._entry.update(
            state="encoding", ended_at=wall_ms(), end_reason=ended.reason if ended else None
        )
        self._ended.set()
        # With a deadline of its own, since `run` may be waiting for a slow disk.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_PICTURE_SECONDS + 2 * _CLEANUP_SECONDS):
                await self._stopped.wait()
        self._stopped.set()

    def _device(self) -> tuple[Driver, Handle]:
        device = self._runtime.pool.devices.get(self._lease.device_id)
        if device is None or self._stopped.is_set():
            raise SimleaseError("DEVICE_BUSY", "The device has gone.")
        return self._runtime.drivers.of(device), device.handle

    async def _follow_screen(self) -> None:
        while not self._ended.is_set():
            with contextlib.suppress(SimleaseError):
                is_cheap = isinstance(self._device()[0], ScreencastDriver)
                fps = _SCREENCAST_FPS if is_cheap else _SCREENSHOT_FPS
                async with self._screen.subscribe(fps, is_viewer=False) as subscription:
                    await first_of(self._frames(subscription), self._problems(subscription))
            await asyncio.sleep(1)

    async def _frames(self, subscription: Subscription) -> None:
        while True:
            self._add_frame((await subscription.next_frame()).jpeg)

    async def _problems(self, subscription: Subscription) -> None:
        while True:
            if problem := (await subscription.next_state()).problem:
                self._screen_problem = problem["message"]

    def _add_frame(self, jpeg: bytes) -> None:
        if not self._stopped.is_set():
            self._has_frames = True
            self._writer.add_frame(jpeg)

    async def _take_last_picture(self) -> None:
        """The shared capture has ended with the lease, perhaps before the screen's last change."""
        self._screen_problem = self._screen_problem or "The device gave no screenshot in time."
        try:
            jpeg, is_blank_tab = await _picture(*self._device())
        except Exception as error:
            self._screen_problem = as_failure(error, "taking a last screenshot").message
            return
        self._add_frame(jpeg)
        if not (is_blank_tab or self._stopped.is_set()):
            self._writer.add_screenshot(jpeg)

    async def _follow_logs(self) -> None:
        delay = ExponentialDelay(0.25, 30)
        with self._runtime.engine.watch(self._lease.device_id) as restarted:
            while not self._ended.is_set():
                began = wall_ms()
                try:
                    driver, device = self._device()
                    if not isinstance(driver, LoggingDriver):
                        return
                    await self._read_logs(driver, device)
                except Exception as error:
                    why = as_failure(error, "reading a device's logs").message
                    self._entry.note(f"The logs may have a gap. {why}")
                finally:
                    self._listening.set()
                if wall_ms() - began > 1000 * delay.longest:
                    delay.reset()
                await restarted.wait(delay.next())

    async def _read_logs(self, driver: LoggingDriver, device: Handle) -> None:
        started_at, since = self._entry.recording.started_at, self._writer.last_message_at
        async with contextlib.aclosing(driver.logs(device, started_at, since)) as entries:
            async for entry in entries:
                if self._stopped.is_set():
                    return
                if entry is None:
                    self._listening.set()
                else:
                    self._writer.add_entry(entry)


async def _picture(driver: Driver, device: Handle) -> tuple[bytes, bool]:
    """A JPEG of the screen, and whether that is of a browser whose holder left no page open."""
    if not isinstance(driver, ScreencastDriver):
        return await asyncio.to_thread(to_jpeg, await driver.screenshot(device)), False
    is_blank_tab = False
    async with contextlib.aclosing(driver.screencast(device)) as updates:
        async for update in updates:
            if not isinstance(update, Tabs):
                return bytes(update), is_blank_tab
            shown = [tab.url for tab in update.tabs if tab.id == update.shown]
            is_blank_tab = shown == ["about:blank"]
    raise SimleaseError("TOOL_FAILED", "The screencast ended with no frame.")
