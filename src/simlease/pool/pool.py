"""The pool's inputs: callers' requests, drivers' results, and the passing of time."""

from collections.abc import Callable

from simlease.contract.driver import Handle, Health, Kind, Offer
from simlease.contract.errors import SimleaseError, id_was_used
from simlease.contract.fleet import Dispatch
from simlease.contract.messages import AskForLease
from simlease.contract.policy import Policy
from simlease.contract.records import CleanupAction
from simlease.pool.inventory import Inventory
from simlease.pool.leases import Leases
from simlease.pool.lifecycle import Lifecycle
from simlease.pool.matching import want_of
from simlease.pool.outcome import Moment, Outcome
from simlease.pool.requests import Requests
from simlease.pool.scheduler import Scheduler
from simlease.pool.state import Effect, EndedLease, Source, Stored, StoredDevice, StoredRequest
from simlease.pool.supply import Supply
from simlease.pool.timers import Timers

_REPLAN_MS = 1_000


class Pool:
    """Call `advance` before each input, and `conclude` after it."""

    def __init__(self, policy: Policy, new_id: Callable[[str], str]) -> None:
        self._policy = policy
        self._outcome = outcome = Outcome[Effect]()
        self._timers = timers = Timers()
        self.inventory = inventory = Inventory(policy.capacity, outcome)
        self.lifecycle = Lifecycle(policy, inventory, outcome, timers, self._device_changed)
        self.leases = Leases(policy, inventory, self.lifecycle, outcome, timers)
        self.requests = Requests(policy.lease, outcome, timers, self, new_id)
        self.scheduler = Scheduler(
            policy, inventory, self.lifecycle, self.leases, self.requests, new_id
        )
        self._supply = Supply(inventory, self.lifecycle, outcome)
        self._no_wait: set[str] = set()
        self._suspected: dict[str, int] = {}
        """The turn at which a driver raised an alert, which says nothing of later ones."""
        self._stale = False
        self._planned = 0
        self._winding_down = False

    def restore(self, stored: Stored, now: Moment) -> None:
        self.inventory.restore(stored.devices)
        self.leases.restore(stored.leases, stored.fence)
        self.requests.restore(stored.requests, now)
        self._no_wait = {r.id for r in stored.requests if r.no_wait and r.settled is None}
        held = []
        for device in stored.devices:
            if device.state == "leased" and self._at_rest(device):
                held.append(device.handle.id)
            else:
                self.lifecycle.resume(device, now)
        if self._policy.health.enabled:
            self.lifecycle.probe_all(held, now)
        self.leases.end_hosted(now)
        self.requests.cancel_hosted(now)

    def advance(self, now: Moment) -> None:
        self._timers.fire(now)
        # Resets become overdue and back-offs run out with no input to say so.
        if now.ms - self._planned >= _REPLAN_MS and (
            self.requests.queue or self._policy.warm_pool.targets
        ):
            self._stale = True

    def conclude(self, now: Moment) -> Outcome[Effect]:
        self._plan(now)
        return self._outcome.take()

    def ask(
        self,
        owner: str,
        ask: AskForLease,
        now: Moment,
        *,
        ended: EndedLease | None = None,
        unserved: SimleaseError | None = None,
    ) -> StoredRequest:
        """`ended` is the lease that had the chosen id; `unserved`, why no driver can serve."""
        draft = self.requests.draft(owner, ask, want_of(ask), now)
        if earlier := self.requests.replay(draft):
            return earlier
        if unserved:
            raise self.requests.refuse(draft, "unresolvable-spec", unserved)
        return self._admit(draft, ended, now)

    def dispatched(
        self, owner: str, dispatch: Dispatch, now: Moment, *, ended: EndedLease | None = None
    ) -> None:
        """A gateway's request. It comes after local waiters, and is refused if it would wait."""
        if self.requests.find(dispatch.id) is None:
            self._admit(self.requests.draft_dispatched(owner, dispatch, now), ended, now)

    def _admit(self, draft: StoredRequest, ended: EndedLease | None, now: Moment) -> StoredRequest:
        requests = self.requests
        try:
            self.scheduler.fit(draft.want)
        except SimleaseError as error:
            raise requests.refuse(draft, "unresolvable-spec", error) from None
        if ended:
            raise requests.refuse(draft, "lease-id-taken", id_was_used(ended.id, ended.reason))
        held = self.leases.held_by(draft.owner, draft.requester)
        # Admitting it may cancel a request that is away.
        only_news = not (self._stale or self._winding_down or requests.away)
        requests.admit(draft, held, draft.chosen_id in self.leases.live, now)
        self.scheduler.warming = self._policy.warm_pool.enabled
        if draft.no_wait:
            self._no_wait.add(draft.id)
        if only_news and self.scheduler.extend(draft, now):
            self._refuse_no_wait(now)
            self._stale = False
        self._plan(now)
        request = requests.find(draft.id) or draft
        if request.error is not None:
            raise SimleaseError.from_wire(request.error)
        if request.state == "waiting" and request.id not in self.scheduler.expecting:
            position = self.scheduler.position(request)
            self._outcome.tell("lease.queued", requestId=request.id, queuePosition=position)
        return request

    def offered(self, source: Source, offer: Offer, now: Moment) -> None:
        self._supply.offered(source, offer, now)
        self._offers_changed()

    def unavailable(self, source: Source, error: SimleaseError, now: Moment) -> None:
        """The driver has never said what it has, so nobody can wait for it."""
        for request in self.requests.queue:
            if Source.of(request.want) == source:
                self.requests.fail(request, "unresolvable-spec", error, now)

    def withdrawn(self, source: Source, error: SimleaseError, now: Moment) -> None:
        self._supply.withdrawn(source, now)
        self.unavailable(source, error, now)
        self._offers_changed()

    def enrol(self, handle: Handle, kind: Kind, now: Moment) -> StoredDevice:
        self._offers_changed()
        return self._supply.enrol(handle, kind, now)

    def remove(self, id_or_name: str, now: Moment) -> StoredDevice:
        self._offers_changed()
        return self._supply.remove(id_or_name, now)

    def finished(self, ran: StoredDevice, handle: Handle, now: Moment) -> None:
        if device := self.current(ran):
            if device.lease_id is not None:
                self.leases.recovered(self.leases.live[device.lease_id], handle, now)
            else:
                only_news = not (self._stale or self._winding_down)
                self.lifecycle.finished(device, handle, now)
                if only_news and device.state == "provisioning":
                    self._follow_boot(self.inventory.by_id[device.id], now)

    def failed(
        self, ran: StoredDevice, error: SimleaseError, now: Moment, *, absent: bool = False
    ) -> None:
        if not (device := self.current(ran)):
            return
        if device.lease_id is not None:
            self.leases.recovery_failed(self.leases.live[device.lease_id], error.message, now)
        elif absent:
            self.lifecycle.went_absent(device, error.message, now)
        else:
            if device.state == "provisioning" and not device.fixed:
                self.scheduler.start_failed(device, error, now)
            self.lifecycle.failed(device, error.message, now)

    def suspect(self, device_id: str, now: Moment) -> None:
        """The driver saw the device die, so one bad reading is enough."""
        device = self.inventory.by_id.get(device_id)
        if device is None or not self._at_rest(device):
            return
        if device.state == "ready":
            self.lifecycle.verify(device, now)
        elif device.state == "leased" and self._policy.health.enabled:
            self._suspected[device_id] = device.turn
            self.lifecycle.probe_at(device_id, now.ms)
            self._timers.fire(now)

    def observed(self, probed: StoredDevice, health: Health, now: Moment) -> None:
        sure = self._suspected.pop(probed.id, None) == probed.turn
        if not (device := self.current(probed)):
            return
        if device.lease_id is not None:
            self.leases.observed(self.leases.live[device.lease_id], health, now, sure=sure)
        elif device.state == "absent" and health.state == "running":
            self.lifecycle.returned(device, now)
            if device.dirty is not None or device.source.physical:
                self.lifecycle.start(self.inventory.by_id[device.id], now)
        elif device.state == "absent" or health.state in ("running", "unknown"):
            self.lifecycle.checked(device, now, answered=health.state != "unknown")
        elif health.state == "absent":
            self.lifecycle.went_absent(device, health.reason, now)
        else:
            self._outcome.tell("device.crash-detected", deviceId=device.id, reason=health.reason)
            self.lifecycle.verify(device, now)

    def clean_up(self, rule: str | None, now: Moment, *, dry_run: bool) -> list[CleanupAction]:
        """Do at once what idling would do later."""
        actions = []
        for device in list(self.inventory.by_id.values()):
            idle = self.lifecycle.idle_action(device)
            if idle is None or device.id in self.lifecycle.kept_warm:
                continue
            if idle[0] == "stop":
                action = CleanupAction("idle-shutdown", "shutdown", device.id, "running and idle")
            else:
                action = CleanupAction("idle-destroy", "destroy", device.id, "shut down and idle")
            if rule not in (None, action.rule):
                continue
            actions.append(action)
            if not dry_run:
                (self.lifecycle.stop if idle[0] == "stop" else self.lifecycle.destroy)(device, now)
        if actions and not dry_run:
            self._outcome.tell("cleanup.executed", actions=actions)
        return actions

    def nuke(self, now: Moment, *, delete_devices: bool) -> tuple[list[str], list[str]]:
        """End every lease and request; returns the leases, and the devices that are to go."""
        for request in self.requests.queue:
            self.requests.cancel(request, now, "killed")
        leases = list(self.leases.live.values())
        for lease in leases:
            self.leases.end(lease, "killed", now)
        if not delete_devices:
            return [lease.id for lease in leases], []
        return [lease.id for lease in leases], self.delete_idle(now)

    def delete_idle(self, now: Moment) -> list[str]:
        """Destroy every created device that nobody holds or is waiting for."""
        self.scheduler.warming = False  # Until the next request, or they would come straight back.
        self.lifecycle.kept_warm.clear()
        self._plan(now)
        awaited = {expected.device_id for expected in self.scheduler.expecting.values()}
        idle = [
            device
            for device in self.inventory.by_id.values()
            if not (device.fixed or device.lease_id or device.id in awaited)
        ]
        for device in idle:
            if device.step != "destroy":
                self.lifecycle.destroy(device, now)
        return [device.id for device in idle]

    def wind_down(self, now: Moment) -> None:
        """Grant nothing more, and shut down each device that is or becomes idle."""
        self._winding_down = self._stale = True
        self.leases.end_hosted(now)

    def queue_changed(self) -> None:
        self._stale = True

    def settled(self, request: StoredRequest) -> None:
        self._no_wait.discard(request.id)

    def why_waiting(self, request: StoredRequest) -> str:
        return self.scheduler.why_waiting(request)

    def take_back(self, request: StoredRequest, now: Moment) -> None:
        lease = self.leases.live.get(request.lease_id or "")
        if lease is not None and lease.request_id == request.id:
            self.leases.end(lease, "expired", now)

    def _plan(self, now: Moment) -> None:
        if not self._stale:
            return
        if self._winding_down:
            for shelf in self.inventory.shelves.values():
                for device in [] if shelf.source.physical else list(shelf.groups["ready"].values()):
                    self.lifecycle.stop(device, now)
        else:
            self._outcome.touched |= self.scheduler.plan(now)
            self._refuse_no_wait(now)
        self._stale, self._planned = False, now.ms

    def _follow_boot(self, device: StoredDevice, now: Moment) -> None:
        """Spares a whole plan for each step of each device, when many boot at once."""
        if device.state == "provisioning":
            self._stale = False
        elif device.state == "ready" and (changed := self.scheduler.hand_over(device, now)):
            self._outcome.touched |= changed
            self._stale = False

    def _refuse_no_wait(self, now: Moment) -> None:
        for request_id in sorted(self._no_wait - self.scheduler.expecting.keys()):
            request = self.requests.find(request_id)
            if request is not None and request.state == "waiting":
                shelf = self.inventory.shelves.get(Source.of(request.want))
                if shelf is None or shelf.offer is None:
                    continue
                self.requests.fail_no_wait(request, now)
                self.scheduler.drop_plan()

    def _device_changed(self, device: StoredDevice) -> None:
        self.requests.queue.wake(device.handle.name)
        self._stale = True

    def _offers_changed(self) -> None:
        self.scheduler.offers_changed()
        self._stale = True

    def current(self, earlier: StoredDevice) -> StoredDevice | None:
        """The device as it is now, unless it has moved on since."""
        device = self.inventory.by_id.get(earlier.id)
        return device if device is not None and device.turn == earlier.turn else None

    @staticmethod
    def _at_rest(device: StoredDevice) -> bool:
        return device.step is None and device.retry_at is None
