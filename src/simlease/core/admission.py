"""The limits that a new request must meet to join the queue."""

from typing import Any

from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError, id_in_use
from simlease.contract.policy import LeasePolicy
from simlease.core.lease_index import LeaseIndex
from simlease.core.placement import Refusal
from simlease.core.requests import Requests
from simlease.core.state import DriverKey, StoredRequest

_RESERVED_FRACTION = 100


def check_ttl(ttl_ms: int, policy: LeasePolicy) -> int:
    if ttl_ms > policy.max_ttl_ms:
        raise SimleaseError(
            "BAD_REQUEST",
            f"`ttlMs` of {format_duration(ttl_ms, exact=True)} is over the maximum, "
            f"{format_duration(policy.max_ttl_ms, exact=True)}.",
            hint="Ask for less and renew, or raise lease.maxTtlMs.",
            maxTtlMs=policy.max_ttl_ms,
        )
    return ttl_ms


def check_replay(earlier: StoredRequest, new: StoredRequest) -> None:
    if (earlier.want, earlier.chosen_id) != (new.want, new.chosen_id):
        raise SimleaseError(
            "IDEMPOTENCY_CONFLICT",
            f"This Idempotency-Key belongs to request {earlier.id}, for something else.",
            hint="Use a new key for each distinct request.",
        )


def admit(
    new: StoredRequest, requests: Requests, leases: LeaseIndex[Any], policy: LeasePolicy
) -> Refusal | list[StoredRequest]:
    """The refusal, or else the earlier requests that `new` replaces.

    An agent that was killed while it waited, and asks again, replaces its old request.
    """
    own = sorted(requests.lookups.by_requester.of((new.owner, new.requester)))
    replaced = [request_id for request_id in own if requests.by_id[request_id].away]
    waiting = [request_id for request_id in own if not requests.by_id[request_id].away]
    held = leases.held_by(new.owner, new.requester)
    if len(held) + len(waiting) >= policy.max_per_requester and not new.dispatched:
        return Refusal("already-leased", _over_limit(new, held, waiting))
    if new.chosen_id is not None:
        with_same_id = requests.lookups.by_chosen_id.get(new.chosen_id)
        if new.chosen_id in leases.by_id or with_same_id not in (None, *replaced):
            return Refusal("lease-id-taken", id_in_use(new.chosen_id))
    if _queue_is_full(new, requests, len(replaced), policy.max_waiting):
        full = f"The queue is full: {policy.max_waiting} requests are waiting."
        hint = "Try later, or raise lease.maxWaiting."
        return Refusal("queue-full", SimleaseError("NO_CAPACITY", full, hint=hint))
    return [requests.by_id[request_id] for request_id in replaced]


def _queue_is_full(new: StoredRequest, requests: Requests, leaving: int, limit: int) -> bool:
    """Past the limit each token keeps a few places for each platform, up to twice the limit.

    Otherwise one token could fill the queue and shut everyone else out.
    """
    waiting = len(requests.waiting) - leaving
    own = requests.lookups.by_owner_and_driver.get((new.owner, DriverKey.of(new.want)), ())
    reserved = max(limit // _RESERVED_FRACTION, 1)
    return waiting >= (limit if len(own) >= reserved else 2 * limit)


def _over_limit(new: StoredRequest, held: list[str], waiting: list[str]) -> SimleaseError:
    has = f"holds lease {held[0]}" if held else f"is waiting with request {waiting[0]}"
    return SimleaseError(
        "REQUESTER_ALREADY_LEASED",
        f"Requester {new.requester} already {has}.",
        hint="Release it, give each agent its own --agent-id, or raise lease.maxPerRequester.",
        **({"leaseId": held[0]} if held else {"requestId": waiting[0]}),
    )
