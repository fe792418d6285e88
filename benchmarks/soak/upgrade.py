"""Replaces each daemon of release 0.1.0 with this version, one at a time, while faults go on."""

import contextlib
from http.client import HTTPException

from benchmarks.soak import checks
from benchmarks.soak.parts import UPGRADING
from benchmarks.soak.records import NoteWriter, now
from benchmarks.soak.versions import CURRENT

_STEP_SECONDS = 120


def upgrade_fleet(site, injector, rng, faults):
    """`faults` are spread around the replacements. More are injected while one is under way."""
    daemons = [*site.gateways, *site.workers]
    rng.shuffle(daemons)
    share = faults / (len(daemons) + 1)
    for number, member in enumerate(daemons, 1):
        while len(injector.moments) < number * share:
            injector.inject()
        _replace(site, injector, member)
    while len(injector.moments) < faults:
        injector.inject()
    injector.wait_until_undone()
    (site.records / UPGRADING).unlink()
    NoteWriter(site.records / "fleet.notes", "fleet").write("all-upgraded")


def _replace(site, injector, member):
    """A step that does not end in time is left for the checks to report."""

    def inject_until(condition):
        deadline = now() + _STEP_SECONDS
        while not (is_met := condition()) and now() < deadline:
            injector.inject()
        return is_met

    def answers_as(version):
        if injector.is_affecting(member):  # A frozen daemon would not answer.
            return False
        with contextlib.suppress(OSError, HTTPException, KeyError):
            return member.lab.status()["daemon"]["version"] == version.number
        return False

    if not inject_until(lambda: answers_as(member.version)):
        return
    sent, member.version = now(), CURRENT
    member.process.terminate()
    if inject_until(lambda: answers_as(CURRENT)):
        NoteWriter(site.records / f"{member.name}.notes", member.name).write("upgraded", sent=sent)
        if member in site.daemons_of_kept_devices:
            inject_until(lambda: checks.held_through_upgrades(site.history())[member.name])
