"""Serves the queue: runs plans, keeps what each waiter expects, and fails the hopeless."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import DAEMON_BYTES
from simlease.contract.policy import Policy, WarmTarget
from simlease.contract.records import Want
from simlease.pool.inventory import Inventory, Shelf
from simlease.pool.leases import Leases
from simlease.pool.lifecycle import Lifecycle
from simlease.pool.matching import Fit, resolve
from simlease.pool.outcome import Moment
from simlease.pool.plan import Expect, Grant, Plan
from simlease.pool.requests import Requests
from simlease.pool.state import Source, StoredDevice, StoredRequest

_FAILURES_PER_REQUEST = 2
_WARM_BACKOFF_MS = 30_000
_FITS_KEPT = 1_000


def warm_want(target: WarmTarget) -> Want:
    platform = target.platform.lower()
    return Want(platform, target.model, target.device_class, target.os_version, target.image_tag)


class Scheduler:
    def __init__(
        self,
        policy: Policy,
        inventory: Inventory,
        lifecycle: Lifecycle,
        leases: Leases,
        requests: Requests,
        new_id: Callable[[str], str],
    ) -> None:
        self.expecting: dict[str, Expect] = {}
        """By request, as of the last plan."""
        self.making_room: Counter[Source] = Counter()
        """Waiters for which idle devices are being evicted."""
        self.warming = policy.warm_pool.enabled
        self._starting: Counter[Source] = Counter()
        self._targets = policy.warm_pool.targets
        self._inventory = inventory
        self._lifecycle = lifecycle
        self._leases = leases
        self._requests = requests
        self._new_id = new_id
        self._fits: dict[Want, Fit] = {}
        self._plan: Plan | None = None
        self._blocked: set[Want | Source] = set()
        self._awaited_by: dict[str | None, str] = {}
        self._unchecked = False
        """The next plan must look at every line, since an offer may have made it hopeless."""
        self._warm_after: dict[Source, int] = {}

    def fit(self, want: Want) -> Fit | None:
        """None until the driver's offer is known. Raises if it can never serve `want`."""
        shelf = self._inventory.shelves.get(Source.of(want))
        if shelf is None or shelf.offer is None:
            return None
        if want not in self._fits:
            # Room for every waiter's, or each plan would work them all out again.
            if len(self._fits) >= _FITS_KEPT + len(self._requests.queue):
                self._fits.clear()
            self._fits[want] = resolve(want, shelf.offer, shelf.named)
        return self._fits[want]

    def offers_changed(self) -> None:
        self._fits.clear()
        self._unchecked = True

    def position(self, request: StoredRequest) -> int:
        """From 1, among those that wait for the same driver with nothing on its way."""
        starting = self._starting[Source.of(request.want)]
        return max(self._requests.queue.ahead_of(request) - starting, 0) + 1

    def plan(self, now: Moment) -> set[str]:
        """Returns the requests whose expectation changed."""
        plan = self._plan = Plan(self._inventory, self._lifecycle, self._new_id, now)
        before, self.expecting, self._starting = self.expecting, {}, Counter()
        self.making_room = Counter()
        self._blocked, self._awaited_by = set(), {}
        if self._unchecked:
            self._requests.queue.park_only(self._names_a_leased_device)
        for request in self._requests.queue.walk(self._blocked):
            self._consider(plan, request)
        self._unchecked &= bool(self._requests.away)  # No walk has come to those.
        if self.warming:
            self._keep_warm(plan, now)
        known = self._leases.found_room
        self._leases.found_room = {key: known.get(key, now.ms) for key in self.expecting}
        return {request_id for request_id, _ in before.items() ^ self.expecting.items()}

    def extend(self, newest: StoredRequest, now: Moment) -> bool:
        """Go on with the last plan, since all that has changed is that `newest` came.

        So a burst of requests does not look again and again at each device that is booting.
        """
        if self._plan is None or self._targets:  # Warm targets have claimed what was left.
            return False
        self._plan.now = now
        if self._blocked.isdisjoint((newest.want, Source.of(newest.want))):
            self._consider(self._plan, newest)
        if newest.id in self.expecting:
            self._leases.found_room[newest.id] = now.ms
        return True

    def hand_over(self, device: StoredDevice, now: Moment) -> set[str] | None:
        """Go on with the last plan, since all that has changed is that `device` has booted.

        The oldest waiter gets it, and leaves its own to the one that expected this. Returns the
        requests whose expectation changed, or None if that takes a whole plan.
        """
        oldest = self._requests.find(next(iter(self.expecting), ""))
        waiter = self._requests.find(self._awaited_by.pop(device.id, ""))
        if not (self._plan and oldest and waiter) or oldest.want != waiter.want:
            return None
        if self._targets or oldest.want.hosted:
            return None
        if waiter is not oldest and not self._blocked <= {oldest.want, device.source}:
            return None  # One who came between the two may be waiting for what the oldest leaves.
        self._expect(waiter, self.expecting[oldest.id])
        self._grant(oldest, device, now)
        del self.expecting[oldest.id], self._leases.found_room[oldest.id]
        self._starting[device.source] -= 1
        return {oldest.id, waiter.id}

    def drop_plan(self) -> None:
        """A request has failed, for which the plan may be keeping capacity."""
        self._plan = None

    def start_failed(self, device: StoredDevice, error: SimleaseError, now: Moment) -> None:
        """A new device did not come up: its waiter gets one more, and warming pauses."""
        self._warm_after[device.source] = now.ms + _WARM_BACKOFF_MS
        for request_id, expected in self.expecting.items():
            request = self._requests.find(request_id)
            if expected.device_id != device.id or request is None or request.state != "waiting":
                continue
            if error.exit_code == 12:  # The machine lacks something, so a second try is no use.
                self._requests.fail(request, "unresolvable-spec", error, now)
            elif request.failures + 1 >= _FAILURES_PER_REQUEST:
                failed = f"No {device.source.platform} device would start. {error.message}"
                self._fail(request, failed, error.hint, now)
            else:
                self._requests.update(replace(request, failures=request.failures + 1))

    def why_waiting(self, request: StoredRequest) -> str:
        if expected := self.expecting.get(request.id):
            device = self._inventory.by_id.get(expected.device_id or "")
            if device is not None and device.id in self._lifecycle.unanswered:
                return f"{device.handle.name or device.id} has not answered its health check"
            if device is None or device.step is None:
                return "an idle device is being shut down to make room"
            return f"the {device.step} step of {device.handle.name or device.id} is still running"
        shelf = self._inventory.shelves.get(Source.of(request.want))
        if shelf is None or shelf.offer is None:
            return "the driver is still listing what it has"
        groups = shelf.groups
        busy = len(groups["warming"]) + len(groups["resetting"])
        parts = [f"{len(groups['leased'])} leased"] if groups["leased"] else []
        parts += [f"{busy} being prepared"] if busy else []
        for group in ("quarantined", "absent"):
            if device := next(iter(groups[group].values()), None):
                cause = (device.cause or "").rstrip(".")
                parts.append(f"{len(groups[group])} {group} ({device.handle.name}: {cause})")
        return ", ".join(parts) or "other platforms are using this machine's capacity"

    def _consider(self, plan: Plan, request: StoredRequest) -> None:
        shelf = self._inventory.shelves.get(source := Source.of(request.want))
        if shelf is None or shelf.offer is None:
            self._blocked.add(source)
        elif self._names_a_leased_device(request.want):
            self._requests.queue.park(request.want)
            self._blocked.add(request.want)
        elif not self._serve(plan, shelf, request, plan.now):
            self._blocked.add(source if self._all_must_wait(plan, shelf) else request.want)

    def _names_a_leased_device(self, want: Want) -> bool:
        """And nothing else, so that it surely fits and has only that device to wait for."""
        if not want.model or want.os_version or want.image_tag:
            return False
        shelf = self._inventory.shelves.get(Source.of(want))
        if shelf is None or shelf.offer is None or want.model not in shelf.named:
            return False
        names_differ = len(shelf.named) == len(shelf.offer.fixed or ())
        return names_differ and shelf.named[want.model].id in shelf.groups["leased"]

    def _all_must_wait(self, plan: Plan, shelf: Shelf) -> bool:
        """No newer request for this driver could get anything, or have to be failed."""
        stranded = any(map(self._lifecycle.stranded, shelf.groups["quarantined"].values()))
        return not (self._unchecked or stranded) and plan.is_spent(shelf)

    def _serve(self, plan: Plan, shelf: Shelf, request: StoredRequest, now: Moment) -> bool:
        try:
            fit = self.fit(request.want)
        except SimleaseError as error:
            self._requests.fail(request, "unresolvable-spec", error, now)
            return True
        assert fit is not None
        match plan.serve(shelf, fit, request.asked, request.want.hosted * DAEMON_BYTES):
            case Grant(device):
                self._grant(request, device, now)
            case Expect() as expected:
                self._expect(request, expected)
                self._starting[shelf.source] += 1
                self.making_room[shelf.source] += expected.device_id is None
            case None:
                broken = self._only_stranded(shelf, fit)
                if broken is None:
                    return False
                failed = f"Every device that would do is quarantined. {broken.cause}"
                self._fail(request, failed, "Mend it, then run `simlease doctor --fix`.", now)
        return True

    def _grant(self, request: StoredRequest, device: StoredDevice, now: Moment) -> None:
        lease_id = request.chosen_id or self._new_id("lse")
        self._leases.grant(lease_id, request, device, now)
        self._requests.grant(request, lease_id, now)

    def _expect(self, request: StoredRequest, expected: Expect) -> None:
        self.expecting[request.id] = expected
        self._awaited_by[expected.device_id] = request.id

    def _only_stranded(self, shelf: Shelf, fit: Fit) -> StoredDevice | None:
        """One of the devices in the waiter's way, if all of them are out of retries."""
        if not shelf.groups["quarantined"]:
            return None
        devices = []
        for group in shelf.groups.values():
            for device in group.values():
                if not device.fixed or fit.admits(device.kind.spec, device.handle.name):
                    if not self._lifecycle.stranded(device):
                        return None
                    devices.append(device)
        if not devices:
            return None
        assert shelf.offer is not None
        room = min(shelf.offer.max_running, shelf.offer.max_devices) > len(devices)
        return None if room and shelf.offer.fixed is None else devices[0]

    def _fail(self, request: StoredRequest, message: str, hint: str | None, now: Moment) -> None:
        error = SimleaseError("PROVISION_FAILED", message, hint=hint)
        self._requests.fail(request, "provision-failed", error, now)
        self.drop_plan()

    def _keep_warm(self, plan: Plan, now: Moment) -> None:
        kept = self._lifecycle.kept_warm = set()
        for target in self._targets:
            want = warm_want(target)
            try:
                fit = self.fit(want)
            except SimleaseError:
                continue  # `doctor` reports it.
            if fit is not None:
                shelf = self._inventory.shelves[Source.of(want)]
                may_start = now.ms >= self._warm_after.get(shelf.source, 0)
                kept.update(plan.keep_warm(shelf, fit, target.count, may_start=may_start))
