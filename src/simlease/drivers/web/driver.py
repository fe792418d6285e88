"""The web driver.

A device is the folder `devices/web/<id>`. Its profile is `current`; a reset renames that to
`old-*`, to be removed once the next browser is up.
"""

import asyncio
import contextlib
import errno
import logging
import os
import secrets
from collections import Counter, deque
from collections.abc import AsyncGenerator, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from simlease.config.settings import Web
from simlease.contract.driver import Command, Handle, Health, Kind, Offer, PortTarget, Setup
from simlease.contract.errors import SimleaseError
from simlease.contract.recordings import LogEntry
from simlease.contract.records import Finding, Spec
from simlease.contract.screens import SendInput, Tabs
from simlease.drivers.exit_watchers import ExitWatchers
from simlease.drivers.files import remove_tree
from simlease.drivers.findings import Severity, finding
from simlease.drivers.host import DriverHost
from simlease.drivers.running import failing_as
from simlease.drivers.web import browser, devtools, page_logs, ports
from simlease.drivers.web.baselines import CONVERTER, Baselines, set_kept_cookies
from simlease.drivers.web.browser import Browser
from simlease.drivers.web.confinement import Confinement
from simlease.drivers.web.executable import find_browser
from simlease.drivers.web.input import control
from simlease.drivers.web.locale_override import LocaleOverrides
from simlease.drivers.web.network import Networks
from simlease.drivers.web.options import SPECS, options_of, parse_options
from simlease.drivers.web.profile import Profile
from simlease.drivers.web.screencast import Screencasts
from simlease.drivers.web.version import read_spec
from simlease.drivers.web.window import WindowSizer
from simlease.system import disk, machine
from simlease.system.exits import exited
from simlease.system.tasks import Tasks

_log = logging.getLogger(__name__)

_MEMORY_BYTES = 512 << 20
_PROFILE_BYTES = 64 << 20
_NAMES = ("chrome", "chromium", "google-chrome", "browser")
_STOP_GRACE_MS = 5_000
_PING_TIMEOUT_S = 10
_MAX_FAILED_PINGS = 3
_SCREENSHOT_TIMEOUT_S = 30
_PORT_ATTEMPTS = 5
_RETIRED_PORTS = 256


