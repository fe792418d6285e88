"""The agents that ask for several devices at once."""

import asyncio
import contextlib
import dataclasses
import functools
import itertools

from support.simulation.agents import Agent
from support.simulation.devices import FIXED

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError


class GroupAgent(Agent):
    async def visit(self):
        most = min(self.rng.choice([1, 2, 2, 2, 3, 4]), self.world.most_leases(self.caller.team))
        if len(wanted := self.some_devices(most)) < 2:
            return await super().visit()
        if self.rng.random() < 0.1:
            wanted.append(wanted[0])  # Perhaps more than there are, or than its team may hold.
        key, group = self.new_group(wanted, self.name if self.rng.random() < 0.3 else None)
        taking = asyncio.create_task(self.take_group(key, group, careless=True, **self._options()))
        if self.rng.random() < 0.5:
            await self._list_during(taking)
        if leases := await taking:
            await self._hold_group(group, leases)
        return None

    def some_devices(self, most, platform=None):
        """Up to `most` that can run at once, each as its platform and perhaps its name."""
        rng, devices = self.rng, []
        for worker in [self.local_to] if self.local_to else self.world.workers:
            lent = [(p, number) for p, size in worker.lends.items() for number in range(size)]
            created = [(p, None) for p, _ in lent if p != FIXED and platform in (None, p)]
            rng.shuffle(created)
            devices += created[: worker.settings.capacity.max_running]
            devices += [
                (p, f"{worker.name}-board{number}" if rng.random() < 0.3 else None)
                for p, number in lent
                if p == FIXED and platform in (None, p)
            ]
        rng.shuffle(devices)
        if rng.random() < 0.5:
            devices.sort(key=lambda device: device[0], reverse=rng.random() < 0.5)
        return devices[:most]

    def new_group(self, wanted, requester=None):
        key, group = self.new_ask(requester)
        group.members = [dataclasses.replace(group, wanted=each) for each in wanted]
        self._open += group.members
        self.checker.groups.asked(group)
        return key, group

    async def take_group(self, key, group, **options):
        """Its leases, in the order of its members."""
        runs = itertools.groupby(member.wanted for member in group.members)
        first, *others = [m.AskForDevices(*each, count=len(list(same))) for each, same in runs]
        options |= {"device": first.device, "count": first.count, "others": tuple(others)}
        request = await self.request(first.platform, key, group, run_id=key, **options)
        return [member.lease for member in request.members] if request else []

    async def release_group(self, group, leases):
        for member, lease in zip(group.members, leases, strict=True):
            with contextlib.suppress(SimleaseError):
                await self.release(member, lease)

    async def _list_during(self, taking):
        def listed(answer):
            if not answer.error:
                self.checker.groups.listed(answer.value.leases, self.local_to)

        def operate(api):
            return api.service.list_leases(self.caller, m.Params())

        for _ in range(3):
            await asyncio.wait([taking], timeout=self.rng.uniform(0.02, 0.3))
            if taking.done():
                return
            with contextlib.suppress(SimleaseError):
                await self.call("list_leases", operate, listed, within=0.5, tries=1)

    async def _hold_group(self, group, leases):
        if self.rng.random() < 0.2:  # Each member is an ordinary lease.
            held = zip(group.members, leases, strict=True)
            await self.at_once([functools.partial(self._hold, *each) for each in held])
            return
        await asyncio.sleep(self.rng.uniform(0, 0.5))
        await (self._release_run if self.rng.random() < 0.4 else self.release_group)(group, leases)

    async def _release_run(self, group, leases):
        def released(answer):
            for member, lease in zip(group.members, leases, strict=True):
                # The answer says nothing of a lease whose worker was removed.
                if (
                    self.checker.was_forgotten(member.held)
                    and lease.id not in answer.value.lease_ids
                ):
                    continue
                if lease.id not in answer.value.unreachable and not self.checker.is_stale(answer):
                    self.checker.called_ended(member, lease.id)
            self.world.paths["run released"] += 1

        def operate(api):
            return api.service.release_run(self.caller, m.ByRun(group.label))

        for member in group.members:
            member.given_up = True
        await self.call("release", operate, self.about(group, released))
