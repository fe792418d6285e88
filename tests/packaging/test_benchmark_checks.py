"""The benchmarks' checks can fail."""

from benchmarks import history
from benchmarks.harness import Figure, interleave
from benchmarks.history import Call


def status(sent, answered, epoch, pid):
    return Call("status", sent, answered, epoch=epoch, pid=pid)


def grant(at, lease, fence, device="d1"):
    return Call("lease", at - 1, at, lease=lease, device=device, fence=fence)


def test_an_answer_from_a_replaced_daemon_counts_as_two_serving():
    old, new = status(0, 1, 1, 100), status(2, 3, 2, 200)
    read_late, stale, twin = status(2, 9, 1, 100), status(4, 5, 1, 100), status(6, 7, 2, 300)
    assert history.two_serving([old, new, read_late]) == []
    assert history.two_serving([old, new, stale, twin]) == [stale, twin]


def test_a_grant_of_a_held_device_or_with_an_old_fence_counts_as_two_holders():
    first = [grant(1, "a", 1), Call("release", 5, 8, lease="a")]
    assert history.two_holders([*first, grant(6, "b", 2), grant(2, "c", 1, "d2")]) == []
    for bad in (grant(4, "b", 2), grant(6, "b", 1)):
        assert history.two_holders([*first, bad]) == [bad]


def test_every_failed_call_counts_as_a_lost_lease_or_as_another_failure():
    outage = Call("renew", 2, 3, "DAEMON_STARTUP_FAILED", lease="b")
    calls = [grant(1, "a", 1), Call("renew", 2, 3, "UNKNOWN_LEASE", lease="a"), outage]
    assert (history.lost_leases(calls), history.other_failures(calls)) == (["a"], [outage])


def test_a_reply_that_was_already_on_its_way_is_not_a_first_answer():
    calls = [Call("renew", 9, 10.5), Call("renew", 11, 20), Call("renew", 12, 13)]
    assert history.first_answers([*calls, Call("renew", 10, 11, "INTERNAL")], [10]) == [3]


def test_a_figure_past_its_target_is_reported_as_missed():
    assert "met: at most 0.6" in str(Figure("ratio", 0.6, at_most=0.6))
    assert "MISSED" in str(Figure("ratio", 0.61, at_most=0.6))
    assert "MISSED" in str(Figure("leases", 0, at_least=1))


def test_trials_take_turns_and_the_first_round_is_not_counted():
    turns = iter(range(6))
    assert interleave(2, lambda: next(turns), lambda: next(turns)) == [[2, 5], [3, 4]]
