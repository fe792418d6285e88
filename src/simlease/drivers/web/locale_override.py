"""Keeps `Intl` in the locale that a browser's holder asked for.

Chromium takes that locale from its menus' language, which must be an installed translation and has
no region. So the daemon stays connected over CDP, and overrides it in each page before that runs.
"""

import asyncio
import contextlib

from simlease.drivers.web import devtools
from simlease.drivers.web.connection import AutoAttachingConnection
from simlease.system.tasks import Tasks

_ATTACH_TIMEOUT_S = 10


class LocaleOverrides:
    def __init__(self) -> None:
        self._tasks = Tasks()
        self._by_device: dict[str, asyncio.Task[None]] = {}

    async def keep(self, device_id: str, address: str, locale: str | None) -> None:
        """Connect, unless it is connected. After a failure, the next health check tries again."""
        task = self._by_device.get(device_id)
        if locale is None or (task and not task.done()):
            return
        settled = asyncio.Event()
        self._by_device[device_id] = self._tasks.start(_override(address, locale, settled))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(settled.wait(), _ATTACH_TIMEOUT_S)

    def cancel(self, device_id: str) -> None:
        if task := self._by_device.pop(device_id, None):
            task.cancel()

    async def close(self) -> None:
        tasks, self._by_device = list(self._by_device.values()), {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _override(address: str, locale: str, settled: asyncio.Event) -> None:
    try:
        with contextlib.suppress(devtools.DevToolsError):
            async with devtools.connect(address, timeout_s=_ATTACH_TIMEOUT_S) as socket:
                await _follow_targets(AutoAttachingConnection(socket), locale, settled)
    finally:
        settled.set()


async def _follow_targets(
    browser: AutoAttachingConnection, locale: str, settled: asyncio.Event
) -> None:
    sessions: set[str] = set()
    while True:
        message = await browser.receive()
        if message.get("method") == "Target.attachedToTarget":
            sessions.add(session := message["params"]["sessionId"])
            browser.queue(session, "Emulation.setLocaleOverride", locale=locale)
            browser.resume(session)
        elif message.get("method") == "Target.detachedFromTarget":
            sessions.discard(message["params"]["sessionId"])
            # One target holds the override for its whole process, and takes it along as it closes.
            for session in sessions:
                browser.queue(session, "Emulation.setLocaleOverride", locale=locale)
        if browser.completes_setup(message):
            settled.set()
