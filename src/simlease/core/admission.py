"""Makes a new request, and applies the limits that it must meet to join the queue."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError, id_in_use
from simlease.contract.messages import AskForLease
from simlease.contract.policy import LeasePolicy, TeamPolicy
from simlease.contract.records import Caller, Want
from simlease.core.baselines import key_of
from simlease.core.holders import team_of
from simlease.core.lease_index import LeaseIndex
from simlease.core.outcome import Moment
from simlease.core.placement import Refusal
from simlease.core.requests import Requests
from simlease.core.state import DriverKey, StoredRequest
from simlease.core.teams import Teams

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


def new_request(
    caller: Caller,
    ask: AskForLease,
    wants: Sequence[Want],
    policy: LeasePolicy,
    teams: Teams,
    now: Moment,
) -> StoredRequest:
    """It has no id and no arrival number yet."""
    want, *others = wants
    request = StoredRequest(
        id="",
        arrival=0,
        owner=caller.principal,
        requester=ask.requester_id or caller.principal,
        want=want,
        others=tuple(others),
        ttl_ms=check_ttl(ask.ttl_ms or policy.default_ttl_ms, policy),
        created_at=now.wall,
        asked=now.ms,
        timeout_ms=ask.timeout_ms,
        no_wait=ask.no_wait,
        chosen_id=ask.lease_id,
        label=ask.label,
        team=caller.team,
        token_label=caller.token_label,
        run_id=ask.run_id,
        holding=tuple(dict.fromkeys(ask.holding)),
        key=ask.idempotency_key,
    )
    return replace(request, priority=min(ask.priority, teams.policy_of(request).max_priority))


def check_replay(earlier: StoredRequest, new: StoredRequest) -> None:
    def asked(request: StoredRequest) -> list[object]:
        """A baseline may have been saved again in between."""
        baselines = [want.baseline and key_of(want.baseline) for want in request.wants]
        return [request.chosen_id, baselines, [replace(w, baseline=None) for w in request.wants]]

    if asked(earlier) != asked(new):
        raise SimleaseError(
            "IDEMPOTENCY_CONFLICT",
            f"This Idempotency-Key belongs to request {earlier.id}, for something else.",
            hint="Use a new key for each distinct request.",
        )


def admit(
    new: StoredRequest,
    requests: Requests,
    leases: LeaseIndex[Any],
    policy: LeasePolicy,
    team: TeamPolicy,
) -> Refusal | list[StoredRequest]:
    """The refusal, or else the earlier requests that `new` replaces.

    An agent that was killed while it waited, and asks again, replaces its old request.
    """
    own = sorted(requests.lookups.by_requester.of((new.owner, new.requester)))
    replaced = [request_id for request_id in own if requests.by_id[request_id].away]
    waiting = [request_id for request_id in own if not requests.by_id[request_id].away]
    held = leases.held_by(new.owner, new.requester)
    if not new.dispatched:
        granted = {leases.by_id[lease_id].request_id for lease_id in held}  # A group counts once.
        if len(granted) + len(waiting) >= policy.max_per_requester:
            return Refusal("already-leased", _over_limit(new, held, waiting))
    if refusal := over_team_limit(new, team):
        return refusal
    if new.chosen_id is not None:
        with_same_id = requests.lookups.by_chosen_id.get(new.chosen_id)
        if new.chosen_id in leases.by_id or with_same_id not in (None, *replaced):
            return Refusal("lease-id-taken", id_in_use(new.chosen_id))
    of_team = requests.lookups.count_by_team[team_of(new)] - len(replaced)
    if team.max_waiting is not None and of_team >= team.max_waiting:
        full = f"The queue of team {team_of(new)} is full: its maxWaiting is {team.max_waiting}."
        return _queue_full(full, f"teams.{team_of(new)}.maxWaiting")
    if _queue_is_full(new, requests, len(replaced), policy.max_waiting):
        full = f"The queue is full: {policy.max_waiting} requests are waiting."
        return _queue_full(full, "lease.maxWaiting")
    return [requests.by_id[request_id] for request_id in replaced]


def over_team_limit(request: StoredRequest, team: TeamPolicy) -> Refusal | None:
    """For a group that is larger than all that its team may hold."""
    if team.max_leases is None or request.size <= team.max_leases:
        return None
    name = team_of(request)
    error = SimleaseError(
        "GROUP_TOO_LARGE",
        f"The group has {request.size} devices, and team {name} may hold {team.max_leases}.",
        hint=f"Ask for fewer, or raise teams.{name}.maxLeases.",
        available=team.max_leases,
    )
    return Refusal("group-too-large", error)


def _queue_full(message: str, key: str) -> Refusal:
    hint = f"Try later, or raise {key}."
    error = SimleaseError("NO_CAPACITY", message, hint=hint, capacityReason="queue-full")
    return Refusal("queue-full", error)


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
        requesterId=new.requester,
        **({"leaseId": held[0], "existingLeaseId": held[0]} if held else {"requestId": waiting[0]}),
    )
