"""Finds out whether browsers can be confined on this machine, and confines them."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from simlease.config.settings import Web
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Finding
from simlease.drivers.findings import finding
from simlease.drivers.host import DriverHost
from simlease.drivers.running import failing_as, run_tool
from simlease.drivers.web import sandbox
from simlease.drivers.web.browser import browser_environment
from simlease.drivers.web.readable import readable
from simlease.drivers.web.sandbox import Writable
from simlease.system.tools import MESSAGE_BYTES

_NOT_CONFINED = "Browsers are not confined, so a holder with a token may reach this machine's files"
_NESTING_HINT = (
    'Allow user namespaces inside bubblewrap, or set web.args to ["--no-sandbox"] to use '
    "bubblewrap's sandbox in place of Chromium's."
)


class Confinement:
    def __init__(self, settings: Web, host: DriverHost) -> None:
        self._settings = settings
        self._host = host
        self._sandbox = sandbox.for_this_platform()
        self._works_for: Path | None = None
        self._failure = SimleaseError("TOOL_FAILED", "It has not been tried.")
        self._checking = asyncio.Lock()

    async def version(self, executable: Path) -> bytes | None:
        """What `--version` prints inside the sandbox, or None if the browser cannot run there."""
        async with self._checking:
            self._works_for = None
            return await self._try(executable)

    async def works(self, executable: Path) -> bool:
        """Only a success is remembered, so installing the tool needs no restart."""
        async with self._checking:
            if self._works_for != executable:
                await self._try(executable)
            return self._works_for == executable

    def command(self, executable: Path, writable: Writable) -> list[str]:
        """What replaces the executable in a browser's command."""
        prefix = self._prefix(executable, writable)
        return [*prefix, str(executable.resolve()), *self._sandbox.browser_flags]

    async def diagnose(self, executable: Path) -> Finding:
        if not self._settings.confine:
            hint = "Remove web.confine to confine them."
            return finding("web", "info", f"{_NOT_CONFINED}: web.confine is false.", hint)
        if await self.works(executable):
            message = f"The browser of a holder with a token is confined by {self._sandbox.name}."
            return finding("web", "info", message)
        message = f"{_NOT_CONFINED}. {self._failure.message}"
        return finding("web", "warning", message, self._failure.hint)

    async def _try(self, executable: Path) -> bytes | None:
        if not self._settings.confine:
            return None
        try:
            printed = await self._check(executable)
        except SimleaseError as error:
            self._failure = error
            return None
        self._works_for = executable
        return printed

    async def _check(self, executable: Path) -> bytes:
        name, hint = self._sandbox.name, self._sandbox.hint
        try:
            version = self.command(executable, Writable())
            nested = self._sandbox.nesting_check()
        except OSError as error:
            raise SimleaseError("TOOL_FAILED", f"{error}.", hint=hint) from None
        printed = await self._run(f"The browser under {name}", [*version, "--version"], hint)
        if nested and os.geteuid() != 0 and "--no-sandbox" not in self._settings.args:
            argv = [*self._prefix(Path(nested[0]), Writable()), *nested]
            await self._run(f"A second sandbox inside {name}", argv, _NESTING_HINT)
        return printed

    def _prefix(self, executable: Path, writable: Writable) -> list[str]:
        paths = readable(executable, self._settings.args, browser_environment(), self._host.home)
        return self._sandbox.command(paths, writable)

    async def _run(self, what: str, argv: Sequence[str], hint: str) -> bytes:
        scope = self._host.ledger.scope("web-sandbox-check")
        try:
            done = await run_tool(
                scope,
                what,
                argv,
                timeout_ms=Web().start_timeout_ms,
                env=browser_environment() | {"HOME": os.devnull},
                cwd=Path("/"),
                keep_last=MESSAGE_BYTES,
            )
            # A child of bubblewrap may exit a moment after it, and would then stay in the ledger.
            with failing_as(what):
                await scope.end(grace_ms=0)
        except SimleaseError as error:
            raise SimleaseError("TOOL_FAILED", error.message, hint=hint) from None
        return done.stdout
