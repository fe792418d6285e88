"""A worker's state machine. Each public method is an input: a call, or a driver's result."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from simlease.contract.driver import Handle, Health, Kind, Offer
from simlease.contract.errors import SimleaseError
from simlease.contract.fleet import Dispatch
from simlease.contract.messages import ForgetLearned
from simlease.contract.policy import Policy
from simlease.contract.records import (
    CleanupAction,
    EndReason,
    ExposedPort,
    Spec,
    Want,
)
from simlease.contract.text import fold_name
from simlease.core.matching import lacks_required
from simlease.core.outcome import Moment
from simlease.core.placement import Refusal
from simlease.core.scheduler import Scheduler
from simlease.core.state import Download, DriverKey, StoredRequest
from simlease.core.teams import Use
from simlease.worker.pool import slim
from simlease.worker.pool.cleanup import due_actions
from simlease.worker.pool.copies import LocalCopies, no_copy
from simlease.worker.pool.fitting import Fits
from simlease.worker.pool.inventory import Inventory
from simlease.worker.pool.learned import Learned
from simlease.worker.pool.leases import Leases
from simlease.worker.pool.lifecycle import Lifecycle
from simlease.worker.pool.placement import DevicePlacement
from simlease.worker.pool.pressure import MemoryReading, PressureWatch
from simlease.worker.pool.state import (
    Effect,
    EndedLease,
    Stored,
    StoredCopy,
    StoredDevice,
    StoredLease,
)
from simlease.worker.pool.supply import Supply
from simlease.worker.pool.views import PoolViews
from simlease.worker.pool.warm import Warming


class Pool(Scheduler[Effect, StoredLease]):
    _placement: DevicePlacement
    _copies: LocalCopies

    def __init__(self, policy: Policy, new_id: Callable[[str], str]) -> None:
        super().__init__(policy.lease, policy.teams, new_id)
        outcome, timers = self._outcome, self._timers
        self._policy = policy
        self._inventory = inventory = Inventory(policy.capacity, outcome, self._changes)
        self._lifecycle = lifecycle = Lifecycle(policy, inventory, outcome, timers)
        self._leases = Leases(
            policy, self._index, self._teams, inventory, lifecycle, outcome, timers
        )
        self._copies = LocalCopies(
            self._baselines, inventory, lifecycle, self._requests, outcome, self._fail
        )
        self._supply = Supply(inventory, lifecycle, outcome)
        self._pressure = PressureWatch(inventory, outcome)
        self._fits = fits = Fits(inventory, lambda: len(self._requests.queue))
        self._warming = warming = Warming(
            policy.warm_pool,
            Learned(inventory, self._baselines, outcome),
            inventory,
            lifecycle,
            fits,
            outcome,
            timers,
            self._changes,
        )
        self._placement = DevicePlacement(
            fits, warming, inventory, lifecycle, self._leases, self._requests, outcome, new_id
        )
        self._alerted: dict[str, int] = {}
        """The revision of each device at the time that its driver raised an alert."""
        self.views = PoolViews(inventory, lifecycle, self._placement, warming, self._index.by_id)
        self._gauges.add("capacity.changed", self.views.capacity_event)

    @property
    def devices(self) -> Mapping[str, StoredDevice]:
        return self._inventory.by_id

    @property
    def tags(self) -> tuple[str, ...]:
        return self._policy.tags

    @property
    def copies(self) -> Mapping[str, StoredCopy]:
        """The baselines whose files are on this machine."""
        return self._inventory.copies

    def offer(self, driver: DriverKey) -> Offer | None:
        return self._inventory.offer(driver)

    def drivers_in_use(self) -> set[DriverKey]:
        return self._requests.drivers() | self._inventory.drivers.keys()

    def can_serve(self, want: Want) -> bool:
        """False until the driver's offer is known. Raises if that can never serve `want`."""
        return self._fits.of(want) is not None

    def just_ended(self, lease_id: str) -> EndedLease | None:
        """A lease whose ending the database does not have yet."""
        return self._leases.just_ended.get(lease_id)

    def current(self, earlier: StoredDevice) -> StoredDevice | None:
        """The device as it is now, unless it has begun another step or state since."""
        device = self.devices.get(earlier.id)
        return device if device is not None and device.revision == earlier.revision else None

    def restore(self, stored: Stored, now: Moment) -> None:
        self._inventory.restore(stored.devices)
        self._inventory.copies.update({each.copy.id: each for each in stored.copies})
        self._baselines.restore(stored.baselines)
        self._warming.learned.restore(stored.learned)
        self._leases.restore(stored.leases, stored.fence)
        self._restore_requests(stored.requests, now)
        held = []
        for device in stored.devices:
            if device.state == "leased" and device.at_rest:
                held.append(device.handle.id)
            else:
                self._lifecycle.resume(device, now)
        if self._policy.health.enabled:
            self._lifecycle.probe_all(held, now)
        self._leases.end_hosted(now)
        self._copies.drop_unused(now)

    def reconfigure(
        self, policy: Policy, now: Moment, new_offers: Callable[[Moment], None] = lambda now: None
    ) -> None:
        """No lease ends. Where a limit is now exceeded, use falls as leases end.

        `new_offers` comes before the waiters are checked, since it may change what fits.
        """
        if removed := set(self.tags).difference(policy.tags):
            self._tags_removed(removed, policy.tags, now)
        self._policy = self._leases.policy = policy
        self._inventory.policy = policy.capacity
        if policy.warm_pool != self._warming.policy:
            self._warming.policy, self._warming.is_off = policy.warm_pool, False
        self._lifecycle.reconfigure(policy, now)
        self._set_limits(policy.lease, policy.teams)
        new_offers(now)
        self._offer_changed(now)  # A waiting group may no longer fit the machine's limits.

    def dispatched(
        self, owner: str, dispatch: Dispatch, now: Moment, id_taken: SimleaseError | None = None
    ) -> None:
        """A gateway's request. It comes after local ones, and is refused if it would wait."""
        if (baseline := dispatch.want.baseline) and baseline.id not in self.copies:
            raise no_copy(baseline)
        if dispatch.id not in self._requests.by_id:
            request = StoredRequest(
                id=dispatch.id,
                arrival=self._requests.last_arrival + 1,
                owner=owner,
                requester=dispatch.requester,
                want=dispatch.want,
                ttl_ms=self.check_ttl(dispatch.ttl_ms),
                created_at=now.wall,
                asked=now.ms,
                no_wait=True,
                chosen_id=dispatch.lease_id,
                label=dispatch.label,
                team=dispatch.team,
                token_label=dispatch.token_label,
                run_id=dispatch.run_id,
                max_hold_ms=dispatch.max_hold_ms,
                dispatched=True,
            )
            self._admit(request, id_taken, now)

    def renew(self, lease_id: str, ttl_ms: int | None, now: Moment) -> StoredLease:
        lease = self._index.by_id[lease_id]
        return self._leases.renew(lease, self.check_ttl(ttl_ms) if ttl_ms else lease.ttl_ms, now)

    def exposed(self, lease_id: str, ports: Sequence[ExposedPort]) -> None:
        self._leases.record_exposed(self._index.by_id[lease_id], ports)

    def take_control(self, lease_id: str, controller: str) -> None:
        self._leases.take_control(self._index.by_id[lease_id], controller)

    def return_control(self, lease_id: str, fence: int) -> None:
        """Nothing happens if the lease with that fence has ended."""
        if (lease := self._index.by_id.get(lease_id)) and lease.fence == fence:
            self._leases.return_control(lease)

    def notices_delivered(self, lease_id: str) -> None:
        self._leases.mark_delivered(self._index.by_id[lease_id])

    def end_lease(
        self, lease_id: str, reason: EndReason, now: Moment, *, intact: bool = False
    ) -> None:
        self._leases.end(self._index.by_id[lease_id], reason, now, intact=intact)

    def end_all_leases(self, now: Moment) -> list[str]:
        lease_ids = list(self.leases)
        for lease_id in lease_ids:
            self.end_lease(lease_id, "killed", now)
        return lease_ids

    def ending_stored(self, fence: int) -> None:
        self._leases.ending_stored(fence)

    def offered(self, driver: DriverKey, offer: Offer, now: Moment) -> None:
        self._supply.offered(driver, offer, now)
        self._offer_changed(now)

    def download_ended(self, download: Download, error: SimleaseError | None, now: Moment) -> None:
        """Call it once the driver's offer shows what was installed."""
        for request in [r for r in self.requests.downloading() if download in r.downloads]:
            left = tuple(each for each in request.downloads if each != download)
            request = self._requests.update(request, downloads=left)
            if error:
                self._fail(request, Refusal("download-failed", error), now)
            elif not left and (refusal := self._placement.unsatisfiable(request, now)):
                self._fail(request, refusal, now)
            else:
                self._requests.enqueue(request.id)

    def unavailable(self, driver: DriverKey, error: SimleaseError, now: Moment) -> None:
        """The driver has never said what it has, so nobody can wait for it."""
        for request in self._requests.in_order():
            if driver in map(DriverKey.of, request.wants):
                self._fail(request, Refusal("unresolvable-spec", error), now)

    def withdrawn(self, driver: DriverKey, error: SimleaseError, now: Moment) -> None:
        self._supply.withdrawn(driver, now)
        self.unavailable(driver, error, now)
        self._offer_changed(now)

    def enrol(self, handle: Handle, kind: Kind, now: Moment) -> StoredDevice:
        device = self._supply.enrol(handle, kind, now)
        self._offer_changed(now)
        return device

    def remove(self, id_or_name: str, now: Moment) -> StoredDevice:
        device = self._supply.remove(id_or_name, now)
        self._offer_changed(now)
        return device

    def finished(self, ran: StoredDevice, handle: Handle, now: Moment) -> None:
        if device := self.current(ran):
            if device.lease_id is not None:
                self._leases.recovered(self.leases[device.lease_id], handle, now)
            else:
                if device.step not in ("create", "stop", "destroy"):
                    self._warming.booted(device)
                self._lifecycle.finished(device, handle, now)
            if device.kind.spec.mode:
                self._slim_step_finished(device, now)

    def failed(
        self, ran: StoredDevice, error: SimleaseError, now: Moment, *, absent: bool = False
    ) -> None:
        if not (device := self.current(ran)):
            return
        if device.lease_id is not None:
            self._leases.recovery_failed(self.leases[device.lease_id], error.message, now)
        elif absent:
            self._lifecycle.went_absent(device, error.message, now)
        elif self._lifecycle.may_blame_setup(device):
            self._start_failed(device, error, now)
            self._lifecycle.repair_plain(device, now)
        else:
            if device.state == "provisioning" and not device.fixed:
                self._start_failed(device, error, now)
            self._lifecycle.failed(device, error.message, now)

    def alerted(self, device_id: str, now: Moment) -> None:
        """The driver saw the device die, so one bad health check is enough to act on."""
        device = self.devices.get(device_id)
        if device is None or not device.at_rest:
            return
        if device.state == "ready":
            self._lifecycle.boot(device, "verify", now)
        elif device.state == "leased" and self._policy.health.enabled:
            self._alerted[device_id] = device.revision
            self._lifecycle.probe_at(device_id, now.ms)
            self._timers.fire(now)

    def observed(self, probed: StoredDevice, health: Health, now: Moment) -> None:
        sure = self._alerted.pop(probed.id, None) == probed.revision
        if not (device := self.current(probed)):
            return
        if device.lease_id is not None:
            self._leases.observed(self.leases[device.lease_id], health, now, sure=sure)
        else:
            self._lifecycle.observed(device, health, now)

    def add_copy(self, copy: StoredCopy) -> None:
        self._copies.add(copy)

    def drop_copy(self, baseline_id: str, now: Moment) -> None:
        """Leases that started from it go on."""
        self._copies.drop(baseline_id, now)

    def memory_read(self, reading: MemoryReading, now: Moment) -> None:
        if self._pressure.read(reading, self._policy.memory_pressure, now):
            self._plan(now)
            self._placement.shed_one(now)

    def forget_learned(self, which: ForgetLearned) -> int:
        """Their devices are then stopped like any that are idle."""
        asked = which.platform, which.model, which.os, which.image_tag, which.mode

        def matches(spec: Spec) -> bool:
            parts = spec.platform, spec.model, spec.os_version, spec.image_tag or ""
            pairs = zip(asked, (*parts, spec.mode or "full"), strict=True)
            return all(name is None or fold_name(name) == fold_name(part) for name, part in pairs)

        self._changes.append(which)
        return self._warming.learned.forget(matches)

    def retire(self, device_id: str, now: Moment) -> None:
        """It was started with settings that have changed. A lease on it goes on until it ends."""
        self._supply.retire(self.devices[device_id], now)

    def retry(self, device_id: str, now: Moment) -> None:
        self._lifecycle.retry(device_id, now)

    def clean_up(self, rule: str | None, now: Moment, *, dry_run: bool) -> list[CleanupAction]:
        actions = due_actions(self._inventory, self._lifecycle, rule)
        if not dry_run and rule != "idle-destroy":
            self._warming.learned.pause()  # Or they would be started again at once.
            self._changes.append("cleanup")
        if actions and not dry_run:
            for action in actions:
                device = self.devices[action.target]
                self._lifecycle.evict(device, now, destroy=action.action == "destroy")
            self._outcome.emit("cleanup.executed", actions=actions)
        return actions

    def delete_idle(self, now: Moment) -> list[str]:
        """Destroy every created device that nobody holds or is waiting for."""
        self._warming.is_off = True  # Or warm targets would bring them straight back.
        self.forget_learned(ForgetLearned())
        self._plan(now)
        idle = [
            device
            for device in self.devices.values()
            if not (device.fixed or device.lease_id or self._placement.awaiting(device.id))
        ]
        for device in idle:
            if device.step != "destroy":
                self._lifecycle.destroy(device, now)
        return [device.id for device in idle]

    def wind_down(self, now: Moment) -> None:
        """Grant nothing more, and shut down each device that is or becomes idle."""
        self._placement.stop_granting()
        self._changes.append("stopping")
        self._leases.end_hosted(now)

    def _admit(
        self, new: StoredRequest, id_taken: SimleaseError | None, now: Moment
    ) -> StoredRequest:
        self._warming.is_off = False
        return super()._admit(new, id_taken, now)

    def _plan(self, now: Moment) -> None:
        super()._plan(now)
        self._placement.keep_warm(now)
        while self._changes:
            super()._plan(now)
            self._placement.keep_warm(now)

    def _take_back(self, request: StoredRequest, now: Moment) -> None:
        for lease in map(self.leases.get, request.lease_ids):
            if lease is not None and lease.request_id == request.id:
                self._leases.end(lease, "expired", now)

    def _uses(self) -> Iterable[Use]:
        for lease in self.leases.values():
            yield lease.id, lease, self.devices[lease.device_id].driver.platform

    def _offer_changed(self, now: Moment) -> None:
        if refusals := self._placement.offer_changed(now):
            for request in self._requests.in_order():
                if request.demand in refusals and not (request.away or request.downloads):
                    self._fail(request, refusals[request.demand], now)

    def _slim_step_finished(self, before: StoredDevice, now: Moment) -> None:
        device = self.devices.get(before.id)
        if device is None or device.state not in ("ready", "leased"):
            return
        if before.step != "verify" or device.is_slim != before.is_slim:
            slim.report_boot(device, self._outcome)
        if device.memory_bytes > before.memory_bytes:
            for each in slim.to_stop_for(device, self._inventory):
                self._lifecycle.stop(each, now)

    def _tags_removed(self, removed: set[str], tags: Sequence[str], now: Moment) -> None:
        for request in self._requests.in_order():
            if want := next((w for w in request.wants if removed.intersection(w.requires)), None):
                error = lacks_required(want, {*tags, *want.requires} - removed)
                self._fail(request, Refusal("unresolvable-spec", error), now)

    def _start_failed(self, device: StoredDevice, error: SimleaseError, now: Moment) -> None:
        """A device did not come up. Its request gets one more try for each of its devices."""
        self._warming.boot_failed(device, now)
        if (request := self._placement.awaiting(device.id)) is None:
            return
        setup = device.handle.setup
        if not any(
            (w.baseline, w.options) == (setup.baseline, setup.options) for w in request.wants
        ):
            return  # It failed with what another request had asked for.
        if error.category == "unavailable":  # The machine lacks something, so a retry is no use.
            self._fail(request, Refusal("unresolvable-spec", error), now)
        elif request.failures >= request.size:
            message = f"No {device.driver.platform} device would start. {error.message}"
            failure = SimleaseError("PROVISION_FAILED", message, hint=error.hint)
            self._fail(request, Refusal("provision-failed", failure), now)
        else:
            self._requests.update(request, failures=request.failures + 1)
