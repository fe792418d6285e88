"""The search fails on each product that was broken on purpose. With -s it prints the traces."""

import pytest
from sharing import test_histories as sharing
from simulation import test_broken_variants as simulation
from support.exhaustive import model, search
from support.exhaustive.checks import CHECKS, Violation
from support.exhaustive.model import Bound
from support.exhaustive.search import Search

from simlease.gateway.fleet.dispatches import Dispatches
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.placement import WorkerPlacement

GROUP, SINGLE, BOTH = ("group",), ("single",), ("group", "single")


def within(callers, *faults, apart=0):
    return Bound(len(faults), faults, callers, apart)


def of_the_simulator(name):
    rows = [*simulation.VARIANTS, *simulation.RARE_VARIANTS.values()]
    return next(row[1:4] for row in rows if row[3].__name__ == name)


def of_sharing(name):
    owner, method, broken = next(
        row[3:] for row in sharing.BROKEN if row[2] is sharing.Behind and row[5].__name__ == name
    )
    real = getattr(owner, method)

    def patched(*args):
        return broken(real, *args)

    patched.__name__ = name
    return owner, method, patched


def send_elsewhere_without_abandoning(self, request_id):
    pass


def let_a_replaced_gateway_write(self, epoch):
    return True


def repeat_an_abandon_that_was_confirmed(self, dispatch_id):
    self._dispatches.send_abandon(self._dispatches.by_id[dispatch_id])


def ask_again_at_each_grant(self, worker, report, now):
    if dispatch := self._dispatches.find(worker, report.lease.request_id):
        self._dispatches.abandon(dispatch)
        self._placement.requeue(dispatch.request_id)


def expect_a_cancelled_request_to_be_queued(self, request):
    self._requests.queue.remove(request)


def decide_by_what_the_key_leaves_out(self, worker_id, link, report, *more, real=Fleet.reported):
    """It counts reports in its gauges, and the count shows only when a lease ends."""
    self._gauges.reports = getattr(self._gauges, "reports", 0) + 1
    if report.ended:
        self._outcome.store("count", "reports", self._gauges.reports)
    real(self, worker_id, link, report, *more)


VARIANTS = [
    (
        "holder",
        "with no reset since",
        within(BOTH, "failed-step"),
        of_the_simulator("take_a_failed_reset_for_a_good_one"),
    ),
    (
        "lost",
        "which is now unknown",
        within(SINGLE, "takeover"),
        (model.Draft, "owns_store", let_a_replaced_gateway_write),
    ),
    (
        "lost",
        "which is not stored",
        within(SINGLE, "gateway-crash", apart=1),
        of_the_simulator("answer_before_the_write_is_stored"),
    ),
    (
        "lost",
        "has ended, and it is held",
        within(SINGLE, "lost-link"),
        of_the_simulator("take_silence_for_an_ending"),
    ),
    (
        "partial",
        "is listed before its group is granted",
        within(GROUP),
        of_the_simulator("list_each_member_as_it_is_granted"),
    ),
    (
        "partial",
        "was given 1 of 2 devices",
        within(GROUP, "expiry"),
        of_the_simulator("show_the_members_that_are_left"),
    ),
    (
        "partial",
        "is cancelled, and nothing takes back",
        within(GROUP, "cancel"),
        of_the_simulator("leave_the_granted_members_of_a_failed_group"),
    ),
    ("partial", "was given 1 of 2 devices", within(GROUP), of_sharing("sends_only_the_first")),
    ("served", "still waits", within(BOTH), of_sharing("each_group_keeps_its_first_device")),
    (
        "served",
        "still waits",
        within(SINGLE, "lost-link"),
        of_the_simulator("forget_a_request_whose_dispatch_was_lost"),
    ),
    (
        "served",
        "is never cleared",
        within(SINGLE, "cancel"),
        of_the_simulator("keep_a_recalled_dispatch"),
    ),
    (
        "served",
        "can repeat for ever",
        within(SINGLE, "cancel"),
        (Fleet, "abandon_confirmed", repeat_an_abandon_that_was_confirmed),
    ),
    (
        "error",
        "KeyError",
        within(SINGLE, "cancel"),
        (WorkerPlacement, "withdraw", expect_a_cancelled_request_to_be_queued),
    ),
    (
        "key",
        "two states with one key differ",
        within(SINGLE, "lost-link"),
        (Fleet, "reported", decide_by_what_the_key_leaves_out),
    ),
]


def violation_within(bound):
    found = Search(bound)
    with pytest.raises(Violation) as caught:  # noqa: PT012
        found.run()
        found.transitions.audit(1_000)
    print(f"\n{caught.value}")
    return caught.value


@pytest.mark.parametrize(
    ("check", "words", "bound", "patch"), VARIANTS, ids=[row[3][2].__name__ for row in VARIANTS]
)
def test_a_broken_variant_fails_the_search(monkeypatch, check, words, bound, patch):
    monkeypatch.setattr(*patch)
    violation = violation_within(bound)
    assert violation.check == check
    assert words in violation.what


def test_every_check_has_a_broken_variant():
    assert {check for check, *_ in VARIANTS} == CHECKS.keys()


def test_a_livelock_that_never_repeats_a_state_is_caught_by_its_length(monkeypatch):
    monkeypatch.setattr(search, "MAX_DEPTH", 20)
    assert Search(within(SINGLE)).run().depth < 20
    monkeypatch.setattr(Fleet, "_lease_reported", ask_again_at_each_grant)
    assert "still busy after 20 steps" in violation_within(within(SINGLE)).what


def test_the_trace_is_a_shortest_one_in_plain_words(monkeypatch):
    monkeypatch.setattr(Dispatches, "abandon_all", send_elsewhere_without_abandoning)
    violation = violation_within(within(SINGLE, "lost-link", "long-absence"))
    assert str(violation).splitlines() == [
        "   1. the single caller calls gateway 1 to ask; the single caller is told: waiting",
        "   2. worker a reads the call to dispatch req1.try1",
        "   3. the start of worker a's device ends",
        "   4. FAULT: gateway 1 loses its link to worker a",
        "   5. FAULT: gateway 1 goes 10 s without one of its workers",
        "   6. worker b reads the call to dispatch req1.try2",
        "   7. the start of worker b's device ends",
        'This breaks "one holder": the single caller has 2 leases, not 1.',
    ]
