"""Checks a run from what its clients recorded, without asking the daemon.

Times are readings of this machine's monotonic clock, which all of its processes share.
"""

import bisect
import itertools
import math
from collections import defaultdict
from typing import NamedTuple

_GONE = ("UNKNOWN_LEASE", "LEASE_ENDED")


class Call(NamedTuple):
    kind: str
    """status, lease, renew or release."""
    sent: float
    answered: float
    error: str | None = None
    lease: str | None = None
    device: str | None = None
    fence: int | None = None
    epoch: int | None = None
    pid: int | None = None


def two_serving(calls):
    """Answers from a daemon that had been replaced before the call was even sent."""
    statuses = sorted((call for call in calls if call.epoch is not None), key=lambda c: c.answered)
    answered = [call.answered for call in statuses]
    newest = [0, *itertools.accumulate((call.epoch for call in statuses), max)]
    owners = {}
    return [
        call
        for call in statuses
        if call.epoch < newest[bisect.bisect_left(answered, call.sent)]
        or owners.setdefault(call.epoch, call.pid) != call.pid
    ]


def holds(calls):
    """Each grant, with the moment at which its holder let go."""
    let_go = {call.lease: call.sent for call in calls if call.kind == "release"}
    grants = sorted((call for call in calls if call.fence is not None), key=lambda c: c.answered)
    return [(grant, let_go.get(grant.lease, math.inf)) for grant in grants]


def two_holders(calls):
    """Grants of a device that was still held, or whose fence did not grow."""
    by_device = defaultdict(list)
    for grant, until in holds(calls):
        by_device[grant.device].append((grant, until))
    return [
        grant
        for held in by_device.values()
        for (earlier, until), (grant, _) in itertools.pairwise(held)
        if grant.answered < until or grant.fence <= earlier.fence
    ]


def lost_leases(calls):
    """Leases that were granted, and were gone before their holders had released them."""
    return sorted({call.lease for call in calls if call.lease and call.error in _GONE})


def other_failures(calls):
    return [call for call in calls if call.error and not (call.lease and call.error in _GONE)]


def first_answers(calls, moments):
    """How long after each moment a call that was sent no earlier had its answer."""
    good = sorted((call.sent, call.answered) for call in calls if call.error is None)
    soonest = list(itertools.accumulate((answered for _, answered in reversed(good)), min))[::-1]
    return [soonest[bisect.bisect_left(good, (moment,))] - moment for moment in moments]
