"""Which renewals are written. After every input, `World` checks that the store covers them all."""

import pytest
from support.world import World, fixed

from simlease.worker.pool.leases import Leases

TTL = 60_000


def holding(policy=None, ttl_ms=TTL):
    world = World(policy, board=fixed("b1"))
    return world, world.take("board", ttl_ms=ttl_ms).id


def renew_every(world, lease_id, ms, times, ttl_ms=TTL):
    for _ in range(times):
        world.wait(ms)
        world.renew(lease_id, ttl_ms)


@pytest.mark.parametrize(("ttl_ms", "every"), [(TTL, TTL // 3), (TTL, 1_000), (100, 33)])
def test_each_renewal_at_an_ordinary_rate_is_stored_exactly_and_has_an_event(ttl_ms, every):
    world, lease_id = holding(ttl_ms=ttl_ms)
    for count in range(1, 5):
        renew_every(world, lease_id, every, 1, ttl_ms)
        assert world.find("lease", lease_id).deadline == world.ms + ttl_ms
        assert world.events.count("lease.renewed") == count


def test_a_hundred_renewals_a_second_cause_one_write_a_second():
    world, lease_id = holding()
    renew_every(world, lease_id, 10, 500)
    assert world.events.count("lease.renewed") == 5


def test_a_renewal_that_changes_the_ttl_is_stored_at_once():
    world, lease_id = holding()
    renew_every(world, lease_id, 10, 3)
    world.renew(lease_id, 5_000)
    assert world.find("lease", lease_id).deadline == world.ms + 5_000


@pytest.mark.parametrize(
    ("ttl_ms", "crash", "late_ms"), [(TTL, False, 0), (TTL, True, 980), (2_000, True, 180)]
)
def test_only_a_restart_adds_the_rest_of_the_margin_to_an_abandoned_lease(ttl_ms, crash, late_ms):
    world, lease_id = holding(ttl_ms=ttl_ms)
    renew_every(world, lease_id, 10, 3, ttl_ms)
    for _ in range(3 * crash):
        world.crash()
    world.wait(ttl_ms + late_ms - 1)
    assert lease_id in world.held
    world.wait(1)
    assert world.find("ended", lease_id).reason == "expired"


def test_the_margin_stops_at_the_longest_hold_and_later_renewals_still_have_events():
    world, lease_id = holding({"lease": {"maxHoldMs": TTL + 100}})
    renew_every(world, lease_id, 10, 1)
    assert world.find("lease", lease_id).deadline == TTL + 100
    renew_every(world, lease_id, TTL // 3, 2)
    assert world.events.count("lease.renewed") == 3


def test_a_notice_that_is_stored_between_frequent_renewals_loses_none_of_them():
    world, lease_id = holding()
    renew_every(world, lease_id, 10, 3)
    with world.transaction():
        world.pool.take_control(lease_id, "ana")
    renew_every(world, lease_id, 10, 3)
    assert world.find("lease", lease_id).deadline >= world.ms + TTL


def test_a_pool_that_skips_a_write_with_no_margin_is_caught(monkeypatch):
    def store_no_margin(self, lease, ttl_ms, now, real=Leases.renew):
        renewed = real(self, lease, ttl_ms, now)
        if self._outcome.changes:
            self._outcome.store("lease", lease.id, renewed)
        return renewed

    monkeypatch.setattr(Leases, "renew", store_no_margin)
    world, lease_id = holding()
    with pytest.raises(AssertionError, match="not durable"):
        renew_every(world, lease_id, 10, 2)
