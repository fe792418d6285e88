"""Places requests on devices: asks a `Plan` for each, and applies its answers."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from simlease.contract.driver import Setup
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import DAEMON_BYTES
from simlease.contract.policy import WarmPolicy, WarmTarget
from simlease.contract.records import LOCAL, RequestState, Want
from simlease.core.matching import Fit, resolve
from simlease.core.outcome import Moment, Outcome
from simlease.core.placement import Blocked, Progress, Refusal
from simlease.core.requests import Requests
from simlease.core.state import DriverKey, StoredRequest
from simlease.worker.pool.inventory import DeviceChanged, DriverInventory, Inventory
from simlease.worker.pool.leases import Leases
from simlease.worker.pool.lifecycle import Lifecycle
from simlease.worker.pool.plan import Grant, Need, Plan, Prepare
from simlease.worker.pool.state import Effect, StoredDevice

_WARM_BACKOFF_MS = 30_000
_FITS_CACHED = 1_000
_NO_SETUP = Setup()


def warm_want(target: WarmTarget) -> Want:
    platform = target.platform.lower()
    return Want(platform, target.model, target.device_class, target.os_version, target.image_tag)


class _Pending(NamedTuple):
    """A request that has a device on its way, or with no id, for which room is being made."""

    device_id: str | None
    driver: DriverKey
    since: int


class DevicePlacement:
    def __init__(
        self,
        policy: WarmPolicy,
        inventory: Inventory,
        lifecycle: Lifecycle,
        leases: Leases,
        requests: Requests,
        outcome: Outcome[Effect],
        new_id: Callable[[str], str],
    ) -> None:
        self.policy = policy
        self._inventory = inventory
        self._lifecycle = lifecycle
        self._leases = leases
        self._requests = requests
        self._outcome = outcome
        self._new_id = new_id
        self._fits: dict[Want, Fit] = {}
        self._plan = Plan(inventory, new_id)
        self._pending: dict[str, _Pending] = {}
        """By request, in the queue's order."""
        self._pending_before: dict[str, _Pending] = {}
        self._pending_counts: Counter[DriverKey] = Counter()
        self._awaited_by: dict[str | None, str] = {}
        self._making_room: Counter[DriverKey] = Counter()
        self._warming_paused_until: dict[DriverKey, int] = {}
        self._no_warming_through = -1
        """Warming is off until a request with a higher arrival number has been admitted."""
        self._stopping = False

    def fit(self, want: Want) -> Fit | None:
        """None until the driver's offer is known. Raises if it can never serve `want`."""
        driver = self._inventory.drivers.get(DriverKey.of(want))
        if driver is None or driver.offer is None:
            return None
        if want not in self._fits:
            # The cache grows with the queue, or each plan would work them all out again.
            if len(self._fits) >= _FITS_CACHED + len(self._requests.queue):
                self._fits.clear()
            self._fits[want] = resolve(want, driver.offer, driver.named)
        return self._fits[want]

    def unsatisfiable(self, want: Want, now: Moment) -> Refusal | None:
        try:
            self.fit(want)
        except SimleaseError as error:
            return Refusal("unresolvable-spec", error)
        return None

    def offer_changed(self, now: Moment) -> dict[Want, Refusal]:
        """Returns what is being waited for and can no longer be served."""
        self._fits.clear()
        requests = self._requests
        parked = requests.queue.park_only(self._names_a_leased_device)
        wants = {requests.by_id[request_id].want for request_id in requests.waiting} - parked
        return {want: refusal for want in wants if (refusal := self.unsatisfiable(want, now))}

    def reconfigure(self, policy: WarmPolicy) -> None:
        if policy != self.policy:
            self.policy, self._no_warming_through = policy, -1
            self._lifecycle.keep_warm(())

    def stop_warming(self) -> None:
        self._no_warming_through = self._requests.last_arrival
        self._lifecycle.keep_warm(())

    def pause_warming(self, driver: DriverKey, now: Moment) -> None:
        self._warming_paused_until[driver] = now.ms + _WARM_BACKOFF_MS

    def stop_granting(self) -> None:
        """From the next plan on, idle devices are shut down instead."""
        self._stopping = True

    def awaiting(self, device_id: str) -> StoredRequest | None:
        request_id = self._awaited_by.get(device_id, "")
        return self._requests.by_id[request_id] if request_id in self._requests.waiting else None

    def making_room(self, driver: DriverKey) -> int:
        """For how many requests idle devices are being evicted."""
        return self._making_room[driver]

    def begin_plan(self, changes: Sequence[object], now: Moment) -> None:
        for change in changes:
            if isinstance(change, DeviceChanged) and change.before:
                self._requests.queue.unpark(change.before.handle.name)
        self._plan = Plan(self._inventory, self._new_id)
        self._pending_before, self._pending, self._awaited_by = self._pending, {}, {}
        self._pending_counts, self._making_room = Counter(), Counter()

    def plan(self, request: StoredRequest, now: Moment) -> Grant | Prepare | Blocked | Refusal:
        want, key = request.want, DriverKey.of(request.want)
        if self._names_a_leased_device(want):
            return Blocked(want, park=True)
        if self._stopping or (fit := self.fit(want)) is None:
            return Blocked(key)
        driver = self._inventory.drivers[key]
        need = Need(fit, request.asked, want.hosted * DAEMON_BYTES, self._setup_for(request))
        if action := self._plan.serve(driver, need, now.ms):
            return action
        if not any(map(self._lifecycle.stranded, driver.groups["quarantined"].values())):
            return Blocked(key if self._plan.is_exhausted(driver) else want)
        if broken := self._only_stranded(driver, fit):
            message = f"Every device that would do is quarantined. {broken.cause}"
            hint = "Mend it, then run `simlease doctor --fix`."
            return Refusal(
                "provision-failed", SimleaseError("PROVISION_FAILED", message, hint=hint)
            )
        return Blocked(want)  # Later requests are still visited, since they may have to fail.

    def apply(self, request: StoredRequest, action: Grant | Prepare, now: Moment) -> str | None:
        earlier = self._pending.get(request.id) or self._pending_before.get(request.id)
        if request.id in self._pending:
            self._count(self._pending[request.id], -1)
        if isinstance(action, Grant):
            self._pending.pop(request.id, None)
            self._awaited_by.pop(action.device.id, None)
            lease_id = request.chosen_id or self._new_id("lse")
            placed = earlier.since if earlier else None
            self._leases.grant(lease_id, request, action.device, placed, now)
            return lease_id
        self._prepare(action, self._setup_for(request), now)
        device_id = action.device.id if action.device else None
        if earlier is None or earlier.device_id != device_id:
            self._outcome.touched.add(request.id)
        since = earlier.since if earlier else now.ms
        self._pending[request.id] = _Pending(device_id, DriverKey.of(request.want), since)
        self._count(self._pending[request.id], 1)
        self._awaited_by[device_id] = request.id
        return None

    def end_plan(self, blocked: set[Want | DriverKey], now: Moment) -> None:
        self._outcome.touched |= self._pending_before.keys() - self._pending.keys()
        self._pending_before = {}
        if self._stopping:
            for driver in self._inventory.drivers.values():
                for device in [] if driver.key.physical else list(driver.groups["ready"].values()):
                    self._lifecycle.stop(device, now)
        elif self.policy.enabled and self._requests.last_arrival > self._no_warming_through:
            kept = [key for each in self.policy.targets for key in self._keep_warm(each, now)]
            self._lifecycle.keep_warm(kept)

    def continue_plan(
        self, changes: Sequence[object], blocked: set[Want | DriverKey]
    ) -> list[tuple[StoredRequest, Grant | Prepare]] | None:
        """Possible when awaited devices have booted, and nothing else has changed.

        Say that A waits for device 1 and the later B for device 2, and device 2 boots first. Then
        A is granted device 2, and B waits for device 1.
        """
        booted = _booted(changes)
        # Warm targets claim whatever a plan leaves over.
        if booted is None or self.policy.targets or self._stopping:
            return None
        if not all(device.id in self._awaited_by for device in booted):
            return None
        by_id = self._requests.by_id
        expecting = [by_id[self._awaited_by[device.id]] for device in booted]
        earliest = [by_id[key] for key in itertools.islice(self._pending, len(booted))]
        displaced = [request for request in expecting if request not in earliest]
        wants = {request.want for request in (*expecting, *earliest)}
        if len(wants) > 1 or any(want.hosted for want in wants):
            return None
        if displaced and not blocked <= {*wants, *map(DriverKey.of, wants)}:
            return None  # A blocked request for something else might use what the earliest leave.
        for request, device in zip(earliest, booted, strict=True):
            if device.handle.setup != self._setup_for(request):
                return None
        left = [self._pending[each.id].device_id for each in earliest if each not in expecting]
        inherited = [Prepare(self._inventory.by_id.get(device_id or "")) for device_id in left]
        grants = zip(earliest, map(Grant, booted), strict=True)
        return [*zip(displaced, inherited, strict=True), *grants]

    def unplaced(self, request_ids: set[str]) -> Iterable[str]:
        """A request is not refused before its driver has said what it has."""
        left = [] if self._stopping else request_ids - self._pending.keys()
        by_id = self._requests.by_id
        return [key for key in left if self._inventory.offer(DriverKey.of(by_id[key].want))]

    def withdraw(self, request: StoredRequest) -> None:
        """The next plan gives its device to another request."""

    def progress(self, request: StoredRequest, now: Moment) -> Progress:
        key = DriverKey.of(request.want)
        pending, offer = self._pending.get(request.id), self._inventory.offer(key)
        if pending is None or offer is None:
            ahead = self._requests.queue.ahead_of(request) - self._pending_counts[key]
            return Progress("queued", position=max(ahead, 0) + 1)
        state: RequestState = "provisioning"
        left_ms = offer.create_ms + offer.start_ms
        if device := self._inventory.by_id.get(pending.device_id or ""):
            if device.state == "reclaiming":
                state, left_ms = "reclaiming", offer.reset_ms
            elif device.step != "create":
                state, left_ms = (
                    "booting",
                    left_ms if device.origin == "provisioned" else offer.start_ms,
                )
            left_ms = max(left_ms - (now.ms - device.since), 0)
        return Progress(state, eta_seconds=round(left_ms / 1000, 1))

    def why_waiting(self, request: StoredRequest) -> str:
        if pending := self._pending.get(request.id):
            device = self._inventory.by_id.get(pending.device_id or "")
            if device is not None and device.id in self._inventory.unanswered:
                return f"{device.name} has not answered its health check"
            if device is None or device.step is None:
                return "an idle device is being shut down to make room"
            return f"the {device.step} step of {device.name} is still running"
        if self._inventory.offer(key := DriverKey.of(request.want)) is None:
            return "the driver is still listing what it has"
        groups = self._inventory.drivers[key].groups
        busy = len(groups["booting"]) + len(groups["resetting"])
        parts = [f"{len(groups['leased'])} leased"] if groups["leased"] else []
        parts += [f"{busy} being prepared"] if busy else []
        for group in ("quarantined", "absent"):
            if device := next(iter(groups[group].values()), None):
                cause = (device.cause or "").rstrip(".")
                parts.append(f"{len(groups[group])} {group} ({device.handle.name}: {cause})")
        return ", ".join(parts) or "other platforms are using this machine's capacity"

    def _count(self, pending: _Pending, more: int) -> None:
        self._pending_counts[pending.driver] += more
        self._making_room[pending.driver] += more if pending.device_id is None else 0

    def _setup_for(self, request: StoredRequest) -> Setup:
        offer, ports = self._inventory.offer(DriverKey.of(request.want)), request.want.expose
        if offer is None or offer.setup is None:
            return _NO_SETUP
        if request.owner != LOCAL.principal:
            return Setup(by_token=True, ports=ports if offer.exposes_at_start else ())
        return Setup(ports=tuple(each for each in ports if each.port != each.to))

    def _prepare(self, action: Prepare, setup: Setup, now: Moment) -> None:
        for device, destroy in action.evictions:
            self._lifecycle.evict(device, now, destroy=destroy)
        if action.device and action.begin:
            device = action.device
            if device.handle.setup != setup:
                device = replace(device, handle=replace(device.handle, setup=setup))
            self._lifecycle.boot(device, action.begin, now)

    def _keep_warm(self, target: WarmTarget, now: Moment) -> Iterable[str]:
        want = warm_want(target)
        if self.unsatisfiable(want, now) or (fit := self.fit(want)) is None:
            return  # `doctor` reports it.
        driver = self._inventory.drivers[DriverKey.of(want)]
        may_start = now.ms >= self._warming_paused_until.get(driver.key, 0)
        for _ in range(target.count):
            action = self._plan.keep_warm(driver, fit, may_start=may_start)
            if action is None or action.device is None:
                return
            self._prepare(action, (driver.offer and driver.offer.setup) or _NO_SETUP, now)
            yield action.device.id

    def _names_a_leased_device(self, want: Want) -> bool:
        """Such a request is sure to fit that device, and has nothing else to wait for."""
        if not want.model or want.os_version or want.image_tag:
            return False
        driver = self._inventory.drivers.get(DriverKey.of(want))
        if driver is None or driver.offer is None or want.model not in driver.named:
            return False
        names_are_unique = len(driver.named) == len(driver.offer.fixed or ())
        return names_are_unique and driver.named[want.model].id in driver.groups["leased"]

    def _only_stranded(self, driver: DriverInventory, fit: Fit) -> StoredDevice | None:
        """One of the devices that a request waits for, if all of them are out of retries."""
        assert driver.offer is not None
        devices = []
        for device in itertools.chain.from_iterable(map(dict.values, driver.groups.values())):
            if not device.fixed or fit.admits(device.kind.spec, device.handle.name):
                if not self._lifecycle.stranded(device):
                    return None
                devices.append(device)
        room = min(driver.offer.max_running, driver.offer.max_devices) > len(devices)
        return None if room and driver.offer.fixed is None else next(iter(devices), None)


def _booted(changes: Sequence[object]) -> list[StoredDevice] | None:
    """The devices that became ready, or None if anything changed besides the steps of boots."""
    booted = []
    for change in changes:
        match change:
            case DeviceChanged(StoredDevice(state="provisioning"), StoredDevice() as device):
                if device.state == "ready":
                    booted.append(device)
                elif device.state != "provisioning":
                    return None
            case _:
                return None
    return booted
