"""The promises. They are judged from what is stored and what callers were told, not from memory."""

import functools
from collections import Counter

from support.exhaustive.processes import CALLERS, WORKERS

from simlease.core.state import StoredRequest
from simlease.gateway.fleet.state import StoredDispatch, StoredLeaseReport, request_of
from simlease.worker.pool.state import EndedLease, StoredLease

CHECKS = {
    "holder": "one holder",
    "lost": "no lost acknowledgement",
    "partial": "no partial group",
    "served": "eventual service",
    "error": "no unforeseen error",
    "key": "merged states behave alike",
}


class Violation(Exception):
    def __init__(self, check, what):
        super().__init__(check, what)
        self.check, self.what, self.trace = check, what, []

    def __str__(self):
        steps = [f"{number:4}. {step}" for number, step in enumerate(self.trace, 1)]
        return "\n".join([*steps, f'This breaks "{CHECKS[self.check]}": {self.what}.'])


class Records:
    """The gateways' store and both workers' disks, read once."""

    def __init__(self, store, *disks):
        self.requests = store.load(StoredRequest, "request", "request.v2")
        self.dispatches = store.load(StoredDispatch, "dispatch", "group-dispatch")
        self.listed = store.load(StoredLeaseReport, "held")
        self.leases = {k: v for disk in disks for k, v in leases_on(disk).items()}
        ended = (each for disk in disks for each in disk.load(EndedLease, "ended").values())
        self.expired = {each.id for each in ended if each.reason == "expired"}
        abandoned = {each.id for each in self.dispatches.values() if each.abandoned}
        self.in_force = {k: v for k, v in self.leases.items() if v.request_id not in abandoned}
        """The leases that their workers hold, and that no gateway is taking back."""


_records = functools.lru_cache(maxsize=4_096)(Records)


@functools.cache
def leases_on(disk):
    return disk.load(StoredLease, "lease")


@functools.cache
def check_device(worker, holders):
    if len(holders) > 1:
        first, second = holders
        what = f"worker {WORKERS[worker]} granted {second} with no reset since {first}"
        raise Violation("holder", what)


@functools.cache
def check_always(stores, callers):
    records = _records(*stores)
    _check_leases(records)
    for (name, size), caller in zip(CALLERS, callers, strict=True):
        _check_caller(records, f"the {name} caller", size, caller)


def check_at_rest(stores, callers):
    """For a state from which only a fault leads on."""
    records = _records(*stores)
    for (name, _), caller in zip(CALLERS, callers, strict=True):
        if not caller.is_done:
            raise Violation("served", f"nothing more can happen, and the {name} caller still waits")
    if left := [*records.leases, *records.listed, *records.dispatches]:
        raise Violation("served", f"every caller has finished, and {left[0]} is never cleared")


def _check_leases(records):
    held = Counter(lease.requester for lease in records.in_force.values())
    for name, size in CALLERS:
        if held[name] > size:
            raise Violation("holder", f"the {name} caller has {held[name]} leases, not {size}")
    for lease in records.in_force.values():
        request = records.requests.get(request_of(lease.request_id))
        if request is None:
            raise Violation("holder", f"{lease.id} is held for a request that is not stored")
        if request.state in ("cancelled", "failed"):
            what = f"{request.id} is {request.state}, and nothing takes back {lease.id}"
            raise Violation("partial" if request.others else "holder", what)
    for lease_id, listed in records.listed.items():
        request = records.requests[request_of(listed.report.lease.request_id)]
        if request.others and request.state != "granted":
            raise Violation("partial", f"{lease_id} is listed before its group is granted")


def _check_caller(records, who, size, caller):
    request = records.requests.get(caller.request_id)
    if caller.request_id and request is None:
        raise Violation("lost", f"{who} was told of {caller.request_id}, which is not stored")
    if caller.result == "granted":
        if len(set(caller.lease_ids)) != size:
            raise Violation("partial", f"{who} was given {len(caller.lease_ids)} of {size} devices")
        if request.lease_ids != caller.lease_ids:
            raise Violation("lost", f"{who} was told of a grant that is not stored")
        for lease_id in caller.lease_ids[caller.given_up :]:
            if lease_id not in records.in_force and lease_id not in records.expired:
                raise Violation("lost", f"{who} holds {lease_id}, which has been taken from it")
    elif caller.result == "done":
        if request.state not in ("cancelled", "failed"):
            raise Violation("lost", f"{who} has cancelled, and its request is {request.state}")
    elif caller.result == "UNKNOWN_LEASE_REQUEST":
        raise Violation("lost", f"{who} was told of {caller.request_id}, which is now unknown")
    elif caller.result not in (None, "absent", "waiting", "REQUEST_NOT_CANCELLABLE"):
        has_expired = request and not records.expired.isdisjoint(request.lease_ids)
        if not (caller.result == "LEASE_ENDED" and has_expired):
            raise Violation("served", f"{who} was answered {caller.result}, for no cause")
    for lease_id in caller.lease_ids[: caller.released]:
        if lease_id in records.leases:
            raise Violation("lost", f"{who} was told that {lease_id} has ended, and it is held")
