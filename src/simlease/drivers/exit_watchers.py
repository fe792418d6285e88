"""Alerts the worker when a device's process exits."""

import asyncio
from collections.abc import Callable

from simlease.system.exits import exited
from simlease.system.identity import ProcessId
from simlease.system.tasks import Tasks


class ExitWatchers:
    def __init__(self, alert: Callable[[str], None]) -> None:
        self._alert = alert
        self._tasks = Tasks()
        self._watchers: dict[str, asyncio.Task[None]] = {}

    def watch(self, device_id: str, process: ProcessId) -> None:
        """Does nothing if the device has been watched since its last `cancel`."""
        if device_id not in self._watchers:
            self._watchers[device_id] = self._tasks.start(self._alert_on_exit(device_id, process))

    def cancel(self, device_id: str) -> None:
        if watcher := self._watchers.pop(device_id, None):
            watcher.cancel()

    async def close(self) -> None:
        self._watchers.clear()
        await self._tasks.close()

    async def _alert_on_exit(self, device_id: str, process: ProcessId) -> None:
        await exited(process)
        self._alert(device_id)
