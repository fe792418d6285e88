"""Calls to /v1, and the rules for trying one again."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple, TypeVar

from simlease.client.endpoint import Address, Endpoint
from simlease.client.http import SLICE_SECONDS, BadReply, Exchange, is_from_proxy, proxy_refusal
from simlease.contract.errors import SimleaseError, worker_unreachable
from simlease.system.backoff import ExponentialDelay
from simlease.system.clocks import ListeningClock

Json = dict[str, Any]
Tick = Callable[[], None]
"""Called several times a second during a wait. It may raise, say `Cancelled`, to end the wait."""

_T = TypeVar("_T")

_NOT_SERVING = frozenset({"DAEMON_STOPPING", "GATEWAY_STANDBY"})
_NO_ANSWER = _NOT_SERVING | {"DAEMON_CONNECTION_LOST", "REMOTE_UNREACHABLE"}
OUTAGES = _NO_ANSWER | {"WORKER_UNREACHABLE", "DAEMON_STARTUP_FAILED"}
"""Errors that mean that the daemon or worker was unavailable, not that the call was wrong."""

_TRANSIENT_FOR_REMOTE_HOLDER = ("UNKNOWN_LEASE", "STORE_FAILED")
"""The gateway has had no report from the worker yet, or the worker exits and may be restarted."""

_FIRST_PROBE_MS = 1_000
_PROBE_MS = 5_000
_OVERDUE_MS = 16_000
"""A stream has a keepalive every 15 s."""
_MAX_RECOVERIES = 3
_OUTAGES_WHILE_RENEWED = 3
"""A call waits this many times its `outage_ms` while its lease is still being renewed. A renewal
may get through in a moment that the call's own attempts miss, and then the lease is not lost."""
_TRANSFERS = {
    "files": "The transfer",
    "exec": "The command, which may have run in part,",
    "tunnel": "The connection",
    "screenshot": "The screenshot",
}
"""Routes whose connection breaks when the lease ends or its worker goes, with a name for errors."""


class Cancelled(Exception):
    """Raised by a tick when the result of its call is no longer wanted."""


def do_nothing() -> None:
    """The default for a callback, and the tick of a call that cannot be cancelled."""


class RetryPolicy(NamedTuple):
    """How long a call waits and retries, in milliseconds during which this process is running."""

    silence_ms: int = 45_000
    """The timeout on a silent connection. The default is three of a stream's keepalives."""
    outage_ms: int = 5_000
    """How long a call is retried while the daemon is unavailable."""
    tick: Tick = do_nothing
    is_holder: bool = False
    """The lease is known to exist, so UNKNOWN_LEASE from a gateway is retried."""
    busy_ms: int = 45_000
    """How long a call is sent again while the answer is TOO_MANY_REQUESTS."""
    lease_id: str | None = None
    """The lease that the call is about."""


DEFAULT_POLICY = RetryPolicy()
SLOW_WORK = RetryPolicy(silence_ms=15 * 60_000)


def holder_policy(lease: Json, tick: Tick = do_nothing) -> RetryPolicy:
    """Retries a call about `lease` through an outage of one TTL, or more while it is renewed."""
    return RetryPolicy(outage_ms=lease["ttlMs"], tick=tick, is_holder=True, lease_id=lease["id"])


