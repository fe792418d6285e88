"""A worker's devices, and the processes that reach them. Both outlive its daemon."""

import asyncio
import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from support.simulation.timeline import resolve

from simlease.contract.driver import Command, Handle, Health, Kind, Offer, Setup
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import ReplyHead
from simlease.contract.records import Spec

CREATED, RIVAL, FIXED = "android", "web", "board"
"""The first two compete for their machine's capacity."""


@dataclass(eq=False)
class Device:
    name: str
    id: str
    platform: str
    running: bool = False
    used_by: object = None
    """The lease whose traces are on it, until a reset has gone through."""
    crashes: int = 0
    setup: Setup | None = None
    """What it was started with, if its driver starts devices differently for each holder."""
    restored: bytes | None = None
    """The baseline that is on it."""


class Program:
    """A process on a worker's machine, recorded in its ledger."""

    def __init__(self, machine, scope, kind):
        self.machine, self.scope, self.kind = machine, scope, kind
        self.alive = True
        machine.programs.append(self)

    def after(self, seconds, act, *args):
        self.machine.world.timeline.later(seconds, lambda: self.alive and act(*args))

    def end(self):
        if self.alive:
            self.alive = False
            self.machine.programs.remove(self)

    def keep_touching(self, device, fence, sent):
        """Use the device repeatedly until ended, as a recording or a log stream does."""
        self.machine.world.checker.touched(self.machine, device, fence, sent)
        self.after(
            self.machine.world.rng.uniform(0.05, 0.5), self.keep_touching, device, fence, sent
        )


class Ledger:
    def __init__(self, machine):
        self._machine = machine

    def scope(self, name):
        return Scope(self._machine, name)

    def names(self):
        return sorted({program.scope for program in self._machine.programs})

    async def end_tools(self):
        await _end(self._machine, lambda program: program.kind == "tool")


async def _end(machine, chosen):
    if doomed := [program for program in machine.programs if chosen(program)]:
        await asyncio.sleep(machine.world.rng.choice([0.005, 0.05, 0.6]))
        for program in doomed:
            program.end()


class Scope:
    def __init__(self, machine, name):
        self._machine, self.name = machine, name

    async def end(self, *, grace_ms):
        await _end(self._machine, lambda program: program.scope == self.name)

    @contextlib.asynccontextmanager
    async def stream(self, argv, *, env, **options):
        """Run a holder's command, given its duration, send time and whether it leaves a child."""
        machine, (seconds, sent, detaches) = self._machine, json.loads(argv[1])
        use = machine.devices.get(env["SIMLEASE_DEVICE"]), int(env["SIMLEASE_FENCE"]), sent
        if detaches:
            Program(machine, self.name, "child").keep_touching(*use)
        tool = Program(machine, self.name, "tool")
        tool.keep_touching(*use)
        tool.after(seconds, tool.end)
        try:
            yield _Tool(seconds)
        finally:
            tool.end()


class _Tool:
    def __init__(self, seconds):
        self._seconds = seconds

    async def output(self):
        await asyncio.sleep(self._seconds)
        yield "stdout", b"done"

    async def wait(self):
        return 0


class Folder:
    """A `LeaseFolder` in which no file is kept."""

    def __init__(self, root, on_device=None):
        self._root = root

    def made(self):
        return Path(self._root)

    def changed(self):
        pass

    def drop_partial_uploads(self):
        pass


def _handle(device_id, spec, name):
    return Handle(id=device_id, spec=spec, name=name, tunnel=f"{name}:1")


