"""Everything that release 0.1.0 offered is still there, and still takes the same calls."""

import json

import pytest
from release.compatibility import breaks
from release.surface import READERS, RELEASE, parameters

import simlease
import simlease.drivers


def released(part):
    return json.loads((RELEASE / "surface" / f"{part}.json").read_text())


@pytest.mark.parametrize("part", READERS)
def test_what_the_release_offered_is_still_offered(lab, part):
    assert released(part)
    found = breaks(released(part), dict(READERS[part](lab)))
    assert not found, "\n".join(found)


def test_removing_or_changing_an_export_is_caught(monkeypatch):
    monkeypatch.setattr(simlease, "__all__", [n for n in simlease.__all__ if n != "LeaseLost"])
    monkeypatch.setattr(simlease.drivers, "inherited_environment", lambda required: {})
    monkeypatch.setattr(simlease.drivers.Driver, "record", lambda self: None, raising=False)
    found = breaks(released("python"), dict(READERS["python"](None)))
    assert "simlease.LeaseLost: is gone" in found
    assert "simlease.drivers.inherited_environment signature: was [], is ['required']" in found
    assert any(line.startswith("simlease.drivers.Driver requires") for line in found)


@pytest.mark.parametrize(
    ("changed", "is_compatible"),
    [
        (lambda a, /, b, c=1, *, d=1: 0, True),
        (lambda renamed, b=1, c=1, d=1, e=1, *more, f=1, **rest: 0, True),
        (lambda a, /, b, *, d=1: 0, False),
        (lambda a, /, b, c=1: 0, False),
        (lambda a, /, renamed, c=1, *, d=1: 0, False),
        (lambda a, /, c=1, b=1, *, d=1: 0, False),
        (lambda a, /, b, c, *, d=1: 0, False),
        (lambda a, /, b, c=1, *, d=1, e: 0, False),
        (lambda a, /, b, *, c=1, d=1: 0, False),
        (lambda a, b, /, c=1, *, d=1: 0, False),
    ],
)
def test_a_signature_may_change_only_so_that_every_old_call_still_works(changed, is_compatible):
    old = {"f signature": parameters(lambda a, /, b, c=1, *, d=1: 0)}
    assert (not breaks(old, {"f signature": parameters(changed)})) == is_compatible


@pytest.mark.parametrize(
    ("name", "old", "compatible", "incompatible"),
    [
        ("body requires", ["platform"], [], ["platform", "team"]),
        ("reply.id is one of", ["absent", "string"], ["string"], ["null", "string"]),
        ("reply.state includes", ["ready"], ["ready", "new"], ["new"]),
        ("label accepts string within", {"maxLength": 9}, {"maxLength": 10}, {"maxLength": 8}),
        ("ttl accepts integer within", {"minimum": 9}, {}, {"minimum": 10}),
        ("ttl accepts integer within", {}, {}, {"maximum": 10}),
        ("USAGE has exit code", 2, 2, 1),
    ],
)
def test_additions_pass_and_stricter_inputs_or_looser_replies_fail(
    name, old, compatible, incompatible
):
    assert not breaks({name: old}, {name: compatible, "something new": True})
    assert breaks({name: old}, {name: incompatible})
    assert breaks({name: old}, {})
