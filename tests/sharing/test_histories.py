"""Agents compete under faults. SHARING_SEEDS=FIRST:LAST runs other seeds, or one that failed."""

import os

import pytest
from msgspec.structs import replace
from support.sharing import Agent, Alone, Behind, Competition, compete

from simlease.contract.messages import AskForDevices
from simlease.core import queue, team_queue
from simlease.core.placement import Blocked
from simlease.core.teams import Teams
from simlease.gateway.fleet.dispatches import Dispatches
from simlease.gateway.fleet.placement import WorkerPlacement
from simlease.worker.pool.placement import DevicePlacement
from simlease.worker.pool.plan import Plan

FIRST, LAST = map(int, os.environ.get("SHARING_SEEDS", "10:16").split(":"))


def test_no_history_has_a_partial_group_a_deadlock_a_starved_request_or_a_team_over_its_limit(site):
    for seed in range(FIRST, LAST + 1):
        try:
            agents = compete(site, seed).agents
        except Exception as error:
            raise AssertionError(f"SHARING_SEEDS={seed}:{seed}: {error!r}") from error
        assert all(agent.grants for agent in agents)


def board(team=None, hold=2, **ask):
    return Agent(team, {"platform": "board", **ask}, hold)


def singles_and_a_group(site):
    """The singles' holds overlap, so all three devices are never free by themselves."""
    agents = [board(hold=2), board(hold=3), board(hold=5), board(hold=7), board(count=3)]
    Competition(site(3), agents, {}).run(60, patience=30)


def a_group_of_a_team_that_is_ahead(site):
    teams = {"red": {}, "blue": {}}
    red = [Agent("red", {"platform": "board", "device": "b4"}, 100), board("red", count=3)]
    blue = [board("blue", hold) for hold in (2, 3, 5, 7)]
    Competition(site(4, teams=teams), red + blue, teams).run(90, patience=60)


def two_groups(site):
    browser, named = (AskForDevices("web"),), (AskForDevices("board"),)
    agents = [board(others=browser), Agent(None, {"platform": "web", "others": named}, 2)]
    Competition(site(1, 1), agents, {}).run(40, patience=20)


def low_and_high_priority(site):
    agents = [board(priority=10), board(priority=10), board(priority=10), board(priority=-5)]
    Competition(site(1, priorityStepMs=1_000), agents, {}).run(60, patience=30)


def a_team_that_stays_over_its_share(site):
    teams = {"red": {}, "blue": {}}
    red = [Agent("red", {"platform": "board", "device": name}, 100) for name in ("b1", "b2")]
    agents = [*red, board("red", device="b3"), *(board("blue", device="b3") for _ in range(3))]
    Competition(site(3, teams=teams), agents, teams).run(60, patience=50)


def a_limited_team(site):
    teams = {"red": {"maxLeases": 2}}
    agents = [Agent("red", {"platform": "web"}, 3) for _ in range(4)]
    competition = Competition(site(0, 4, teams), agents, teams)
    competition.run(2)
    competition.site.crash()
    competition.run(20, faults=0.3)


def grants_what_it_has(real, self, request, action, now):
    found = [each for each in getattr(action, "actions", ()) if each]
    if not found or len(found) == request.size or any(len(each) > 1 for each in found):
        return real(self, request, action, now)
    self._requests.queue.remove(request)
    leases = [self._grant(request, each.device, None, now) for each in found]
    self._requests.grant(request, leases, now)
    return []


def sends_only_the_first(real, self, request, choices, now):
    real(self, replace(request, others=()), choices[:1], now)


def sets_nothing_aside_on_a_worker(real, self, group, now):
    claimed, closed = set(self._plan._claimed), dict(self._plan._closed)
    if isinstance(answer := real(self, group, now), Blocked):
        self._plan._claimed, self._plan._closed = claimed, closed
        return Blocked(answer.scope)
    return answer


def sets_nothing_aside_on_a_gateway(real, self, group, now):
    answer = real(self, group, now)
    self._partly_set_aside.clear()
    return answer


def each_group_keeps_its_first_device(real, self, *args):
    """As two callers that ask for one device after the other do."""
    if isinstance(self, Plan):
        needs, now = args
        return real(self, {0: needs[0]}, now)
    group, now = args
    real(self, group, now)
    return Blocked(group.wants)


def never_ages(real, request, step_ms):
    return -request.priority * 10**9 + request.asked, *real(request, step_ms)[1:]


def always(answer):
    return lambda real, self, *args: answer(*args)


BROKEN = [
    ("partial group", singles_and_a_group, Alone, DevicePlacement, "apply", grants_what_it_has),
    ("partial group", two_groups, Behind, Dispatches, "send", sends_only_the_first),
    ("deadlock", two_groups, Alone, Plan, "serve_together", each_group_keeps_its_first_device),
    (
        "deadlock",
        two_groups,
        Behind,
        WorkerPlacement,
        "_plan_group",
        each_group_keeps_its_first_device,
    ),
    (
        "starved",
        singles_and_a_group,
        Alone,
        DevicePlacement,
        "_plan_group",
        sets_nothing_aside_on_a_worker,
    ),
    (
        "starved",
        singles_and_a_group,
        Behind,
        WorkerPlacement,
        "_plan_group",
        sets_nothing_aside_on_a_gateway,
    ),
    ("starved", low_and_high_priority, Alone, queue, "rank", never_ages),
    ("starved", low_and_high_priority, Behind, queue, "rank", never_ages),
    (
        "starved",
        a_team_that_stays_over_its_share,
        Alone,
        team_queue.TeamQueue,
        "score",
        always(lambda _, score: score),
    ),
    (
        "starved",
        a_group_of_a_team_that_is_ahead,
        Behind,
        team_queue.TeamQueue,
        "score",
        always(lambda _, score: score),
    ),
    ("over its limit", a_limited_team, Alone, Teams, "recount", always(lambda *_: None)),
    ("over its limit", a_limited_team, Behind, Teams, "began", always(lambda *_: None)),
]


@pytest.mark.parametrize(
    ("complaint", "history", "site", "owner", "name", "broken"),
    BROKEN,
    ids=[f"{row[0]}: {row[1].__name__}, {row[2].__name__}" for row in BROKEN],
)
def test_each_check_catches_a_broken_scheduler(
    monkeypatch, complaint, history, site, owner, name, broken
):
    history(site)
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: broken(real, *args))
    with pytest.raises(AssertionError, match=complaint):
        history(site)
