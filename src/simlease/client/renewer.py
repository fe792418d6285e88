"""Renews a lease, and finds out when it has ended."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from simlease.client.calls import OUTAGES, Cancelled, Client, Json, RetryPolicy
from simlease.client.http import is_from_proxy
from simlease.client.request import UNREACHABLE, loss_notice
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError
from simlease.system.backoff import ExponentialDelay
from simlease.system.clocks import ListeningClock, elapsed_ms


def retry_delays() -> ExponentialDelay:
    """A gateway that restarts must take its workers back while all its holders are retrying."""
    return ExponentialDelay(first=1, longest=10, jitter=random.random)


def retry_pause_ms(delays: ExponentialDelay, ttl_ms: int, left_ms: int) -> int:
    """For a remote holder. It hurries again as the time to give up comes near."""
    return max(min(ttl_ms // 20, 1_000), min(int(1000 * delays.next()), left_ms // 10))


class Renewer:
    """Renews a lease from background threads, from `start` until `close`. It never releases.

    It gives up when it is told that the lease ended, or when it could not renew for a whole TTL
    while this process was running. `on_notice` gets each notice, on one of those threads.
    `lease_lost` is the last, and `lost` has its reason by then.
    """

    def __init__(
        self,
        client: Client,
        lease: Json,
        on_notice: Callable[[Json], None],
        clock: ListeningClock | None = None,
    ) -> None:
        """`clock` was started when `lease` was read, so a sleep since then is not counted."""
        self.lost: str | None = None
        self._client = client
        self._lease = lease
        self._on_notice = on_notice
        self._finished = threading.Event()
        self._lock = threading.RLock()
        self._clock = clock or ListeningClock()
        self._give_up_at: int = lease["ttlMs"]
        age_ms = self._clock.now() + self._clock.take_skipped()
        self._valid_until: int = elapsed_ms() + lease["remainingMs"] - age_ms
        self._renewed_at = 0
        self._has_warned_of_end = False
        self._last_error: SimleaseError | None = None

    def start(self) -> None:
        self._client.renewed_leases.add(self._lease["id"])
        # The deadline has its own thread, so that a stuck call cannot delay giving up.
        for job in (self._keep_renewing, self._watch, self._give_up_when_overdue):
            threading.Thread(target=self._run, args=(job,), daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._finished.set()
            self._client.renewed_leases.discard(self._lease["id"])

    @property
    def is_within_ttl(self) -> bool:
        """The lease cannot have expired yet, even if this process alone was stopped."""
        return elapsed_ms() < self._valid_until

    def lose_if_ended(self, error: SimleaseError) -> None:
        """Give the lease up if `error`, from any call about it, proves that it has ended."""
        if reason := self._client.end_reason(error):
            self._notify(loss_notice(self._lease, reason))

    def renew(self, policy: RetryPolicy) -> None:
        """Renew now, from any thread. This also moves the deadline for giving up."""
        # A connection that died silently must leave time for another try.
        policy = policy._replace(silence_ms=max(2_000, self._lease["ttlMs"] // 6))
        sent, sent_awake = elapsed_ms(), self._now()
        path = route("/leases/{}/renew", self._lease["id"])
        reply = self._client.call("POST", path, policy=policy)
        with self._lock:
            if sent >= self._renewed_at:
                self._lease, self._last_error, self._renewed_at = reply["lease"], None, sent
                self._give_up_at = sent_awake + self._lease["ttlMs"]
                self._valid_until = sent + self._lease["ttlMs"]
        for notice in reply["notices"]:
            self._notify(notice)

    def _run(self, job: Callable[[], None]) -> None:
        with suppress(Cancelled):
            job()

    def _keep_renewing(self) -> None:
        has_warned, delays = False, retry_delays()
        while True:
            # This clock counts time suspended, so a process that is resumed renews at once.
            while (early := self._valid_until - self._lease["ttlMs"] * 2 // 3 - elapsed_ms()) > 0:
                self._pause(min(early, 500))
            try:
                self.renew(RetryPolicy(outage_ms=0, tick=self._tick))
                has_warned = False
                delays.reset()
            except SimleaseError as error:
                self._last_error = error
                if is_from_proxy(error) and not has_warned:
                    # The lease may be live and the proxy may be repaired, so renewals go on.
                    has_warned = True
                    notice = {"event": "renewal_refused", "leaseId": self._lease["id"]}
                    self._notify(notice | {"cause": str(error)})
                self._recover(delays, error)

    def _watch(self) -> None:
        path = route("/leases/{}/events", self._lease["id"])
        policy, delays = RetryPolicy(tick=self._tick), retry_delays()
        with self._client.follow(path, policy, partial(self._recover, delays)) as frames:
            for name, notice in frames:
                delays.reset()
                if name:
                    self._notify(notice)

    def _give_up_when_overdue(self) -> None:
        while self._now() < self._give_up_at:
            self._pause(min(250, self._lease["ttlMs"] // 10))
        cause = self._last_error.message if self._last_error else "No answer."
        self._notify(loss_notice(self._lease, UNREACHABLE) | {"cause": cause})

    def _recover(self, delays: ExponentialDelay, error: SimleaseError) -> None:
        self.lose_if_ended(error)
        self._tick()
        if error.code in OUTAGES:
            try:
                self._client.recover_daemon()
            except SimleaseError as failure:
                self._last_error = failure
        ttl_ms = self._lease["ttlMs"]
        if self._client.endpoint.is_local:
            self._pause(min(ttl_ms // 20, 200))
        else:
            self._pause(retry_pause_ms(delays, ttl_ms, self._give_up_at - self._now()))

    def _notify(self, notice: Json) -> None:
        with self._lock:
            if self._finished.is_set():
                return
            if notice["event"] == "hold_ending":
                if self._has_warned_of_end:  # A renewal and the stream may both bring it.
                    return
                self._has_warned_of_end = True
            if notice["event"] == "lease_lost":
                self.lost = notice.get("reason", "unknown")
                self._finished.set()
            self._on_notice(notice)
            if self.lost:  # After the notice, so that a waiting call fails with the loss.
                self.close()

    def _now(self) -> int:
        with self._lock:
            return self._clock.now()

    def _pause(self, ms: int) -> None:
        if self._finished.wait(ms / 1000):
            raise Cancelled

    def _tick(self) -> None:
        self._pause(0)
