"""Checks of what the agents and devices recorded. Each returns the violations that it found."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from benchmarks.soak.records import (
    BROWSER_WORKER,
    LONGEST_TTL,
    NO_SESSION,
    TICK,
    WRONG_BYTES,
    Note,
)

_SLACK = 5 * TICK
"""A shell's clock rounds down, and a client reads its own just before the agent does."""
_IN_FLIGHT = 0.5
"""An answer that came this shortly before a holder gave up may have crossed with that."""
_RESTART = 5
"""A worker that is stopping ends its streams up to this long before it is started again."""
_IN_GOOD_TIME = 1
"""A renewal that is sent this long before the deadline must arrive, even under a flood."""
_CALLS = ("ask", "renew", "release", "exec")
_UNDER_FAULTS = {
    "REMOTE_UNREACHABLE",
    "WORKER_UNREACHABLE",
    "GATEWAY_STANDBY",
    "DAEMON_STOPPING",
    "STORE_FAILED",
    "LEASE_ENDED",
}
_DISK_OR_TOOL = {"TOOL_FAILED", "INSUFFICIENT_DISK_SPACE"}
_CUTS = {"LEASE_LOST", "STREAM_CLOSED", "CONNECTION_LOST"}
_EXCUSED = {
    None: _UNDER_FAULTS,
    "ask": _UNDER_FAULTS | {"QUEUE_TIMEOUT", "PROVISION_FAILED"},
    "exec": _UNDER_FAULTS | _DISK_OR_TOOL | {"STREAM_CLOSED"},
    "stream": _UNDER_FAULTS | _DISK_OR_TOOL | _CUTS | {WRONG_BYTES},  # They have their own checks.
    "hosted": _UNDER_FAULTS | {*NO_SESSION},
}


@dataclass
class LeaseHistory:
    """All that was written about one lease."""

    grant: Note
    not_before: float
    """The earliest moment at which it can have been granted."""
    notes: list[Note] = field(default_factory=list)

    @property
    def let_go(self):
        """A release may have arrived even if its sender was killed before it could say so."""
        moments = [note.at for note in self.notes if note.kind == "letting-go"]
        moments += [note.sent for note in self.notes if note.kind == "release"]
        return min(moments, default=math.inf)

    def promised(self, known_by=math.inf):
        """The time until which the grant and the acknowledged renewals guarantee the lease."""
        renewals = [n.sent for n in self.acknowledged("renew") if n.at <= known_by]
        return max([self.not_before, *renewals]) + self.grant.ttl

    @property
    def held_until(self):
        return min(self.promised(), self.let_go) - _SLACK

    @property
    def endings(self):
        """The endings that its worker reported. `unreachable` comes from the client instead."""
        told = (n for n in self.notes if n.error == "LEASE_ENDED" or n.kind == "lost")
        return [note for note in told if note.reason != "unreachable"]

    def acknowledged(self, *kinds):
        return [note for note in self.notes if note.kind in kinds and note.error is None]


class History:
    def __init__(self, notes, touches):
        self.notes = sorted(notes, key=lambda note: note.at)
        self.grants = [note for note in self.notes if note.fence is not None]
        self.uses = [touch for touch in touches if touch.what == "use"]
        self.streams = self.of_kind("stream")
        self.groups = self.of_kind("group")
        self.by_device = defaultdict(list)
        ready, ready_for = {}, {}
        for touch in touches:
            self.by_device[touch.device].append(touch)
            if touch.what == "use":
                ready_for.setdefault(touch.lease, ready.get(touch.device, 0))
            else:
                ready[touch.device] = touch.at
        self.leases = {
            grant.lease: LeaseHistory(grant, max(grant.sent, ready_for.get(grant.lease, 0)))
            for grant in self.grants
        }
        for note in self.notes:
            if note.lease in self.leases:
                self.leases[note.lease].notes.append(note)

    def of_kind(self, kind):
        return [note for note in self.notes if note.kind == kind]

    def acknowledgements(self):
        """How many of each kind there are to check."""
        calls = (note for note in self.notes if note.kind in _CALLS and note.error is None)
        return Counter(note.kind for note in calls)


