"""Methods that take the place of the product's, each with one mistake."""

import contextlib

from msgspec.structs import replace

from simlease.alerts.outbox import Outbox
from simlease.authority import Gate
from simlease.contract.errors import SimleaseError, lease_ended
from simlease.core import order
from simlease.core.placement import Blocked
from simlease.core.teams import Teams
from simlease.gateway.fleet.fleet import Fleet
from simlease.gateway.fleet.placement import WorkerPlacement
from simlease.gateway.forwarding import Forwarder
from simlease.resident import _takeover
from simlease.runtime import request_service
from simlease.system.clocks import ListeningClock
from simlease.system.ids import new_id
from simlease.system.tasks import Tasks
from simlease.worker.files import LeaseFolder
from simlease.worker.pool.leases import Leases
from simlease.worker.pool.lifecycle import Lifecycle
from simlease.worker.pool.placement import DevicePlacement
from simlease.worker.pool.plan import Plan
from simlease.worker.pool.supply import Supply
from simlease.worker.resources import LeaseResources, ResourceTracker
from simlease.worker.streams import Streams
from simlease.worker.uplink_session import UplinkSession


def take_a_failed_reset_for_a_good_one(self, device, cause, now, real=Lifecycle.failed):
    if device.step == "reset":
        return self.finished(device, device.handle, now)
    return real(self, device, cause, now)


async def answer_before_the_write_is_stored(self, *_):
    self._commit(self.now())


def count_time_asleep(self, real=ListeningClock.now):
    real(self)
    asleep = self.take_skipped()
    self._reading += asleep
    self._limit += asleep
    return self._reading


def carry_on_past_a_failed_write(self, log, real=Gate.__init__, **options):
    async def append(payloads, real=log.append):
        with contextlib.suppress(Exception):
            await real(payloads)

    log.append = append
    real(self, log, **options)


async def take_silence_for_an_ending(self, operation, caller, lease_id, real=Forwarder._route):
    try:
        return await real(self, operation, caller, lease_id)
    except SimleaseError as error:
        raise lease_ended(lease_id, None) if error.status == 503 else error from None


async def reset_without_waiting_for_the_holder_to_be_gone(self, fence):
    self.end_soon(fence)


def forget_a_request_whose_dispatch_was_lost(self, dispatch):
    self._dispatches.close(dispatch)


def keep_a_recalled_dispatch(self, dispatch_id):
    pass


def leave_a_task_behind_each_link(self, gateway_id, send, real=UplinkSession.connected):
    self._runtime._tasks.start(self._keep_offers_fresh())
    return real(self, gateway_id, send)


def cut_a_holder_off_twice_at_once(self, fence, real=ResourceTracker.end_soon):
    self._ending.pop(fence, None)
    return real(self, fence)


def grant_a_ready_device_whatever_its_setup(self, *args, answering, setup=None, real=Plan._ready):
    return real(self, *args, answering=answering)


async def drop_what_the_window_has_no_room_for(self, data):
    self.state.write(data)
    self.notify()


def give_a_stream_up_at_its_holders_next_call(self):
    for key in list(self._detached):
        self._drop(key)


async def write_without_waiting_for_room(self, data):
    self.state._unacknowledged += data
    self.state._written += len(data)
    self.notify()


async def leave_streams_running_after_the_lease(self, *args, real=LeaseResources.close):
    self.streams, self._tunnels = Streams(), Tasks()
    await real(self, *args)


def show_the_members_that_are_left(each, lease_ids, real=request_service.group_view):
    return real([one for one in each if one.lease] or each, lease_ids)


def list_each_member_as_it_is_granted(self, worker, report, now, real=Fleet._lease_reported):
    dispatch = self._dispatches.find(worker, report.lease.request_id)
    if dispatch and not dispatch.abandoned and dispatch.member is not None:
        self._leases.put(worker, report, self._requests.by_id[dispatch.request_id].owner, now)
    real(self, worker, report, now)


def leave_the_granted_members_of_a_failed_group(self, request):
    for dispatch in self._dispatches.of(request.id):
        is_granted = dispatch.id in self._dispatches.granted
        (self._dispatches.close if is_granted else self._dispatches.abandon)(dispatch)


def keep_what_was_set_aside_from_groups_ahead(self, group, now, real=DevicePlacement._plan_group):
    kept = vars(self).setdefault("kept", {})
    others = self._requests.waiting - {group.id}
    self._plan._claimed |= {device for device, request in kept.items() if request in others}
    answer = real(self, group, now)
    if isinstance(answer, Blocked) and answer.set_aside:
        kept |= {a.device.id: group.id for a in answer.set_aside.actions if a and a.device}
    return answer


def set_nothing_aside_for_a_group(self, group, now, real=WorkerPlacement._plan_group):
    before = dict(self._partly_set_aside)
    answer = real(self, group, now)
    self._partly_set_aside = before
    return answer


def never_let_waiting_make_up_for_priority(request, step_ms):
    return order.rank(request, 1_000 * step_ms)


def count_a_group_as_one_device(self, request, real=Teams.is_at_limit):
    return real(self, replace(request, others=()))


def count_only_what_workers_have_granted(self, key, holder, platform, real=Teams.began):
    if not key.startswith("req_"):
        real(self, key, holder, platform)


def renew_past_the_limit(self, lease, ttl_ms, now, real=Leases.renew):
    return real(self, replace(lease, hold_until=None), ttl_ms, now)


def give_no_warning(self, lease_id, now):
    pass


async def write_an_upload_in_place(self, name, body, real=LeaseFolder.put, **options):
    self.path(name).parent.mkdir(parents=True, exist_ok=True)
    self.path(name).write_bytes(b"")
    return await real(self, name, body, **options)


def lend_a_phone_that_was_removed(self, id_or_name, now, real=Supply.remove):
    removed = real(self, id_or_name, now)
    self.enrol(removed.handle, removed.kind, now)
    return removed


async def reset_in_place_of_restoring(self, driver, device, handle):
    return await driver.reset(handle)


def keep_a_baseline_only_in_memory(self, baseline):
    self.by_key[baseline.key] = baseline
    return baseline


def give_up_an_alert_that_failed(self, failure, now, wall):
    return self.delivered()


def give_each_try_a_new_id(self, now, real=Outbox.begin_try):
    alert = real(self, now)
    return alert and replace(alert, event=replace(alert.event, id=new_id("evt")))


def leave_a_frozen_daemon_running(home, take, real=_takeover.take_over, **options):
    return real(home, take, **options | {"kill_frozen": False})


async def replace_a_daemon_that_answers(home, clock):
    return _takeover.read_claim(home.database)


def carry_on_after_an_exception(self, error):
    pass


def ignore_a_task_that_failed(self, task):
    self._forget(task)


def list_a_worker_that_was_removed(self, worker):
    pass
