"""Many workers in one process: the real worker and uplink, on instant devices and no disk.

Run as `python -m benchmarks.fleet_workers URL DEVICES TOKEN...`, with one worker for each token.
"""

import asyncio
import gc
import os
import sys
from pathlib import Path

import msgspec
import uvloop

from benchmarks.instant import InstantDriver
from simlease.contract.events import Event
from simlease.contract.policy import HealthPolicy, Policy
from simlease.system.clocks import ListeningClock, wall_ms
from simlease.system.ledger import Ledger
from simlease.uplink.dial import Dialler
from simlease.worker.runtime import WorkerRuntime
from simlease.worker.service import Worker
from simlease.worker.uplink_session import UplinkSession

_LIFETIME_SECONDS = 3_600


class MemoryJournal:
    def __init__(self):
        self._records, self._events = {}, []
        self._told = asyncio.Event()

    @property
    def last_seq(self):
        return len(self._events)

    def load(self, kind, shape):
        return [value for (other, _), value in self._records.items() if other == kind and value]

    def find(self, kind, key, shape):
        return self._records.get((kind, key))

    def fence(self, cause):
        raise cause

    def admit(self):
        pass

    def commit(self, changes, facts=(), then=None):
        self._records.update({(change.kind, change.key): change.value for change in changes})
        for fact in facts:
            seq, module = self.last_seq + 1, fact.event.partition(".")[0]
            event_id = f"evt_{os.urandom(10).hex()}"
            self._events.append(Event(event_id, seq, wall_ms(), fact.event, fact.payload, module))
            self._told.set()
            self._told.clear()
        if then is not None:
            asyncio.get_running_loop().call_soon(then)

    async def settled(self):
        await asyncio.sleep(0)  # Lets every earlier `then` callback run first.

    def history(self, *, after, limit):
        return self._events[after : after + limit]

    async def follow(self, after):
        while True:
            while after >= self.last_seq:
                await self._told.wait()
            after += 1
            yield self._events[after - 1]


async def _do_nothing(*_):
    pass


async def serve(url, devices, tokens):
    # Probes never reach the gateway, and on real machines would not take its cores.
    policy = msgspec.structs.replace(Policy(), health=HealthPolicy(enabled=False))
    driver = InstantDriver(devices)
    async with asyncio.timeout(_LIFETIME_SECONDS), asyncio.TaskGroup() as group:
        for number, token in enumerate(tokens):
            label = f"w{os.getpid()}-{number}"
            home = Path.home() / label
            ledger = Ledger(home / "processes")
            clock = ListeningClock(max_gap_ms=1000 * _LIFETIME_SECONDS)
            runtime = WorkerRuntime(
                policy, MemoryJournal(), clock, ledger, lambda _: [driver], home
            )
            # Thousands of idle timers would take a core. A lease still expires, at the next call.
            runtime.engine.run_timers = runtime.enrolment.watch = _do_nothing
            await runtime.start()
            member = UplinkSession(runtime, Worker(runtime, None, 60_000), None)
            group.create_task(Dialler(member, [url], [], token, label).run())


if __name__ == "__main__":
    # A full collection here would stop hundreds of machines at once.
    gc.set_threshold(10_000, 10, 1_000_000)
    uvloop.run(serve(sys.argv[1], int(sys.argv[2]), sys.argv[3:]))
