"""One soak: warm up, count resources, inject faults, recover, count again, audit and check."""

import contextlib
import itertools
import math
import random
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from support import real_agent_device
from support.stores import SERVERS

from benchmarks.harness import Figure, Unavailable
from benchmarks.soak import auditor, checks, evidence, leaks, noise, parts
from benchmarks.soak.faults import CRASH, FaultInjector
from benchmarks.soak.records import LONGEST_TTL, TICK, NoteWriter, now, read_notes, read_touches
from benchmarks.soak.site import Site
from benchmarks.soak.upgrade import upgrade_fleet
from benchmarks.soak.versions import CURRENT, install_release
from simlease.contract.errors import SimleaseError
from simlease.drivers.web.executable import find_browser

_RECOVERY_SECONDS = 90
_SETTLE_SECONDS = 60
_SPARED = 0.2
"""The last share of a run, in which no fault is meant to end a gateway."""
_UPGRADING = 0.15
"""The first share of a run, in which the daemons are upgraded."""
_FLOOD_SECONDS = 5
_ROUNDS = 5
"""More faults follow if a run proved too little, as when a gateway was replaced at its very end."""


class Shape(NamedTuple):
    agents: int = 30
    devices_each: int = 4
    ttls: tuple[float, ...] = (3, 5, 5, 10)
    gap: float = 0.7
    """The mean seconds between faults that do not come together."""
    longest_fault: float = math.inf
    repair_ms: int = 5_000
    parts: frozenset[str] = parts.PARTS


def soak(records, *, store, faults, seconds, seed, shape, versions=(CURRENT,)):
    """Run a soak and return its figures. Agents and devices write in the folder `records`."""
    _require(store, shape, records)
    release = install_release() if parts.UPGRADE in shape.parts else None
    with _uninterrupted_exit() as stack:
        site = Site(stack, records, versions, release)
        site.start(stack.enter_context(SERVERS[store]()), shape, seed)
        injector, spans, waits = FaultInjector(site, random.Random(seed), shape), [], {}
        if release:
            spans.append(_upgrade(site, injector, seed, faults * _UPGRADING))
            faults, seconds = (
                max(1, faults - len(injector.moments)),
                max(1, seconds - _length(spans)),
            )
        before = _warm_up(site) if len(versions) == 1 else _warm_up_each_gateway(site)
        for number in range(_ROUNDS):
            (records / parts.REST).unlink()
            if not number and parts.NOISE in shape.parts:
                _flood_alone(site)
            began = now()
            if number:
                _inject_faults(injector, _quota(injector) + 2, seconds, spared=1)
            else:
                if parts.STORE_CRASH in shape.parts:
                    injector.inject(CRASH)  # Or a short run might draw none.
                _inject_faults(injector, faults, seconds, spared=_SPARED)
            spans.append((began, ended := now()))
            waits = {n: max(wait, waits.get(n, 0)) for n, wait in _recover(site, ended).items()}
            after = _final_count(site, before)
            worth = [*_progress(site, spans), *_survivors(site, injector)]
            worth += evidence.of_browsers(site.history(), shape.parts)
            if _late(waits) or _leaks(before, after) or all(figure.met for figure in worth):
                break
        argv = [sys.executable, "-m", auditor.__name__, records]
        with contextlib.suppress(subprocess.TimeoutExpired):  # The checks report what it missed.
            subprocess.run(
                argv, env=site.agents_lab.env, timeout=120 + ended - spans[0][0], check=True
            )
        history, outputs = site.history(), site.outputs()
        for name, text in outputs.items():  # The homes, with their logs, are about to be removed.
            if not (records / name).exists():
                (records / name).write_text(text)
        return [
            *_totals(site, injector, history, spans),
            *worth,
            *evidence.of_other_parts(site, history, injector.counts[CRASH.label], shape.parts),
            *_verdicts(history, is_mixed=len(versions) > 1),
            _verdict("tracebacks printed", checks.tracebacks(outputs)),
            _verdict("agents and devices that did not recover", _late(waits)),
            Figure("all served again, after the last fault", max(waits.values()), "s"),
            *(_verdict(label, check(before, after)) for label, check in leaks.CHECKS.items()),
        ]


