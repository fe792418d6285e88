"""The delays between retries."""

from simlease.system.backoff import ExponentialDelay


def test_delays_grow_up_to_the_longest_and_start_over_after_a_reset():
    delay = ExponentialDelay(first=1, longest=5)
    assert [delay.next() for _ in range(5)] == [1, 2, 4, 5, 5]
    delay.longest = 60
    assert [delay.next(), delay.next()] == [10, 20]
    delay.reset()
    assert delay.next() == 1


def test_jitter_shortens_a_delay_by_up_to_half_and_does_not_slow_the_growth():
    delay = ExponentialDelay(first=2, longest=60, factor=3, jitter=iter([1, 0.5, 0]).__next__)
    assert [delay.next() for _ in range(3)] == [1, 4.5, 18]
