"""Puts events in their destinations' outboxes as they are stored, and runs a sender for each."""

import asyncio
import contextlib
import functools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from simlease.alerts.findings import about_destination, about_unknown_destination
from simlease.alerts.formats import message_for
from simlease.alerts.outbox import (
    ALERT_KIND,
    COUNTS_KIND,
    MAX_WAITING,
    Alert,
    Counts,
    Failure,
    Outbox,
)
from simlease.alerts.sender import OpenSender, Sender
from simlease.contract.alerts import AlertSettings, Destination, SendTestAlert, TestAlertSent
from simlease.contract.errors import SimleaseError
from simlease.contract.events import Event, PendingEvent, RepeatedEvent
from simlease.contract.journal import Change, Journal
from simlease.contract.records import Caller, Finding
from simlease.system.clocks import elapsed_ms, wall_ms
from simlease.system.ids import new_id
from simlease.system.machine import host_name
from simlease.system.tasks import Tasks

_log = logging.getLogger(__name__)

_Events = Sequence[PendingEvent | Event]
WorkerLabel = Callable[[Journal, str], str | None]


class _Delivery:
    """The task that empties one destination's outbox."""

    def __init__(self, destination: Destination, outbox: Outbox) -> None:
        self.destination = destination
        self.outbox = outbox
        self.changed = asyncio.Event()
        self.task: asyncio.Task[None] | None = None