def _require(store, shape, records):
    if sys.platform != "linux":
        raise Unavailable("the soak reads /proc, so it needs Linux")
    if not now() - TICK <= float(Path("/proc/uptime").read_text().split()[0]) + TICK:
        raise Unavailable("/proc/uptime is not this machine's clock, as in some containers")
    if SERVERS[store].missing:
        raise Unavailable(SERVERS[store].missing)
    try:
        if shape.parts & {parts.BROWSERS, parts.AGENT_DEVICE}:
            find_browser(None, records)
        if parts.AGENT_DEVICE in shape.parts:
            real_agent_device.find()
    except SimleaseError as error:
        raise Unavailable(f"{error.message} `--without` leaves a part out.") from None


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
    """Let every agent and device have a lease, and then count the idle fleet's resources."""
    if stuck := _late(_recover(site, now())):
        raise RuntimeError(f"even with no fault, {', '.join(stuck)} had no lease")
    return _baseline_count(site)


def _upgrade(site, injector, seed, faults):
    """Returns when the faults began and ended. Resources are first counted after this."""

    def is_under_way():
        grants = site.history().grants
        kept = {grant.device for grant in grants if grant.ttl == LONGEST_TTL}
        return kept == set(site.kept_devices) and all(
            (site.records / f"{device}.touches").exists() for device in site.devices
        )

    site.wait_for(is_under_way)
    began = now()
    upgrade_fleet(site, injector, random.Random(seed), faults)
    return began, now()


def _flood_alone(site):
    """Each of the noisy token's loads, with no fault that could excuse the loss of a lease."""
    (site.records / parts.LINGER).touch()
    began = now()
    for load in noise.LOADS:
        (site.records / parts.FLOOD).write_text(load)
        deadline = now() + _FLOOD_SECONDS
        while now() < deadline:
            site.pause(0.05)
    (site.records / parts.FLOOD).unlink()
    (site.records / parts.LINGER).unlink()
    NoteWriter(site.records / "fleet.notes", "fleet").write("only-floods", sent=began)


def _warm_up_each_gateway(site):
    """Either may be serving at the end, and each version keeps its own descriptors open.

    This version's gateway goes last, so that it is the one that serves when the faults begin.
    """
    if site.wait_for(site.serving).version is CURRENT:
        site.hand_over()
    first = _warm_up(site)
    site.hand_over()
    (site.records / parts.REST).unlink()
    return leaks.most_of(first, _warm_up(site))


def _inject_faults(injector, faults, seconds, *, spared):
    began, earlier = now(), len(injector.moments)
    while (done := max((len(injector.moments) - earlier) / faults, (now() - began) / seconds)) < 1:
        injector.inject(spare_gateways=done >= 1 - spared)
    injector.wait_until_undone()


def _quota(injector):
    return math.ceil(len(injector.moments) * _SPARED / 2)


def _lived_through(injector, member):
    return sum(moment > member.started for moment in injector.moments)


def _survivors(site, injector):
    """Figures that show whether processes lived long enough for descriptor leaks to add up."""
    roles = {
        "the serving gateway": [site.wait_for(site.serving)],
        "the oldest worker": site.workers,
        "the oldest agent": site.agents,
    }
    return [
        Figure(
            f"faults that {role} outlived",
            max(_lived_through(injector, member) for member in members),
            at_least=_quota(injector),
        )
        for role, members in roles.items()
    ]


def _recover(site, ended):
    agents = [member.name for member in site.agents]
    while True:
        waits = checks.recovery(site.history(), ended, agents, site.devices)
        if not _late(waits) or now() > ended + _RECOVERY_SECONDS:
            return waits
        site.pause(0.3 + (now() - ended) / 10)


def _late(waits):
    return [name for name, wait in waits.items() if wait > _RECOVERY_SECONDS]


def _rest(site):
    """Wait until every agent is idle. One that never is shows up as a leak."""
    (site.records / parts.REST).touch()
    asked = now()
    while now() < asked + _SETTLE_SECONDS:
        notes = read_notes(site.records)
        resting = {note.agent for note in notes if note.kind == "resting" and note.at > asked}
        if len(resting) == len(site.agents):
            return
        site.pause(0.3)


