"""Each of the soak's verdicts can fail. A clean record is doctored in one way at a time."""

import math
from collections import Counter
from urllib.parse import urlsplit

import pytest

from benchmarks.soak import checks, evidence, leaks, noise
from benchmarks.soak.checks import History
from benchmarks.soak.leaks import ResourceCount
from benchmarks.soak.page import marker_page
from benchmarks.soak.parts import PARTS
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
    "a marker": Note("di", "marker", 5, 4, device="b1", mark="m1", found="m1"),
    "the next marker": Note("di", "marker", 8, 7, device="b1", mark="m2", found="m2"),
    "an open": Note("ed", "hosted", 3, 2, mark="m3", command="open"),
    "a snapshot": Note("ed", "hosted", 5, 4, mark="m3", command="snapshot"),
    "a close": Note("ed", "hosted", 7, 6, error="REMOTE_UNREACHABLE", mark="m3", command="close"),
    "a second close": Note("ed", "hosted", 9, 8, error="REFUSED", mark="m3", command="close"),
    "floods": Note("fleet", "only-floods", 18, 9),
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
ENDED = {"a snapshot": {"error": "LEASE_ENDED_BY_HOST"}}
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
        "after an upgrade": history(Note("fleet", "all-upgraded", 11), changed=CUT),
    },
    checks.late_bytes: {
        "during the reset": history(changed={"ana's last bytes": {"sent": 14.7}}),
        "on another device": history(changed={"ana's last bytes": {"device": "d2"}}),
    },
    checks.foreign_markers: {
        "the last holder's too": history(changed={"the next marker": {"found": "m1 m2"}}),
        "another's browser": history(changed={"the next marker": {"found": "m1"}}),
        "no page": history(changed={"a marker": {"found": None}}),
    },
    checks.hosted_ended_too_soon: {
        "ended": history(changed=ENDED),
        "forgotten": history(changed={"a snapshot": {"error": "REFUSED"}}),
        "gone at the first close": history(without=["a close"]),
        "another worker restarted": history(Note("w1", "started", 4), changed=ENDED),
    },
    checks.lost_to_a_flood: {
        "a holder that renews by itself": history(changed={"floods": {"at": 22}}),
        "a renewal that was held up": history(
            Note("bo", "renew", 21.5, 19, "B", "LEASE_ENDED", "expired"),
            without=["bo gives up"],
            changed={"floods": {"at": 22}},
        ),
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


def test_a_loss_is_judged_at_the_moment_when_the_client_gave_up():
    crossed, late = Note("bo", "renew", 21.2, 21, "B"), {"bo gives up": {"at": 23}}
    gave_up = Note("bo", "gave-up", 21.1, lease="B")
    assert checks.told_lost_too_soon(history(crossed, gave_up, changed=late)) == []
    assert checks.told_lost_too_soon(history(crossed, changed=late))
    assert checks.told_lost_too_soon(history(gave_up._replace(at=20), changed=late))


def test_a_stream_may_be_cut_by_a_restart_of_the_worker_whose_name_its_device_starts_with():
    assert checks.cut_streams(history(Note("d", "started", 12), changed=CUT)) == []


def test_a_stream_may_be_cut_if_it_began_before_the_last_daemon_was_upgraded():
    assert checks.cut_streams(history(Note("fleet", "all-upgraded", 12), changed=CUT)) == []


def test_an_agent_device_lease_may_end_with_its_worker_or_its_ttl():
    assert checks.hosted_ended_too_soon(history(Note("w4", "started", 4), changed=ENDED)) == []
    late = Note("ed", "hosted", 45, 44.5, error="LEASE_ENDED_BY_HOST", mark="m3", command="close")
    assert checks.hosted_ended_too_soon(history(late, without=["a close", "a second close"])) == []


@pytest.mark.parametrize("numbers", [[1, 3], [1, 2], [1, 2, 2, 3], [2, 1, 3], [1, None, 3]])
def test_a_message_that_is_lost_repeated_reordered_or_changed_is_noticed(numbers):
    assert checks.is_numbered([1, 2, 3], 3)
    assert not checks.is_numbered(numbers, 3)


def test_a_traceback_is_found_in_plain_output_and_in_a_json_log():
    outputs = {
        "a01.output": "fine\nTraceback (most recent call last):\n",
        "g1.daemon.log": '{"exception": "Traceback (most recent call last):\\n"}\n',
        "w1.output": "fine\n",
    }
    assert checks.tracebacks(outputs) == ["a01.output, line 2", "g1.daemon.log, line 1"]


TOOK_PLACE = {
    "a session": Note("ana", "stream", 13, 11.2, "A", mark="cdp"),
    "its resumption": Note("ana", "resumed", 12),
    "a gateway's upgrade": Note("g1", "upgraded", 10.8, 10.2),
    "a worker's upgrade": Note("d", "upgraded", 15.3, 15.1),
    **{load: Note("noisy", "flood", 17, 10, mark=load, answered=9) for load in noise.LOADS},
}


def missed(without=(), changed=None):
    added = [
        note._replace(**(changed or {}).get(name, {}))
        for name, note in TOOK_PLACE.items()
        if name not in without
    ]
    record = history(*added, without=without)
    figures = [
        *evidence.of_browsers(record, PARTS),
        *evidence.of_floods(record),
        *evidence.of_upgrade(record, ["g1", "d"], ["g1", "d"]),
    ]
    return [figure.label for figure in figures if not figure.met]


def test_a_run_fails_unless_each_part_took_place():
    assert missed() == []
    needed = [*TOOK_PLACE, "the next marker", "a snapshot", "floods", "ana's exec", "bo's exec"]
    assert [name for name in needed if not missed([name])] == []
    assert missed(["ana's renewal", "bo's renewal"]) == ["others' renewals under those floods"]
    assert missed(changed={"its resumption": {"at": 14}})
    assert missed(changed={"a session": {"error": "CONNECTION_LOST"}})
    assert missed(changed={"a gateway's upgrade": {"sent": 9}})
    assert missed(changed={"a worker's upgrade": {"agent": "e"}})
    assert missed(changed={"output": {"answered": 0}})


def test_a_port_that_answers_without_tls_is_noticed():
    with marker_page() as url:
        assert not evidence.serves_only_tls(urlsplit(url).port, "sha256:" + "0" * 64)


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