class Client:
    """Safe to share between threads: each call has a connection of its own.

    The first call starts a local daemon if none is running. Later calls replace one that
    crashed or froze, but never undo a `simlease daemon stop`.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        *,
        on_version: Callable[[str], None] = lambda _: None,
        may_start_daemon: bool = True,
    ) -> None:
        self.endpoint = endpoint
        self._may_start_daemon = may_start_daemon
        self.role: str | None = None
        self.renewed_leases: set[str] = set()
        """The ids of the leases that are being renewed through this client."""
        self._version: str | None = None
        self._on_version = on_version

    def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        policy: RetryPolicy = DEFAULT_POLICY,
        already_done: Callable[[SimleaseError], bool] = lambda _: False,
        on_send: Callable[[], None] = do_nothing,
    ) -> Json:
        """A call that is safe to repeat, and is repeated through an outage.

        If a repeat is refused and `already_done` says so, the answer is `{}`: the call took
        effect the first time, and its reply was lost.
        """
        backoff, sent = Backoff(self, policy), 0

        def count() -> None:
            nonlocal sent
            sent += 1
            on_send()

        while True:
            try:
                with self.open(method, path, body, headers, policy, count) as reply:
                    return _read_json(reply)
            except SimleaseError as error:
                if sent > 1 and already_done(error):
                    return {}
                if not (sent or self.has_connected or self.endpoint.is_socket):
                    raise  # More likely a wrong URL than an outage.
                backoff.wait_or_raise(error)

    def call_once(
        self,
        method: str,
        path: str,
        body: Json | Iterable[bytes] | None = None,
        *,
        policy: RetryPolicy = DEFAULT_POLICY,
    ) -> Json:
        """A call that must not be repeated. If its reply is lost, it may have taken effect."""
        self.ensure_connected()
        with self.open(method, path, body, policy=policy) as reply:
            return _read_json(reply)

    def frames(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        policy: RetryPolicy = DEFAULT_POLICY,
    ) -> Generator[tuple[str, Json], None, None]:
        """One connection's events, as (name, data). The first has no name: the stream is open."""
        with self.open(method, path, body, policy=policy) as reply:
            yield "", {}
            for name, data in reply.events():
                if name == "error":
                    raise _refusal(data, reply.status)
                yield name, _decode(data)

    def stream(
        self, path: str, policy: RetryPolicy = DEFAULT_POLICY
    ) -> Generator[tuple[str, Json], None, None]:
        """`frames` for a stream that should not end, so its end is raised as an outage."""
        yield from self.frames("GET", path, policy=policy)
        raise self.endpoint.unreachable("it closed the connection")

    def follow(
        self, path: str, policy: RetryPolicy, on_error: Callable[[SimleaseError], None]
    ) -> closing[Generator[tuple[str, Json], None, None]]:
        """A `stream` that reconnects after each error, unless `on_error` raises."""

        def reconnecting() -> Generator[tuple[str, Json], None, None]:
            while True:
                try:
                    yield from self.stream(path, policy)
                except SimleaseError as error:
                    on_error(error)

        return closing(reconnecting())

    def retry(self, attempt: Callable[[], _T], policy: RetryPolicy) -> _T:
        """Repeat `attempt` through an outage."""
        backoff = Backoff(self, policy)
        while True:
            try:
                return attempt()
            except SimleaseError as error:
                backoff.wait_or_raise(error)

    def end_reason(self, error: SimleaseError) -> str | None:
        """Why a lease ended, if `error` from a call about it proves that it has."""
        # A gateway may not have heard from the worker yet. A local daemon is the worker.
        is_forgotten = error.code == "UNKNOWN_LEASE" and self.endpoint.is_local
        if error.code == "LEASE_ENDED" or is_forgotten:
            return error.details.get("reason") or "unknown"
        return None

    @property
    def has_connected(self) -> bool:
        return self._version is not None

    def ensure_connected(self) -> None:
        """Start or wait for the daemon now, ahead of a call that cannot be retried."""
        if not self.has_connected:
            self.call("GET", "/healthz")

    def recover_daemon(self) -> bool:
        """Start or replace the daemon if it needs that. True if one answers now."""
        is_first = not self.has_connected
        return self._may_start_daemon and self.endpoint.recover_daemon(even_if_stopped=is_first)

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: Json | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        policy: RetryPolicy = DEFAULT_POLICY,
        on_send: Callable[[], None] = do_nothing,
    ) -> Iterator[Exchange]:
        """A call whose reply is a success. Any `OSError` inside counts as a network error.

        It is sent again only after TOO_MANY_REQUESTS, which says that nothing was done.
        """
        clock = ListeningClock()
        with ExitStack() as stack:
            while True:
                try:
                    attempt = self._attempt(method, path, body, headers, policy, on_send)
                    reply = stack.enter_context(attempt)
                    break
                except _Busy as busy:
                    resume_at = clock.now() + busy.retry_after_ms
                    is_late = resume_at > min(policy.busy_ms, policy.silence_ms)
                    if is_late or isinstance(body, Iterator):  # An iterator cannot be read twice.
                        raise busy.error from None
                    _sleep(busy.retry_after_ms / 1000, clock, policy.tick)
                on_send = do_nothing  # The refused attempt had no effect, so it is counted once.
            yield reply

    @contextmanager
    def _attempt(
        self,
        method: str,
        path: str,
        body: Json | Iterable[bytes] | None,
        headers: Mapping[str, str] | None,
        policy: RetryPolicy,
        on_send: Callable[[], None],
    ) -> Iterator[Exchange]:
        headers = dict(headers or {})
        payload: bytes | Iterable[bytes] = b""
        if isinstance(body, dict):
            headers["Content-Type"], payload = "application/json", json.dumps(body).encode()
        elif body is not None:
            headers["Content-Type"], payload = "application/octet-stream", body
        addresses = self.endpoint.addresses
        outage: SimleaseError | None = None
        for address in addresses:
            may_try_next, was_sent = address is not addresses[-1], False
            try:
                watchdog = _Watchdog(self, address, policy)
                with Exchange(address.connect(), watchdog.on_silence) as reply:
                    on_send()
                    # From here on, only a refusal shows that the call took no effect.
                    may_try_next, was_sent = False, True
                    target = f"{address.prefix}/v1{path}"
                    reply.send_request(method, target, {**address.headers, **headers}, payload)
                    if (refusal := self._check_reply(reply)) is None:
                        watchdog.suspect_after_ms = _OVERDUE_MS
                        yield reply
                        return
            except OSError as error:
                self.endpoint.demote(address)
                outage = self.endpoint.unreachable(cause := error.strerror or str(error))
                if self.has_connected and not self.endpoint.is_socket:
                    outage.hint = "It answered earlier, so this is an outage. Try again."
                if was_sent:
                    outage = self._explain_disconnect(path, cause, outage)
                if not may_try_next:
                    raise outage from error
                continue
            except SimleaseError as error:
                if was_sent or not is_from_proxy(error):
                    raise
                refusal = error
            if refusal.code == "TOO_MANY_REQUESTS":
                raise _Busy(refusal, reply.headers.get("retry-after", ""))
            if refusal.code in _NOT_SERVING:
                outage = refusal
            elif not is_from_proxy(refusal):
                raise refusal
            self.endpoint.demote(address)
            if was_sent and not isinstance(payload, bytes):
                raise refusal
            if address is addresses[-1]:
                # A proxy's refusal is final only if no other URL may serve later.
                raise outage or refusal

    def _explain_disconnect(self, path: str, cause: str, error: SimleaseError) -> SimleaseError:
        """A broken connection gives no reason, so ask what has become of the lease."""
        _, collection, lease_id, action, *_ = f"{path.partition('?')[0]}///".split("/")
        if not (self.has_connected and collection == "leases" and action in _TRANSFERS):
            return error
        try:
            with self.open("GET", f"/leases/{lease_id}", policy=RetryPolicy(2_000)) as reply:
                state = _read_json(reply).get("lease", {}).get("state")
        except SimleaseError as answer:
            if answer.code in ("LEASE_ENDED", "WORKER_UNREACHABLE"):
                error = answer
        else:
            if state != "unreachable":
                hint = "The lease has not ended; try again."
                message = f"{_TRANSFERS[action]} was cut short: {cause}."
                return SimleaseError(error.code, message, hint=hint)
            error = worker_unreachable()
        return cut_short(action, error)

    def _check_reply(self, reply: Exchange) -> SimleaseError | None:
        if "x-simlease-version" not in reply.headers:
            if refused := proxy_refusal(reply, "a proxy or another server at its URL"):
                return refused
            raise BadReply(f"something other than simlease answered (HTTP {reply.status})")
        refusal = _refusal(reply.read(), reply.status) if reply.status >= 300 else None
        if refusal is None or refusal.code not in _NOT_SERVING:
            self._record_headers(reply.headers)
        return refusal

    def _record_headers(self, headers: Mapping[str, str]) -> None:
        self.role = headers.get("x-simlease-role", self.role)
        if (version := headers["x-simlease-version"]) != self._version:
            self._version = version
            self._on_version(version)


