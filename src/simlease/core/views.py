"""Requests and catalogs as callers see them."""

from typing import Any

from simlease.contract.driver import Offer
from simlease.contract.records import (
    Caller,
    DeviceClass,
    Image,
    LeaseRequest,
    PlatformCatalog,
    Waiting,
    iso_time,
)
from simlease.contract.versions import version_key
from simlease.core.outcome import Moment
from simlease.core.placement import Placement
from simlease.core.requests import Requests
from simlease.core.state import StoredRequest


class RequestViews:
    """Read-only access to a scheduler's requests."""

    def __init__(self, requests: Requests, placement: Placement[Any]) -> None:
        self._requests = requests
        self._placement = placement

    @property
    def queue_depth(self) -> int:
        return len(self._requests.waiting)

    def find(self, request_id: str) -> StoredRequest | None:
        return self._requests.by_id.get(request_id)

    def in_order(self) -> list[StoredRequest]:
        """Those that are waiting."""
        return self._requests.in_order()

    def view(self, request: StoredRequest, now: Moment) -> LeaseRequest:
        """Without the lease of a granted request, which the worker or gateway adds."""
        created_at = iso_time(request.created_at)
        if request.state != "waiting":
            return LeaseRequest(
                id=request.id, created_at=created_at, state=request.state, error=request.error
            )
        progress = self._placement.progress(request, now)
        return LeaseRequest(
            id=request.id,
            created_at=created_at,
            state=progress.state,
            queue_position=progress.position,
            eta_seconds=progress.eta_seconds,
            reason=self._placement.why_waiting(request) if progress.state == "queued" else None,
        )

    def waiting(self, caller: Caller, now: Moment) -> list[Waiting]:
        return [self._row(each, now) for each in self.in_order() if caller.may_read(each.owner)]

    def _row(self, request: StoredRequest, now: Moment) -> Waiting:
        progress = self._placement.progress(request, now)
        away = "its caller has hung up" if request.away else None
        return Waiting(
            id=request.id,
            requester_id=request.requester,
            spec=request.want,
            created_at=request.created_at,
            stage="queued" if progress.state == "queued" else "starting",
            queue_position=progress.position,
            reason=away or self._placement.why_waiting(request),
            worker_id=progress.worker_id,
        )


def catalog_view(platform: str, offer: Offer) -> PlatformCatalog:
    runtimes: dict[str, set[str]] = {}
    aliases: dict[str, list[str]] = {}
    classes: dict[str, DeviceClass] = {}
    defaults: dict[str, str] = {}
    images: set[tuple[str, str]] = set()
    # A stable sort: among kinds with the newest OS the driver's order decides, as for a request.
    for kind in sorted(offer.kinds, key=lambda k: version_key(k.spec.os_version), reverse=True):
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
    )


def _in_order(versions: set[str]) -> list[str]:
    return sorted(versions, key=lambda version: (version_key(version), version))
