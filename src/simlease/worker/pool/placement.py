"""Places requests on devices: asks a `Plan` for each, and applies its answers."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from simlease.contract.driver import Setup
from simlease.contract.hosting import DAEMON_BYTES
from simlease.contract.records import Want
from simlease.core.matching import Fit
from simlease.core.outcome import Moment, Outcome
from simlease.core.placement import BEHIND_GROUP, Blocked, Progress, Refusal, Scope, Wait
from simlease.core.requests import Requests
from simlease.core.state import Demand, DriverKey, StoredRequest
from simlease.worker.pool import slim, waits
from simlease.worker.pool.fitting import Fits
from simlease.worker.pool.groups import Gather, gather, slots_when_idle
from simlease.worker.pool.inventory import MEMORY, DeviceChanged, DriverInventory, Inventory
from simlease.worker.pool.leases import Leases
from simlease.worker.pool.lifecycle import Lifecycle
from simlease.worker.pool.plan import Eviction, Grant, Need, Plan, Prepare
from simlease.worker.pool.state import Effect, StoredDevice
from simlease.worker.pool.warm import Warming

Action = Grant | Prepare | Gather

_RECENT_CHECK_MS = 1_000


class _Pending(NamedTuple):
    """A request that has a device on its way, or with no id, for which room is being made."""

    device_id: str | None
    driver: DriverKey
    since: int


class DevicePlacement:
    def __init__(
        self,
        fits: Fits,
        warming: Warming,
        inventory: Inventory,
        lifecycle: Lifecycle,
        leases: Leases,
        requests: Requests,
        outcome: Outcome[Effect],
        new_id: Callable[[str], str],
    ) -> None:
        self._fits = fits
        self._warming = warming
        self._inventory = inventory
        self._lifecycle = lifecycle
        self._leases = leases
        self._requests = requests
        self._outcome = outcome
        self._new_id = new_id
        self._plan = Plan(inventory, new_id)
        self._pending: dict[str, _Pending] = {}
        """By request, in the queue's order."""
        self._pending_before: dict[str, _Pending] = {}
        self._pending_counts: Counter[DriverKey] = Counter()
        self._awaited_by: dict[str | None, str] = {}
        self._making_room: Counter[DriverKey] = Counter()
        self._gathered: dict[str, tuple[int, Want]] = {}
        """For each blocked group, how many devices it has, and a member that has none."""
        self._set_aside: dict[DriverKey, list[StoredDevice | None]] = {}
        self._out_of_service: set[Demand] = set()
        self._checks_began: dict[str, int] = {}
        self._next_up: dict[DriverKey, list[tuple[Fit, Setup]]] = {}
        """What the first requests need that wait for a lease to end, one for each spare."""
        self._has_planned = False
        self._stopping = False

    def unsatisfiable(self, request: StoredRequest, now: Moment) -> Refusal | None:
        return self._fits.unsatisfiable(request)

    def offer_changed(self, now: Moment) -> dict[Demand, Refusal]:
        """Returns what is being waited for and can no longer be served."""
        self._fits.offer_changed()
        parked = self._requests.queue.park_only(self._fits.names_a_leased_device)
        waiting = map(self._requests.by_id.__getitem__, self._requests.waiting)
        one_of_each = {request.demand: request for request in waiting}
        return {
            demand: refusal
            for demand in one_of_each.keys() - parked
            if (refusal := self.unsatisfiable(one_of_each[demand], now))
        }

    def keep_warm(self, now: Moment) -> None:
        """Call it after planning. If it changes a device, plan again."""
        if self._has_planned and not self._stopping:
            self._has_planned = False
            self._warming.run(self._plan, self._next_up, now)

    def shed_one(self, now: Moment) -> None:
        self._warming.shed_one(self._plan, now)

    def stop_granting(self) -> None:
        """From the next plan on, idle devices are shut down instead."""
        self._stopping = True

    def awaiting(self, device_id: str) -> StoredRequest | None:
        request_id = self._awaited_by.get(device_id, "")
        return self._requests.by_id[request_id] if request_id in self._requests.waiting else None

    def making_room(self, driver: DriverKey) -> int:
        """For how many requests idle devices are being evicted."""
        return self._making_room[driver]

    def promised(self, driver: DriverInventory) -> int:
        return self._plan.promised(driver)

    def begin_plan(self, changes: Sequence[object], now: Moment) -> None:
        for change in changes:
            if isinstance(change, DeviceChanged) and change.before:
                self._requests.queue.unpark(change.before.driver, change.before.handle.name)
        self._plan = Plan(self._inventory, self._new_id)
        self._pending_before, self._pending, self._awaited_by = self._pending, {}, {}
        self._pending_counts, self._making_room = Counter(), Counter()
        self._gathered, self._set_aside, self._out_of_service = {}, {}, set()
        self._next_up, self._has_planned = {}, True

    def plan(self, request: StoredRequest, now: Moment) -> Action | Blocked | Refusal:
        if request.others:
            return self._plan_group(request, now)
        want, key = request.want, DriverKey.of(request.want)
        if self._fits.names_a_leased_device(want):
            return Blocked(want, park=True)
        if self._stopping or (fit := self._fits.of(want)) is None:
            return Blocked(key)
        driver = self._inventory.drivers[key]
        checked_after = max(request.asked, now.ms - _RECENT_CHECK_MS)
        need = Need(
            fit, checked_after, want.hosted * DAEMON_BYTES, self._fits.setup_for(request, want)
        )
        if action := self._plan.serve(driver, need, now.ms):
            return action
        if self._note_next_up(request, driver, need):
            return Blocked(want)
        if not any(map(self._lifecycle.stranded, driver.groups["quarantined"].values())):
            return Blocked(key if self._plan.is_exhausted(driver) else want)
        # Later requests are still visited, since they may have to fail.
        return self._if_only_stranded(want) or Blocked(want)

    def apply(self, request: StoredRequest, action: Action, now: Moment) -> list[str]:
        actions = action.actions if isinstance(action, Gather) else [action]
        earlier = self._pending.get(request.id) or self._pending_before.get(request.id)
        if request.id in self._pending:
            self._count(self._pending[request.id], -1)
        if all(isinstance(each, Grant) for each in actions):
            self._pending.pop(request.id, None)
            placed = earlier.since if earlier else None
            return [self._grant(request, g.device, placed, now) for g in actions if g and g.device]
        for want, each in zip(request.wants, actions, strict=True):
            if isinstance(each, Prepare):
                self._prepare(each, self._fits.setup_for(request, want), now)
            if each is not None:
                self._awaited_by[each.device.id if each.device else None] = request.id
        if None in actions:
            return []
        slowest = next(each for each in actions if isinstance(each, Prepare))
        device_id = slowest.device.id if slowest.device else None
        if earlier is None or earlier.device_id != device_id:
            self._outcome.touched.add(request.id)
        since = earlier.since if earlier else now.ms
        self._pending[request.id] = _Pending(device_id, DriverKey.of(request.want), since)
        self._count(self._pending[request.id], 1)
        return []

    def end_plan(self, blocked: set[Scope], now: Moment) -> None:
        self._outcome.touched |= self._pending_before.keys() - self._pending.keys()
        self._pending_before = {}
        self._checks_began = {k: at for k, at in self._checks_began.items() if k in self._pending}
        if self._stopping:
            for driver in self._inventory.drivers.values():
                for device in [] if driver.key.physical else list(driver.groups["ready"].values()):
                    self._lifecycle.stop(device, now)

    def continue_plan(
        self, changes: Sequence[object], blocked: set[Scope]
    ) -> list[tuple[StoredRequest, Action]] | None:
        """Possible when awaited devices have booted, and nothing else has changed.

        Say that A waits for device 1 and the later B for device 2, and device 2 boots first. Then
        A is granted device 2, and B waits for device 1.
        """
        booted = _booted(changes)
        self._has_planned = True
        if booted is None or self._stopping:
            return None
        if not all(device.id in self._awaited_by for device in booted):
            return None
        by_id = self._requests.by_id
        expecting = [by_id[self._awaited_by[device.id]] for device in booted]
        earliest = [by_id[key] for key in itertools.islice(self._pending, len(booted))]
        if any(request.others for request in (*expecting, *earliest)) or (
            booted and self._gathered
        ):
            return None
        displaced = [request for request in expecting if request not in earliest]
        wants = {request.want for request in (*expecting, *earliest)}
        if len(wants) > 1 or any(want.hosted for want in wants):
            return None
        if displaced and not blocked <= {*wants, *map(DriverKey.of, wants)}:
            return None  # A blocked request for something else might use what the earliest leave.
        for request, device in zip(earliest, booted, strict=True):
            if device.handle.setup != self._fits.setup_for(request, request.want):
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
        return waits.progress(offer, self._inventory.by_id.get(pending.device_id or ""), now.ms)

    def why_waiting(self, request: StoredRequest) -> Wait:
        inventory = self._inventory
        if pending := self._pending.get(request.id):
            return waits.for_device(inventory, inventory.by_id.get(pending.device_id or ""))
        found, want = self._gathered.get(request.id, (0, request.want))
        key = DriverKey.of(want)
        if not all(inventory.offer(DriverKey.of(each)) for each in request.wants):
            return Wait("starting", "the driver is still listing what it has")
        if request.demand in self._out_of_service:
            drivers = [inventory.drivers[DriverKey.of(w)] for w in dict.fromkeys(request.wants)]
            parts = dict.fromkeys(part for d in drivers for part in waits.out_of_service(d))
            return Wait("out-of-service", ", ".join(parts))
        if (fit := self._fits.or_none(want)) is None:  # It fails once its caller is back.
            return Wait("out-of-service", "no such device is lent any more")
        wait = waits.for_room(inventory, inventory.drivers[key], fit, self._plan.lacking_shared())
        if found:
            has = f"{found} of its {request.size} devices are set aside"
            return wait._replace(reason=f"{has}; {wait.reason}")
        aside = self._set_aside.get(key, ())
        if any(d is None or not d.fixed or fit.admits(d.kind.spec, d.name) for d in aside):
            return Wait("group", BEHIND_GROUP, wait.slots + len(aside))
        return wait

    def leases_in_the_way(self, want: Want) -> Iterable[str | None]:
        if (fit := self._fits.or_none(want)) is None:
            return [None]
        driver = self._inventory.drivers[DriverKey.of(want)]
        return waits.leases_in_the_way(self._inventory, driver, fit, self._plan.lacking_shared())

    def _plan_group(self, group: StoredRequest, now: Moment) -> Gather | Blocked | Refusal:
        """What is free is set aside for it, so that later requests cannot starve it."""
        wants = group.wants
        if self._stopping or not all(map(self._fits.of, wants)):
            return Blocked(wants)
        if not all(slots_when_idle(wants, self._fits.known, self._inventory, in_service=True)):
            # Nothing is set aside, since that would keep devices idle until one is mended.
            self._out_of_service.add(wants)
            return next(filter(None, map(self._if_only_stranded, wants)), Blocked(wants))
        needs = [Need(self._fits.known(w), -1, 0, self._fits.setup_for(group, w)) for w in wants]
        found = gather(self._plan, self._inventory, wants, needs, now.ms)
        if found.found == group.size:
            return self._checked(group, found, now)
        is_first = not (self._pending or self._set_aside)
        is_short = is_first and self._plan.lacking_shared() == MEMORY
        if is_short and (full := slim.in_the_way_of_a_group(self._inventory)):
            # It fails only for what came up full while it waited. Earlier devices are replaced.
            if earlier := [Eviction(d, destroy=True) for d in full if d.since < group.asked]:
                actions = [Prepare(None, None, earlier), *[None] * len(group.others)]
                return Blocked(wants, set_aside=Gather(actions))
            return Refusal("group-too-large", slim.too_large_when_full(group.size, full[0]))
        for want, need, action in zip(wants, needs, found.actions, strict=True):
            if action is None:
                self._note_next_up(group, self._inventory.drivers[DriverKey.of(want)], need)
        missing = wants[found.actions.index(None)]
        self._gathered[group.id] = 0 if group.no_wait else found.found, missing
        if group.no_wait or not found.found:
            return Blocked(wants)
        for want, action in zip(wants, found.actions, strict=True):
            if action is not None:
                self._set_aside.setdefault(DriverKey.of(want), []).append(action.device)
        return Blocked(wants, set_aside=found)

    def _checked(self, group: StoredRequest, found: Gather, now: Moment) -> Gather:
        """Phones are checked once all are ready, or the first check would be stale by the last."""
        ready = [action.device for action in found.actions if isinstance(action, Grant)]
        if len(ready) < group.size:
            return found
        began = self._checks_began.setdefault(group.id, max(group.asked, now.ms - _RECENT_CHECK_MS))

        def is_due(device: StoredDevice) -> bool:
            offer = self._inventory.offer(device.driver)
            return bool(offer and offer.check_before_grant) and device.since < began

        return Gather([Prepare(d, "verify") if is_due(d) else Grant(d) for d in ready])

    def _grant(
        self, request: StoredRequest, device: StoredDevice, placed: int | None, now: Moment
    ) -> str:
        self._awaited_by.pop(device.id, None)
        lease_id = request.chosen_id or self._new_id("lse")
        self._leases.grant(lease_id, request, device, placed, now)
        self._warming.granted(device, now)
        return lease_id

    def _note_next_up(self, request: StoredRequest, driver: DriverInventory, need: Need) -> bool:
        """Have a spare started for a request that must wait. True if there is one for the next."""
        spare = driver.offer.spare if driver.offer and self._plan.is_full(driver) else 0
        next_up = self._next_up.setdefault(driver.key, [])
        if len(next_up) < spare and not request.no_wait:
            next_up.append((need.fit, need.setup))
        return len(next_up) < spare

    def _count(self, pending: _Pending, more: int) -> None:
        self._pending_counts[pending.driver] += more
        self._making_room[pending.driver] += more if pending.device_id is None else 0

    def _prepare(self, action: Prepare, setup: Setup, now: Moment) -> None:
        for device, destroy in action.evictions:
            self._lifecycle.evict(device, now, destroy=destroy)
        if action.device and action.begin:
            self._lifecycle.prepare(action.device, action.begin, setup, now)

    def _if_only_stranded(self, want: Want) -> Refusal | None:
        return self._fits.if_only_stranded(want, self._lifecycle.stranded)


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
