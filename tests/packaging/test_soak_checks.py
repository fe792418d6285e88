"""Each of the soak's verdicts can fail. A clean record is doctored in one way at a time."""

import math
from collections import Counter

import pytest

from benchmarks.soak import checks, leaks
from benchmarks.soak.checks import History
from benchmarks.soak.leaks import ResourceCount
from benchmarks.soak.records import WRONG_BYTES, Note, NoteWriter, Touch, read_notes, read_touches


def ended(agent, at, lease, reason):
    return Note(agent, "renew", at, at - 0.1, lease, "LEASE_ENDED", reason)


# Ana holds d1 from 10 and releases it at 14. Bo has it from 15, and lets it expire at 21.
NOTES = {
    "ana's grant": Note("ana", "ask", 10, 2, "A", device="d1", fence=1, ttl=5),
    "ana's exec": Note("ana", "exec", 11.1, 10.9, "A", mark="a1"),
    "ana's tunnel": Note("ana", "stream", 13, 11.2, "A", mark="tunnel"),
    "ana's last bytes": Note("d1", "received", 14.6, 14.4, "A", device="d1"),
    "ana's renewal": Note("ana", "renew", 12.1, 12, "A"),
    "ana lets go": Note("ana", "letting-go", 14, lease="A"),
    "ana's release": Note("ana", "release", 14.1, 14, "A"),
    "bo's grant": Note("bo", "ask", 15, 3, "B", device="d1", fence=2, ttl=5),
    "bo's exec": Note("bo", "exec", 15.6, 15.4, "B", mark="b1"),
    "bo's renewal": Note("bo", "renew", 16.1, 16, "B"),
    "bo's outage": Note("bo", "renew", 19, 18, "B", "WORKER_UNREACHABLE"),
    "bo's transfer": Note("bo", "stream", 21.05, 17, "B", "WORKER_UNREACHABLE", mark="transfer"),
    "bo gives up": Note("bo", "lost", 21.1, lease="B", reason="unreachable"),
    "a granted group": Note("cy", "group", 22, asked=2, granted=2),
    "a refused group": Note("cy", "group", 23, asked=3, granted=0, listed=0),
    "audit of A": ended("auditor", 30, "A", "released"),
    "audit of B": ended("auditor", 31, "B", "expired"),
}
TOUCHES = {
    "start": Touch("d1", 9.9, "start", "100"),
    "ana's use": Touch("d1", 11, "use", "a1", "A", 1),
    "ana's leftover": Touch("d1", 14.2, "use", "a1+", "A", 1),
    "wipe": Touch("d1", 14.5, "wipe", "101"),
    "wiped": Touch("d1", 14.9, "wiped", "101"),
    "bo's use": Touch("d1", 15.5, "use", "b1", "B", 2),
    "last wipe": Touch("d1", 21.1, "wipe", "102"),
    "last wiped": Touch("d1", 21.2, "wiped", "102"),
}


def history(*added, without=(), changed=None):
    lines = {name: line for name, line in (NOTES | TOUCHES).items() if name not in without}
    for name, fields in (changed or {}).items():
        lines[name] = lines[name]._replace(**fields)
    lines = sorted([*lines.values(), *added], key=lambda line: line.at)
    return History(*([line for line in lines if type(line) is kind] for kind in (Note, Touch)))


