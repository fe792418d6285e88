"""Figures that show that each part of a soak took place. A run fails without them."""

import contextlib
import http.client
import ssl
from collections import Counter

from benchmarks.harness import Figure
from benchmarks.soak import checks, noise, parts
from simlease.config.urls import pin_of


def of_browsers(history, chosen):
    if parts.BROWSERS in chosen:
        done = sum(note.mark == "cdp" and note.error is None for note in history.streams)
        resumed = checks.resumed_sessions(history)
        yield Figure("CDP sessions that were resumed", resumed, at_least=1, note=f"of {done}")
        yield Figure("browsers handed on", checks.browsers_handed_on(history), at_least=1)
    if parts.AGENT_DEVICE in chosen:
        notes = history.of_kind("hosted")
        used = {note.mark for note in notes if note.command == "snapshot" and note.error is None}
        note = listed(Counter(note.error or note.command for note in notes))
        yield Figure("agent-device leases used", len(used), at_least=1, note=note)


def of_floods(history):
    """Only the floods that ran alone are required, since a fault may keep another from starting."""
    floods, spans = history.of_kind("flood"), history.of_kind("only-floods")
    for load in noise.LOADS:
        own = [flood for flood in floods if flood.mark == load]
        alone = [flood for flood in own if any(s.sent < flood.sent < s.at for s in spans)]
        note = f"and {sum(f.answered for f in own if f not in alone)} among other faults"
        answered = sum(flood.answered for flood in alone)
        yield Figure(f"calls in a flood of {load}", answered, at_least=1, note=note)
    notes = checks.under_floods_alone(history)
    renewals = sum(note.kind == "renew" and note.error is None for note in notes)
    yield Figure("others' renewals under those floods", renewals, at_least=1)


def of_upgrade(history, daemons, with_devices):
    """`with_devices` are the daemons through which a scripted device was kept."""
    held = checks.held_through_upgrades(history)
    yield Figure("daemons upgraded in place", len(held), at_least=len(daemons), note=" ".join(held))
    for name in with_devices:
        yield Figure(f"  leases used before and after that of {name}", held[name], at_least=1)


def of_other_parts(site, history, crashes, chosen):
    if parts.TLS in chosen:
        links = [*site.agent_links, *(worker.links for worker in site.workers)]
        note = f"{sum(relay.connections for link in links for relay in link)} relayed connections"
        pinned = sum(serves_only_tls(gateway.port, gateway.pin) for gateway in site.gateways)
        yield Figure("gateways on TLS, as pinned", pinned, at_least=len(site.gateways), note=note)
    if parts.STORE_CRASH in chosen:
        yield Figure("crashes of the store", crashes, at_least=1)
    if parts.NOISE in chosen:
        yield from of_floods(history)
    if parts.UPGRADE in chosen:
        daemons = [*site.gateways, *site.workers]
        yield from of_upgrade(
            history, daemons, [each.name for each in site.daemons_of_kept_devices]
        )


def serves_only_tls(port, pin):
    plain = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(plain):
        plain.request("GET", "/v1/healthz")
        if plain.getresponse().status == 200:
            return False
    try:
        certificate = ssl.get_server_certificate(("127.0.0.1", port), timeout=30)
    except OSError:
        return False
    return pin_of(ssl.PEM_cert_to_DER_cert(certificate)) == pin


def listed(counts):
    return ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))
