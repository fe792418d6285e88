"""Baselines: saved from leases, copied between workers, restored and removed."""

import asyncio
import contextlib
import math
from dataclasses import dataclass

from support.simulation import devices
from support.simulation.agents import Agent
from support.simulation.areas.area import Area
from support.simulation.devices import CREATED

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.worker import baseline_files

_NAME = "signed-in"
_HALF_RESTORED = b"half restored"


@dataclass(eq=False)
class _Save:
    held: object
    sent: float
    acknowledged: float = math.inf


def _state_of(held):
    return f"{held.machine.name} {held.fence};".encode() * 150


class _Driver(devices.Driver):
    def __init__(self, process, platform, size):
        super().__init__(process, platform, size)
        if platform == CREATED:
            self.abilities = self._world.areas["baselines"].abilities

    async def save(self, handle, path):
        held = self._device(handle).used_by
        state = _state_of(held)
        path.write_bytes(state[:100])
        await self._step("save", handle.name, self._read_device, held)
        path.write_bytes(state)

    async def restore(self, handle, path):
        device = self._device(handle)
        self._world.checker.wiping(self._machine, device)
        state, device.restored = path.read_bytes(), _HALF_RESTORED
        await self._step("restore", device.name, self._load, device, handle, state)
        return handle

    def _read_device(self, held):
        self._world.checker.touched(self._machine, held.device, held.fence, -math.inf)

    def _load(self, device, handle, state):
        self._wipe(device, handle)
        device.restored = state


class _BaselineAgent(Agent):
    def __init__(self, world, name, local_to, team):
        super().__init__(world, name, local_to=local_to, team="red")
        self._area = world.areas["baselines"]

    async def visit(self):
        area, (key, ask) = self._area, self.new_ask()
        is_saved = area.latest(self.local_to, before=ask.sent) is not None
        if is_saved and self.rng.random() < 0.08:
            return await self._remove()
        options = {"baseline": _NAME} if is_saved and self.rng.random() < 0.85 else {}
        try:
            lease = await self.take(CREATED, key, ask, careless=is_saved, **options)
        except SimleaseError as error:
            area.refused(ask, error.code)
            raise
        if lease is None:
            return None
        if options:
            area.restored(ask)
        if not is_saved or self.rng.random() < 0.3:
            await self._save(ask, lease)
        await asyncio.sleep(self.rng.uniform(0, 0.4))
        return await self.release(ask, lease)

    async def _save(self, ask, lease):
        save, params = (
            _Save(ask.held, self.world.timeline.now),
            m.SaveBaseline(_NAME, lease_id=lease.id),
        )
        self._area.saves.append(save)

        def saved(answer):
            save.acknowledged = self.world.timeline.now

        def operate(api):
            return api.service.save_baseline(self.caller, params)

        ask.given_up, within = True, self.rng.choice([0.1, 3, 3, 3])
        with contextlib.suppress(SimleaseError):
            await self.call("save", operate, self.about(ask, saved), within=within, tries=1)

    async def _remove(self):
        self._area.may_be_removed = True
        await self.ask("remove_baseline", m.ByBaseline(_NAME), tries=1)
        self.world.paths["baseline removed"] += 1


class Baselines(Area):
    name = "baselines"
    share = 0.15
    agent = _BaselineAgent
    needs_files = True

    def __init__(self, world):
        super().__init__(world)
        self.abilities = ("baselines", "portable-baselines")[: self.rng.choice([1, 2, 2, 2])]
        self.saves = []
        self.may_be_removed = False
        self._restored = {}
        """What each lease's device had been given when it was granted."""

    def replacements(self):
        return [(devices, "Driver", _Driver), (baseline_files, "_CHUNK_BYTES", 256)]

    def latest(self, local_to, before):
        """Of the saves that a daemon had acknowledged by then, the one that was sent last."""
        saves = (s for s in self.saves if s.held.ask.local_to is local_to)
        return max((s for s in saves if s.acknowledged < before), key=_sent, default=None)

    def granted(self, held, lease):
        state = self._restored[held] = held.device.restored
        if not lease.get("baseline"):
            if state is not None:
                self.checker.fail("baseline", f"{held} asked for no baseline, and has one")
        elif self._save_of(state) is None:
            self.checker.fail("baseline", f"{held} has no whole baseline: {state and state[:30]}")

    def restored(self, ask):
        held, paths = ask.held, self.world.paths
        save, latest = self._save_of(self._restored[held]), self.latest(ask.local_to, ask.sent)
        if save is None or save.held.ask.local_to is not ask.local_to:
            self.checker.fail("baseline", f"{held} does not have the baseline that was asked for")
        elif save.acknowledged < latest.sent:
            self.checker.fail("baseline", f"{held} has a version that had been replaced")
        else:
            paths["baseline restored"] += 1
            paths["baseline copied"] += save.held.machine is not held.machine
            paths["baseline restored after a restart"] += (
                save.held.machine is held.machine and save.held.process is not held.process
            )

    def refused(self, ask, code):
        if code in ("UNKNOWN_BASELINE", "BASELINE_STALE") and self._must_exist():
            self.checker.fail("lost", f"a baseline was acknowledged, and {ask.label} got {code}")

    async def finish(self):
        """What was acknowledged can still be restored. Once it is removed, no copy may be left."""
        for local_to in dict.fromkeys(save.held.ask.local_to for save in self.saves):
            agent = _BaselineAgent(self.world, f"last-{local_to and local_to.name}", local_to, None)
            if self.latest(local_to, math.inf) and self._must_exist():
                ask = await agent.take_and_release(CREATED, self.refused, baseline=_NAME)
                self.restored(ask)
            while (await agent.ask("list_baselines")).baselines:
                with contextlib.suppress(SimleaseError):
                    await agent.ask("remove_baseline", m.ByBaseline(_NAME))
                await asyncio.sleep(0.3)

    def _must_exist(self):
        removals = any(worker.removed_at for worker in self.world.workers)
        return not (self.may_be_removed or self.checker.sweeps or removals)

    def _save_of(self, state):
        return next((save for save in self.saves if _state_of(save.held) == state), None)


def _sent(save):
    return save.sent
