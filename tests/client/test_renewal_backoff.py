import itertools

from simlease.client.renewer import retry_delays, retry_pause_ms


def tries(ttl_ms):
    """The moments at which a holder retries, from its first failure until it would give up."""
    delays, now, left_ms = retry_delays(), 0, ttl_ms * 2 // 3
    while now < left_ms:
        yield now
        now += retry_pause_ms(delays, ttl_ms, left_ms - now)


def test_a_holder_with_a_long_ttl_retries_soon_and_then_every_five_to_ten_seconds():
    pauses = [later - earlier for earlier, later in itertools.pairwise(tries(900_000))]
    assert pauses[0] == 1_000
    assert all(5_000 <= pause <= 10_000 for pause in pauses[4:40])


def test_a_holder_makes_its_last_try_just_before_it_would_give_up():
    for ttl_ms, slack_ms in ((900_000, 1_000), (60_000, 1_000), (3_000, 150)):
        assert ttl_ms * 2 // 3 - max(tries(ttl_ms)) <= slack_ms
