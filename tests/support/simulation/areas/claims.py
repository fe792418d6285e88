"""Further daemons that start in a home, and take its claim over if its daemon is frozen.

Here the claim's row, its transactions and the decision to take over are the product's.
"""

import asyncio
import functools
import os
from types import SimpleNamespace

from support.simulation.areas.area import Area
from support.simulation.patches import Except, current_process, nothing

from simlease.authority import LocalClaim, _claim, _claim_record, _database, _writer
from simlease.resident import _takeover
from simlease.system.identity import ProcessId

_TTL_MS = 1_000
_HELLO_SECONDS = 0.5
_NOTICED_SECONDS = 1
"""Longer than it takes from a hello that is not answered to the kill."""
_FOR_EVER = 10_000
_RETRY_SECONDS = 5
_FIRST_PID = 1 << 23
"""Above any real one."""


class _WriterThread:
    """Runs a writer's transactions on the machine's disk."""

    def __init__(self, *_, **__):
        self._process = current_process()

    def simulate(self, job):
        return self._process.machine.disk.commit(self._process, job)

    shutdown = nothing


class Claims(Area):
    name = "claims"

    def __init__(self, world):
        super().__init__(world)
        self._processes = []
        self._holders = {}

    def replacements(self):
        processes, real_take = self._processes, _writer.Writer.take

        class Identity(ProcessId):
            def is_alive(self):
                return processes[self.pid - _FIRST_PID].loop.alive

        def take(writer, *args):
            predecessor = real_take(writer, *args)
            self._took(current_process())
            return predecessor

        database = Except(
            _database,
            exists=lambda path: True,
            connect=lambda *_, **__: current_process().machine.disk.database,
            read_witness=lambda path: 0,
            write_witness=nothing,
            check_at_start=nothing,
        )
        reserve = dict.fromkeys(["close_keeping_wal", "grow_files", "add_free_pages"], nothing)
        status = SimpleNamespace(st_ino=1, st_size=1)
        return [
            *((module, "_database", database) for module in (_claim, _claim_record, _writer)),
            (_claim, "ThreadPoolExecutor", _WriterThread),
            (_claim_record, "ProcessId", Identity),
            (_writer, "_reserve", SimpleNamespace(**reserve)),
            (_writer, "os", Except(os, stat=lambda file: status)),
            (_writer, "own_identity", self._identity),
            (_writer.Writer, "take", take),
            (_takeover, "asyncio", Except(asyncio, to_thread=_to_thread)),
            (_takeover, "kill", self._kill),
            (_takeover, "_POLL_SECONDS", 0.1),
        ]

    def operators(self):
        for _ in range(self.rng.randint(1, 3)):
            self.world.timeline.later(self.rng.uniform(0, 4), self._disturb)
        return []

    async def take(self, process, home):
        """The claim, and how it was got."""
        self._processes.append(process)

        def take(after_epoch):
            return LocalClaim.take(home.database, ttl_ms=_TTL_MS, after_epoch=after_epoch)

        claim, beginning = await _takeover.take_over(home, take, schema=0, kill_frozen=True)
        self.world.paths[f"claim taken: {beginning.kind}"] += 1
        return claim, beginning

    def _disturb(self):
        world, rng = self.world, self.rng
        machine = rng.choice(list(world.machines.values()))
        process, kind = machine.process, rng.choice([None, "hang", "hang", "freeze", "stop"])
        if process and process.api and kind:
            process.loop.after_steps(
                rng.randint(1, 20), functools.partial(self._upset, process, kind)
            )
        else:
            self._start_others(machine)

    def _upset(self, process, kind):
        if kind == "hang":  # Only a takeover ends it.
            kind, seconds = "freeze", _FOR_EVER
            self.world.timeline.later(_RETRY_SECONDS, self._keep_trying, process)
        else:
            seconds = self.rng.uniform(0.5, 2)
        self.world.faults.inject(process, kind, seconds)
        self._start_others(process.machine)

    def _keep_trying(self, hung):
        """The daemon that was to replace it may have failed to start."""
        if hung.loop.alive and hung.loop.frozen:
            hung.machine.start_another()
            self.world.timeline.later(_RETRY_SECONDS, self._keep_trying, hung)

    def _start_others(self, machine):
        for _ in range(self.rng.choice([1, 1, 2])):
            self.world.faults.count(machine.name, "second daemon")
            self.world.timeline.later(self.rng.choice([0, 0.02, 0.5]), machine.start_another)

    def _identity(self):
        return ProcessId(_FIRST_PID + self._processes.index(current_process()), "")

    def _took(self, process):
        machine = process.machine
        former, self._holders[machine] = self._holders.get(machine), process
        if former and former.loop.alive and former.api and not former.stopping:
            self.checker.fail("claim", f"two daemons serve from the home of {machine.name}")
        process.take_over_machine()

    def _kill(self, identity):
        process = self._processes[identity.pid - _FIRST_PID]
        machine = process.machine
        answering = self.world.timeline.now - machine.undisturbed_since
        if process is machine.process and answering > _NOTICED_SECONDS:
            self.checker.fail("claim", f"the daemon of {machine.name} was killed while it answered")
        process.did("is killed")
        process.die()


async def _to_thread(job, *args, **options):
    process = current_process()
    await asyncio.sleep(process.world.latency())
    if job is _takeover.hello:
        return await _hello(process.machine.process)
    return job(*args, **options)


async def _hello(holder):
    if holder is None or not holder.has_socket:
        return "absent"
    if holder.loop.frozen:
        await asyncio.sleep(_HELLO_SECONDS)
    if not holder.loop.alive:
        return "absent"
    return "deaf" if holder.loop.frozen else "stopping" if holder.stopping else "serving"