class _Busy(Exception):
    """The daemon answered TOO_MANY_REQUESTS."""

    def __init__(self, error: SimleaseError, retry_after: str) -> None:
        self.error = error
        is_number = retry_after.isdecimal() and len(retry_after) < 9
        self.retry_after_ms = max(int(retry_after) * 1000 if is_number else 1000, 200)


class _Watchdog:
    """Decides how long one attempt waits on a silent connection."""

    def __init__(self, client: Client, address: Address, policy: RetryPolicy) -> None:
        self.suspect_after_ms = _FIRST_PROBE_MS
        self._client = client
        self._address = address
        self._policy = policy
        self._probe_at = _FIRST_PROBE_MS
        self._last_silent_ms = 0

    def on_silence(self, silent_ms: int) -> None:
        if silent_ms < self._last_silent_ms:
            self._probe_at = _PROBE_MS
        was_suspect = self._last_silent_ms >= self.suspect_after_ms
        self._last_silent_ms = silent_ms
        self._policy.tick()
        if silent_ms >= self._policy.silence_ms:
            raise TimeoutError(f"no answer in {self._policy.silence_ms // 1000} s")
        if is_due := silent_ms >= self._probe_at:
            # Keep waiting either way: a slow daemon will answer, and replacing a frozen one
            # closes this connection.
            self._probe_at = silent_ms + _PROBE_MS
            self._client.recover_daemon()
        # A gateway that froze or lost power leaves its connections open, so look for a new leader.
        should_check = silent_ms >= self.suspect_after_ms and (is_due or not was_suspect)
        if should_check and self._client.endpoint.is_replaced(self._address):
            raise TimeoutError("it has gone silent, and another gateway serves")