class Alerts:
    """It sends nothing before `serve`, which a standby calls only when it takes over."""

    def __init__(
        self,
        local: Journal,
        settings: AlertSettings,
        worker_label: WorkerLabel,
        open_sender: OpenSender,
    ) -> None:
        """`local` is the daemon's own database."""
        self._local = self._journal = local
        self._worker_label = worker_label
        self._open_sender = open_sender
        self._serving = False
        self._before_serving: deque[Event] = deque(maxlen=MAX_WAITING)
        self._outboxes: dict[str, Outbox] = {}
        self._deliveries: dict[str, _Delivery] = {}
        self._tasks = Tasks()
        self._destinations: Sequence[Destination] = ()
        self._set_destinations(settings.destinations)

    def serve(self, journal: Journal) -> None:
        """`journal` has the daemon's records: it is the local one, or that of a shared store."""
        self._journal, self._serving = journal, True
        stored = journal.load(ALERT_KIND, Alert)
        for counts in journal.load(COUNTS_KIND, Counts):
            own = [alert for alert in stored if alert.destination == counts.destination]
            self._outboxes[counts.destination] = Outbox(counts, own, elapsed_ms())
        self._set_destinations(self._destinations)
        self._store(self._queue(self._before_serving))
        self._before_serving.clear()

    def reconfigure(self, settings: AlertSettings) -> None:
        if settings.destinations != self._destinations:
            self._set_destinations(settings.destinations)
        # Not at a start, where the cause may be a standby whose file lacks the destination.
        for name in sorted(self._outboxes.keys() - self._deliveries.keys()):
            outbox = self._outboxes.pop(name)
            self._store(outbox.discard())
            _log.info("alert destination %s is removed, with %d unsent", name, len(outbox))

    async def close(self) -> None:
        """Waits for no destination. Later events are still stored, for the next daemon to send."""
        await self._tasks.close()

    def findings(self) -> list[Finding]:
        findings: list[Finding] = []
        for name, outbox in self._outboxes.items():
            if name in self._deliveries:
                findings += about_destination(outbox, elapsed_ms(), wall_ms())
            else:
                findings += about_unknown_destination(outbox)
        return findings

    async def test_alert(self, caller: Caller, params: SendTestAlert) -> TestAlertSent:
        """One try, ahead of the outbox, so that its result is about the destination as it is."""
        if (delivery := self._deliveries.get(params.name)) is None:
            raise self._unknown_destination(params.name)
        name, destination = params.name, delivery.destination
        event = Event(
            new_id("evt"), 0, wall_ms(), "alerts.test-sent", {"destination": name}, "alerts"
        )
        sender = self._open_sender(destination)
        try:
            result = await self._send(sender, destination, event)
        finally:
            await sender.close()
        if isinstance(result, Failure):
            message = f"The test alert did not reach {name}: {result.cause}."
            raise SimleaseError("ALERT_SEND_FAILED", message, hint=result.fix, destination=name)
        delivery.outbox.found_working(elapsed_ms())
        delivery.changed.set()
        return TestAlertSent(name, event.id, result)

    def _unknown_destination(self, name: str) -> SimleaseError:
        hint = "Add it under [[alerts.destinations]] in config.toml, and run `daemon reload`."
        if self._deliveries:
            hint = f"The destinations are: {', '.join(self._deliveries)}."
        # A URL given in place of a name is a secret, and is not repeated.
        which = "of that name" if "/" in name else name
        message = f"This daemon has no alert destination {which}."
        return SimleaseError("UNKNOWN_ALERT_DESTINATION", message, hint=hint)

    def _set_destinations(self, destinations: Sequence[Destination]) -> None:
        @functools.lru_cache(maxsize=256)
        def wanted_by(event: str) -> list[Destination]:
            return [each for each in destinations if each.wants(event)]

        self._destinations, self._wanted_by = destinations, wanted_by
        self._local.on_events = self._on_local_events if destinations else None
        if not self._serving:
            return
        self._journal.on_events = self._on_events if destinations else None
        former, self._deliveries = self._deliveries, {}
        for destination in destinations:
            if (kept := former.get(destination.name)) and _sends_alike(kept, destination):
                self._deliveries[destination.name] = former.pop(destination.name)
            else:
                self._deliveries[destination.name] = self._start(destination)
        for delivery in former.values():
            assert delivery.task is not None
            delivery.task.cancel()
        # In a shared store this write also records how far the workers' events have been read. A
        # gateway that took over would otherwise match older events against the new destinations.
        self._store([each.outbox.stored_counts() for each in self._deliveries.values()])

    def _start(self, destination: Destination) -> _Delivery:
        name, now = destination.name, elapsed_ms()
        outbox = self._outboxes.setdefault(name, Outbox(Counts(name), (), now))
        outbox.start_over(now)
        delivery = _Delivery(destination, outbox)
        delivery.task = self._tasks.start(self._deliver(delivery))
        return delivery

    def _on_events(self, events: _Events) -> tuple[list[Change], _Events]:
        if not any(self._wanted_by(event.event) for event in events):
            return [], events
        events = list(map(self._with_id_if_wanted, events))
        new = (e for e in events if isinstance(e, Event) and not isinstance(e, RepeatedEvent))
        return self._queue(new), events

    def _on_local_events(self, events: _Events) -> tuple[list[Change], _Events]:
        """For what a daemon writes only to its own database, such as `daemon.started`.

        An event that has an id here came through the shared store's journal, and is queued already.
        """
        named = list(map(self._with_id_if_wanted, events))
        new = [
            e for e, was in zip(named, events, strict=True) if isinstance(e, Event) and e is not was
        ]
        if self._serving:
            self._store(self._queue(new))
        else:
            self._before_serving += new
        return [], named

    def _with_id_if_wanted(self, event: PendingEvent | Event) -> PendingEvent | Event:
        """The journal would name it only later, and the alert must have the same id."""
        if isinstance(event, Event) or not self._wanted_by(event.event):
            return event
        module = event.event.partition(".")[0]
        return Event(new_id("evt"), 0, wall_ms(), event.event, event.payload, module)

    def _queue(self, events: Iterable[Event]) -> list[Change]:
        changes: dict[tuple[str, str], Change] = {}
        for event in events:
            for name in (d.name for d in self._wanted_by(event.event) if not d.skips(event)):
                delivery = self._deliveries[name]
                had_room = len(delivery.outbox) < MAX_WAITING
                for change in delivery.outbox.add(event, elapsed_ms(), wall_ms()):
                    changes[change.kind, change.key] = change
                delivery.changed.set()
                if not had_room and delivery.outbox.counts.overflowed % MAX_WAITING == 1:
                    _log.warning("too many alerts wait for %s, so the oldest are dropped", name)
        return list(changes.values())

    def _store(self, changes: list[Change]) -> None:
        if changes:
            self._journal.commit(changes)

    async def _deliver(self, delivery: _Delivery) -> None:
        outbox, sender = delivery.outbox, self._open_sender(delivery.destination)
        try:
            while True:
                delivery.changed.clear()
                if alert := outbox.begin_try(now := elapsed_ms()):
                    result = await self._send(sender, delivery.destination, alert.event)
                    self._record(outbox, alert, result)
                    continue
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout((outbox.retry_at - now) / 1000 if outbox else None):
                        await delivery.changed.wait()
        except SimleaseError:
            pass  # The journal has lost its authority, so the daemon is about to exit.
        finally:
            await sender.close()

    async def _send(self, sender: Sender, destination: Destination, event: Event) -> int | Failure:
        label, worker_id = None, event.payload.get("workerId")
        if destination.format == "slack" and isinstance(worker_id, str):
            label = self._worker_label(self._journal, worker_id)
        message = message_for(destination, event, host_name(), label)
        # Then the alert is stored, the one before it is deleted, and this daemon still serves.
        await self._journal.settled()
        return await sender.send(message)

    def _record(self, outbox: Outbox, alert: Alert, result: int | Failure) -> None:
        name, before = alert.destination, outbox.failure
        if not isinstance(result, Failure):
            self._store(outbox.delivered())
            if before:
                _log.info("alert destination %s works again", name)
            return
        if before is None or before.cause != result.cause:
            _log.warning("alert destination %s is failing: %s", name, result.cause)
        if dropped := outbox.failed(result, elapsed_ms(), wall_ms()):
            self._store(dropped)
            _log.warning("%s refused the alert %s, which is dropped", name, alert.event.id)


def _sends_alike(delivery: _Delivery, new: Destination) -> bool:
    old = delivery.destination
    return (old.url, old.format, old.secret) == (new.url, new.format, new.secret)
