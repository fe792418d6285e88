"""What goes wrong, and when. Each seed picks only some kinds, so that runs still make progress."""

import functools
from collections import Counter

from support.simulation.network import SlowLink

# The probability of each fault at every opportunity, if the seed has enabled it.
_CHANCES = {
    "lost request": 0.03,
    "lost reply": 0.05,
    "delayed call": 0.04,
    "unknown store outcome": 0.06,
    "failed reset": 0.2,
    "hanging reset": 0.1,
    "failed start": 0.15,
    "hanging start": 0.08,
    "failed step": 0.1,
    "hanging step": 0.05,
    "failed hosted start": 0.25,
    "hosted daemon crash": 0.15,
    "cut stream": 0.08,
    "half-open stream": 0.02,
    "dead program": 0.15,
    "stopped program": 0.3,
    "broken upload": 0.15,
    "failed alert": 0.05,
    "unanswered alert": 0.08,
}
# A fault is injected a few event loop steps after its target does one of these.
_TRIGGERS = (
    "",
    "is called",
    "answers",
    "sends",
    "stores dispatch",
    "stores request",
    "stores group",
    "stores placed",
    "stores lease",
    "stores ended",
    "stores device",
    "uploads",
    "runs reset",
    "loses caller",
    "dials",
    "carries a stream",
    "serves",
)
_AREA_TRIGGERS = {
    "alerts": ("sends an alert", "stores alert"),
    "baselines": ("runs save", "runs restore", "stores baseline"),
    "removals": ("is called",),
}
_TRIGGER_TIMEOUT = 1.5
_MID_GROUP_CHANCE = 0.4
_TICK_SECONDS = 0.25
_HOUR = 3600


