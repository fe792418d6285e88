"""One soak: warm up, count what is there, storm, recover, count again, audit and judge."""

import contextlib
import itertools
import math
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from support.stores import SERVERS

from benchmarks.harness import Figure, Unavailable
from benchmarks.soak import agent, auditor, judge, leaks
from benchmarks.soak.faults import Storm
from benchmarks.soak.records import TICK, now, read_notes, read_touches
from benchmarks.soak.site import Site
from benchmarks.soak.versions import CURRENT

_RECOVERY_SECONDS = 90
_SETTLE_SECONDS = 60
_SPARED = 0.2
"""The last share of a run, in which no fault is meant to end a gateway."""
_ROUNDS = 5
"""More faults follow if a run proved too little, as when a gateway was replaced at its very end."""


class Shape(NamedTuple):
    agents: int = 30
    devices_each: int = 4
    ttls: tuple[float, ...] = (3, 5, 5, 10)
    gap: float = 0.75
    """The mean seconds between faults that do not come together."""
    longest_fault: float = math.inf
    repair_ms: int = 5_000


def soak(records, *, store, faults, seconds, seed, shape, versions=(CURRENT,)):
    """The figures. Agents and devices write in the folder `records`."""
    _require(store)
    with _uninterrupted_exit() as stack:
        site = Site(stack, records, versions)
        site.start(stack.enter_context(SERVERS[store]()), shape, seed)
        before = _warm_up(site) if len(versions) == 1 else _warm_up_each_gateway(site)
        storm, spans, waits = Storm(site, random.Random(seed), shape), [], {}
        for _ in range(_ROUNDS):
            (records / agent.REST).unlink()
            began = now()
            if spans:
                _rage(storm, _quota(storm) + 2, seconds, spared=1)
            else:
                _rage(storm, faults, seconds, spared=_SPARED)
            spans.append((began, calm := now()))
            waits = {n: max(wait, waits.get(n, 0)) for n, wait in _recover(site, calm).items()}
            after = _last_census(site, before)
            worth = [*_progress(site, spans), *_survivors(site, storm)]
            if _late(waits) or _leaks(before, after) or all(figure.met for figure in worth):
                break
        argv = [sys.executable, "-m", auditor.__name__, records]
        with contextlib.suppress(subprocess.TimeoutExpired):  # The judge sees what it left out.
            subprocess.run(
                argv, env=site.agents_lab.env, timeout=120 + calm - spans[0][0], check=True
            )
        history = _history(site)
        return [
            *_totals(site, storm, history, spans),
            *worth,
            *(_verdict(label, check(history)) for label, check in judge.CHECKS.items()),
            _verdict("agents and devices that did not recover", _late(waits)),
            Figure("all served again, after the last fault", max(waits.values()), "s"),
            *(_verdict(label, check(before, after)) for label, check in leaks.CHECKS.items()),
        ]


def _require(store):
    if sys.platform != "linux":
        raise Unavailable("the soak reads /proc, so it needs Linux")
    if not now() - TICK <= float(Path("/proc/uptime").read_text().split()[0]) + TICK:
        raise Unavailable("/proc/uptime is not this machine's clock, as in some containers")
    if SERVERS[store].missing:
        raise Unavailable(SERVERS[store].missing)


@contextlib.contextmanager
def _uninterrupted_exit():
    """An `ExitStack` that a second Ctrl-C cannot stop halfway, with processes and mounts left."""
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    with contextlib.ExitStack() as handlers, contextlib.ExitStack() as stack:
        try:
            yield stack
        finally:
            for signum in signals:
                handlers.callback(signal.signal, signum, signal.signal(signum, signal.SIG_IGN))


def _warm_up(site):
    """Let every agent and device have a lease, and return the census at rest after that."""
    if stuck := _late(_recover(site, now())):
        raise RuntimeError(f"even with no fault, {', '.join(stuck)} had no lease")
    return _steady_census(site)


def _warm_up_each_gateway(site):
    """Either may be serving at the end, and each version keeps its own descriptors open.

    This version's gateway goes last, so that it is the one that serves when the faults begin.
    """
    if site.wait_for(site.serving).version is CURRENT:
        site.hand_over()
    first = _warm_up(site)
    site.hand_over()
    (site.records / agent.REST).unlink()
    return leaks.most_of(first, _warm_up(site))


def _rage(storm, faults, seconds, *, spared):
    began, earlier = now(), len(storm.moments)
    while (done := max((len(storm.moments) - earlier) / faults, (now() - began) / seconds)) < 1:
        storm.strike(spare_gateways=done >= 1 - spared)
    storm.blow_over()


def _quota(storm):
    return math.ceil(len(storm.moments) * _SPARED / 2)


def _lived_through(storm, member):
    return sum(moment > member.started for moment in storm.moments)


def _survivors(site, storm):
    """What the count of descriptors is worth."""
    roles = {
        "the serving gateway": [site.wait_for(site.serving)],
        "the oldest worker": site.workers,
        "the oldest agent": site.agents,
    }
    return [
        Figure(
            f"faults that {role} outlived",
            max(_lived_through(storm, member) for member in members),
            at_least=_quota(storm),
        )
        for role, members in roles.items()
    ]


