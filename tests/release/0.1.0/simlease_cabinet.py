"""A driver plug-in written against release 0.1.0. A device is a file and a sleeping process.

It stands for other people's packages, so it must never be changed to suit a later release.
"""

import shutil

from msgspec.structs import replace

from simlease.drivers import (
    Command,
    Finding,
    Handle,
    Health,
    Kind,
    Offer,
    SimleaseError,
    Spec,
    confine_arguments,
    inherited_environment,
    run_tool,
)

SPEC = Spec("cabinet", "Drawer", "2.1", False)
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\0IEND\xaeB`\x82"


class CabinetDriver:
    platform = "cabinet"

    def __init__(self, table, host):
        self._drawers, self._host = table["drawers"], host
        self._root = host.folder("cabinet")

    async def offer(self):
        return Offer(
            kinds=(Kind(SPEC, "desktop", ("small",)),),
            max_running=self._drawers,
            max_devices=self._drawers,
            tools=("append", "read"),
        )

    async def create(self, device):
        argv = ["mkdir", "-p", str(self._root / device.id)]
        environment = inherited_environment()
        await run_tool(self._scope(device), "`mkdir`", argv, timeout_ms=60_000, env=environment)
        self._file(device).touch()
        return replace(device, name=f"drawer-{device.id}", notes={"file": str(self._file(device))})

    async def start(self, device):
        scope = self._scope(device)
        if not scope.spawned():
            log = self._root / device.id / "log"
            await scope.spawn(["sleep", "600"], env=inherited_environment(), log=log)
        self._host.alert(device.id)
        pid = scope.spawned()[0].pid
        return replace(device, address=device.notes["file"], environment={"DRAWER_PID": str(pid)})

    async def reset(self, device):
        argv = ["cp", "/dev/null", device.notes["file"]]
        done = await self._scope(device).run(argv, timeout_ms=60_000, env=inherited_environment())
        if not done.ok or done.timed_out or done.code or done.stdout or done.stderr:
            raise SimleaseError("TOOL_FAILED", f"`cp` failed: {done}.", hint="Look at the drawer.")
        return await self.start(device)

    async def check(self, device):
        return Health("running" if self._scope(device).spawned() else "stopped")

    async def stop(self, device):
        await self._scope(device).end(grace_ms=0)
        return device

    async def destroy(self, device):
        await self._scope(device).end(grace_ms=0)
        shutil.rmtree(self._root / device.id, ignore_errors=True)

    async def screenshot(self, device):
        return PNG

    def command(self, device, tool, args, *, confine_to):
        scripts = {"append": 'echo "$@" >> "$0"', "read": 'cat "$0"'}
        if tool not in scripts:
            raise SimleaseError("UNKNOWN_PASSTHROUGH_TOOL", "A drawer has `append` and `read`.")
        confine_arguments(args, confine_to)
        argv = ["sh", "-c", scripts[tool], device.notes["file"], *args]
        return Command(argv, inherited_environment())

    async def diagnose(self):
        return [Finding(kind="driver", severity="warning", message="The cabinet is unlocked.")]

    async def inventory(self):
        return [Handle(id=path.name, spec=SPEC) for path in self._root.glob("*")]

    async def close(self):
        pass

    def _file(self, device):
        return self._root / device.id / "contents"

    def _scope(self, device):
        return self._host.ledger.scope(device.id)
