"""The product within small bounds, and what the search itself relies on."""

import pytest
from support.exhaustive.__main__ import main
from support.exhaustive.model import FAULTS, Bound
from support.exhaustive.search import Search

from simlease.gateway.fleet.fleet import Fleet


def searched(bound):
    search = Search(bound)
    return search, search.run()


@pytest.fixture(scope="module")
def single_with_one_fault():
    return searched(Bound(1, callers=("single",), apart=2))


def test_no_order_of_deciding_storing_and_sending_breaks_a_check_for_both_callers():
    search, _ = searched(Bound(0))
    assert {caller.result for end in search.ends for caller in end.callers} == {"granted"}
    assert search.transitions.audit(len(search.transitions.merges) + 1) > 100


def test_no_fault_at_any_step_breaks_a_check_for_a_group():
    search, _ = searched(Bound(1, callers=("group",)))
    results = {end.callers[0].result for end in search.ends}
    assert results >= {"granted", "done", "REQUEST_NOT_CANCELLABLE", "LEASE_ENDED"}


def test_a_request_that_is_sent_elsewhere_has_one_lease():
    search, _ = searched(Bound(2, ("lost-link", "long-absence"), ("single",), apart=0))
    assert {end.callers[1].lease_ids for end in search.ends} >= {("a.lse1",), ("b.lse2",)}


@pytest.mark.parametrize("kind", [kind for kind in FAULTS if kind != "long-absence"])
def test_each_kind_of_fault_happens_and_is_recovered_from(kind):
    search, _ = searched(Bound(1, (kind,), ("single",), apart=0))
    assert {end.faults for end in search.ends} == {0, 1}


def test_storing_and_sending_at_once_after_the_last_fault_loses_no_ending(
    single_with_one_fault,
):
    apart, more = single_with_one_fault
    at_once, fewer = searched(apart.bound._replace(apart=1))
    assert fewer.states < more.states
    assert ends(at_once) == ends(apart)


def ends(search):
    return {
        (end.stores, end.callers, *(each.process.key for each in (end.gateways[-1], *end.workers)))
        for end in search.ends
    }


def test_merged_states_behave_alike(single_with_one_fault):
    assert single_with_one_fault[0].transitions.audit(100) > 500


def test_the_command_prints_its_bound_and_totals_and_exits_1_on_a_violation(monkeypatch, capsys):
    arguments = ["--exhaustive", "--faults", "1", "--kinds", "cancel", "--callers", "single"]
    assert main(arguments) == 0
    bound, totals, verdict = capsys.readouterr().out.splitlines()
    assert bound == "Callers: single. Faults: at most 1 (cancel)."
    assert all(word in totals for word in ("states", "steps", "depth"))
    assert verdict == "No order of events breaks a check."
    monkeypatch.setattr(Fleet, "abandon_confirmed", lambda self, dispatch_id: None)
    assert main(arguments) == 1
    assert "FAULT: the single caller decides to cancel" in capsys.readouterr().out
