"""Reads config.toml again and applies it, one reload at a time."""

import asyncio
import logging
from collections.abc import Callable

from simlease.config.changes import changed_keys, without_restart
from simlease.config.load import load_settings
from simlease.config.settings import Settings
from simlease.contract.errors import SimleaseError
from simlease.contract.events import PendingEvent
from simlease.contract.journal import Journal
from simlease.contract.messages import Params
from simlease.contract.records import Caller, Finding
from simlease.contract.reload import Reloaded
from simlease.daemon.running import Reconfigure
from simlease.system.tasks import Tasks

_log = logging.getLogger(__name__)


class Reloader:
    """It begins paused, so that no reload runs while a service is being built from `settings`."""

    def __init__(
        self,
        home: str,
        settings: Settings,
        warnings: list[str],
        applied: Callable[[Settings], None],
        journal: Journal,
        *,
        gateway: bool,
    ) -> None:
        self.settings = settings
        """Those in effect."""
        self._home = home
        self._warnings = warnings
        self._applied = applied
        self._journal = journal
        self._gateway = gateway
        self._cli = "simlease --gateway" if gateway else "simlease"
        self._last_read = settings
        self._refused: SimleaseError | None = None
        self._reconfigure: Reconfigure | None = None
        self._resumed = asyncio.Event()
        self._lock = asyncio.Lock()
        self._next: asyncio.Task[Reloaded | SimleaseError] | None = None
        """The reload that has not read the file yet. All who ask meanwhile share it."""
        self._tasks = Tasks()
        self._closed = False

    async def pause(self) -> None:
        self._resumed.clear()
        async with self._lock:
            pass

    def resume(self, reconfigure: Reconfigure | None = None) -> None:
        """A standby has nothing to reconfigure."""
        self._reconfigure = reconfigure
        self._resumed.set()

    async def close(self) -> None:
        self._closed = True
        await self._tasks.close()

    async def reload(self, caller: Caller, params: Params) -> Reloaded:
        # It runs as a task of its own, so that a caller who hangs up leaves nothing half applied.
        if task := self.reload_soon():
            await asyncio.wait([task])
        if task is None or task.cancelled():
            raise SimleaseError("DAEMON_STOPPING", "The daemon is stopping.", hint="Try again.")
        if isinstance(result := task.result(), SimleaseError):
            raise SimleaseError.from_wire(result.to_wire())
        return result

    def reload_soon(self) -> "asyncio.Task[Reloaded | SimleaseError] | None":
        if self._next is None and not self._closed:
            self._next = self._tasks.start(self._reload_in_turn())
        return self._next

    async def findings(self) -> list[Finding]:
        findings = [_warning(warning) for warning in self._warnings]
        try:
            wanted = (await asyncio.to_thread(load_settings, self._home))[0]
        except SimleaseError as error:
            return [*findings, _not_applied(error)]
        possible = without_restart(self.settings, wanted, gateway=self._gateway)
        if keys := changed_keys(self.settings, possible):
            if self._refused and wanted == self._last_read:
                findings.append(_not_applied(self._refused))
            else:
                message = f"config.toml has changes that are not applied: {', '.join(keys)}."
                findings.append(_warning(message, f"Run `{self._cli} daemon reload`."))
        if keys := changed_keys(possible, wanted):
            message = f"A restart is needed for {', '.join(keys)}."
            findings.append(_warning(message, f"Run `{self._cli} daemon restart`."))
        return findings

    async def _reload_in_turn(self) -> Reloaded | SimleaseError:
        while True:
            await self._resumed.wait()
            async with self._lock:
                if not self._resumed.is_set():
                    continue
                self._next = self._refused = None
                try:
                    return await self._reload()
                except SimleaseError as error:
                    _log.warning("config.toml was not applied: %s", error)
                    self._refused = error
                    return error

    async def _reload(self) -> Reloaded:
        wanted, warnings = await asyncio.to_thread(load_settings, self._home)
        self._last_read = wanted
        possible = without_restart(self.settings, wanted, gateway=self._gateway)
        changed, waiting = changed_keys(self.settings, possible), changed_keys(possible, wanted)
        if self._reconfigure is not None:
            await self._reconfigure(possible)
        self.settings, self._warnings = possible, warnings
        self._applied(possible)
        for warning in warnings:
            _log.warning("%s", warning)
        _log.info("reloaded config.toml; changed: %s", ", ".join(changed) or "nothing")
        if waiting:
            _log.warning("a restart is needed for %s", ", ".join(waiting))
        if changed:
            payload = {"keys": changed, "needsRestart": waiting}
            self._journal.commit((), [PendingEvent("config.changed", payload)])
            await self._journal.settled()
        return Reloaded(changed, waiting, warnings)


def _not_applied(error: SimleaseError) -> Finding:
    message = f"{error.message} The daemon goes on with its former settings."
    return Finding(kind="config", severity="error", message=message, hint=error.hint)


def _warning(message: str, hint: str | None = None) -> Finding:
    return Finding(kind="config", severity="warning", message=message, hint=hint)
