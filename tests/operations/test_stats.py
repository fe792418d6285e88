import csv
import io
from types import SimpleNamespace

import pytest
from support.api import ask, take
from support.waiting import until

from simlease.api.stats import read_stats
from simlease.contract.events import Event
from simlease.contract.records import Lease

MINUTE = 60_000


class History:
    def __init__(self, *events):
        self.events = [Event("e", n, *event, "lease") for n, event in enumerate(events, 1)]
        self.last_seq = len(events)

    def history(self, *, since=0, after=0, through=None, names=(), limit):
        return [e for e in self.events[after:through] if e.timestamp >= since][:limit]


def ended(minute, held, **more):
    payload = {"platform": "web", "requester": "ana", "heldMs": held * MINUTE, **more}
    return minute * MINUTE, "lease.released", payload


async def ten_minutes(*events, leases=()):
    status = SimpleNamespace(leases=leases, workers=None)
    return await read_stats(History(*events), status, 10 * MINUTE, 20 * MINUTE, 30 * MINUTE)


async def test_only_the_part_of_a_lease_that_lies_in_the_window_counts():
    blank = dict.fromkeys(Lease.__struct_fields__)
    live = Lease(**blank | {"platform": "ios", "requester_id": "bo", "granted_at": 19 * MINUTE})
    stats = await ten_minutes(ended(5, 4), ended(12, 6), ended(25, 8), ended(29, 2), leases=[live])
    assert [point.held_ms / MINUTE for point in stats.series] == [1, 1, 0, 0, 0, 0, 0, 1, 1, 2]
    assert [(row.name, row.held_ms / MINUTE) for row in stats.platforms] == [("web", 5), ("ios", 1)]
    assert not stats.window.partial


async def test_many_requesters_are_folded_and_a_garbled_event_spoils_nothing():
    grants = [
        (11 * MINUTE, "lease.granted", {"requester": f"r{n}", "queuedMs": 0, "waitedMs": n})
        for n in range(1, 1001)
    ]
    stats = await ten_minutes(*grants, ended(12, 1, heldMs="long"))
    totals = stats.totals
    assert (totals.wait_p50_ms, totals.wait_p95_ms, totals.wait_max_ms) == (500, 950, 1000)
    assert (len(stats.requesters), stats.requesters[-1].name) == (101, "(others)")
    assert sum(row.granted for row in stats.requesters) == totals.granted == 1000
    assert (stats.window.partial, stats.window.history_from) == (True, 11 * MINUTE)


async def test_use_is_added_up_by_team_token_and_label():
    stats = await ten_minutes(
        ended(12, 1, team="web", tokenLabel="ci", label="login"),
        ended(14, 2, team="web", reason="max-hold"),
        ended(16, 4, team="tok_1", tokenLabel="ci", label="login"),
        ended(18, 5, team="tok_2"),
        ended(19, 6),  # From release 0.1.0.
    )

    def minutes(rows):
        return {row.name: row.held_ms / MINUTE for row in rows}

    assert minutes(stats.teams) == {"web": 3, "tok_1": 4, "tok_2": 5, "(unknown)": 6}
    assert [(row.name, row.label) for row in stats.teams if row.label] == [("tok_1", "ci")]
    assert minutes(stats.tokens) == {"ci": 5, "(none)": 2, "tok_2": 5, "(unknown)": 6}
    assert minutes(stats.labels) == {"login": 5, "(none)": 13}
    assert [(row.name, row.max_hold) for row in stats.teams if row.max_hold] == [("web", 1)]
    assert (stats.totals.max_hold, stats.totals.expired) == (1, 0)


def test_stats_add_up_real_leases_and_names_stay_text_in_csv(daemon):
    started = daemon.http("GET", "/v1/stats").json["window"]["to"]
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "007", "MAR1", "true"]
    for name in [*names, 'a;=1,"b"']:
        daemon.http("DELETE", f"/v1/leases/{take(daemon, requesterId=name)['id']}")
    take(daemon, ttlMs=100)
    ask(daemon, device="none", noWait=True)
    until(lambda: daemon.http("GET", f"/v1/stats?from={started}").json["totals"]["expired"])

    stats = daemon.cli("stats", "--from", started, "--json").json
    [board] = stats["platforms"]
    assert (board["name"], board["granted"], board["rejected"]) == ("board", 10, 1)
    assert board["heldMs"] == sum(point["heldMs"] for point in stats["series"]) >= 90
    assert not stats["window"]["partial"]
    workers = [(row["label"], row["granted"]) for row in stats["workers"]]
    assert workers == ([("w1", 10)] if "workers" in daemon.status() else [])

    printed = daemon.cli("stats", "--csv")
    cells = {row["name"] for row in csv.DictReader(io.StringIO(printed.stdout))}
    assert cells >= {"board", 'a;=1,"b"', *(f"'{name}" for name in names)}
    assert "history starts at" in printed.stderr


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--from yesterday", "not a time"),
        ("--from 2020-01-01 --since 1h", "cannot go together"),
        ("--from 2020-01-02 --to 2020-01-01", "empty"),
        ("--from 2020-01-01", "365d"),
    ],
)
def test_a_window_that_makes_no_sense_is_refused(shared_fleet, flags, said):
    refused = shared_fleet.member.cli("stats", *flags.split())
    assert (refused.code, said in refused.error["message"]) == (2, True)