class Backoff:
    """Waits between retries during an outage, and restarts a local daemon that has failed."""

    def __init__(self, client: Client, policy: RetryPolicy) -> None:
        self._client = client
        self._policy = policy
        self._delay = ExponentialDelay(first=0.02, longest=0.25 if client.endpoint.is_socket else 1)
        self.reset()

    def reset(self) -> None:
        """Call it when the daemon has answered, so that the next outage is timed afresh."""
        self._clock: ListeningClock | None = None
        self._delay.reset()
        self._recoveries = 0

    def wait_or_raise(self, error: SimleaseError) -> None:
        """Return when it is time to try again. Raises if that would not help."""
        is_transient = error.code in OUTAGES
        if self._policy.is_holder and not self._client.endpoint.is_local:
            is_transient |= error.code in _TRANSIENT_FOR_REMOTE_HOLDER
        if not is_transient or error.code == "DAEMON_STARTUP_FAILED":
            raise error
        clock = self._clock = self._clock or ListeningClock()
        self._policy.tick()
        may_recover = error.code in _NO_ANSWER and self._recoveries < _MAX_RECOVERIES
        if may_recover and self._client.recover_daemon():
            self._recoveries += 1
            return
        is_renewed = self._policy.lease_id in self._client.renewed_leases
        if clock.now() >= self._policy.outage_ms * (_OUTAGES_WHILE_RENEWED if is_renewed else 1):
            raise error
        _sleep(self._delay.next(), clock, self._policy.tick)


def cut_short(action: str, error: SimleaseError) -> SimleaseError:
    """`error`, as the reason why a call on the lease's route `action` did not finish."""
    message = f"{_TRANSFERS[action]} was cut short. {error.message}"
    return SimleaseError(error.code, message, hint=error.hint, **error.details)


def _sleep(seconds: float, clock: ListeningClock, tick: Tick) -> None:
    resume_at = clock.now() + seconds * 1000
    while clock.now() < resume_at:
        time.sleep(min(seconds, SLICE_SECONDS))
        tick()


def _read_json(reply: Exchange) -> Json:
    return _decode(reply.read() or b"{}")


def _decode(data: bytes) -> Json:
    try:
        if isinstance(value := json.loads(data), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise BadReply("the reply is not a JSON object")


def _refusal(data: bytes, status: int) -> SimleaseError:
    try:
        return SimleaseError.from_wire(_decode(data)["error"])
    except (BadReply, KeyError, AttributeError):
        if status == 503:  # As /healthz says it.
            return SimleaseError("DAEMON_STOPPING", "The daemon is not serving.", hint="Try again.")
        return SimleaseError("INTERNAL", f"The daemon answered HTTP {status} and gave no reason.")
