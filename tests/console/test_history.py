"""What the history makes of an event log, with no daemon."""

import asyncio

import pytest
from support.fleet_world import EPOCH_MS, FleetWorld
from support.world import fixed

from simlease.contract.events import Event
from simlease.contract.overview import ReadHistory
from simlease.core.outcome import Moment
from simlease.gateway.fleet.by_key import FleetRecords
from simlease.runtime.overview import ended, past
from simlease.runtime.overview.table import words_of

MINUTE = 60_000


class Log:
    """A gateway's log and its history, with one worker that has the devices b1 and b2."""

    def __init__(self):
        world = FleetWorld()
        world.add("wrk_a", board=fixed("b1", "b2"))
        fleet, self.events, self.last_seq, self.ms = world.fleet, [], 0, 0
        self.index = past.PastIndex(FleetRecords(fleet.workers, fleet.leases, fleet.views), self)

    def history(self, *, after, through, limit, names=()):
        within = (e for e in self.events if after < e.seq <= through)
        return [e for e in within if not names or e.event in names][:limit]

    def emit(self, name, **payload):
        self.last_seq += 1
        payload = {"workerId": "wrk_a", **payload}
        self.events.append(Event("evt", self.last_seq, EPOCH_MS + self.ms, name, payload, ""))

    def grant(self, lease_id, **more):
        """With the fields that a 0.1.0 worker sends, and the gateway's own event."""
        self.emit("request.granted", leaseId=lease_id, requester="7/ab", label=lease_id, team="qa")
        self.emit("lease.granted", leaseId=lease_id, deviceId="b1", requester="7/ab", **more)

    def hold(self, lease_id, **more):
        self.grant(lease_id, **more)
        self.ms += 1_000
        ending = {"deviceId": "b1", "requester": "7/ab", "heldMs": 1_000, "reason": "explicit"}
        self.emit("lease.released", leaseId=lease_id, **ending)

    def read(self, text=""):
        now, words, index = Moment(self.ms, EPOCH_MS), words_of(text), self.index

        async def prepare():
            await index.search(words)
            await index.read_log(now)

        asyncio.run(prepare())
        while index.changes:
            index.refresh(index.changes.take(), now)
        return index.read(ReadHistory(), words, now)


@pytest.fixture
def log():
    return Log()


def test_a_lease_on_a_first_release_worker_has_the_gateways_label_and_team(log):
    log.hold("nightly")
    [row] = log.read("team qa b1 released").ended.rows
    assert (row.holder.label, row.holder.team, row.device.name) == ("nightly", "qa", "b1")
    assert (row.granted_at, row.ended_at) == (EPOCH_MS, EPOCH_MS + 1_000)


def test_a_lane_lasts_an_hour_and_the_list_longer(log):
    log.hold("old")
    log.ms += 30 * MINUTE
    log.hold("new")
    assert [row.id for row in log.read().timeline.rows[0].leases] == ["old", "new"]
    log.ms += 31 * MINUTE
    assert (log.read("old").timeline.found, log.read("new").timeline.found) == (0, 1)
    log.ms += 30 * MINUTE
    assert (log.read().timeline.total, log.read().ended.total) == (0, 2)


def test_what_is_left_out_is_said(log, monkeypatch):
    monkeypatch.setattr(ended, "ENDED_KEPT", 50)
    for number in range(50):
        log.hold(f"job-{number}")
    [lane] = log.read().timeline.rows
    assert (len(lane.leases), lane.omitted_until) == (past.LEASES_PER_LANE, EPOCH_MS + 10_000)
    assert log.read().complete_from is None
    log.hold("one more")
    assert (log.read().ended.total, log.read().complete_from) == (50, EPOCH_MS + 1_000)


def test_a_pruned_log_says_where_it_begins(log):
    log.hold("pruned")
    log.ms += MINUTE
    log.hold("kept")
    del log.events[:3]
    assert log.read().complete_from == EPOCH_MS + 1_000 + MINUTE


def test_a_removed_recording_is_no_longer_offered(log):
    log.hold("failed", recordingId="rec_1")
    assert log.read("recording").ended.rows[0].recording_id == "rec_1"
    log.emit("recording.removed", leaseId="failed", recordingId="rec_1")
    assert log.read().ended.rows[0].recording_id is None
    assert log.read("recording").ended.found == 0


def test_the_leases_of_a_removed_worker_end_and_a_faulty_event_is_passed_over(log):
    log.grant("stranded")
    log.emit("lease.released", leaseId=["stranded"], deviceId=7, heldMs=-1)
    log.emit("worker.removed")
    assert [(row.id, row.end_reason) for row in log.read().ended.rows] == [
        ("stranded", "worker-removed")
    ]