def _history(site):
    return judge.History(read_notes(site.records), read_touches(site.records))


def _recover(site, calm):
    agents = [member.name for member in site.agents]
    while True:
        waits = judge.recovery(_history(site), calm, agents, site.devices)
        if not _late(waits) or now() > calm + _RECOVERY_SECONDS:
            return waits
        _pause(site, 0.3 + (now() - calm) / 10)


def _late(waits):
    return [name for name, wait in waits.items() if wait > _RECOVERY_SECONDS]


def _rest(site):
    """Until every agent says that it rests. One that never does shows in the census."""
    (site.records / agent.REST).touch()
    asked = now()
    while now() < asked + _SETTLE_SECONDS:
        notes = read_notes(site.records)
        resting = {note.agent for note in notes if note.kind == "resting" and note.at > asked}
        if len(resting) == len(site.agents):
            return
        _pause(site, 0.3)


def _steady_census(site):
    """With every device's one process and no other, so that no leak can hide in the baseline."""
    _rest(site)
    deadline, last = now() + _SETTLE_SECONDS, None
    while now() < deadline:
        census = leaks.take_census(site)
        is_bare = census.processes.total() == len(site.devices) and _all_reset(site)
        if census == last and is_bare and site.is_whole():
            return census
        last = census if site.is_whole() else None
        _pause(site, 0.3)
    raise RuntimeError(f"even with no fault, the fleet never came to rest: {last}")


def _last_census(site, before):
    """A leak is what stays: leases have yet to expire, and resets to be tried again."""
    _rest(site)
    deadline = now() + _SETTLE_SECONDS
    while True:
        after = leaks.take_census(site)
        is_idle = _all_reset(site) and _all_expired(site)
        if (is_idle and not _leaks(before, after)) or now() > deadline:
            return after
        _pause(site, 0.5)


def _leaks(before, after):
    return any(check(before, after) for check in leaks.CHECKS.values())


def _all_reset(site):
    last = {touch.device: touch.what for touch in read_touches(site.records)}
    return set(last.values()) == {"wiped"}


def _all_expired(site):
    """Or the auditor would renew a lease that its agent walked away from, and never used."""
    history = _history(site)
    return all(
        history.by_device[tenancy.grant.device][-1].at > tenancy.grant.at or tenancy.endings
        for tenancy in history.tenancies.values()
    )


def _pause(site, seconds):
    site.tend()
    time.sleep(seconds)


def _progress(site, spans):
    history = _history(site)
    grants = [g for g in history.grants if any(began < g.at < calm for began, calm in spans)]
    fewest = min(sum(grant.agent == each.name for grant in grants) for each in site.agents)
    note = f"{len(grants) / _length(spans):.1f} a second; at least {fewest} for each agent"
    yield Figure("grants during the faults", len(grants), at_least=1, note=note)
    stall = max(judge.longest_stall(history, *span) for span in spans)
    yield Figure("longest time with no grant", stall, "s")


def _length(spans):
    return sum(calm - began for began, calm in spans)


def _totals(site, storm, history, spans):
    note = f"in {_length(spans):.0f} s, up to {storm.most_at_once} at once"
    yield Figure("faults", len(storm.moments), note=note)
    for label, count in sorted(storm.counts.items()):
        note = site.workers[-1].disk.kind if "disk" in label else ""
        yield Figure(f"  {label}", count, note=note)
    if len(site.versions) > 1:
        yield from _grants_between_versions(site, history, spans)
    for role, members in (("gateways", site.gateways), ("workers", site.workers)):
        yield Figure(f"{role} that fenced themselves", sum(each.exits[3] for each in members))
    tracebacks = sum(path.read_text().count("Traceback") for path in site.records.glob("*.output"))
    yield Figure("tracebacks printed", tracebacks, note="not judged; --keep keeps them")
    yield Figure("device uses", len(history.uses))
    yield Figure("resets", sum(t.what == "wiped" for ts in history.by_device.values() for t in ts))
    counts = history.acknowledgements()
    note = ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))
    yield Figure("acknowledgements checked", counts.total(), note=note)
    yield Figure("leases held through a fault", judge.exposed(history, storm.moments))


def _grants_between_versions(site, history, spans):
    agents = {member.name: member.version for member in site.agents}
    devices = {device: worker.version for worker in site.workers for device in worker.devices}
    grants = [grant for grant in history.grants if grant.at > spans[0][0]]
    for client, worker in itertools.product(site.versions, repeat=2):
        count = sum((agents[g.agent], devices[g.device]) == (client, worker) for g in grants)
        yield Figure(
            f"grants to a {client.number} client by a {worker.number} worker", count, at_least=1
        )


def _verdict(label, found):
    return Figure(label, len(found), at_most=0, note="".join(f"\n    {x}" for x in found[:5]))
