"""Requests and catalogs as callers see them."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from msgspec.structs import replace

from simlease.contract.driver import Offer
from simlease.contract.modes import SlimCategory
from simlease.contract.policy import TeamPolicy
from simlease.contract.records import (
    Caller,
    DeviceClass,
    Image,
    LeaseRequest,
    Member,
    PlatformCatalog,
    Waiting,
    Want,
    iso_time,
)
from simlease.contract.versions import version_key
from simlease.core.holders import team_of
from simlease.core.order import Rank
from simlease.core.outcome import Moment
from simlease.core.placement import Placement, Progress, Wait
from simlease.core.requests import Requests
from simlease.core.state import StoredRequest
from simlease.core.teams import Teams
from simlease.core.waits import Waits

CAPACITY_KEYS = ("running", "maxRunning", "warm", "used", "limit", "reserved", "overLimit")
CRASHED = "it stopped running"
"""The cause of a crash, if the driver gave none."""


class RequestViews:
    """Read-only access to a scheduler's requests."""

    def __init__(
        self, requests: Requests, placement: Placement[Any], waits: Waits, teams: Teams
    ) -> None:
        self._requests = requests
        self._placement = placement
        self._waits = waits
        self._teams = teams

    @property
    def queue_depth(self) -> int:
        return len(self._requests.waiting)

    @property
    def physical_queue_depth(self) -> int:
        return sum(self._requests.by_id[key].want.physical for key in self._requests.waiting)

    def find(self, request_id: str) -> StoredRequest | None:
        return self._requests.by_id.get(request_id)

    def in_order(self) -> list[StoredRequest]:
        """Those that are waiting."""
        return self._requests.in_order()

    def downloading(self) -> list[StoredRequest]:
        """Those that wait for a download, by arrival."""
        waiting = map(self._requests.by_id.__getitem__, self._requests.waiting)
        return sorted((each for each in waiting if each.downloads), key=lambda each: each.arrival)

    def view(self, request: StoredRequest, now: Moment) -> LeaseRequest:
        """Without the lease of a granted request, which the worker or gateway adds."""
        created_at = iso_time(request.created_at)
        if request.state != "waiting":
            return LeaseRequest(
                id=request.id,
                created_at=created_at,
                state=request.state,
                priority=request.priority,
                error=request.error,
            )
        progress, wait = self._progress(request, now)
        queued = progress.state == "queued"
        return LeaseRequest(
            id=request.id,
            created_at=created_at,
            state=progress.state,
            queue_position=progress.position,
            eta_seconds=progress.eta_seconds,
            reason=wait.reason if queued else None,
            cause=wait.cause if queued else None,
            priority=request.priority,
            warning=self._waits.warning(request) if queued else None,
        )

    def waiting(self, caller: Caller, now: Moment) -> list[Waiting]:
        rows = [self._row(each, now) for each in self.in_order() if caller.may_read(each.owner)]
        if self._teams.policies:
            rows.sort(key=lambda row: row.queue_position or 0)
        return rows

    def waiting_ids(self) -> list[str]:
        return list(self._requests.waiting)

    def waiter(self, request_id: str, now: Moment) -> Waiting | None:
        is_waiting = request_id in self._requests.waiting
        return self._row(self._requests.by_id[request_id], now) if is_waiting else None

    def rank(self, request_id: str) -> Rank:
        return self._requests.queue.rank(self._requests.by_id[request_id])

    @property
    def team_policies(self) -> Mapping[str, TeamPolicy]:
        return self._teams.policies

    def _progress(self, request: StoredRequest, now: Moment) -> tuple[Progress, Wait]:
        if request.downloads:
            return Progress("downloading"), self._waits.why(request)
        progress, wait = self._placement.progress(request, now), self._waits.why(request)
        if progress.position:
            estimate = self._waits.estimate(request, wait, progress.position)
            progress = progress._replace(eta_seconds=estimate)
        return progress, wait

    def _row(self, request: StoredRequest, now: Moment) -> Waiting:
        progress, wait = self._progress(request, now)
        away = "its caller has hung up" if request.away else None
        return Waiting(
            id=request.id,
            requester_id=request.requester,
            spec=request.want.shown(),
            created_at=request.created_at,
            stage="queued" if progress.state == "queued" else "starting",
            queue_position=progress.position,
            reason=away or wait.reason,
            worker_id=progress.worker_id,
            members=list(map(Want.shown, request.wants)) if request.others else [],
            team=team_of(request),
            token_label=request.token_label,
            label=request.label,
            run_id=request.run_id,
            priority=request.priority,
            cause=wait.cause,
            eta_seconds=progress.eta_seconds,
        )


def group_view(each: Sequence[LeaseRequest], lease_ids: Sequence[str]) -> LeaseRequest:
    """A granted group, from the request as it would look with each of its leases alone."""
    members = [
        Member(one.lease, one.device, one.environment or {}, one.timing)
        for one in each
        if one.lease and one.device and one.timing
    ]
    if len(members) == len(each):
        return replace(each[0], members=members)
    if failed := next((one for one in each if one.error), None):
        return replace(failed, error={**(failed.error or {}), "leaseIds": list(lease_ids)})
    return next(one for one in each if one.lease is None)


def catalog_view(platform: str, offer: Offer) -> PlatformCatalog:
    runtimes: dict[str, set[str]] = {}
    aliases: dict[str, list[str]] = {}
    classes: dict[str, DeviceClass] = {}
    defaults: dict[str, str] = {}
    images: set[tuple[str, str]] = set()
    # A stable sort: among kinds with the newest OS the driver's order decides, as for a request.
    by_os = sorted(offer.kinds, key=lambda k: version_key(k.spec.os_version), reverse=True)
    for kind in offer.kinds if offer.model_first else by_os:
        spec = kind.spec
        runtimes.setdefault(spec.model, set()).update(filter(None, [spec.os_version]))
        if kind.aliases:
            aliases[spec.model] = list(kind.aliases)
        if kind.device_class:
            classes[spec.model] = kind.device_class
            defaults.setdefault(kind.device_class, spec.model)
        if spec.image_tag:
            images.add((spec.os_version, spec.image_tag))
    every = _in_order(set().union(*runtimes.values()))
    modes = offer.modes or ("full",)
    slim = {k.spec.os_version for k in offer.kinds if k.can_be_slim and "slim" in modes}
    return PlatformCatalog(
        platform=platform,
        models=list(runtimes),
        runtimes=every,
        default_runtime=every[-1] if every else None,
        model_runtimes={model: _in_order(versions) for model, versions in runtimes.items()},
        model_aliases=aliases,
        model_classes=classes,
        class_defaults=defaults,
        images=[Image(runtime, tag) for runtime, tag in sorted(images)],
        tools=list(offer.tools),
        abilities=list(offer.abilities),
        options=list(offer.options),
        modes=list(modes),
        default_mode=modes[0],
        slim_runtimes=_in_order(slim),
        slim_categories=list(get_args(SlimCategory)) if slim else [],
    )


def _in_order(versions: set[str]) -> list[str]:
    return sorted(versions, key=lambda version: (version_key(version), version))
