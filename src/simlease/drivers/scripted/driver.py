"""The driver of one scripted pool.

A device's phase is stored before each hook runs, so that when the worker repeats a step after a
crash, the driver knows how far it got.
"""

import asyncio
import contextlib
import hashlib
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from simlease.config.settings import Pool
from simlease.contract.driver import Command, Handle, Health, Kind, Offer, PortTarget
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Finding, Spec
from simlease.drivers.confinement import confine_arguments
from simlease.drivers.files import PNG_SIGNATURE, remove_tree
from simlease.drivers.findings import finding
from simlease.drivers.host import DriverHost
from simlease.drivers.running import failing_as
from simlease.drivers.scripted.hooks import Hook, Hooks, exposed_variables
from simlease.drivers.scripted.options import option_specs, with_options
from simlease.drivers.scripted.state import State
from simlease.system.identity import boot_id
from simlease.system.ledger import Scope

_GRACE_MS = 5_000
_CANNOT_RUN = (126, 127)


class ScriptedDriver:
    def __init__(self, name: str, pool: Pool, host: DriverHost) -> None:
        self.platform = name
        self._pool = pool
        self._host = host
        self._hooks = Hooks(name, pool, host)
        self._creates = pool.devices is None
        self.running_limit = pool.max_running

    async def offer(self) -> Offer:
        pool = self._pool
        fixed = None if pool.devices is None else tuple(map(self._fixed_device, pool.devices))
        specs = [self._spec(self.platform)] if fixed is None else [d.spec for d in fixed]
        devices = (pool.max or 1) if fixed is None else len(fixed)
        return Offer(
            kinds=tuple(Kind(spec, pool.device_class) for spec in dict.fromkeys(specs)),
            fixed=fixed,
            default_class=pool.device_class,
            max_running=min(pool.max_running or devices, devices),
            max_devices=devices,
            memory_bytes=pool.memory_bytes or 0,
            check_before_grant=pool.check is not None,
            abilities=() if pool.save is None else ("baselines",),
            options=option_specs(pool),
            tools=tuple(pool.tools),
        )

    async def create(self, device: Handle) -> Handle:
        with self._failing("Creating", device):
            return (await self._create(device)).device

    async def start(self, device: Handle) -> Handle:
        with self._failing("Starting", device):
            state = self._load(device)
            if not self._creates and state.phase == "stopped":
                state = self._with_options_of(device, state)
            if state.phase != "running" or (await self._health(state)).state != "running":
                state = await self._start(state)
                await self._hooks.await_ready(state.device, after="start")
            return state.device

    async def reset(self, device: Handle) -> Handle:
        with self._failing("Resetting", device):
            return (await self._reset(device)).device

    async def save(self, device: Handle, path: Path) -> None:
        with self._failing("Saving", device):
            path.mkdir(mode=0o700)
            await self._hooks.run("save", device, baseline=path)
            if not any(path.iterdir()):
                message = f"The save hook of pool {self.platform} wrote nothing."
                hint = "It must write the device's state into $SIMLEASE_BASELINE_DIR."
                raise SimleaseError("TOOL_FAILED", message, hint=hint)

    async def restore(self, device: Handle, path: Path) -> Handle:
        """The hook always gets a clean, running device, so it only has to add the saved state."""
        with self._failing("Restoring", device):
            state = self._load(device)
            if state.is_new and not self._has_other_options(device, state):
                await self.start(device)
                state = self._load(device)
            else:
                state = await self._reset(device)
            restored = await self._hooks.run("restore", state.device, baseline=path)
            former = state.device.environment
            changed = (k for k, v in restored.environment.items() if former.get(k) != v)
            self._save(state, device=restored, before_restore={k: former.get(k) for k in changed})
            await self._hooks.await_ready(restored, after="restore")
            return restored

    async def check(self, device: Handle) -> Health:
        try:
            with self._failing("Checking", device):
                return await self._health(self._load(device))
        except SimleaseError as error:
            return Health("unknown", error.message)

    async def stop(self, device: Handle) -> Handle:
        with self._failing("Stopping", device):
            return (await self._stop(self._load(device))).device

    async def destroy(self, device: Handle) -> None:
        with self._failing("Destroying", device):
            await self._destroy(device)

    async def expose(self, device: Handle, port: int, target: PortTarget) -> Mapping[str, str]:
        folder = self._hooks.folder(device.id)
        try:
            # After a restart of the daemon, the device may still use the address that it was given.
            here = await target.listen(folder.exposed().get(port, 0))
        except SimleaseError:
            here = await target.listen()
        with self._failing(f"Exposing port {port} on", device):
            folder.save_exposed(folder.exposed() | {port: here})
        return exposed_variables({port: here})

    async def screenshot(self, device: Handle) -> bytes:
        if self._pool.screenshot is None:
            raise SimleaseError(
                "CAPABILITY_MISSING",
                f"Pool {self.platform} cannot take screenshots.",
                hint=f"Set pools.{self.platform}.screenshot to a command that prints a PNG.",
            )
        done = await self._hooks.attempt("screenshot", device)
        if not done.ok:
            failure = self._hooks.describe("screenshot", device, done._replace(stdout=b""))
            raise SimleaseError("TOOL_FAILED", failure)
        if done.truncated or not done.stdout.startswith(PNG_SIGNATURE):
            message = f"The screenshot hook of pool {self.platform} printed no PNG of up to 64 MiB."
            raise SimleaseError("TOOL_FAILED", message)
        return done.stdout

    def command(
        self, device: Handle, tool: str, args: Sequence[str], *, confine_to: Path | None
    ) -> Command:
        if tool not in self._pool.tools:
            raise SimleaseError(
                "UNKNOWN_PASSTHROUGH_TOOL",
                f"Pool {self.platform} has no tool {tool!r}.",
                hint=f"It has: {', '.join(self._pool.tools) or 'none'}.",
            )
        confine_arguments(args, confine_to)
        return Command([*self._tool_argv(tool), *args], self._hooks.environment(device))

    async def diagnose(self) -> list[Finding]:
        path = self._pool.env.get("PATH")
        return [
            finding(
                self.platform,
                "error",
                f"Tool {tool} of pool {self.platform} needs {program}, which cannot run.",
                f"Make it executable, or correct pools.{self.platform}.tools.{tool}.",
            )
            for tool in self._pool.tools
            if not shutil.which(program := self._tool_argv(tool)[0], path=path)
        ]

    async def inventory(self) -> list[Handle]:
        if not self._creates:
            return []
        folders = sorted(self._host.folder(self.platform).glob("*"))
        states = (self._hooks.folder(folder.name).load() for folder in folders if folder.is_dir())
        return [state.device for state in states if state is not None]

    async def close(self) -> None:
        """It has no tasks."""

    async def _reset(self, device: Handle) -> State:
        self._hooks.folder(device.id).forget_exposed()
        state = self._load(device)
        if state.before_restore:  # They may be the baseline's credentials.
            merged = state.device.environment | state.before_restore
            plain = replace(
                state.device, environment={k: v for k, v in merged.items() if v is not None}
            )
            state = self._save(state, device=plain, before_restore={})
        # The create and start hooks may have used the former options, so they run again.
        must_renew = self._pool.reset is None or self._has_other_options(device, state)
        if must_renew and self._creates:
            state = await self._start(await self._create(device))
        elif self._pool.reset is None:
            state = await self._start(self._with_options_of(device, await self._stop(state)))
        else:
            if must_renew:
                state = self._with_options_of(device, await self._stop(state))
            state = await self._start_if_down(state)
            state = self._save(state, device=await self._hooks.run("reset", state.device))
        await self._hooks.await_ready(state.device, after="reset")
        return state

    def _with_options_of(self, device: Handle, state: State) -> State:
        return replace(state, device=with_options(state.device, self._pool, device.setup))

    def _has_other_options(self, device: Handle, state: State) -> bool:
        return self._with_options_of(device, state).device.environment != state.device.environment

    async def _create(self, device: Handle) -> State:
        folder = self._hooks.folder(device.id)
        if folder.path.exists():
            await self._destroy(device)
        name = f"{self.platform}-{device.id.removeprefix('dev_')}"
        blank = Handle(id=device.id, spec=device.spec, name=name)
        blank = with_options(blank, self._pool, device.setup)
        state = self._save(State(device=blank, phase="partial"))
        await asyncio.to_thread(folder.sync)
        made = await self._hooks.run("create", blank)
        # With no start hook, whatever create leaves running is the device.
        has_processes = self._pool.start is None and await self._scope(device).is_running()
        state = self._save(
            state, device=made, phase="stopped", has_processes=has_processes, is_new=True
        )
        # If a power cut reverted the phase to `partial`, `start` would recreate a leased device.
        await asyncio.to_thread(folder.sync)
        return state

    async def _start(self, state: State) -> State:
        scope = self._scope(state.device)
        if state.phase == "partial":
            state = await self._create(state.device)
        state = replace(state, is_new=False)
        if self._pool.start is None:
            return self._save(state, phase="running", boot=boot_id())
        if state.phase != "stopped":
            await scope.end(grace_ms=_GRACE_MS)
        state = self._save(state, phase="starting")
        device = await self._hooks.run("start", state.device)
        left = await scope.is_running()
        return self._save(state, device=device, phase="running", boot=boot_id(), has_processes=left)

    async def _start_if_down(self, state: State) -> State:
        """Start a device that is down. One that runs but fails its check is left to the reset."""
        why_down = await self._why_down(state)
        if state.phase == "running" and not (
            why_down and (await self._health(state)).state != "running"
        ):
            return state
        if self._pool.start is None:
            return await self._start(await self._create(state.device) if why_down else state)
        state = await self._start(state)
        # Wait in case the reset hook needs a ready device, but go on in case it repairs one.
        with contextlib.suppress(SimleaseError):
            await self._hooks.await_ready(state.device, after="start")
        return state

    async def _stop(self, state: State) -> State:
        if state.phase in ("starting", "running"):
            was_down = state.phase == "starting" or bool(await self._why_down(state))
            # Commands such as `kill` fail when there is nothing left to stop.
            await self._run_teardown("stop", state.device, may_fail=was_down)
        must_recreate = state.phase == "partial" or (
            self._pool.start is None and state.has_processes
        )
        await self._scope(state.device).end(grace_ms=_GRACE_MS)
        if not self._hooks.folder(state.device.id).path.exists():
            return state
        return self._save(state, phase="partial" if must_recreate else "stopped")

    async def _destroy(self, device: Handle) -> None:
        folder, state = self._hooks.folder(device.id), self._load(device)
        # The folder is made before create runs and removed last, so without it nothing exists.
        if folder.path.exists():
            may_fail = state.phase == "partial" or (
                self._pool.start is None and bool(await self._why_down(state))
            )
            if state.phase == "partial":
                with contextlib.suppress(ValueError):
                    reported = folder.apply_report(state.device, may_rename=True)
                    state = replace(state, device=reported)
            with contextlib.suppress(SimleaseError):
                if self._pool.start is not None:
                    await self._stop(state)
                elif state.phase == "running":
                    # Not `_stop`: the destroy hook may need the processes that create left.
                    await self._hooks.run("stop", state.device)
            await self._run_teardown("destroy", state.device, may_fail=may_fail)
        await self._scope(device).end(grace_ms=_GRACE_MS)
        await asyncio.to_thread(remove_tree, folder.path)

    async def _run_teardown(self, hook: Hook, device: Handle, *, may_fail: bool) -> None:
        try:
            await self._hooks.run(hook, device)
        except SimleaseError:
            if not may_fail:
                await self._scope(device).end(grace_ms=_GRACE_MS)
                raise

    async def _health(self, state: State) -> Health:
        why_down = await self._why_down(state)
        # With no start hook, a device that is down can only be created again.
        lost = self._pool.start is None and bool(why_down)
        if self._pool.check is None:
            if self._pool.start is not None and state.phase != "running":
                return Health("stopped", "it has not been started")
            return (
                Health("missing" if lost else "stopped", why_down)
                if why_down
                else Health("running")
            )
        done = await self._hooks.attempt("check", state.device)
        if done.ok:
            return Health("running")
        reason = self._hooks.describe("check", state.device, done)
        if done.timed_out or done.code in _CANNOT_RUN:
            return Health("unknown", reason)
        return Health("missing" if lost else "stopped", reason)

    async def _why_down(self, state: State) -> str:
        """Why a started device is down, or "" if that cannot be told without running a hook."""
        if state.has_processes and not await self._scope(state.device).is_running():
            return "its processes have all exited"
        if self._pool.start is not None and state.boot != boot_id():
            return "this machine has restarted"
        return ""

    def _load(self, device: Handle) -> State:
        """Prefers the stored handle, which is at least as recent as the worker's."""
        state = self._hooks.folder(device.id).load()
        if state is None:
            not_created = self._creates and not device.name
            return State(device=device, phase="partial" if not_created else "stopped")
        return replace(state, device=replace(state.device, spec=device.spec, setup=device.setup))

    def _save(self, state: State, **changes: object) -> State:
        return self._hooks.folder(state.device.id).save(replace(state, **changes))

    def _scope(self, device: Handle) -> Scope:
        return self._host.ledger.scope(device.id)

    def _failing(self, step: str, device: Handle) -> contextlib.AbstractContextManager[None]:
        return failing_as(f"{step} {device.name or device.id} of pool {self.platform}")

    def _spec(self, model: str) -> Spec:
        return Spec(self.platform, self._pool.model or model, self._pool.os_version or "", False)

    def _fixed_device(self, name: str) -> Handle:
        digest = hashlib.sha256(f"{self.platform}\0{name}".encode()).hexdigest()
        return Handle(id=f"dev_{digest[:16]}", spec=self._spec(name), name=name)

    def _tool_argv(self, tool: str) -> list[str]:
        """Resolves paths in the home. In the lease's folder, ./flash.py could be an upload."""
        program, *rest = self._pool.tools[tool]
        home = self._host.home
        return [
            str(home / os.path.expanduser(program)) if "/" in program else program,
            *(str(home / word) if word.startswith(("./", "../")) else word for word in rest),
        ]