class Driver:
    abilities = ()

    def __init__(self, process, platform, size):
        self.platform = platform
        self._process, self._machine, self._world = process, process.machine, process.world
        self.size, self.running_limit = size, None
        self._warm_setup = None if platform == FIXED else self._machine.warm_setup

    async def offer(self):
        await asyncio.sleep(self._world.rng.choice([0.002, 0.002, 0.3]))
        spec, fixed = Spec(self.platform, "one", "1", False), None
        if self.platform == FIXED:
            names = [f"{self._machine.name}-board{number}" for number in range(self.size)]
            fixed = tuple(_handle(f"dev_{name}", spec, name) for name in names)
            for name in names:
                self._machine.devices.setdefault(name, Device(name, f"dev_{name}", FIXED))
        spare = int("spares" in self._world.areas and fixed is None)
        return Offer(
            kinds=(Kind(spec, "phone"),),
            fixed=fixed,
            max_running=self.size,
            max_devices=self.size + spare,
            spare=spare,
            abilities=self.abilities,
            memory_bytes=int(fixed is None),
            check_before_grant=fixed is not None and self.size == 2,
            create_ms=100,
            start_ms=100,
            reset_ms=100,
            setup=self._warm_setup,
            tools=("use",),
        )

    async def create(self, handle):
        name = self._name(handle)
        new = Device(name, handle.id, self.platform)
        await self._step("create", name, self._machine.devices.setdefault, name, new)
        return _handle(handle.id, handle.spec, name)

    async def start(self, handle):
        await self._step("start", handle.name, self._boot, self._device(handle), handle)
        return handle

    async def stop(self, handle):
        await self._step("stop", handle.name, setattr, self._device(handle), "running", False)
        return handle

    async def reset(self, handle):
        device = self._device(handle)
        self._world.checker.wiping(self._machine, device)
        await self._step("reset", device.name, self._wipe, device, handle)
        return handle

    async def destroy(self, handle):
        if device := self._machine.devices.get(self._name(handle)):
            self._world.checker.wiping(self._machine, device)
            await self._step("destroy", device.name, self._machine.devices.pop, device.name, None)

    async def check(self, handle):
        device = self._machine.devices.get(handle.name)
        return Health("missing" if device is None else "running" if device.running else "stopped")

    def command(self, handle, tool, args, *, confine_to):
        return Command([tool, *args], {})

    async def close(self):
        pass

    screenshot = diagnose = inventory = close  # Never called, but a driver must have them.

    def _name(self, handle):
        return handle.name or f"{self._machine.name}-{handle.id[-6:]}"

    def _device(self, handle):
        if device := self._machine.devices.get(handle.name):
            return device
        raise SimleaseError("TOOL_FAILED", f"There is no device {handle.name}.")

    def _boot(self, device, handle):
        if not device.running:
            device.running, device.setup = True, self._warm_setup and handle.setup

    def _wipe(self, device, handle):
        self._world.checker.wiping(self._machine, device)
        device.running, device.used_by, device.restored = False, None, None
        self._boot(device, handle)

    async def _step(self, step, name, change, *args):
        """Run a step's tool. If the daemon dies, the tool runs on until the next daemon ends it."""
        world, loop = self._world, self._process.loop
        self._process.did(f"runs {step}", name)
        kind = step if step in ("reset", "start") else "step"
        hangs = world.faults.occurs(f"hanging {kind}")
        fails = world.faults.occurs(f"failed {kind}") or (hangs and world.rng.random() < 0.5)
        tool, done = Program(self._machine, name, "tool"), loop.create_future()

        def finish():
            if not fails:
                change(*args)
            tool.end()
            loop.deliver(resolve, done)

        tool.after(world.rng.uniform(2, 5) if hangs else world.rng.uniform(0.005, 0.2), finish)
        try:
            await done
        finally:
            tool.end()
        if fails:
            raise SimleaseError("TOOL_FAILED", f"The {step} of {name} failed.")


class Host:
    """Runs each hosted lease's agent-device daemon."""

    def __init__(self, process):
        self._process = process

    async def check(self):
        await asyncio.sleep(self._process.world.latency())

    async def sweep(self, end_processes):
        """It has no folders to remove, and the ledger names its daemons."""

    def open(self, held, scope, died):
        return _HostedDaemon(self._process, held.lease, scope, died)


class _HostedDaemon:
    def __init__(self, process, lease, scope, died):
        self._process, self._lease, self._scope, self._died = process, lease, scope, died
        self._program = None

    async def call(self, call, body):
        machine, world, lease = self._process.machine, self._process.world, self._lease
        params = call.rpc["params"]
        if self._program is None:
            self._program = Program(machine, self._scope.name, "daemon")
            self._program.crash = self._crash
            await asyncio.sleep(world.rng.uniform(0.005, 0.3))
            if world.faults.occurs("failed hosted start"):
                raise SimleaseError("TOOL_FAILED", "The agent-device daemon exited as it started.")
            if world.faults.occurs("hosted daemon crash"):
                self._program.after(world.rng.uniform(0, 1), self._crash)
        if not self._program.alive:
            raise SimleaseError("TOOL_FAILED", "This lease's agent-device daemon did not answer.")
        data = {"lease": {"leaseId": lease.id, "udid": lease.udid, "fence": lease.fence}}
        if "command" in params:
            use, flags = (machine.devices.get(lease.udid), lease.fence), params["flags"]
            if params["command"] == "record":
                self._program.keep_touching(*use, flags["sent"])
            else:
                world.checker.touched(machine, *use, flags["sent"])
            await asyncio.sleep(flags["seconds"])
            data["artifacts"] = [{"artifactId": name} for name in flags.get("artifacts", ())]
        reply = {"jsonrpc": "2.0", "id": call.rpc["id"], "result": {"ok": True, "data": data}}
        whole = json.dumps(reply).encode()
        yield ReplyHead(200, {"content-type": "application/json"}, len(whole))
        yield whole

    async def close(self):
        await self._scope.end(grace_ms=2_000)

    def _crash(self):
        self._program.end()
        self._process.world.checker.lost_its_daemon(self._process.machine, self._lease.fence)
        self._process.loop.deliver(self._died)
