"""The event for a wait that has grown too long, on a worker alone and behind a gateway."""

import pytest
from support.sharing import SITES, Alone, Behind
from support.world import created

from simlease.core.outcome import Outcome


@pytest.fixture
def reported(monkeypatch):
    """The payloads from every scheduler: a gateway's and its workers'."""
    found, emit = [], Outcome.emit

    def spy(self, event, /, **payload):
        found.extend([payload] if event == "lease.long-wait-detected" else [])
        emit(self, event, **payload)

    monkeypatch.setattr(Outcome, "emit", spy)
    return found


@pytest.mark.parametrize("make", SITES)
def test_a_long_wait_is_reported_once_also_across_restarts(make, reported):
    site = make(1, longWaitMs=60_000)
    site.ask("board")
    waiter, leaver = site.ask("board", label="login-fix", team="web"), site.ask("board")
    site.wait(40_000)
    site.cancel(leaver)
    site.settle()
    site.crash()
    site.wait(15_000)
    assert reported == []
    site.wait(10_000)
    [payload] = reported
    assert (payload["label"], payload["team"], payload["cause"]) == ("login-fix", "web", "busy")
    assert payload["reason"] == site.view(waiter).reason
    assert 60_000 <= payload["waitedMs"] <= 65_000
    site.crash()
    site.wait(200_000)
    assert (len(reported), site.is_waiting(waiter)) == (1, True)


def test_a_request_that_a_worker_is_preparing_is_reported_by_the_gateway_alone(reported):
    site = Behind(longWaitMs=1_000, workers=0)
    policy = {"lease": {"longWaitMs": 1_000}, "health": {"enabled": False}}
    machine = site.world.add("wrk_a", policy=policy, web=created("web", 1))
    asker = site.world.ask("web")
    while not machine.steps:
        site.world.moves()[0]()
    site.world.wait(3_000)
    assert [(each["requestId"], each["cause"]) for each in reported] == [
        (asker.request_id, "starting")
    ]


def test_a_new_limit_applies_to_those_that_wait_already(reported):
    site = Alone(1)
    site.ask("board"), site.ask("board")
    for limit, count in ((900_000, 0), (5_000, 1), (1_000_000, 1)):
        lease = site.policy["lease"] | {"longWaitMs": limit}
        site.world.reconfigure({"lease": lease, "health": {"enabled": False}})
        site.wait(400_000)
        assert len(reported) == count
