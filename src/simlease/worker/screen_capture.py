"""Captures a leased device's screen, once for all its viewers and its recording."""

import asyncio
import contextlib
import io
from collections.abc import AsyncGenerator, Iterator

from PIL import Image

from simlease.contract.driver import Driver, Handle
from simlease.contract.errors import SimleaseError
from simlease.contract.records import LOCAL, Caller
from simlease.contract.screens import (
    FRAME_BYTES,
    JPEG_START,
    InputDriver,
    ScreencastDriver,
    ScreenState,
    Tabs,
)
from simlease.runtime.shared_screen import SharedScreen
from simlease.system.backoff import ExponentialDelay
from simlease.system.tasks import first_of
from simlease.worker.driver_results import as_failure, checked
from simlease.worker.pool.state import StoredDevice, StoredLease
from simlease.worker.runtime import WorkerRuntime

LONGEST_SIDE = 1920
BROKEN_IMAGE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
"""What Pillow raises for one."""

_STATE_SECONDS = 2
_SCREENSHOT_SECONDS = 0.2
_SLOW_SECONDS = 10
_QUALITY = 75

Image.preinit()  # Loads the codecs now: a daemon imports nothing once it has started.


def screen_of(runtime: WorkerRuntime, lease: StoredLease) -> SharedScreen:
    """Call it in the transaction that found the lease. It is closed with the lease's resources."""
    resources = runtime.resources(lease)
    if resources.screen is None:
        resources.screen = SharedScreen(lambda screen: _Capture(runtime, lease.id, screen).run())
    return resources.screen


async def find_screen(runtime: WorkerRuntime, caller: Caller, lease_id: str) -> SharedScreen:
    async with runtime.engine.transaction():
        return screen_of(runtime, runtime.lease(caller, lease_id, change=False))


class _Capture:
    def __init__(self, runtime: WorkerRuntime, lease_id: str, screen: SharedScreen) -> None:
        self._runtime = runtime
        self._lease_id = lease_id
        self._screen = screen
        self._tabs: Tabs | None = None
        self._problem: SimleaseError | None = None
        self._changed = asyncio.Event()

    async def run(self) -> None:
        await first_of(self._keep_capturing(), self._keep_telling())

    async def _keep_telling(self) -> None:
        """A state comes even if nothing has changed, by which viewers know that the link is up."""
        with self._runtime.engine.watch(self._lease_id) as lease_change:
            while True:
                self._changed.clear()
                self._screen.tell(await self._state())
                await first_of(self._changed.wait(), lease_change.wait(_STATE_SECONDS))

    async def _state(self) -> ScreenState:
        async with self._runtime.engine.transaction() as now:
            lease, device = self._find()
            shown = self._runtime.pool.views.lease(lease, now)
            return ScreenState(
                platform=shown.platform,
                device=device.name,
                holder=lease.token_label or lease.requester,
                label=lease.label,
                team=lease.team,
                remaining_ms=shown.remaining_ms,
                takes_input=isinstance(self._runtime.drivers.of(device), InputDriver),
                controller=lease.controller,
                browser=self._tabs,
                problem=self._problem.to_wire() if self._problem else None,
            )

    def _find(self) -> tuple[StoredLease, StoredDevice]:
        # Each subscriber's rights were checked when it came.
        if (lease := self._runtime.pool.leases.get(self._lease_id)) is None:
            lease = self._runtime.lease(LOCAL, self._lease_id, change=False)  # Says why it ended.
        return lease, self._runtime.pool.devices[lease.device_id]

    async def _keep_capturing(self) -> None:
        delay = ExponentialDelay(0.25, 2)
        while True:
            # Looked up each time, because a restart may change the device's address.
            async with self._runtime.engine.transaction():
                _, device = self._find()
            try:
                if device.step is not None:
                    raise SimleaseError("DEVICE_BUSY", f"{device.name} is being restarted.")
                await self._capture(self._runtime.drivers.of(device), device.handle, delay)
            except Exception as error:
                self._set_problem(as_failure(error, f"capturing the screen of {device.name}"))
                if not isinstance(error, SimleaseError):
                    await asyncio.sleep(delay.longest)  # It was logged, so do not flood the log.
            await asyncio.sleep(delay.next())

    async def _capture(self, driver: Driver, device: Handle, delay: ExponentialDelay) -> None:
        if isinstance(driver, ScreencastDriver):
            updates = driver.screencast(device)
        else:
            updates = self._screenshots(driver, device)
        async with contextlib.aclosing(updates):
            await self._screen.wanted()
            with self._warning_if_slow() as first_frame_warning:
                async for update in updates:
                    if isinstance(update, Tabs):
                        self._tabs = checked(update, Tabs)
                        self._changed.set()
                        continue
                    first_frame_warning.cancel()
                    self._show(update)
                    delay.reset()
                    await self._screen.wanted()

    def _show(self, jpeg: bytes) -> None:
        if not jpeg.startswith(JPEG_START) or len(jpeg) > FRAME_BYTES:
            message = f"The driver gave a frame that is no JPEG of at most {FRAME_BYTES >> 20} MiB."
            raise SimleaseError("TOOL_FAILED", message)
        self._screen.show(bytes(jpeg), self._tabs.url if self._tabs else None)
        self._set_problem(None)

    @contextlib.contextmanager
    def _warning_if_slow(self) -> Iterator[asyncio.TimerHandle]:
        """Viewers are told, but the capture goes on, since a busy device may yet answer."""
        slow = SimleaseError("TOOL_FAILED", "The device is slow to give a picture.")
        warning = asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._set_problem, slow)
        try:
            yield warning
        finally:
            warning.cancel()

    async def _screenshots(self, driver: Driver, device: Handle) -> AsyncGenerator[bytes, None]:
        loop, last_png, jpeg = asyncio.get_running_loop(), None, b""
        while True:
            began = loop.time()
            with self._warning_if_slow():
                png = await driver.screenshot(device)
            if png != last_png:
                last_png, jpeg = png, await asyncio.to_thread(to_jpeg, png)
            took = loop.time() - began
            yield jpeg
            # Each one starts a tool and loads the device, which its holder is using.
            await asyncio.sleep(began + max(_SCREENSHOT_SECONDS, 1.5 * took) - loop.time())

    def _set_problem(self, problem: SimleaseError | None) -> None:
        if str(problem) != str(self._problem):
            self._problem = problem
            self._changed.set()


def to_jpeg(png: bytes) -> bytes:
    jpeg = io.BytesIO()
    try:
        with Image.open(io.BytesIO(png), formats=["PNG"]) as image:
            picture = image.convert("RGB")
        picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        picture.save(jpeg, "JPEG", quality=_QUALITY)
    except BROKEN_IMAGE as error:
        message = "The device's screenshot is not a PNG that can be read."
        raise SimleaseError("TOOL_FAILED", message) from error
    return jpeg.getvalue()