def two_holders(history):
    """As the agents saw it: a device went to a later holder while an earlier one still had it."""
    found, by_device = [], defaultdict(list)
    for grant in history.grants:
        by_device[grant.device].append(grant)
    for grants in by_device.values():
        grants.sort(key=lambda grant: grant.fence)
        for earlier, later in itertools.pairwise(grants):
            until = history.leases[earlier.lease].held_until
            if later.fence == earlier.fence or later.at < until:
                found.append(f"{later} while {earlier} was held until {until:.2f}")
    return found


def no_reset_between(history):
    """As the devices saw it: a use with no whole reset since another's, or with an old fence."""
    found = []
    for touches in history.by_device.values():
        last, begun, clean = None, set(), True
        for touch in touches:
            if touch.what == "wipe":
                begun.add(touch.mark)
                clean = False
            elif touch.what == "wiped":
                clean = touch.mark in begun
            elif touch.what == "use":
                if last and touch.lease == last.lease:
                    if begun:
                        found.append(f"{touch} after the reset that followed its lease had begun")
                elif not clean or (last and touch.fence <= last.fence):
                    found.append(f"{touch} after {last}")
                last, begun, clean = touch, set(), False
    return found


def wrong_uses(history):
    """An acknowledged use that the device did not see, or one that it saw twice or as another's."""
    seen = defaultdict(list)
    for use in history.uses:
        seen[use.mark].append(use)
    found = []
    for note in history.notes:
        if note.kind == "exec":
            leases = [use.lease for use in seen[note.mark]]
            if leases != [note.lease] and (leases or note.error is None):
                found.append(f"{note} reached a device as {leases}")
    for use in history.uses:
        held = history.leases.get(use.lease)
        if not held or (held.grant.device, held.grant.fence) != (use.device, use.fence):
            found.append(f"{use} matches no grant")
    return found


def taken_from_holder(history):
    """A hook ran on a device while it was promised to someone."""
    hooks = {
        device: sorted((touch for touch in touches if touch.what != "use"), key=lambda t: t.at)
        for device, touches in history.by_device.items()
    }
    found = []
    for held in history.leases.values():
        grant, ran = held.grant, hooks.get(held.grant.device, [])
        first = bisect.bisect(ran, grant.at + TICK, key=lambda touch: touch.at)
        if first < len(ran) and ran[first].at < held.held_until:
            found.append(f"{ran[first]} though {grant} was held until {held.held_until:.2f}")
    return found


def told_lost_too_soon(history):
    """A holder heard that its lease was gone, and neither its TTL nor its release explains that."""
    # These need no grant: a lease may be over before its agent has heard of it.
    found = [
        f"{note} within a TTL of asking"
        for note in history.notes
        if note.ttl is not None
        and (note.kind == "lost" or note.error == "LEASE_ENDED")
        and note.at + _SLACK < note.sent + note.ttl
    ]
    for held in history.leases.values():
        for note in held.notes:
            if note.kind == "lost" and note.reason in ("unreachable", "expired"):
                # A client must not report a loss if the work was done in time.
                gave_up = (each.at for each in held.notes if each.kind == "gave-up")
                moment = min(note.at, held.let_go, *gave_up)
                is_due = moment + _SLACK >= held.promised(known_by=moment - _IN_FLIGHT)
            elif note.error == "LEASE_ENDED" and note.reason == "expired":
                is_due = note.at + _SLACK >= held.promised()
            elif note.kind == "lost" or note.error == "LEASE_ENDED":
                is_due = note.reason == "released" and note.at >= held.let_go
            else:
                is_due = note.error != "UNKNOWN_LEASE"
            if not is_due:
                found.append(f"{note} though promised until {held.promised():.2f}")
    return found