def _baseline_count(site):
    """Count when only each device's own process runs, so that no leak hides in the baseline."""
    _rest(site)
    deadline, last = now() + _SETTLE_SECONDS, None
    while now() < deadline:
        counted = leaks.count_resources(site)
        is_bare = counted.processes.total() == len(site.devices) and _all_reset(site)
        if counted == last and is_bare and site.is_whole():
            return counted
        last = counted if site.is_whole() else None
        site.pause(0.3)
    raise RuntimeError(f"even with no fault, the fleet never came to rest: {last}")


def _final_count(site, before):
    """Count until nothing extra remains, since leases may yet expire and resets be retried."""
    _rest(site)
    deadline = now() + _SETTLE_SECONDS
    while True:
        after = leaks.count_resources(site)
        is_idle = _all_reset(site) and _all_expired(site)
        if (is_idle and not _leaks(before, after)) or now() > deadline:
            return after
        site.pause(0.5)


def _leaks(before, after):
    return any(check(before, after) for check in leaks.CHECKS.values())


def _all_reset(site):
    last = {touch.device: touch.what for touch in read_touches(site.records)}
    return set(last.values()) == {"wiped"}


def _all_expired(site):
    """Whether all leases have expired. Otherwise the auditor could renew an abandoned one."""
    history = site.history()
    return all(
        history.by_device[held.grant.device][-1].at > held.grant.at or held.endings
        for held in history.leases.values()
        if held.grant.device in site.devices  # A browser that is still held counts as a leak.
    )


def _progress(site, spans):
    history = site.history()
    grants = [g for g in history.grants if any(began < g.at < ended for began, ended in spans)]
    fewest = min(sum(grant.agent == each.name for grant in grants) for each in site.agents)
    note = f"{len(grants) / _length(spans):.1f} a second; at least {fewest} for each agent"
    yield Figure("grants during the faults", len(grants), at_least=1, note=note)
    stall = max(checks.longest_stall(history, *span) for span in spans)
    yield Figure("longest time with no grant", stall, "s")


def _length(spans):
    return sum(ended - began for began, ended in spans)


def _totals(site, injector, history, spans):
    note = f"in {_length(spans):.0f} s, up to {injector.most_at_once} at once"
    yield Figure("faults", len(injector.moments), note=note)
    for label, count in sorted(injector.counts.items()):
        note = site.workers[0].disk.kind if "disk" in label else ""
        yield Figure(f"  {label}", count, note=note)
    if len(site.versions) > 1:
        yield from _grants_between_versions(site, history, spans)
    for role, members in (("gateways", site.gateways), ("workers", site.workers)):
        yield Figure(f"{role} that fenced themselves", sum(each.exits[3] for each in members))
    yield Figure("device uses", len(history.uses))
    yield Figure("resets", sum(t.what == "wiped" for ts in history.by_device.values() for t in ts))
    counts = history.acknowledgements()
    note = evidence.listed(counts)
    yield Figure("acknowledgements checked", counts.total(), note=note)
    yield Figure("leases held through a fault", checks.exposed(history, injector.moments))
    if len(site.versions) == 1:
        granted, note = sum(n.granted > 0 for n in history.groups), f"of {len(history.groups)}"
        yield Figure("groups granted", granted, at_least=1, note=note)
    counts = Counter(note.mark for note in history.streams if note.error is None)
    note = evidence.listed(counts)
    yield Figure("streams completed", counts.total(), at_least=1, note=note)
    counts = Counter(note.error for note in history.streams if note.error)
    note = evidence.listed(counts)
    yield Figure("streams that failed", counts.total(), note=note)
    yield Figure("times a stream resumed", sum(note.kind == "resumed" for note in history.notes))


def _grants_between_versions(site, history, spans):
    agents = {member.name: member.version for member in site.agents}
    devices = {device: worker.version for worker in site.workers for device in worker.devices}
    grants = [grant for grant in history.grants if grant.at > spans[0][0]]
    for client, worker in itertools.product(site.versions, repeat=2):
        count = sum((agents[g.agent], devices[g.device]) == (client, worker) for g in grants)
        yield Figure(
            f"grants to a {client.number} client by a {worker.number} worker", count, at_least=1
        )


def _verdicts(history, *, is_mixed):
    for label, check in checks.CHECKS.items():
        if not (is_mixed and check is checks.cut_streams):  # A 0.1.0 peer cannot resume.
            yield _verdict(label, check(history))


def _verdict(label, found):
    return Figure(label, len(found), at_most=0, note="".join(f"\n    {x}" for x in found[:5]))