CUT = {"ana's tunnel": {"error": "CONNECTION_LOST"}}
DOCTORED = {
    checks.two_holders: {
        "granted before the release": history(changed={"bo's grant": {"at": 13}}),
        "the same fence twice": history(changed={"bo's grant": {"fence": 1}}),
        "a fence that shrank": history(changed={"bo's grant": {"fence": 0}}),
        "within a renewal's TTL": history(without=["ana lets go", "ana's release"]),
    },
    checks.no_reset_between: {
        "no reset": history(without=["wipe", "wiped"]),
        "a reset that failed": history(without=["wiped"]),
        "a reset that began too early": history(changed={"wipe": {"at": 10.5}}),
        "a second reset still running": history(Touch("d1", 14.95, "wipe", "103")),
        "a leftover during the reset": history(changed={"ana's leftover": {"at": 14.7}}),
        "a leftover after the reset": history(changed={"ana's leftover": {"at": 15.2}}),
        "a leftover beside the next holder": history(changed={"ana's leftover": {"at": 16}}),
        "an old fence": history(changed={"bo's use": {"fence": 1}}),
    },
    checks.wrong_uses: {
        "acknowledged and never run": history(without=["bo's use"]),
        "run twice": history(TOUCHES["bo's use"]),
        "run under another lease": history(changed={"ana's exec": {"lease": "B"}}),
        "run on another device": history(changed={"bo's use": {"device": "d2"}}),
        "run with no grant": history(without=["bo's grant"]),
    },
    checks.taken_from_holder: {
        "reset before the renewal ran out": history(changed={"last wipe": {"at": 20.8}}),
        "reset before the grant ran out": history(
            without=["bo's renewal"], changed={"last wipe": {"at": 19.7}}
        ),
        "restarted under its holder": history(Touch("d1", 13, "stop", "103")),
    },
    checks.told_lost_too_soon: {
        "expired early": history(ended("bo", 20.8, "B", "expired")),
        "gave up early": history(changed={"bo gives up": {"at": 20.8}}),
        "released by someone else": history(changed={"audit of B": {"reason": "released"}}),
        "released before its holder did": history(ended("ana", 13, "A", "released")),
        "over before it was heard of": history(Note("cy", "ask", 9, 8, error="LEASE_ENDED", ttl=5)),
        "killed": history(changed={"bo gives up": {"reason": "killed"}}),
        "forgotten": history(changed={"bo's outage": {"error": "UNKNOWN_LEASE"}}),
        "lost though done in time": history(Note("ana", "lost", 25, lease="A", reason="expired")),
    },
    checks.came_back: {
        "renewed after its release": history(Note("ana", "renew", 14.3, 14.2, "A")),
        "renewed after its end": history(Note("bo", "renew", 33, 32, "B")),
        "a refused exec that ran": history(
            Note("ana", "exec", 14.4, 14.2, "A", "LEASE_ENDED", "released", mark="a2"),
            Touch("d1", 14.3, "use", "a2", "A", 1),
        ),
        "a release that was forgotten": history(changed={"audit of A": {"reason": "expired"}}),
    },
    checks.wrong_bytes: {"other bytes": history(changed={"ana's tunnel": {"error": WRONG_BYTES}})},
    checks.cut_streams: {
        "reset under a live lease": history(changed=CUT),
        "gave up early": history(changed={"bo's transfer": {"at": 20}}),
        "a short exec": history(changed={"ana's exec": {"error": "STREAM_CLOSED"}}),
        "another worker restarted": history(Note("w2", "started", 12), changed=CUT),
        "its worker had restarted before": history(Note("d", "started", 11), changed=CUT),
    },
    checks.late_bytes: {
        "during the reset": history(changed={"ana's last bytes": {"sent": 14.7}}),
        "on another device": history(changed={"ana's last bytes": {"device": "d2"}}),
    },
    checks.never_ended: {"no answer to the audit": history(without=["audit of B"])},
    checks.partial_groups: {
        "one of two": history(changed={"a granted group": {"granted": 1}}),
        "a lease after a refusal": history(changed={"a refused group": {"listed": 1}}),
    },
    checks.strange_failures: {
        "a crash": history(Note("bo", "crashed", 17, reason="Traceback")),
        "an internal error": history(changed={"bo's outage": {"error": "INTERNAL"}}),
        "a forgotten waiter": history(Note("cy", "ask", 9, 8, error="UNKNOWN_LEASE_REQUEST")),
    },
}


@pytest.mark.parametrize("check", checks.CHECKS.values())
def test_a_check_passes_the_clean_record_and_finds_each_doctoring(check):
    assert check(history()) == []
    assert [name for name, doctored in DOCTORED[check].items() if not check(doctored)] == []


