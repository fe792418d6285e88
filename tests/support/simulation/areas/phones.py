"""Phones that an operator enrols and removes, and that are unplugged and plugged in again."""

import asyncio
import math
from dataclasses import dataclass

from support.simulation import devices
from support.simulation.agents import Agent, Client
from support.simulation.areas.area import Area

from simlease.contract import messages as m
from simlease.contract.driver import Handle, Health, Kind, Offer
from simlease.contract.errors import SimleaseError
from simlease.contract.records import Spec

PHONE = "phone"
_SPEC = Spec(PHONE, "one", "1", True)


@dataclass(eq=False)
class _Phone(devices.Device):
    unplugged_at: float = math.inf
    enrolled: bool | None = False
    """As acknowledged. None once the outcome of a call is unknown."""
    has_returned: bool = False

    @property
    def is_plugged(self):
        return self.unplugged_at == math.inf


class PhoneDriver(devices.Driver):
    def __init__(self, process):
        super().__init__(process, PHONE, 0)
        self._warm_setup = None

    async def offer(self):
        return Offer(kinds=(), fixed=(), max_running=0, max_devices=0, tools=("use",))

    async def enrol(self, device_id, name):
        await asyncio.sleep(self._world.latency())
        phone = self._machine.devices.get(name)
        if phone is None or not phone.is_plugged:
            raise SimleaseError("DEVICE_NOT_ENROLLABLE", f"{name} is not attached.")
        self._world.checker.wiping(self._machine, phone)
        phone.id, phone.used_by = device_id, None  # What is on it now counts as clean.
        return Handle(id=device_id, spec=_SPEC, name=name, tunnel=f"{name}:1"), Kind(_SPEC, "phone")

    async def check(self, handle):
        is_plugged = self._machine.devices[handle.name].is_plugged
        return Health("running") if is_plugged else Health("absent", "it is unplugged")

    async def reset(self, handle):
        await super().reset(handle)
        self._device(handle)  # A real tool fails if the phone is unplugged while it works.
        return handle

    def _device(self, handle):
        if not (phone := super()._device(handle)).is_plugged:
            raise SimleaseError("TOOL_FAILED", f"{handle.name} is not attached.")
        return phone


class _PhoneAgent(Agent):
    async def visit(self):
        key, ask = self.new_ask()
        options = {"physical": True, "timeout_ms": 2_500}
        if lease := await self.take(PHONE, key, ask, careless=True, **options):
            self.world.areas["phones"].told(ask)
            await self._hold(ask, lease)


class _Keeper(Client):
    """The operator of one phone."""

    def __init__(self, world, machine, phone):
        local_to = machine if not world.gateways or world.rng.random() < 0.3 else None
        super().__init__(world, f"{phone.name}-keeper", "operator", local_to)
        self._machine, self._phone = machine, phone

    async def visit(self):
        roll = self.rng.random()
        if self._phone.enrolled is False or (self._phone.enrolled is None and roll < 0.4):
            await self._change("add_device", m.Enrol(PHONE, self._phone.name), enrolled=True)
            self.world.paths["phone enrolled"] += 1
        elif roll > 0.75:
            await self._change("remove_device", m.ById(self._phone.name), enrolled=False)
            self.world.paths["phone removed"] += 1
        elif roll > 0.3 and self._phone.is_plugged:
            self._unplug()

    async def check_enrolment(self):
        worker = Client(self.world, self.name, "operator", self._machine)
        listed = [device.driver_device_id for device in (await worker.ask("list_devices")).devices]
        if self._phone.enrolled not in (None, self._phone.name in listed):
            self.checker.fail("phone", f"the last change to {self._phone.name} was forgotten")
        return self._phone.name in listed

    async def _change(self, name, params, *, enrolled):
        phone = self._phone
        before, phone.enrolled = phone.enrolled, None
        try:
            await self.ask(name, params, tries=1)
        except SimleaseError as error:
            # A gateway also says DEVICE_NOT_ENROLLABLE when a worker's answer is lost.
            refusals = ("DEVICE_BUSY", "UNKNOWN_DEVICE", self.local_to and "DEVICE_NOT_ENROLLABLE")
            if error.code in refusals or "None has the tools" in error.message:
                phone.enrolled = before
            raise
        # A call that went unanswered may yet arrive.
        phone.enrolled = None if before is None else enrolled

    def _unplug(self):
        phone, process = self._phone, self._machine.process
        self.world.faults.count(phone.name, "unplugged phone")
        phone.unplugged_at, phone.running = self.world.timeline.now, False
        phone.crashes += 1
        self.world.timeline.later(self.rng.choice([0.1, 0.6, 2, 4]), self._plug_in)
        if process and process.api and self.rng.random() < 0.5:
            process.loop.deliver(process.alert, phone.id)

    def _plug_in(self):
        phone = self._phone
        self.world.note(phone.name, "is plugged in")
        phone.unplugged_at, phone.running, phone.has_returned = math.inf, True, True


class Phones(Area):
    name = "phones"
    agent = _PhoneAgent

    def operators(self):
        self._keepers = []
        for number, machine in enumerate([self.world.workers[0], self.world.workers[-1]]):
            phone = _Phone(f"{machine.name}-phone{number}", "", PHONE, running=True)
            machine.devices[phone.name] = phone
            self._keepers.append(_Keeper(self.world, machine, phone))
        return self._keepers

    def granted(self, held, lease):
        if held.device.platform == PHONE:
            self.world.paths["phone granted after its return"] += held.device.has_returned
            if held.device.enrolled is False:
                self.checker.fail("phone", f"{held} was granted, and its phone is not enrolled")

    def told(self, ask):
        """A worker looks at a phone before it grants it."""
        if ask.held.device.unplugged_at < ask.sent:
            self.checker.fail("phone", f"{ask.held} was granted, and its phone is unplugged")

    async def finish(self):
        """Each phone is enrolled or not as was acknowledged, and one that is can be leased."""
        enrolled = [await keeper.check_enrolment() for keeper in self._keepers]
        if any(enrolled):
            local_to = None if self.world.gateways else self.world.workers[0]
            agent = Agent(self.world, "last-phone", local_to=local_to)
            await agent.take_and_release(PHONE, physical=True)