class Faults:
    def __init__(self, world):
        self.counts = Counter()
        self._world, self._rng = world, world.rng
        self._chances = {}
        self._waiting = []
        self._half_open = []
        self._triggers = _TRIGGERS
        self._gentle = True
        self._injectors = {
            "crash": self._crash,
            "power cut": self._power_cut,
            "stop": self._stop,
            "freeze": self._freeze,
            "sleep": self._sleep,
            "pause": self._pause,
            "brief freeze": self._brief_freeze,
            "cut link": self._cut,
            "half-open link": self._half_open_link,
            "stalled link": self._stall_link,
            "slow link": self._slow_link,
            "partition": self._isolate,
            "store outage": self._store_outage,
            "full disk": self._fill_disk,
            "slow disk": self._stall_disk,
            "clock jump": self._jump_clock,
            "device crash": self._crash_device,
            "hosted daemon crash": self._crash_daemon,
        }

    def kinds(self):
        return [*_CHANCES, *self._injectors, "clock skew", "twin"]

    def plan(self, seconds, *, gentle):
        """Schedule faults. With `gentle`, none keeps a worker from answering its gateway."""
        rng, self._gentle = self._rng, gentle
        for area in self._world.areas:
            self._triggers += 4 * _AREA_TRIGGERS.get(area, ())
        self._chances = {kind: chance for kind, chance in _CHANCES.items() if rng.random() < 0.5}
        kinds = ["device crash", "hosted daemon crash"]
        if not gentle:
            kinds = [kind for kind in self._injectors if rng.random() < 0.5]
            kinds += ["crash", "crash", "freeze", "cut link"]
        for _ in range(rng.randint(2, 10)):
            self._world.timeline.later(rng.uniform(0, seconds), self._schedule, rng.choice(kinds))
        if len(self._world.gateways) > 1 and rng.random() < 0.6:
            self._world.timeline.later(rng.uniform(0.5, seconds - 2), self._force_takeover)

    def end(self):
        self._chances, self._waiting = {}, []
        for machine in self._world.machines.values():
            machine.slow_link = None
        # Half-open links are usually reset here, because the heartbeat is slow to find them.
        if self._rng.random() < 0.75:
            for socket in self._half_open:
                socket.reset()

    def occurs(self, kind):
        if kind in self._chances and self._rng.random() < self._chances[kind]:
            self.count("world", kind)
            return True
        return False

    def count(self, where, kind, *details):
        self.counts[kind] += 1
        self._world.note(where, f"FAULT {kind}", *details)

    def noticed(self, process, what):
        for pending in self._waiting:
            if pending[0] is process.machine and what.startswith(pending[1]):
                self._trigger(pending)
                return

    def member_stored(self):
        """A worker has granted one member of a group whose caller is still waiting."""
        world, rng = self._world, self._rng
        if self._gentle or world.faults_over or rng.random() > _MID_GROUP_CHANCE:
            return
        serving = [each for each in world.gateways if each.process and each.process.api]
        machine = rng.choice(serving if serving and rng.random() < 0.5 else world.workers)
        kind = rng.choice(["crash", "crash", "cut link", "freeze"])
        role = "gateway" if machine in serving else "worker"
        world.paths[f"{kind} of a {role} in mid-group"] += 1
        self._waiting.append(pending := (machine, "", kind))
        self._trigger(pending)

    def _schedule(self, kind):
        world, rng = self._world, self._rng
        if kind == "store outage":
            machines = [machine for machine in world.gateways if machine.settings.gateway.store]
        elif kind in ("device crash", "hosted daemon crash") or rng.random() < 0.5:
            machines = world.workers
        else:
            machines = [machine for machine in world.gateways if machine.process] or world.workers
            serving = [machine for machine in machines if machine.process and machine.process.api]
            machines = serving + machines
        if machines:
            pending = rng.choice(machines), rng.choice(self._triggers), kind
            self._waiting.append(pending)
            world.timeline.later(_TRIGGER_TIMEOUT, self._trigger, pending)

    def _force_takeover(self):
        """Take the serving gateway out for longer than its node lease, so that the other serves."""
        kind = self._rng.choice(["freeze", "sleep", "pause", "store outage", "stop"])
        for process in [machine.process for machine in self._world.gateways]:
            if process and process.api:
                inject = functools.partial(self.inject, process, kind, self._rng.uniform(2.5, 4))
                process.loop.after_steps(self._rng.randint(1, 100), inject)

    def _trigger(self, pending):
        if pending in self._waiting:
            self._waiting.remove(pending)
            machine, _, kind = pending
            if process := machine.process:
                steps = self._rng.choice([1, 2, 3, 4, 6, 9, 14, 20])
                seconds = self._rng.choice([0.05, 0.3, 1, 2, 3.5]) * self._rng.uniform(0.8, 1.2)
                process.loop.after_steps(steps, lambda: self.inject(process, kind, seconds))

    def inject(self, process, kind, seconds):
        if process is process.machine.process and not self._world.faults_over:
            busy = process.loop.is_busy
            if self._injectors[kind](process, seconds) is not False:
                self.count(process.machine.name, kind, f"{seconds:.2f} s")
                self._world.paths[f"{kind} in mid-step"] += busy and kind in ("crash", "freeze")

    def _crash(self, process, seconds):
        process.downtime = seconds
        process.die()

    def _power_cut(self, process, seconds):
        machine = process.machine
        self._half_open += [socket.peer for socket in process.sockets]
        process.downtime = seconds
        for each in list(machine.processes):
            each.die(silently=True)
        machine.clock.elapsed = 5 - self._world.timeline.now * machine.clock.rate
        for program in list(machine.programs):
            program.end()
        for device in machine.devices.values():
            device.running = False
            device.crashes += 1

    def _stop(self, process, seconds):
        process.downtime = seconds
        process.stop()

    def _freeze(self, process, seconds, *stopped_clocks):
        process.freeze(seconds, stopped_clocks, timers_first=self._rng.random() < 0.3)

    def _sleep(self, process, seconds):
        self._freeze(process, seconds, "monotonic")

    def _pause(self, process, seconds):
        """Pause a virtual machine. Afterwards none of its clocks shows that time has passed."""
        self._note_wrong_clock(process)
        self._freeze(process, seconds, "monotonic", "elapsed", "wall")

    def _brief_freeze(self, process, seconds):
        """A freeze so short that it only makes inputs and timers run in one pass of the loop."""
        self._freeze(process, seconds / 20)

    def _jump_clock(self, process, seconds):
        clock = process.machine.clock
        clock.wall += self._rng.choice([-24 * _HOUR, -_HOUR, -seconds, seconds, _HOUR])
        if self._rng.random() < 0.3:
            self._note_wrong_clock(process)
            clock.elapsed += 2 + seconds
            # To the daemon this is a sleep that lasts until it next reads its clock.
            process.thawed_at = self._world.timeline.now + _TICK_SECONDS / clock.rate

    def _note_wrong_clock(self, process):
        if process.machine.lends is None:
            self._world.checker.clocks_are_accurate = False

    def _cut(self, process, seconds):
        if not process.sockets:
            return False
        socket = self._rng.choice(process.sockets)
        for end in (socket, socket.peer):
            end.mute = True
            self._world.timeline.later(self._rng.choice([0, 0.01, seconds]), end.reset)
        return True

    def _half_open_link(self, process, seconds):
        """Nothing gets through, one way or both, and at most one end is told."""
        if not process.sockets:
            return False
        socket = self._rng.choice(process.sockets)
        socket.mute = True
        socket.peer.mute |= self._rng.random() < 0.6  # TCP delivers nothing after a gap.
        self._half_open += [socket, socket.peer]
        if self._rng.random() < 0.6:
            self._world.timeline.later(seconds / 2, socket.reset)
        return True

    def _stall_link(self, process, seconds):
        for socket in process.sockets:
            end = self._rng.choice([socket, socket.peer])
            end.clear_at = max(end.clear_at, self._world.timeline.now + seconds)
        return bool(process.sockets)

    def _slow_link(self, process, seconds):
        latency, rate = (
            self._rng.choice([0.05, 0.15, 0.6]),
            self._rng.choice([2_000, 10_000, 50_000]),
        )
        process.machine.slow_link = SlowLink(self._world.timeline.now + 3 * seconds, latency, rate)

    def _isolate(self, process, seconds):
        process.machine.isolated_until = self._world.timeline.now + seconds
        for socket in process.sockets:
            socket.mute = socket.peer.mute = True
            socket.reset()
            self._world.timeline.later(self._rng.choice([0, seconds]), socket.peer.reset)

    def _store_outage(self, process, seconds):
        process.machine.storeless_until = self._world.timeline.now + seconds

    def _fill_disk(self, process, seconds):
        process.downtime = seconds
        process.machine.disk.full = True

    def _stall_disk(self, process, seconds):
        disk = process.machine.disk
        disk.stalled_until = max(disk.stalled_until, self._world.timeline.now + seconds)

    def _crash_device(self, process, seconds):
        running = [device for device in process.machine.devices.values() if device.running]
        if running:
            device = self._rng.choice(running)
            device.running = False
            device.crashes += 1
            if process.api and self._rng.random() < 0.5:
                process.loop.deliver(process.alert, device.id)
        return bool(running)

    def _crash_daemon(self, process, seconds):
        daemons = [program for program in process.machine.programs if program.kind == "daemon"]
        if daemons:
            self._rng.choice(daemons).crash()
        return bool(daemons)
