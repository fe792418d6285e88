"""A device's life outside a lease: its steps, their results, quarantine and idling."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from simlease.contract.driver import Handle, Health, Setup
from simlease.contract.policy import Policy
from simlease.contract.records import DeviceState
from simlease.core.outcome import Moment, Outcome
from simlease.core.timers import Timers
from simlease.worker.pool.inventory import Inventory
from simlease.worker.pool.state import Effect, Probe, RunStep, Step, StoredDevice

UNLISTED = "no longer listed; it is reset if it comes back"
_PROBES_AT_ONCE = 50
_PROBE_OVERDUE_MS = 1_000


def with_setup(device: StoredDevice, setup: Setup) -> StoredDevice:
    """Another baseline or other options take a reset, even of a device that is stopped."""
    former = device.handle.setup
    if former == setup:
        return device
    device = replace(device, handle=replace(device.handle, setup=setup))
    is_alike = (former.baseline, former.options) == (setup.baseline, setup.options)
    return device if is_alike or device.dirty is not None else replace(device, dirty=0)


class Lifecycle:
    def __init__(
        self, policy: Policy, inventory: Inventory, outcome: Outcome[Effect], timers: Timers
    ) -> None:
        self.policy = policy
        self._inventory = inventory
        self._outcome = outcome
        self._timers = timers
        self._step_began: dict[str, int] = {}

    def reconfigure(self, policy: Policy, now: Moment) -> None:
        changed = (policy.idle, policy.health) != (self.policy.idle, self.policy.health)
        self.policy = policy
        for device in self._inventory.by_id.values() if changed else ():
            if device.at_rest:
                self._schedule(device, now)

    def move(
        self, device: StoredDevice, state: DeviceState, now: Moment, **to: Any
    ) -> StoredDevice:
        """The one place where a device changes state; it also schedules what happens to it next."""
        to = {"step": None, "retry_at": None, "revision": self._inventory.revision + 1, **to}
        since = device.since if state == device.state else now.ms
        device = self._inventory.put(replace(device, state=state, since=since, **to))
        self._schedule(device, now)
        return device

    def begin(
        self, device: StoredDevice, state: DeviceState, step: Step, now: Moment, **to: Any
    ) -> None:
        up = device.up or step not in ("stop", "destroy")
        baseline = device.handle.setup.baseline
        if baseline and baseline.id not in self._inventory.copies and device.lease_id is None:
            device = with_setup(device, replace(device.handle.setup, baseline=None))
            step = "repair" if step in ("start", "restart", "verify") else step
        self.move(device, state, now, step=step, up=up, **to)

    def boot(self, device: StoredDevice, step: Step, now: Moment) -> None:
        """Make a device ready with `step`. A `reset` is for a clean device with a new setup."""
        if step in ("start", "restart") and device.dirty is not None:
            step = "repair"
        elif step == "restart" and device.driver.physical:
            step = "verify"  # simlease does not restart phones.
        origin = {"create": "provisioned", "verify": "warm"}.get(step, "booted")
        self.begin(device, "provisioning", step, now, origin=origin)

    def prepare(self, device: StoredDevice, step: Step, setup: Setup, now: Moment) -> None:
        """Make a device ready with `setup`."""
        device = with_setup(device, setup)
        if device.state == "reclaiming" and device.step:
            # Its reset may have been asked for in this very decision, and then never runs.
            effects = self._outcome.effects
            effects[:] = [e for e in effects if not (type(e) is RunStep and e[0].id == device.id)]
            self.begin(device, "reclaiming", device.step, now)
        else:
            self.boot(replace(device, dirty=None) if step == "create" else device, step, now)

    def observed(self, device: StoredDevice, health: Health, now: Moment) -> None:
        """The result of a health check of a device that nobody holds."""
        self._timers.clear(self._probe_overdue, device.id)
        if device.state == "absent" and health.state == "running":
            self.returned(device, now)
            if device.dirty is not None or device.driver.physical:
                self.boot(self._inventory.by_id[device.id], "start", now)
        elif device.state == "absent" or health.state in ("running", "unknown"):
            silent = device.state == "ready" and health.state == "unknown"
            self._inventory.set_unanswered(device.id, "failed" if silent else None)
            self.probe_later(device, now)
        elif health.state == "absent":
            self.went_absent(device, health.reason, now)
        else:
            self._outcome.emit("device.crash-detected", deviceId=device.id, reason=health.reason)
            self.boot(device, "verify", now)

    def lose_baseline(self, device: StoredDevice, now: Moment) -> None:
        """Its baseline is gone, and its credentials must not stay on a device that nobody holds."""
        if device.state == "ready":
            self.boot(device, "reset", now)
        elif device.state in ("provisioning", "reclaiming") and device.step != "create":
            self.begin(device, device.state, "repair", now)
        elif device.state == "shutdown" and not device.fixed:
            self.destroy(device, now)

    def stop(self, device: StoredDevice, now: Moment) -> None:
        self.begin(device, "shutdown", "stop", now)

    def destroy(self, device: StoredDevice, now: Moment) -> None:
        """A fixed device is only stopped and forgotten. If it is dirty, its record must stay."""
        if device.fixed and device.dirty is not None:
            self.move(device, "absent", now, up=False, retired=True, cause=UNLISTED)
        else:
            self.begin(device, "deleted", "destroy", now, retired=True)

    def reclaim(self, device: StoredDevice, fence: int, now: Moment, *, lost: bool) -> None:
        down = lost or device.step is not None or device.retry_at is not None
        device = replace(device, lease_id=None, dirty=fence, failures=0, cause=None, origin="warm")
        if (device.retired or down) and not device.fixed:
            self.destroy(device, now)
        else:
            self.begin(device, "reclaiming", "repair" if down else "reset", now)

    def resume(self, device: StoredDevice, now: Moment) -> None:
        """Carry on after a restart, when any step may have been cut short at any point."""
        if device.step == "create":
            self.destroy(device, now)
        elif device.step is not None:
            step: Step = "restart" if device.step == "start" else device.step
            self.begin(device, device.state, step, now)
        elif device.state == "ready":
            self.boot(device, "verify", now)
        else:
            self._schedule(device, now)

    def finished(self, device: StoredDevice, handle: Handle, now: Moment) -> None:
        device = replace(device, handle=handle)
        platform, took = device.driver.platform, now.ms - self._step_began.get(device.id, now.ms)
        if device.step == "destroy":
            self.forget(device)
        elif device.step == "create":
            self._outcome.emit(
                "device.provisioned",
                deviceId=device.id,
                spec=device.kind.spec,
                driver=platform,
                duration=took,
            )
            self.begin(device, "provisioning", "start", now)
        elif device.step == "stop":
            self._outcome.emit("device.shutdown", deviceId=device.id)
            self._settle_in(replace(device, up=False), "shutdown", now)
        else:
            if device.state == "quarantined":
                self._outcome.emit("device.quarantine-recovered", deviceId=device.id)
            elif device.dirty is not None:
                self._outcome.emit("device.reclaimed", deviceId=device.id)
            elif device.step != "verify":
                self._outcome.emit(
                    "device.ready", deviceId=device.id, platform=platform, bootDuration=took
                )
            self._settle_in(replace(device, dirty=None, failures=0, cause=None), "ready", now)

    def failed(self, device: StoredDevice, cause: str, now: Moment) -> None:
        if device.fixed and device.step == "destroy":
            self.forget(device)
            return
        if device.step == "stop" and not device.up:
            # A repair would start it although it holds no running slot.
            self._settle_in(device, "shutdown", now)
            return
        policy = self.policy.warm_pool.quarantine
        growth = policy.retry_backoff_multiplier ** min(device.failures, 32)
        backoff = min(round(policy.retry_backoff_ms * growth), policy.max_retry_backoff_ms)
        step = device.step
        device = replace(device, failures=device.failures + 1, cause=cause)
        self._outcome.emit("device.quarantined", deviceId=device.id, step=step, cause=cause)
        if step != "destroy" and (device.retired or not self._worth_retrying(device)):
            self._outcome.emit("device.quarantine-abandoned", deviceId=device.id)
            self.destroy(replace(device, failures=0), now)
            return
        if device.failures == policy.max_retries + 1:
            self._outcome.emit("device.quarantine-stranded", deviceId=device.id, cause=cause)
        self.move(device, "quarantined", now, retry_at=now.ms + backoff)

    def may_blame_setup(self, failed: StoredDevice) -> bool:
        """A holder's baseline or options may be the cause, and must not cost others the device."""
        setup = failed.handle.setup
        is_worth_keeping = (failed.fixed or failed.dirty is not None) and not failed.retired
        was_starting = failed.step not in ("create", "stop", "destroy")
        return bool(setup.baseline or setup.options) and was_starting and is_worth_keeping

    def repair_plain(self, device: StoredDevice, now: Moment) -> None:
        plain = replace(device.handle.setup, baseline=None, options=())
        self.boot(with_setup(device, plain), "restart", now)

    def stranded(self, device: StoredDevice) -> bool:
        """Quarantined, and out of retries."""
        retries = self.policy.warm_pool.quarantine.max_retries
        return device.state == "quarantined" and device.failures > retries

    def retry(self, device_id: str, now: Moment) -> None:
        device = self._inventory.by_id[device_id]
        if device.state == "leased":
            self.begin(device, "leased", "restart", now)
        elif device.retired:
            self.destroy(device, now)
        else:
            self.begin(device, "quarantined", "repair", now)

    def went_absent(self, device: StoredDevice, reason: str, now: Moment) -> None:
        if device.state != "absent":
            self._outcome.emit("device.absence-detected", deviceId=device.id, reason=reason)
        self.move(device, "absent", now, up=False, failures=0, cause=reason)

    def returned(self, device: StoredDevice, now: Moment) -> None:
        self._outcome.emit("device.returned", deviceId=device.id)
        self.move(device, "shutdown", now, retired=False, cause=None)

    def forget(self, device: StoredDevice) -> None:
        self._outcome.emit("device.deleted", deviceId=device.id)
        self._inventory.drop(device.id)
        self._step_began.pop(device.id, None)
        self._clear_timers(device.id)

    def probe_at(self, device_id: str, due: int) -> None:
        self._timers.set(self._probe, device_id, due)

    def probe_all(self, device_ids: Sequence[str], now: Moment) -> None:
        """Spread over one interval, since thousands of checks at once would delay every caller."""
        batches = -(-len(device_ids) // _PROBES_AT_ONCE)
        interval = self.policy.health.probe_interval_ms
        dues = {
            key: now.ms + number // _PROBES_AT_ONCE * interval // batches
            for number, key in enumerate(device_ids)
        }
        self._timers.set_all(self._probe, dues)

    def probe_later(self, device: StoredDevice, now: Moment) -> None:
        if self.policy.health.enabled or device.state == "absent":
            self.probe_at(device.id, now.ms + self.policy.health.probe_interval_ms)

    def evict(self, device: StoredDevice, now: Moment, *, destroy: bool) -> None:
        (self.destroy if destroy else self.stop)(device, now)

    def idle_deadline(self, device: StoredDevice) -> int | None:
        """When idling will stop a ready device, or destroy a stopped one."""
        idle = self.policy.idle
        if device.step or device.driver.physical:
            return None
        if device.state == "ready":
            return device.since + idle.shutdown_after_ms
        if device.state == "shutdown" and not device.fixed:
            return device.since + max(idle.delete_after_ms - idle.shutdown_after_ms, 0)
        return None

    def _worth_retrying(self, device: StoredDevice) -> bool:
        """A created device that does not even start is cheaper to replace than to retry."""
        retries = self.policy.warm_pool.quarantine.max_retries
        return device.fixed or (device.dirty is not None and device.failures <= retries)

    def _settle_in(self, device: StoredDevice, state: DeviceState, now: Moment) -> None:
        if device.retired:
            self.destroy(device, now)
        else:
            self.move(device, state, now)

    def _schedule(self, device: StoredDevice, now: Moment) -> None:
        self._clear_timers(device.id)
        if device.step is not None:
            self._step_began[device.id] = now.ms
            self._outcome.effects.append(RunStep(device))
        elif device.retry_at is not None:
            self._timers.set(self.retry, device.id, device.retry_at)
        elif device.state in ("ready", "leased") or (
            device.state == "absent" and not device.retired
        ):
            self.probe_later(device, now)
        if (idle := self.idle_deadline(device)) is not None:
            # At least 1 ms later, so that the next plan can first give it to a request.
            self._timers.set(self._idle, device.id, max(idle, now.ms + 1))

    def _clear_timers(self, device_id: str) -> None:
        for action in (self.retry, self._probe, self._probe_overdue, self._idle):
            self._timers.clear(action, device_id)

    def _probe(self, device_id: str, now: Moment) -> None:
        device = self._inventory.by_id[device_id]
        self._outcome.effects.append(Probe(device))
        if device.state == "ready":
            self._timers.set(self._probe_overdue, device_id, now.ms + _PROBE_OVERDUE_MS)

    def _probe_overdue(self, device_id: str, now: Moment) -> None:
        if device_id not in self._inventory.unanswered:
            self._inventory.set_unanswered(device_id, "overdue")

    def _idle(self, device_id: str, now: Moment) -> None:
        device = self._inventory.by_id[device_id]
        if device_id in self._inventory.kept:
            again = now.ms + max(self.policy.idle.shutdown_after_ms, 1_000)
            self._timers.set(self._idle, device_id, again)
        else:
            self.evict(device, now, destroy=device.state != "ready")