def came_back(history):
    """A lease worked again after it was said to be over, or its reason changed."""
    reached = {use.mark for use in history.uses}
    found = []
    for held in history.leases.values():
        released, endings = held.acknowledged("release"), held.endings
        over = min((note.at for note in released + endings), default=math.inf)
        for note in held.notes:
            worked = note.error is None or note.mark in reached
            if note.kind in ("renew", "exec") and note.sent > over and worked:
                found.append(f"{note} though it was over at {over:.2f}")
        reasons = {note.reason for note in endings} | {"released" for _ in released}
        if len(reasons) > 1:
            found.append(f"{held.grant.lease} ended as each of {sorted(map(str, reasons))}")
    return found


def wrong_bytes(history):
    """A stream lost, repeated or reordered bytes, or ended early with no error."""
    return [str(note) for note in history.streams if note.error == WRONG_BYTES]


def cut_streams(history):
    """A stream failed though its lease went on and its worker did not restart."""
    starts = history.of_kind("started")
    # A 0.1.0 peer cannot resume a stream.
    resumable_from = max((note.at for note in history.of_kind("all-upgraded")), default=0)
    closed = [n for n in history.notes if n.kind == "exec" and n.error == "STREAM_CLOSED"]
    found = []
    for note in history.streams + closed:
        if (
            note.error in (None, WRONG_BYTES, "LEASE_LOST", *_DISK_OR_TOOL)
            or note.sent < resumable_from
        ):
            continue
        held = history.leases[note.lease]
        restarted = any(
            held.grant.device.startswith(start.agent) and note.sent < start.at < note.at + _RESTART
            for start in starts
        )
        if not restarted and note.at + _SLACK < held.promised(known_by=note.at - _IN_FLIGHT):
            found.append(f"{note} on {held.grant.device}")
    return found


def late_bytes(history):
    """A tunnel's bytes reached another device, or came after the next reset had begun."""
    found = []
    for note in history.notes:
        if note.kind == "received":
            grant = history.leases[note.lease].grant
            wipes = (touch.at for touch in history.by_device[grant.device] if touch.what == "wipe")
            is_late = any(grant.at < at < note.sent - _SLACK for at in wipes)
            if is_late or note.device != grant.device:
                found.append(f"{note} under {grant}")
    return found


def partial_groups(history):
    """A group was granted some of its devices, or has leases after it was refused."""
    return [str(n) for n in history.groups if n.granted not in (0, n.asked) or n.listed]


def is_numbered(numbers, last):
    """Whether a session's messages are those from 1 to `last`, each once and in order."""
    return numbers == list(range(1, last + 1))


def foreign_markers(history):
    """A browser had another holder's marker, or lacked the one that its holder had left."""
    return [str(note) for note in history.of_kind("marker") if note.found != note.mark]


def hosted_ended_too_soon(history):
    """An agent-device lease ended within its TTL, and its worker had not restarted."""
    starts = [note.at for note in history.of_kind("started") if note.agent == BROWSER_WORKER]
    found, began, renewed, closing = [], {}, {}, set()
    for note in history.of_kind("hosted"):
        began.setdefault(note.mark, note.sent)
        if note.error is None:
            renewed[note.mark] = note.sent
        elif note.error in NO_SESSION and note.mark in renewed and note.mark not in closing:
            restarted = any(began[note.mark] < at < note.at + _RESTART for at in starts)
            if not restarted and note.at < renewed[note.mark] + LONGEST_TTL:
                found.append(str(note))
        if note.command == "close":  # Even one that failed may have released the lease.
            closing.add(note.mark)
    return found


def lost_to_a_flood(history):
    """With no other fault, a holder that renewed in good time lost its lease under a flood."""
    found = []
    for note in under_floods_alone(history):
        held = history.leases.get(note.lease)
        if note.kind == "lost" or (
            held
            and (note.kind, note.reason) == ("renew", "expired")
            and note.sent + _IN_GOOD_TIME < held.promised()
        ):
            found.append(str(note))
    return found