class WebDriver:
    platform = "web"

    def __init__(self, settings: Web, host: DriverHost, *, in_fleet: bool = False) -> None:
        """Most holders of a worker that is `in_fleet` come with a token."""
        self._warm_setup = Setup(by_token=in_fleet)
        self._networks = Networks(settings.args)
        self._windows = WindowSizer(settings.args)
        self._locales = LocaleOverrides()
        self._screencasts = Screencasts()
        self._confinement = Confinement(settings, host)
        self._baselines = Baselines(self, self._profile, self._quit, settings.args)
        self._settings = settings
        self._host = host
        self._folder = host.folder(self.platform)
        self._cached_spec: tuple[tuple[Path, int], Spec] | None = None
        self._tasks = Tasks()
        self._watchers = ExitWatchers(host.alert)
        self._cleanups: dict[str, asyncio.Task[None]] = {}
        self._failed_pings: Counter[str] = Counter()
        # A former holder may still connect to its old address, and must not reach anyone's browser.
        self._retired_ports: deque[int] = deque(maxlen=_RETIRED_PORTS)
        self._adopted = False

    def share_state_with(self, former: object) -> None:
        assert isinstance(former, WebDriver)
        self._networks.share_listeners_with(former._networks)
        self._baselines.converting = former._baselines.converting
        self._locales, self._screencasts = former._locales, former._screencasts
        self._tasks, self._cleanups = former._tasks, former._cleanups
        self._watchers, self._failed_pings = former._watchers, former._failed_pings
        self._retired_ports, self._adopted = former._retired_ports, former._adopted

    async def offer(self) -> Offer:
        if not self._adopted:
            self._adopted = True
            for device_id in self._device_ids():
                if adopted := self._adopt(device_id):
                    with contextlib.suppress(OSError):  # Its health check tries again.
                        await self._listen_error(device_id)
                        await self._keep_locale(device_id, adopted)
            await self._baselines.remove_leftover_converter()
        spec = await self._read_spec()
        confined = await self._confinement.works(self._executable())
        memory = self._settings.memory_bytes or _MEMORY_BYTES
        derived = max(2, min(machine.cores(), machine.memory_bytes() // 2 // memory))
        running = self._settings.max_running or derived
        spare = self._settings.spare
        spare = int(self._settings.max_running is None) if spare is None else spare
        devices = self._settings.max_devices or running + spare
        aliases = tuple(name for name in _NAMES if name != spec.model.lower())
        return Offer(
            kinds=(Kind(spec, "desktop", aliases),),
            default_class="desktop",
            max_running=min(running, devices),
            max_devices=devices,
            spare=max(min(spare, devices - running), 0),
            memory_bytes=memory,
            start_ms=500,
            reset_ms=500,
            setup=self._warm_setup,
            exposes_at_start=self._networks.exposes_at_start,
            abilities=(*(["confined"] if confined else []), "baselines", "portable-baselines"),
            options=SPECS,
            install_hint="Install version {os} of the browser, and point web.executable at it.",
        )

    def check_options(self, options: Mapping[str, str]) -> None:
        self._networks.check(parse_options(options))

    async def create(self, device: Handle) -> Handle:
        with failing_as(f"Creating browser {device.id}"):
            (self._folder / device.id).mkdir(mode=0o700, parents=True, exist_ok=True)
            self._profile(device.id).make_files()
        return replace(device, name=device.id)

    async def start(self, device: Handle) -> Handle:
        with failing_as(f"Starting browser {device.id}"):
            running, profile = self._adopt(device.id), self._profile(device.id)
            # Otherwise it may be under a lease from 0.1.0, which keeps the folder that it has.
            if device.setup.by_token:
                profile.make_files()
            if (
                running is None
                or profile.read_launch().setup != device.setup
                or await self._ping_error(running)
                or await self._listen_error(device.id)
            ):
                await self._end(device.id, grace_ms=0)
                running = await self._launch(device, _port_of(device))
            return self._handle(device, running)

    async def reset(self, device: Handle) -> Handle:
        return await self._replace(device, baseline=None)

    async def restore(self, device: Handle, path: Path) -> Handle:
        return await self._replace(device, baseline=path)

    async def save(self, device: Handle, path: Path) -> None:
        await self._baselines.save(device, path)

    async def import_baseline(self, source: Path, path: Path) -> None:
        await self._baselines.import_file(source, await self._read_spec(), path)

    async def _replace(self, device: Handle, *, baseline: Path | None) -> Handle:
        with failing_as(f"Resetting browser {device.id}"):
            self._retired_ports.append(_port_of(device))
            await self._end(device.id, grace_ms=0)
            used = self._profile(device.id).folder
            if used.exists():
                used.rename(used.with_name(f"old-{secrets.token_hex(6)}"))
            if not disk.can_spare(self._folder, _PROFILE_BYTES):
                # The next browser may need the room that the last holder's files take.
                self._start_cleanup(device.id)
                await asyncio.shield(self._cleanups[device.id])
            self._profile(device.id).make_files()
            if baseline:
                await self._baselines.unpack(device, baseline)
            return self._handle(device, await self._launch(device, 0))

    async def expose(self, device: Handle, port: int, target: PortTarget) -> Mapping[str, str]:
        with failing_as(f"Exposing port {port} on browser {device.id}"):
            self._networks.expose(device.id, self._profile(device.id), port, target)
        return {}

    async def check(self, device: Handle) -> Health:
        if not (self._folder / device.id).is_dir():
            return Health("missing", "its folder was removed")
        running = self._adopt(device.id)
        if running is None:
            return Health("stopped", "the browser exited")
        if listen_error := await self._listen_error(device.id):
            return Health("stopped", listen_error)
        if not (ping_error := await self._ping_error(running)):
            del self._failed_pings[device.id]
            await self._keep_locale(device.id, running)
            return Health("running")
        if not running.process.is_alive():
            return Health("stopped", "the browser exited")
        # A busy browser is given time, because a restart costs its holder the open pages.
        self._failed_pings[device.id] += 1
        hung = self._failed_pings[device.id] >= _MAX_FAILED_PINGS
        return Health("stopped" if hung else "unknown", f"the browser runs, but {ping_error}")

    async def stop(self, device: Handle) -> Handle:
        with failing_as(f"Stopping browser {device.id}"):
            await self._quit(device.id)
            await self._end(device.id, grace_ms=_STOP_GRACE_MS)
            self._profile(device.id).remove_temp()
        return device

    async def destroy(self, device: Handle) -> None:
        with failing_as(f"Removing browser {device.id}"):
            self._retired_ports.append(_port_of(device))
            await self._end(device.id, grace_ms=0)
            if cleanup := self._cleanups.pop(device.id, None):
                await cleanup
            await asyncio.to_thread(_remove_device, self._folder / device.id)

    async def screenshot(self, device: Handle) -> bytes:
        running = self._adopt(device.id)
        try:
            if running is None:
                raise devtools.DevToolsError("it is not running")
            return await devtools.capture(running.address, timeout_s=_SCREENSHOT_TIMEOUT_S)
        except devtools.DevToolsError as error:
            message = f"Browser {device.id} gave no screenshot: {error}."
            raise SimleaseError("TOOL_FAILED", message) from error

    def screencast(self, device: Handle) -> AsyncGenerator[bytes | Tabs, None]:
        running = self._adopt(device.id)
        return self._screencasts.run(device.id, running.address if running else None)

    def logs(
        self, device: Handle, started_at: int, since: int
    ) -> AsyncGenerator[LogEntry | None, None]:
        running = self._adopt(device.id)
        return page_logs.follow(running.address if running else None, started_at, since)

    def control(self, device: Handle) -> contextlib.AbstractAsyncContextManager[SendInput]:
        return control(lambda: self._screencasts.find(device.id))

    def command(
        self, device: Handle, tool: str, args: Sequence[str], *, confine_to: Path | None
    ) -> Command:
        raise SimleaseError(
            "UNKNOWN_PASSTHROUGH_TOOL",
            f"A browser has no tool {tool!r}.",
            hint="Connect Playwright or another CDP client to the device's address. With only MCP, "
            "use the server simlease-browser, which `simlease setup --browser-mcp` registers.",
        )

    async def diagnose(self) -> list[Finding]:
        try:
            spec = await self._read_spec()
        except SimleaseError as error:
            severity: Severity = "warning" if self._settings.executable is None else "error"
            return [finding(self.platform, severity, error.message, error.hint)]
        sandbox = ", without its sandbox because the daemon is root" if os.geteuid() == 0 else ""
        message = f"{spec.model} {spec.os_version} runs from {self._executable()}{sandbox}."
        confinement = await self._confinement.diagnose(self._executable())
        return [finding(self.platform, "info", message), confinement]

    async def inventory(self) -> list[Handle]:
        spec = self._cached_spec[1] if self._cached_spec else Spec(self.platform, "", "", False)
        return [Handle(id=name, name=name, spec=spec) for name in self._device_ids()]

    async def close(self) -> None:
        cleanups, self._cleanups = self._cleanups.values(), {}
        await self._watchers.close()
        await self._locales.close()
        await self._networks.close_all()
        await asyncio.gather(*cleanups, return_exceptions=True)

    def _executable(self) -> Path:
        return find_browser(self._settings.executable, self._host.home)

    def _profile(self, device_id: str) -> Profile:
        return Profile(self._folder / device_id / "current")

    def _device_ids(self) -> list[str]:
        folders = (path for path in self._folder.glob("[!.]*") if path.is_dir())
        return sorted(path.name for path in folders if path.name != CONVERTER)

    async def _read_spec(self) -> Spec:
        """Asks the browser for its version again only when its file has changed."""
        executable = self._executable()
        key = (executable, executable.stat().st_ctime_ns)
        if self._cached_spec is None or self._cached_spec[0] != key:
            scope = self._host.ledger.scope(self.platform)
            self._cached_spec = (key, await read_spec(executable, self._confinement, scope))
        return self._cached_spec[1]

    async def _launch(self, device: Handle, port: int) -> Browser:
        """On `port` if that is free."""
        scope, profile = self._host.ledger.scope(device.id), self._profile(device.id)
        try:
            executable = self._executable()
            should_confine = device.setup.by_token and self._settings.confine
            confined = should_confine and await self._confinement.works(executable)
            launch = await self._networks.open(device.id, device.setup, profile.read_launch())
            profile.write_launch(replace(launch, unconfined=should_confine and not confined))
            options = options_of(device.setup)
            for _ in range(_PORT_ATTEMPTS):
                args = self._windows.arguments(self._networks.arguments(launch), options.viewport)
                if not (port and ports.is_free(port)):
                    port = ports.free_port(avoid=self._retired_ports)
                try:
                    running = await browser.launch(
                        scope,
                        profile,
                        executable,
                        args,
                        options,
                        port=port,
                        timeout_ms=self._settings.start_timeout_ms,
                        confine=self._confinement.command if confined else None,
                    )
                except browser.PortTaken:
                    port = 0
                else:
                    if await self._windows.fits(running.address, args, options.viewport):
                        await set_kept_cookies(profile, running.address)
                        self._watchers.cancel(device.id)
                        self._watchers.watch(device.id, running.process)
                        await self._locales.keep(device.id, running.address, options.locale)
                        return running
                await scope.end(grace_ms=0)
            raise ports.no_port()
        except BaseException:
            await self._end(device.id, grace_ms=0)
            profile.remove_temp()
            raise
        finally:
            self._start_cleanup(device.id)

    def _handle(self, device: Handle, running: Browser) -> Handle:
        profile = self._profile(device.id)
        return replace(
            device,
            name=device.id,
            address=running.address,
            files=str(profile.files) if profile.files.is_dir() else None,
            unconfined=profile.read_launch().unconfined,
        )

    async def _listen_error(self, device_id: str) -> str | None:
        """Listen for a running browser's connections to localhost, or say why that fails."""
        try:
            await self._networks.resume(device_id, self._profile(device_id).read_launch())
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return "another program took the port through which the browser reaches localhost"
        return None

    async def _keep_locale(self, device_id: str, running: Browser) -> None:
        locale = options_of(self._profile(device_id).read_launch().setup).locale
        await self._locales.keep(device_id, running.address, locale)

    async def _quit(self, device_id: str, *, grace_ms: int = _STOP_GRACE_MS) -> bool:
        """Quit over DevTools, because SIGTERM loses the cookies of the last 30 seconds."""
        if running := self._adopt(device_id):
            self._watchers.cancel(device_id)
            with contextlib.suppress(devtools.DevToolsError, TimeoutError):
                grace_s = grace_ms / 1000
                await devtools.call_browser(running.address, "Browser.close", timeout_s=grace_s)
                await asyncio.wait_for(exited(running.process), grace_s)
            return not running.process.is_alive()
        return False

    async def _end(self, device_id: str, *, grace_ms: int) -> None:
        self._watchers.cancel(device_id)
        self._locales.cancel(device_id)
        del self._failed_pings[device_id]
        await self._host.ledger.scope(device_id).end(grace_ms=grace_ms)
        await self._networks.close(device_id)

    async def _ping_error(self, running: Browser) -> str | None:
        """Why the browser does not answer, if it does not."""
        try:
            await devtools.ping(running.address, timeout_s=_PING_TIMEOUT_S)
        except devtools.DevToolsError as error:
            return str(error)
        return None

    def _adopt(self, device_id: str) -> Browser | None:
        running = browser.find_running(self._host.ledger.scope(device_id), self._profile(device_id))
        if running is not None:
            self._watchers.watch(device_id, running.process)
        return running

    def _start_cleanup(self, device_id: str) -> None:
        """Remove the device's old profiles in the background."""
        former = self._cleanups.get(device_id)

        async def remove_old_profiles() -> None:
            if former is not None:
                await former
            folders: list[Path] = []
            with contextlib.suppress(OSError):  # The next launch lists them again.
                folders += (self._folder / device_id).glob("old-*")
            for folder in folders:
                try:
                    await asyncio.to_thread(Profile(folder).remove)
                except OSError as error:
                    _log.warning("cannot remove the old profile %s: %s", folder, error)

        self._cleanups[device_id] = self._tasks.start(remove_old_profiles())


def _port_of(device: Handle) -> int:
    return urlsplit(device.address or "").port or 0


def _remove_device(folder: Path) -> None:
    for profile in list(folder.glob("*")):
        if profile.is_dir():
            Profile(profile).remove_temp()
    remove_tree(folder)
