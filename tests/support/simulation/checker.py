"""The safety checks. They see what callers were answered, and what devices and disks were sent.

They read none of the product's memory. A worker holds a lease from the moment that its disk has
the grant until its disk has the ending.
"""

import math
from dataclasses import dataclass, field

from msgspec.json import decode
from support.simulation.group_checks import GroupChecks
from support.simulation.stream_checks import StreamChecks
from support.simulation.team_checks import TeamChecks

from simlease.contract.records import LOCAL, SETTLED_STATES

CHECKS = {
    "holder": "one holder, and a reset between holders",
    "lost": "nothing acknowledged is lost",
    "fence": "nothing is acknowledged after a fence",
    "ended": "no lease is called ended while its worker holds it",
    "reach": "nothing reaches a device after its lease",
    "setup": "a device was started for its kind of holder",
    "bytes": "a stream loses, repeats and reorders nothing",
    "resume": "a stream outlives an outage",
    "window": "a stream's buffers are bounded",
    "partial": "no partial group",
    "limit": "no team is over its limit",
    "hold": "no lease outlives maxHoldMs, and its holder is warned",
    "file": "a file is whole, and is what was put",
    "phone": "a phone is lent only while it is enrolled and attached",
    "baseline": "a device has the baseline that was asked for",
    "alert": "alerts arrive at least once, in order, with one id",
    "claim": "one daemon for each home",
    "exit": "an exception ends the daemon, and nothing half made is kept",
    "deadlock": "no deadlock",
    "starved": "no starvation",
    "served": "every waiter is served",
    "left": "nothing is left over",
    "error": "no unforeseen error",
}

# A gateway only passes these on: it is the worker that acknowledges them.
_RELAYED = {"renew", "release", "exec", "watch lease", "command", "close", "heartbeat"}
_RELAYED |= {"nuke", "cleanup", "stream", "tunnel", "add_device", "remove_device"}
_RELAYED |= {"put file", "get file", "list files", "delete file"}
_ROUNDING = 0.005
HALF_MADE = "half-made"
"""The kind of a record that is added to a decision in which an exception is injected."""


class Violation(AssertionError):
    def __init__(self, check, what, seed):
        replay = f"scripts/simulate --seed {seed} --trace"
        super().__init__(f"seed {seed} breaks '{CHECKS[check]}': {what}\nReplay it: {replay}")
        self.check = check


@dataclass(eq=False)
class Ask:
    """One caller's request for one lease or for a group, and what has been acknowledged of it."""

    caller: object
    requester: str
    local_to: object
    ttl: float
    listened: dict
    """Each machine's listening time when it was first sent."""
    label: str
    sent: float
    members: list = field(default_factory=list)
    """A group has an `Ask` for each of its leases."""
    wanted: tuple | None = None
    """A member's platform, and its device's name or None."""
    chosen_id: str | None = None
    request_id: str | None = None
    held: "Held | None" = None
    given_up: bool = False
    """Its caller has asked for the lease to be released."""
    left: bool = False
    settled: bool = False
    cancelled: bool = False
    closing: bool = False
    closed_at: float = math.inf
    """When agent-device's `close` was answered with the lease's release."""


@dataclass(eq=False)
class Held:
    """A lease, as its worker's disk has it."""

    id: str
    machine: object
    process: object
    device: object
    fence: int
    hosted: bool
    crashes: int
    stored_at: float
    local: bool = False
    label: str | None = None
    ask: Ask | None = None
    told_at: float = math.inf
    promised: float = 0
    """The listening time before which it must not expire."""
    warned_at: float = math.inf
    """When the notice that `maxHoldMs` will end it was stored."""
    daemon_died: bool = False
    wiped: bool = False
    reason: str | None = None
    ended_at: float = math.inf
    ended_listening: float = math.inf
    had_cause: bool = False
    evicted: bool = False

    def __str__(self):
        return f"lease {self.id} (fence {self.fence} on {self.device.name})"