def test_an_answer_that_crossed_with_giving_up_is_not_held_against_the_holder():
    assert checks.told_lost_too_soon(history(Note("bo", "renew", 21, 20.9, "B"))) == []
    assert checks.told_lost_too_soon(history(Note("bo", "renew", 20.1, 20, "B")))


def test_a_stream_may_be_cut_by_a_restart_of_the_worker_whose_name_its_device_starts_with():
    assert checks.cut_streams(history(Note("d", "started", 12), changed=CUT)) == []


def test_only_a_new_lease_that_reached_its_device_counts_as_recovery():
    names = ["ana", "bo"], ["d1", "d2"]
    waits = {"ana": math.inf, "bo": 5, "d1": 5, "d2": math.inf}
    assert checks.recovery(history(), 10.5, *names) == waits
    assert min(checks.recovery(history(without=["bo's use"]), 10.5, *names).values()) == math.inf


def test_progress_is_measured_from_the_grants():
    assert checks.longest_stall(history(), 9, 22) == 7
    assert checks.exposed(history(), [5, 13, 14.5]) == 1
    assert history().acknowledgements() == {"ask": 2, "exec": 2, "renew": 2, "release": 1}


def test_records_read_back_as_written_and_a_line_in_progress_is_left_out(tmp_path):
    NoteWriter(tmp_path / "ana.notes", "ana").write("renew", sent=1.5, lease="A")
    (tmp_path / "d1.touches").write_text("9.90 start 100\n11.00 use a1 A 1\n12.0")
    assert read_notes(tmp_path)[0]._replace(at=2) == Note("ana", "renew", 2, 1.5, "A")
    assert read_touches(tmp_path) == [TOUCHES["start"], TOUCHES["ana's use"]]


def parts(epoch, count):
    return [f"cells/gateway/e{epoch}/{number:012}.segment" for number in range(count)]


def spares(count):
    return Counter(f"w1/home/spares.v1/{number}" for number in range(count))


BEFORE = ResourceCount(
    Counter({"sleep 86400": 2}),
    Counter(["w1/home/simlease.db"]),
    {"w1": Counter(socket=3)},
    ["nodes/g1.json", *parts(1, 9)],
)
LEAKY = {
    leaks.leaked_processes: [
        {"processes": Counter({"sleep 86400": 3})},
        {"processes": Counter({"sleep 86400": 1, "a zombie": 1})},
    ],
    leaks.leaked_files: [{"files": Counter(["w1/home/leases/7"])}, {"files": spares(193)}],
    leaks.leaked_descriptors: [
        {"descriptors": {"w1": Counter(socket=4)}},
        {"descriptors": {"w1": Counter(socket=2, pipe=1)}},
        {"descriptors": {"w1": Counter({"connection to the store": 21})}},
        {"descriptors": {"w1": Counter()}},
    ],
    leaks.leaked_objects: [
        {"objects": ["probes/1f"]},
        {"objects": parts(1, 1) + parts(2, 1)},
        {"objects": parts(2, 200)},
    ],
}


@pytest.mark.parametrize("check", leaks.CHECKS.values())
def test_a_census_passes_what_is_bounded_and_finds_each_leak(check):
    files = BEFORE.files + Counter(["w1/home/self-fences.v1"]) + spares(192)
    assert check(BEFORE, BEFORE._replace(files=files, objects=parts(7, 128))) == []
    assert [leak for leak in LEAKY[check] if not check(BEFORE, BEFORE._replace(**leak))] == []


def test_a_mixed_fleets_baseline_has_each_gateways_descriptors_and_no_more():
    second = BEFORE._replace(descriptors={"w1": Counter(socket=3), "standby": Counter(pipe=2)})
    baseline = leaks.most_of(BEFORE, second)
    assert leaks.leaked_descriptors(baseline, second) == []
    for check, cases in LEAKY.items():
        assert all(check(baseline, BEFORE._replace(**leak)) for leak in cases)