def under_floods_alone(history):
    spans = history.of_kind("only-floods")
    return [note for note in history.notes if any(s.sent < note.at < s.at for s in spans)]


def held_through_upgrades(history):
    """For each daemon that was replaced, how many leases through it worked before and after."""
    counts = Counter()
    for upgrade in history.of_kind("upgraded"):
        is_gateway = upgrade.agent.startswith("g")
        counts[upgrade.agent] = sum(
            held.grant.at < upgrade.sent
            and (is_gateway or held.grant.device.startswith(upgrade.agent))
            and any(note.sent > upgrade.at for note in held.acknowledged("exec"))
            for held in history.leases.values()
        )
    return counts


def resumed_sessions(history):
    """How many CDP sessions were resumed, and then brought every message."""
    resumptions = history.of_kind("resumed")
    return sum(
        any(each.agent == note.agent and note.sent < each.at < note.at for each in resumptions)
        for note in history.streams
        if note.mark == "cdp" and note.error is None
    )


def browsers_handed_on(history):
    """How many holders looked for markers in a browser in which an earlier one had left its own."""
    devices = [note.device for note in history.of_kind("marker") if note.device]
    return len(devices) - len(set(devices))


def tracebacks(outputs):
    """`outputs` has what each process printed, by the name of its file."""
    return [
        f"{name}, line {number}"
        for name, text in outputs.items()
        for number, line in enumerate(text.splitlines(), 1)
        if "Traceback (most recent call last)" in line
    ]


def never_ended(history):
    """The auditor asks about each lease at the end, when none should be left."""
    return [lease for lease, held in history.leases.items() if not held.endings]


def strange_failures(history):
    """Crashes, and errors that no fault explains, such as a waiting request that was forgotten."""
    return [
        str(note)
        for note in history.notes
        if note.kind == "crashed"
        or (note.error and note.error not in _EXCUSED.get(note.kind, _EXCUSED[None]))
    ]


CHECKS = {
    "devices granted while held": two_holders,
    "uses with no reset since another holder": no_reset_between,
    "uses lost, repeated or misdirected": wrong_uses,
    "devices reset or restarted under a holder": taken_from_holder,
    "holders told of a loss too soon": told_lost_too_soon,
    "ended leases that came back": came_back,
    "streams with bytes lost, repeated or reordered": wrong_bytes,
    "streams cut while their lease and worker went on": cut_streams,
    "tunnels that reached a device after their lease": late_bytes,
    "partial groups": partial_groups,
    "browsers with another's marker, or not their own": foreign_markers,
    "agent-device leases that ended too soon": hosted_ended_too_soon,
    "leases lost to a neighbour's flood": lost_to_a_flood,
    "leases that never ended": never_ended,
    "failures that no fault explains": strange_failures,
}


def recovery(history, faults_ended, agents, devices):
    """The seconds from `faults_ended` until each agent and device had a new, working lease."""
    waits = dict.fromkeys([*agents, *devices], math.inf)
    for use in history.uses:
        held = history.leases.get(use.lease)
        if held and held.grant.at > faults_ended:
            for name in (held.grant.agent, use.device):
                waits[name] = min(waits[name], use.at - faults_ended)
    for note in history.of_kind("marker"):
        if note.sent > faults_ended:
            waits[note.agent] = min(waits[note.agent], note.at - faults_ended)
    return waits


def longest_stall(history, began, ended):
    moments = [began, *(grant.at for grant in history.grants if began < grant.at < ended), ended]
    return max(later - earlier for earlier, later in itertools.pairwise(moments))


def exposed(history, moments):
    """How many leases were held when a fault began."""
    return sum(
        bisect.bisect(moments, held.grant.at) < bisect.bisect(moments, held.held_until)
        for held in history.leases.values()
    )
