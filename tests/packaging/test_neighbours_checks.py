"""The neighbour benchmark's checks can fail."""

import pytest

from benchmarks.neighbours import evaluate
from benchmarks.neighbours_holder import Renewal

QUIET, QUICK = Renewal(1, 3), Renewal(11, 11.9)


@pytest.mark.parametrize(
    ("renewals", "peak_mib", "missed"),
    [
        ([QUIET, QUICK], 249, []),
        ([QUIET, QUICK, Renewal(12, 13.1)], 249, ["load: slowest renewal"]),
        ([QUIET, Renewal(9.9, 11), QUICK], 249, ["load: slowest renewal"]),
        ([QUIET], 249, ["load: slowest renewal"]),
        ([QUIET, QUICK, Renewal(12, 12.1, "LEASE_ENDED")], 249, ["failed renewals"]),
        ([QUIET, QUICK], 251, ["peak memory"]),
    ],
    ids=["met", "slow", "under way", "none", "lost", "memory"],
)
def test_a_slow_renewal_a_lost_lease_and_too_much_memory_are_each_a_miss(
    renewals, peak_mib, missed
):
    figures = evaluate("load", renewals, 10, peak_mib=peak_mib, seconds=1)
    assert [figure.label.strip() for figure in figures if not figure.met] == missed
