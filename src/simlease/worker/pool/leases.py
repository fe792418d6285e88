"""Leases from grant to end, and the health of the devices under them."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from simlease.contract.driver import Handle, Health
from simlease.contract.errors import SimleaseError
from simlease.contract.policy import Policy
from simlease.contract.recordings import recording_id_of
from simlease.contract.records import EndReason, ExposedPort, Notice
from simlease.core.holders import holder_fields
from simlease.core.lease_index import LeaseIndex
from simlease.core.matching import merge_ports
from simlease.core.outcome import Moment, Outcome
from simlease.core.state import StoredRequest
from simlease.core.teams import Teams
from simlease.core.timers import Timers
from simlease.worker.pool.inventory import Inventory
from simlease.worker.pool.lifecycle import Lifecycle
from simlease.worker.pool.state import (
    Effect,
    EndedLease,
    EndResources,
    ExposeAgain,
    StartRecording,
    StoredDevice,
    StoredLease,
)

_NOTICES_KEPT = 16
_LONGEST_WARNING_MS = 300_000
_LONGEST_MARGIN_MS = 1_000


class Leases:
    def __init__(
        self,
        policy: Policy,
        index: LeaseIndex[StoredLease],
        teams: Teams,
        inventory: Inventory,
        lifecycle: Lifecycle,
        outcome: Outcome[Effect],
        timers: Timers,
    ) -> None:
        self.just_ended: dict[str, EndedLease] = {}
        """Ended leases that are not in the database yet."""
        self.policy = policy
        self._index = index
        self._teams = teams
        self._inventory = inventory
        self._lifecycle = lifecycle
        self._outcome = outcome
        self._timers = timers
        self._unstored_ends: dict[int, str] = {}
        self._stored_ahead: dict[str, int] = {}
        """For a lease that is stored with a margin, the last moment whose renewal that covers."""
        self._bad_readings: Counter[str] = Counter()
        self._fence = 0

    def restore(self, leases: Sequence[StoredLease], fence: int) -> None:
        self._fence = fence
        self._index.restore(sorted(leases, key=attrgetter("fence")))
        self._inventory.count_daemons(sum(map(attrgetter("hosted"), leases)))
        self._timers.set_all(self._expire, {lease.id: lease.deadline for lease in leases})
        self._timers.set_all(self._warn, {x.id: x.warn_at for x in leases if x.warn_at})
        self._outcome.effects.extend(ExposeAgain(lease.id) for lease in leases if lease.exposed)
        for lease in leases:
            if lease.controller is not None:  # Its connection ended with the last daemon.
                self.return_control(lease)

    def end_hosted(self, now: Moment) -> None:
        """Their agent-device daemons hold sessions that do not outlive this process."""
        for lease in [lease for lease in self._index.by_id.values() if lease.hosted]:
            self.end(lease, "device-lost", now, intact=True)

    def grant(
        self,
        lease_id: str,
        request: StoredRequest,
        device: StoredDevice,
        placed: int | None,
        now: Moment,
    ) -> None:
        # One counter for all devices, so that it still grows if one is removed and comes back.
        self._fence += 1
        self._outcome.store("counter", "fence", self._fence)
        hold_ms = self._max_hold_ms(request)
        lease = StoredLease(
            id=lease_id,
            request_id=request.id,
            owner=request.owner,
            requester=request.requester,
            # An id that a gateway made has a dot, which a caller's chosen id may not have.
            chosen="." not in (request.chosen_id or "."),
            hosted=request.want.hosted,
            label=request.label,
            team=request.team,
            token_label=request.token_label,
            run_id=request.run_id,
            recording_id=recording_id_of(lease_id, request.id) if request.want.record else None,
            baseline=device.handle.setup.baseline,
            device_id=device.id,
            fence=self._fence,
            ttl_ms=request.ttl_ms,
            deadline=now.ms + min(request.ttl_ms, hold_ms or request.ttl_ms),
            hold_until=hold_ms and now.ms + hold_ms,
            warn_at=hold_ms and now.ms + hold_ms - min(hold_ms // 5, _LONGEST_WARNING_MS),
            granted_at=now.wall,
            renewed_at=now.wall,
        )
        if lease.warn_at:
            self._timers.set(self._warn, lease.id, lease.warn_at)
        self._teams.lease_began(lease.id, lease, device.driver.platform)
        self._inventory.count_daemons(lease.hosted)
        self._timers.set(self._expire, lease.id, lease.deadline)
        self._put(lease)
        self._lifecycle.move(device, "leased", now, lease_id=lease_id)
        if lease.recording_id:
            self._outcome.effects.append(StartRecording(lease_id))
        self._outcome.emit(
            "lease.granted",
            leaseId=lease_id,
            deviceId=device.id,
            requestId=request.id,
            fence=lease.fence,
            platform=device.driver.platform,
            source=device.origin if device.since > request.asked else "warm",
            dispatched=request.dispatched,
            **_recording_field(lease),
            **holder_fields(lease),
            **request.wait_times(placed, now.ms),
        )

    def renew(self, lease: StoredLease, ttl_ms: int, now: Moment) -> StoredLease:
        """A holder that renews many times a second causes one write and one event a second.

        Its deadline is stored with a margin, which covers the renewals that come within it. Only
        a restart makes the stored deadline the real one.
        """
        deadline = lease.capped(now.ms + ttl_ms)
        renewed = replace(lease, ttl_ms=ttl_ms, deadline=deadline, renewed_at=now.wall)
        same_ttl = ttl_ms == lease.ttl_ms
        if same_ttl and now.ms <= self._stored_ahead.get(lease.id, -1):
            self._index.put(renewed)
            return renewed
        self._timers.set(self._expire, lease.id, deadline)
        self._outcome.emit("lease.renewed", leaseId=lease.id, newDeadline=deadline + now.offset)
        self._put(renewed)
        margin = min(ttl_ms // 10, _LONGEST_MARGIN_MS)
        if same_ttl and now.ms + ttl_ms - lease.deadline < margin:
            self._stored_ahead[lease.id] = now.ms + margin
            ahead = replace(renewed, deadline=lease.capped(deadline + margin))
            self._outcome.store("lease", lease.id, ahead)
        return renewed

    def record_exposed(self, lease: StoredLease, ports: Sequence[ExposedPort]) -> None:
        if (exposed := merge_ports(lease.exposed, ports)) != lease.exposed:
            self._put(replace(lease, exposed=exposed))

    def take_control(self, lease: StoredLease, controller: str) -> None:
        if lease.controller is not None:
            raise SimleaseError(
                "DEVICE_BUSY",
                f"{lease.controller} has control of this device.",
                hint="Wait until they return it, or close their page.",
            )
        ids = {"leaseId": lease.id, "deviceId": lease.device_id}
        self._outcome.emit("lease.control-taken", **ids, controller=controller)
        notice = Notice("control_taken", lease.id, lease.device_id, controller=controller)
        self._notify(replace(lease, controller=controller), notice)

    def return_control(self, lease: StoredLease) -> None:
        ids = {"leaseId": lease.id, "deviceId": lease.device_id}
        self._outcome.emit("lease.control-returned", **ids, controller=lease.controller)
        notice = Notice("control_returned", lease.id, lease.device_id, controller=lease.controller)
        self._notify(replace(lease, controller=None), notice)

    def mark_delivered(self, lease: StoredLease) -> None:
        self._put(replace(lease, delivered=lease.noticed))

    def end(
        self, lease: StoredLease, reason: EndReason, now: Moment, *, intact: bool = False
    ) -> None:
        """`intact` says that only its agent-device daemon was lost, so a reset is enough."""
        self._index.remove(lease)
        self._inventory.count_daemons(-lease.hosted)
        self._timers.clear(self._expire, lease.id)
        self._timers.clear(self._warn, lease.id)
        self._bad_readings.pop(lease.id, None)
        self._stored_ahead.pop(lease.id, None)
        ended = self.just_ended[lease.id] = EndedLease(
            lease.id, lease.owner, lease.device_id, reason
        )
        keep_ms = self.policy.lease.ended_id_retention_ms
        self._unstored_ends[lease.fence] = lease.id
        self._outcome.store("lease", lease.id, None)
        self._outcome.store("ended", lease.id, ended, keep_ms)
        device = self._inventory.by_id[lease.device_id]
        held_ms = max(now.wall - lease.granted_at, 0)
        self._teams.lease_ended(lease.id, device.driver.platform, held_ms)
        self._outcome.emit(
            "lease.expired" if reason in ("expired", "max-hold") else "lease.released",
            leaseId=lease.id,
            deviceId=lease.device_id,
            ownerId=lease.owner,
            reason="explicit" if reason == "released" else reason,
            platform=device.driver.platform,
            model=device.kind.spec.model,
            udid=device.handle.name,
            heldMs=held_ms,
            **_recording_field(lease),
            **holder_fields(lease),
        )
        self._outcome.effects.append(EndResources(lease.fence))
        self._lifecycle.reclaim(
            device, lease.fence, now, lost=reason == "device-lost" and not intact
        )

    def ending_stored(self, fence: int) -> None:
        self.just_ended.pop(self._unstored_ends.pop(fence), None)

    def observed(self, lease: StoredLease, health: Health, now: Moment, *, sure: bool) -> None:
        device = self._inventory.by_id[lease.device_id]
        if health.state == "running" or health.attached:
            self._bad_readings.pop(lease.id, None)
        elif health.state != "unknown":
            self._bad_readings[lease.id] += 1
            if sure or self._bad_readings[lease.id] >= self.policy.health.stable_observations:
                del self._bad_readings[lease.id]
                self._crashed(lease, device, health, now)
                return
        self._lifecycle.probe_later(device, now)

    def recovered(self, lease: StoredLease, handle: Handle, now: Moment) -> None:
        device = self._inventory.by_id[lease.device_id]
        attempts = device.failures + 1
        self._lifecycle.move(device, "leased", now, handle=handle, failures=0, cause=None)
        self._outcome.emit(
            "device.recovered", deviceId=device.id, leaseId=lease.id, attempts=attempts
        )
        notice = Notice("device_recovered", lease.id, device.id, attempts, address=handle.address)
        self._notify(lease, notice)
        if lease.exposed:
            self._outcome.effects.append(ExposeAgain(lease.id))

    def recovery_failed(self, lease: StoredLease, cause: str, now: Moment) -> None:
        device, health = self._inventory.by_id[lease.device_id], self.policy.health
        failures = device.failures + 1
        self._outcome.emit(
            "device.recovery-failed", deviceId=device.id, leaseId=lease.id, cause=cause
        )
        if failures >= health.max_recovery_attempts:
            self.end(lease, "device-lost", now)
        else:
            retry_at = now.ms + health.recovery_backoff_ms
            self._lifecycle.move(device, "leased", now, failures=failures, retry_at=retry_at)

    def _crashed(self, lease: StoredLease, device: StoredDevice, how: Health, now: Moment) -> None:
        self._outcome.emit(
            "device.crash-detected", deviceId=device.id, leaseId=lease.id, reason=how.reason
        )
        if how.state == "missing" or lease.hosted or not self.policy.health.max_recovery_attempts:
            self.end(lease, "device-lost", now)
        else:
            self._notify(lease, Notice("device_unhealthy", lease.id, device.id))
            self._lifecycle.begin(device, "leased", "restart", now, cause=how.reason or None)

    def _notify(self, lease: StoredLease, notice: Notice) -> None:
        notices = (*lease.notices, notice)[-_NOTICES_KEPT:]
        self._put(replace(lease, notices=notices, noticed=lease.noticed + 1))

    def _put(self, lease: StoredLease) -> StoredLease:
        self._index.put(lease)
        self._stored_ahead.pop(lease.id, None)
        self._outcome.store("lease", lease.id, lease)
        return lease

    def _expire(self, lease_id: str, now: Moment) -> None:
        lease = self._index.by_id[lease_id]
        if now.ms < lease.deadline:  # A renewal that is not stored leaves the timer as it is.
            self._timers.set(self._expire, lease.id, lease.deadline)
        else:
            self.end(lease, "max-hold" if lease.deadline == lease.hold_until else "expired", now)

    def _max_hold_ms(self, request: StoredRequest) -> int | None:
        """A gateway's limit and this worker's both apply."""
        own = self._teams.policy_of(request).max_hold_ms or self.policy.lease.max_hold_ms
        return min(filter(None, [own, request.max_hold_ms]), default=None)

    def _warn(self, lease_id: str, now: Moment) -> None:
        lease = self._index.by_id[lease_id]
        left_ms = max((lease.hold_until or 0) - now.ms, 0)
        self._outcome.emit(
            "lease.hold-ending", leaseId=lease.id, remainingMs=left_ms, **holder_fields(lease)
        )
        notice = Notice("hold_ending", lease.id, lease.device_id, remaining_ms=left_ms)
        self._notify(replace(lease, warn_at=None), notice)


def _recording_field(lease: StoredLease) -> dict[str, str]:
    return {"recordingId": lease.recording_id} if lease.recording_id else {}
