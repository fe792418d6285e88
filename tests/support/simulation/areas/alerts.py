"""Alerts, and a receiver that checks what it is sent."""

import asyncio
from collections import Counter, defaultdict

import msgspec
from support.simulation.areas.area import Area
from support.simulation.patches import current_process
from support.simulation.timeline import holds_within

from simlease.alerts.outbox import Failure
from simlease.daemon import daemon

SETTINGS = {
    "destinations": [
        {"name": "hook", "url": "http://receiver.invalid", "events": ["lease.*", "worker.*"]}
    ]
}
_GATEWAYS = "the gateways"
_DELIVERY_SECONDS = 150


class Alerts(Area):
    name = "alerts"
    share = 0.15

    def __init__(self, world):
        super().__init__(world)
        self._events = defaultdict(list)
        """By sender, without repeats. Gateways are one sender."""
        self._last_from = {}

    def replacements(self):
        return [(daemon, "HttpSender", lambda destination: _Sender(self, current_process()))]

    def received(self, process, message):
        sender, event = _sender_of(process.machine), msgspec.json.decode(message.body)
        events, seq, paths = self._events[sender], event["seq"], self.world.paths
        process.did("sends an alert", seq, event["event"], event["id"])
        if message.headers["X-Simlease-Delivery"] != event["id"]:
            self._fail(sender, seq, "has another id in its header")
        if seq > len(events) + 1:
            self._fail(sender, seq, f"came before alert {len(events) + 1}")
        elif seq > len(events):
            if any(event["id"] == earlier["id"] for earlier in events):
                self._fail(sender, seq, "repeats the event of an earlier one")
            events.append(event)
        elif event != events[seq - 1]:
            self._fail(sender, seq, f"was {events[seq - 1]}, and is now {event}")
        # A gateway can be replaced between its last check and its request.
        elif seq < len(events) and process.deposed_at is None:
            self._fail(sender, seq, f"came again after alert {len(events)}")
        else:
            paths["alert repeated"] += 1
        before, self._last_from[sender] = self._last_from.get(sender, process), process
        if before is not process:
            how = "restart" if before.machine is process.machine else "failover"
            paths[f"alerts go on after a {how}"] += 1

    async def finish(self):
        if not await holds_within(_DELIVERY_SECONDS, lambda: not self._missing()):
            self.checker.fail("alert", f"no alert came for the grants {list(self._missing())}")
        stored = Counter()
        leases = [(held.machine, held.id) for held in self.checker.leases.values()]
        for machine, lease_id in leases + self.checker.ended_at_once:
            stored.update([(machine.name, lease_id), (_GATEWAYS, lease_id)])
        if surplus := self._grants() - stored:
            self.checker.fail("alert", f"more alerts than grants came for {list(surplus)}")

    def _grants(self):
        return Counter(
            (sender, event["payload"]["leaseId"])
            for sender, events in self._events.items()
            for event in events
            if event["event"] == "lease.granted"
        )

    def _missing(self):
        """A gateway skips the events from before a worker joined, or joined again."""
        due = Counter()
        for held in self.checker.leases.values():
            due[held.machine.name, held.id] += 1
            due[_GATEWAYS, held.id] += not (held.local or held.machine.removed_at)
        return due - self._grants()

    def _fail(self, sender, seq, what):
        self.checker.fail("alert", f"alert {seq} of {sender} {what}")


def _sender_of(machine):
    return _GATEWAYS if machine.lends is None else machine.name


class _Sender:
    def __init__(self, alerts, process):
        self._alerts, self._process, self._world = alerts, process, process.world

    async def send(self, message):
        world = self._world
        await asyncio.sleep(world.latency())
        if world.faults.occurs("failed alert"):
            return Failure("it answered HTTP 503", "")
        self._alerts.received(self._process, message)
        await asyncio.sleep(world.latency())
        if world.faults.occurs("unanswered alert"):
            return Failure("it hung up without an answer", "")
        return 200

    async def close(self):
        pass