class Checker:
    def __init__(self, world):
        self.verdict = None
        self.leases = {}
        """By machine and fence."""
        self.ended_at_once = []
        """The machine and id of each lease that was granted and ended in one commit."""
        self.sweeps = 0
        """How often an operator has asked to release everything."""
        self.clocks_are_accurate = True
        """No gateway's clock has stopped, jumped or drifted by enough to outlast a node lease."""
        self.streams = StreamChecks(world, self)
        self.groups, self.teams = GroupChecks(world, self), TeamChecks(world, self)
        self._world = world
        self._devices = {}

    def fail(self, check, what):
        if self._world.timeline.running:
            self._world.note("checker", "FAILS", what)
            self.verdict = Violation(check, what, self._world.seed)
            self._world.timeline.running = False

    def live(self):
        return [held for held in self.leases.values() if held.reason is None]

    # What disks saw.

    def stored(self, machine, kind, value):
        if kind == HALF_MADE:
            self.fail("exit", f"{machine.name} stored a decision that an exception cut short")
        elif kind == "device":
            handle = decode(value)["handle"]
            self._devices[machine, handle["id"]] = handle.get("name")
        elif kind == "lease":
            self._stored_lease(machine, decode(value))
        elif kind == "ended":
            ended = decode(value)
            # One commit may end an abandoned grant and give its id to the next.
            standing = machine.disk.record("lease", ended["id"]) or {}
            same_id = [h for h in self.live() if (h.machine, h.id) == (machine, ended["id"])]
            over = [held for held in same_id if held.fence != standing.get("fence")]
            for held in over:
                self._stored_ending(held, ended["reason"])
            if not over:
                self.ended_at_once.append((machine, ended["id"]))

    def uploaded(self, machine, value):
        if HALF_MADE.encode() in value:
            self.stored(machine, HALF_MADE, value)

    def _stored_lease(self, machine, lease):
        if (machine.copy_of, lease["fence"]) in self.leases:
            return  # It came with the copied disk, and there is no device under it here.
        if known := self.leases.get((machine, lease["fence"])):
            if known.id != lease["id"] or known.reason is not None:
                self.fail("holder", f"{lease['id']} was stored under the fence of {known}")
            if any(notice["event"] == "hold_ending" for notice in lease.get("notices", ())):
                known.warned_at = min(known.warned_at, self._world.timeline.now)
            return
        device = machine.devices[self._devices[machine, lease["deviceId"]]]
        crashes = device.crashes - (not device.running)
        hosted, process = lease.get("hosted", False), machine.process
        now = self._world.timeline.now
        held = Held(lease["id"], machine, process, device, lease["fence"], hosted, crashes, now)
        held.local, held.label = not lease["owner"].startswith("gw:"), lease.get("label")
        if former := device.used_by:
            how = "with no reset after" if former.reason else "while it is held by"
            self.fail("holder", f"{held} was granted {how} {former}")
        if device.setup and device.setup.by_token == (lease["owner"] == LOCAL.principal):
            self.fail("setup", f"{held} of {lease['owner']} was started with {device.setup}")
        device.used_by = self.leases[machine, held.fence] = held
        for area in self._world.areas.values():
            area.granted(held, lease)
        if any(group.label == held.label for group in self.groups.waiting()):
            self._world.faults.member_stored()

    def _stored_ending(self, held, reason):
        machine = held.machine
        held.reason, held.ended_at = reason, self._world.timeline.now
        held.ended_listening = machine.listened
        restarted = machine.process is not held.process or held.process.stopping
        broken = held.device.crashes > held.crashes or held.daemon_died
        lost = broken or (held.hosted and restarted)
        swept = held.evicted or (self.sweeps > 0 and not held.local)
        held.had_cause = {"killed": swept, "device-lost": lost}.get(reason, False)
        self._world.paths[f"lease {reason}"] += 1
        if held.ask is None and reason == "released":
            self._world.paths["grant taken back"] += 1
        self._check_ending(held)

    def _check_ending(self, held):
        if held.ask is None or held.reason is None:
            return
        if held.reason == "expired":
            early = held.promised - held.ended_listening
            if early > _ROUNDING:
                self.fail("lost", f"{held} expired {early:.3f} s before its acknowledged TTL")
        elif held.reason == "max-hold":
            self.teams.ended(held)
        elif not (held.ask.given_up if held.reason == "released" else held.had_cause):
            self.fail("lost", f"{held} was taken from its holder as {held.reason}, for no cause")

    # What devices saw.

    def touched(self, machine, device, fence, sent):
        held = self.leases.get((machine, fence))
        self._world.counts["device uses"] += 1
        if held is None:
            self.fail("lost", f"fence {fence} was used on {machine.name} before it was stored")
        elif held.wiped or device is not held.device:
            self.fail("reach", f"{held} reached its device after the reset had begun")
        elif held.ask and sent > held.ask.closed_at:
            self.fail("lost", f"{held} was acknowledged as closed, and then took a command")
        elif sent > held.ended_at:
            self.fail("reach", f"a command that was sent after {held} ended reached its device")

    def wiping(self, machine, device):
        if held := device.used_by:
            held.wiped = True
            if held.reason is None:
                self.fail("holder", f"the device was wiped under {held}")

    def lost_its_daemon(self, machine, fence):
        self.leases[machine, fence].daemon_died = True

    # What callers were answered.

    def answered(self, answer):
        process = answer.process
        if answer.error is not None:
            return
        moment = answer.arrived if answer.name in _RELAYED else self._world.timeline.now
        if process.half_made_at < answer.arrived:
            self.fail("exit", f"{process.machine.name} answered {answer.name} after an exception")
        deposed_at = process.deposed_at if self.clocks_are_accurate else None
        for how, at in (("its disk failed", process.fenced_at), ("it was replaced", deposed_at)):
            if at is not None and at < moment:
                self.fail("fence", f"{process.machine.name} acknowledged {answer.name} after {how}")

    def wrote(self, answer):
        """A replaced gateway must never acknowledge a write, even if its clock is wrong."""
        process = answer.process
        if process.deposed_at is not None and process.deposed_at < answer.arrived:
            name = process.machine.name
            self.fail(
                "fence", f"{name} stored and acknowledged {answer.name} after it was replaced"
            )

    def is_stale(self, answer):
        """A replaced gateway whose clock is wrong cannot know it, and reads what it last knew."""
        return answer.process.deposed_at is not None and not self.clocks_are_accurate

    def shown(self, ask, request, answer):
        if ask.request_id not in (None, request.id):
            self.fail("lost", f"the key of request {ask.request_id} made {request.id}")
        ask.request_id = request.id
        if ask.cancelled and request.state != "cancelled" and not self.is_stale(answer):
            if request.state != "failed":
                self.fail("lost", f"request {request.id} is {request.state} after its cancellation")
        elif ask.members:
            self.groups.shown(ask, request, answer)
        elif lease := request.lease:
            self.granted(ask, lease.udid, lease.fence)
        if request.error and request.error["code"] == "LEASE_ENDED":
            self.called_ended(ask, request.error["leaseId"])
        ask.settled |= request.state in SETTLED_STATES

    def cancelled(self, ask):
        ask.cancelled = True
        if ask.members:
            self.groups.refused(ask)

    def granted(self, ask, udid, fence):
        machine = self._world.machines[udid.partition("-")[0]]
        held = self.leases.get((machine, fence))
        if held is None or held.device.name != udid:
            self.fail("lost", f"fence {fence} on {udid} was granted before it was stored")
        elif held.ask not in (None, ask) or ask.held not in (None, held):
            self.fail("holder", f"{held} is not the only grant of its device, or of its request")
        elif held.ask is None:
            self._admit(ask, held)

    def _admit(self, ask, held):
        for other in self.live() if held.reason is None else ():
            if other.ask is None or other.ask.local_to is not ask.local_to:
                continue
            if other.id == held.id:
                self.fail("holder", f"{held} and {other} have one id")
            elif self.was_forgotten(other) or self.was_forgotten(held, ask):
                continue
            elif other.ask.label == ask.label:
                continue  # A group counts as one against its requester's limit.
            elif (other.ask.caller, other.ask.requester) == (ask.caller, ask.requester):
                self.fail("lost", f"{other} was forgotten: its requester was also given {held}")
        ask.held, held.ask, held.told_at = held, ask, self._world.timeline.now
        self._world.counts["grants"] += 1
        self._world.paths["hosted grant" if held.hosted else "plain grant"] += 1
        self.renewed(ask, ask.listened[held.machine], None)
        self.teams.granted(ask)

    def renewed(self, ask, listened, answer):
        """`listened` is its worker's listening time when the renewal was sent."""
        held = ask.held
        held.promised = max(held.promised, listened + ask.ttl / held.machine.clock.rate)
        if answer is not None and answer.sent > held.ended_at:
            self.fail("lost", f"{held} was renewed after its ending was stored")
        self._check_ending(held)

    def refused(self, ask, answer):
        code, held = answer.error.code, ask.held
        self._world.paths[f"answer {code}"] += 1
        if code == "LEASE_ENDED":
            self.called_ended(ask, answer.error.details.get("leaseId") or ask.chosen_id)
        elif self.is_stale(answer) or (code == "REFUSED" and self._past_grace(held, answer)):
            return
        elif code == "UNKNOWN_LEASE_REQUEST":
            self.fail("lost", f"request {ask.request_id} was acknowledged, and is unknown")
        elif code in ("UNKNOWN_LEASE", "REFUSED") and held and self._is_known(held, answer):
            self.fail("lost", f"{held} was acknowledged, and is now answered with {code}")

    def _past_grace(self, held, answer):
        """After the grace period, the front refuses the leases of workers that never reported."""
        process, gateway = answer.process, answer.process.machine
        if held is None or gateway.lends is not None or held.machine in process.has_read:
            return False
        served = (self._world.timeline.now - process.serving_since) * gateway.clock.rate
        return served >= gateway.settings.gateway.grace_ms / 1000 - _ROUNDING

    def called_ended(self, ask, lease_id):
        # A chosen id may have been granted on two workers, of which one was abandoned.
        meant = [ask.held] if ask.held else [h for h in self.leases.values() if h.id == lease_id]
        if meant and all(map(self.counts_as_held, meant)):
            self.fail("ended", f"{meant[0]} was called ended")
        elif ask.closing:
            self.closed(ask)

    def closing(self, ask):
        """The protocol has `close` say that the lease is released, with downloads still to come.

        So it may be called ended while its worker has it, but it must then never be served again.
        """
        ask.given_up = ask.closing = True

    def closed(self, ask):
        if not ask.given_up:
            self.fail("lost", f"{ask.held} was to be retained, and `close` released it")
        ask.closed_at = min(ask.closed_at, self._world.timeline.now)

    def counts_as_held(self, held):
        return held.reason is None and not (held.ask and held.ask.closing)

    def was_forgotten(self, held, ask=None):
        """Its worker was removed, so for a time it counted against no limit of the gateway's."""
        return not held.local and any(at > (ask or held.ask).sent for at in held.machine.removed_at)

    def _is_known(self, held, answer):
        """A gateway knows the leases of a worker that was removed only once it has reported."""
        if not self.counts_as_held(held):
            return False
        if not self.was_forgotten(held):
            return True
        reports = answer.process.has_read.get(held.machine, ())
        is_back = any(held.machine.removed_at[-1] < at < answer.arrived for at in reports)
        self._world.paths["lease known again after a removal"] += is_back
        return is_back

    def listed(self, lease_ids, answer, among=lambda held: True):
        """Check an answer that claims to list all of a gateway's live leases."""
        for held in () if self.is_stale(answer) else self.live():
            known = held.told_at < answer.sent and held.ask.local_to is None
            if known and self._is_known(held, answer) and among(held) and held.id not in lease_ids:
                self.fail("lost", f"{held} was acknowledged, and {answer.name} leaves it out")
