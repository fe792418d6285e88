"""Leases from grant to end, and the health of the devices under them."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter

from msgspec.structs import replace

from simlease.contract.driver import Handle, Health
from simlease.contract.policy import Policy
from simlease.contract.records import EndReason, Notice
from simlease.pool.inventory import Inventory
from simlease.pool.lifecycle import Lifecycle
from simlease.pool.outcome import Moment, Outcome
from simlease.pool.state import (
    CutOff,
    Effect,
    EndedLease,
    StoredDevice,
    StoredLease,
    StoredRequest,
)
from simlease.pool.timers import Timers

_NOTICES_KEPT = 16


class Leases:
    def __init__(
        self,
        policy: Policy,
        inventory: Inventory,
        lifecycle: Lifecycle,
        outcome: Outcome[Effect],
        timers: Timers,
    ) -> None:
        self.live: dict[str, StoredLease] = {}
        self.just_ended: dict[str, EndedLease] = {}
        """Covers the time until the store can answer for them, which it then does for a day."""
        self.found_room: dict[str, int] = {}
        """When each request that now awaits a device stopped waiting for room."""
        self._policy = policy
        self._inventory = inventory
        self._lifecycle = lifecycle
        self._outcome = outcome
        self._timers = timers
        self._hosted: dict[str, dict[str, None]] = {}
        self._unstored_ends: dict[int, str] = {}
        self._bad_readings: Counter[str] = Counter()
        self._fence = 0

    def restore(self, leases: Sequence[StoredLease], fence: int) -> None:
        self._fence = fence
        self.live = {lease.id: lease for lease in sorted(leases, key=attrgetter("fence"))}
        for lease in [x for x in self.live.values() if x.hosted]:
            self._index(lease)
        self._timers.set_all(self._expire, {lease.id: lease.deadline for lease in leases})

    def held_by(self, owner: str, requester: str) -> list[str]:
        return self._by_requester.get((owner, requester), [])

    def hosted(self, owner: str) -> list[str]:
        return list(self._hosted.get(owner, ()))

    def end_hosted(self, now: Moment) -> None:
        """Their daemons hold sessions that do not outlive this process."""
        for lease in [lease for lease in self.live.values() if lease.hosted]:
            self.end(lease, "device-lost", now, intact=True)

    def grant(
        self, lease_id: str, request: StoredRequest, device: StoredDevice, now: Moment
    ) -> None:
        # One counter for all devices, so that it still grows if one is removed and comes back.
        self._fence += 1
        self._outcome.store("counter", "fence", self._fence)
        lease = StoredLease(
            id=lease_id,
            request_id=request.id,
            owner=request.owner,
            requester=request.requester,
            # A gateway's own ids have a dot, which no caller's may.
            chosen="." not in (request.chosen_id or "."),
            hosted=request.want.hosted,
            label=request.label,
            device_id=device.id,
            fence=self._fence,
            ttl_ms=request.ttl_ms,
            deadline=now.ms + request.ttl_ms,
            granted_at=now.wall,
            renewed_at=now.wall,
        )
        self._by_requester.setdefault((lease.owner, lease.requester), []).append(lease.id)
        self._index(lease)
        self._timers.set(self._expire, lease.id, lease.deadline)
        self._put(lease)
        self._lifecycle.move(device, "leased", now, lease_id=lease_id)
        self._outcome.tell(
            "lease.granted",
            leaseId=lease_id,
            deviceId=device.id,
            requester=request.requester,
            requestId=request.id,
            fence=lease.fence,
            source=device.origin if device.since > request.asked else "warm",
            dispatched=request.dispatched,
            **request.waits(self.found_room.get(request.id), now.ms),
        )

    def renew(self, lease: StoredLease, ttl_ms: int, now: Moment) -> StoredLease:
        lease = replace(lease, ttl_ms=ttl_ms, deadline=now.ms + ttl_ms, renewed_at=now.wall)
        self._timers.set(self._expire, lease.id, lease.deadline)
        self._outcome.tell("lease.renewed", leaseId=lease.id, newDeadline=now.wall + ttl_ms)
        return self._put(lease)

    def mark_delivered(self, lease: StoredLease) -> StoredLease:
        if lease.delivered == lease.noticed:
            return lease
        return self._put(replace(lease, delivered=lease.noticed))

    def end(
        self, lease: StoredLease, reason: EndReason, now: Moment, *, intact: bool = False
    ) -> None:
        """`intact`: it is the lease's daemon that was lost, so an ordinary reset will do."""
        if lease.hosted:
            self._inventory.host(-1)
            del self._hosted[lease.owner][lease.id]
            if not self._hosted[lease.owner]:
                del self._hosted[lease.owner]
        requester = lease.owner, lease.requester
        self._by_requester[requester].remove(lease.id)
        if not self._by_requester[requester]:
            del self._by_requester[requester]
        del self.live[lease.id]
        self._timers.clear(self._expire, lease.id)
        self._bad_readings.pop(lease.id, None)
        ended = self.just_ended[lease.id] = EndedLease(
            lease.id, lease.owner, lease.device_id, reason
        )
        keep_ms = self._policy.lease.ended_id_retention_ms
        self._unstored_ends[lease.fence] = lease.id
        self._outcome.store("lease", lease.id, None)
        self._outcome.store("ended", lease.id, ended, keep_ms)
        device = self._inventory.by_id[lease.device_id]
        self._outcome.tell(
            "lease.expired" if reason == "expired" else "lease.released",
            leaseId=lease.id,
            deviceId=lease.device_id,
            ownerId=lease.owner,
            reason="explicit" if reason == "released" else reason,
            platform=device.source.platform,
            requester=lease.requester,
            heldMs=max(now.wall - lease.granted_at, 0),
        )
        self._outcome.effects.append(CutOff(lease.fence))
        self._lifecycle.reclaim(
            device, lease.fence, now, lost=reason == "device-lost" and not intact
        )

    def end_stored(self, fence: int) -> None:
        self.just_ended.pop(self._unstored_ends.pop(fence), None)

    def observed(self, lease: StoredLease, health: Health, now: Moment, *, sure: bool) -> None:
        device = self._inventory.by_id[lease.device_id]
        if health.state == "running" or health.attached:
            self._bad_readings.pop(lease.id, None)
        elif health.state != "unknown":
            self._bad_readings[lease.id] += 1
            if sure or self._bad_readings[lease.id] >= self._policy.health.stable_observations:
                del self._bad_readings[lease.id]
                self._crashed(lease, device, health, now)
                return
        self._lifecycle.probe_later(device, now)

    def recovered(self, lease: StoredLease, handle: Handle, now: Moment) -> None:
        device = self._inventory.by_id[lease.device_id]
        attempts = device.failures + 1
        self._lifecycle.move(device, "leased", now, handle=handle, failures=0, cause=None)
        self._outcome.tell(
            "device.recovered", deviceId=device.id, leaseId=lease.id, attempts=attempts
        )
        notice = Notice("device_recovered", lease.id, device.id, attempts, address=handle.address)
        self._notify(lease, notice)

    def recovery_failed(self, lease: StoredLease, cause: str, now: Moment) -> None:
        device, health = self._inventory.by_id[lease.device_id], self._policy.health
        failures = device.failures + 1
        self._outcome.tell(
            "device.recovery-failed", deviceId=device.id, leaseId=lease.id, cause=cause
        )
        if failures >= health.max_recovery_attempts:
            self.end(lease, "device-lost", now)
        else:
            retry_at = now.ms + health.recovery_backoff_ms
            self._lifecycle.move(device, "leased", now, failures=failures, retry_at=retry_at)

    def _crashed(self, lease: StoredLease, device: StoredDevice, how: Health, now: Moment) -> None:
        self._outcome.tell(
            "device.crash-detected", deviceId=device.id, leaseId=lease.id, reason=how.reason
        )
        if how.state == "missing" or lease.hosted or not self._policy.health.max_recovery_attempts:
            self.end(lease, "device-lost", now)
        else:
            self._notify(lease, Notice("device_unhealthy", lease.id, device.id))
            self._lifecycle.begin(device, "leased", "restart", now)

    def _notify(self, lease: StoredLease, notice: Notice) -> None:
        notices = (*lease.notices, notice)[-_NOTICES_KEPT:]
        self._put(replace(lease, notices=notices, noticed=lease.noticed + 1))

    @cached_property
    def _by_requester(self) -> dict[tuple[str, str], list[str]]:
        """Made at its first use, which no renewal is. Change it before `live`."""
        held: dict[tuple[str, str], list[str]] = {}
        for lease in self.live.values():
            held.setdefault((lease.owner, lease.requester), []).append(lease.id)
        return held

    def _index(self, lease: StoredLease) -> None:
        if lease.hosted:
            self._inventory.host(1)
            self._hosted.setdefault(lease.owner, {})[lease.id] = None

    def _put(self, lease: StoredLease) -> StoredLease:
        self.live[lease.id] = lease
        self._outcome.store("lease", lease.id, lease)
        return lease

    def _expire(self, lease_id: str, now: Moment) -> None:
        self.end(self.live[lease_id], "expired", now)
