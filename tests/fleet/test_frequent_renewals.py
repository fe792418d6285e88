import contextlib
import json
import sqlite3

from support.api import take
from support.fleet import Fleet
from support.waiting import until


def test_frequent_renewals_through_a_gateway_share_events_and_outlast_a_kill():
    with contextlib.closing(Fleet().start("[lease]\nmaxHoldMs = '4h'")) as fleet:
        gateway, worker = fleet.gateway, fleet.worker("one")
        path = f"/v1/leases/{take(gateway)['id']}/renew"

        def a_renewal_has_no_event():
            before = len(worker.events("lease.renewed"))
            shown = gateway.http("POST", path).json["lease"]
            [listed] = gateway.http("GET", "/v1/leases").json["leases"]
            assert listed["remainingMs"] <= shown["remainingMs"] == shown["ttlMs"]
            return len(worker.events("lease.renewed")) == before and shown

        shown = until(a_renewal_has_no_event)
        written = len(worker.events("lease.renewed"))
        until(lambda: len(gateway.events("lease.renewed")) == written > 0)
        worker.crash()

        with contextlib.closing(sqlite3.connect(worker.home / "simlease.db")) as database:
            [(record,)] = database.execute("SELECT value FROM records WHERE kind = 'lease'")
        stored = json.loads(record)
        # Both are measured from the end of the hold, since a record has no time of day for it.
        shown_gap = shown["holdRemainingMs"] - shown["remainingMs"]
        assert 0 <= shown_gap - (stored["holdUntil"] - stored["deadline"]) <= 1_000
        worker.start()
