"""The one lease that an agent holds through this server. Everything here blocks its thread."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from simlease.client.afar import tunnelled, variables_afar
from simlease.client.asking import HELD_TTL_MS, Ask, Grant, release
from simlease.client.calls import Client, Json, Patience, Tick, route
from simlease.client.choose import default_requester
from simlease.client.endpoint import Endpoint
from simlease.client.holding import Holder
from simlease.client.http import SLICE_SECONDS
from simlease.client.inherited import describe_differences
from simlease.client.tunnel import tunnel_to
from simlease.contract.errors import SimleaseError
from simlease.mcp.call import Call
from simlease.mcp.inputs import LeaseSimulator
from simlease.system.clocks import elapsed_ms

_log = logging.getLogger(__name__)


class Held:
    """A lease that is being renewed, with a tunnel if its device is on another machine."""

    def __init__(
        self,
        client: Client,
        ask: Ask,
        wanted: LeaseSimulator,
        grant: Grant,
        on_notice: Callable[[Json], None],
        tick: Tick,
    ) -> None:
        self.id: str = grant.lease["id"]
        self.client, self.ask, self.wanted = client, ask, wanted
        self._grant = grant
        self._on_notice = on_notice
        granted_at = elapsed_ms()
        is_local = client.endpoint.is_local
        self._tunnel = None if is_local else tunnel_to(client, grant, self._on_trouble, tick)
        self._port = self._tunnel.__enter__().port if self._tunnel else None
        self.holder = Holder(client, grant.lease, self._tell, elapsed_ms() - granted_at)
        self.holder.__enter__()

    def grant(self) -> Json:
        grant = self._grant
        shown = grant._replace(device=self.here(grant.device), lease=self.here(grant.lease))
        if not self.client.endpoint.is_local:
            afar = variables_afar(grant, self._port)
            environment = {k: v for k, v in afar.items() if v and k in grant.environment}
            shown = shown._replace(environment=environment)
        return shown._asdict()

    def here(self, record: Json) -> Json:
        """`record`, with an address that means the device on this machine."""
        if self._port is None:
            return record
        return record | {"address": tunnelled(record.get("address"), self._port)}

    def stop(self) -> None:
        """Stop renewing and tunnelling. It does not release. Any thread may call it, twice too."""
        self.holder.__exit__()
        if self._tunnel:
            self._tunnel.__exit__()

    def _tell(self, notice: Json) -> None:
        self._on_notice(self.here(notice) if "address" in notice else notice)
        if notice["event"] == "lease_lost":
            self.stop()

    def _on_trouble(self, error: SimleaseError) -> None:
        self._on_notice({"event": "tunnel_failed", "leaseId": self.id, "cause": error.message})


class Tenant:
    def __init__(self, endpoint: Endpoint, on_notice: Callable[[Json], None]) -> None:
        self._endpoint = endpoint
        self._on_notice = on_notice
        requester = default_requester()
        self._requester = f"mcp:{requester}" if requester == str(os.getpid()) else requester
        self._held: Held | None = None
        self._turn = threading.Lock()
        """Taken to get a lease or to give one back."""
        self._asking: Call | None = None
        self._is_closed = False

    def client(self) -> Client:
        """A new one starts a stopped daemon, as a new command would. A holder's never does."""
        return Client(self._endpoint)

    def lease(self, call: Call, wanted: LeaseSimulator) -> Json:
        body = wanted.body() | {"requesterId": self._requester}
        with self._taking_turn(call):
            if (held := self._held) and not held.holder.lost:
                if wanted.idempotency_key and wanted == held.wanted:
                    return held.grant()
                raise SimleaseError(
                    "REQUESTER_ALREADY_LEASED",
                    f"You already hold lease {held.id}.",
                    hint="Use that device, or call release_simulator first.",
                    leaseId=held.id,
                )
            client, key = self.client(), wanted.idempotency_key or None
            ask = Ask(client, body, default_ttl_ms=HELD_TTL_MS, key=key)
            self._asking = call
            try:
                if self._is_closed:
                    call.cancel()
                call.tick()
                grant = ask.wait(call.report, call.tick)
                self._held = new = Held(client, ask, wanted, grant, self._on_notice, call.tick)
            except BaseException:
                with suppress(SimleaseError):  # Unrenewed, it ends by itself.
                    ask.withdraw()
                raise
            finally:
                self._asking = None
                if notice := describe_differences(client.endpoint, body["platform"]):
                    _log.warning("%s", notice)
            call.undo = lambda: self._abandon(new)
            return new.grant()

    def status(self, call: Call) -> Json:
        try:
            with self.using() as held:
                path, patience = route("/leases/{}", held.id), Patience(tick=call.tick)
                lease = held.client.call("GET", path, patience=patience)["lease"]
                return {"held": True, **held.here(lease)}
        except SimleaseError as error:
            if error.code not in ("NO_LEASE", "LEASE_ENDED"):
                raise
        return {"held": False}

    def release(self, call: Call, lease_id: str) -> Json:
        if (held := self._held) and held.id == lease_id and not held.holder.lost:
            with self._taking_turn(call):
                self._give_back(held)
        else:
            # Agents share a socket or a token, so the daemon would let one end another's lease.
            client = self.client()
            lease = client.call("GET", route("/leases/{}", lease_id))["lease"]
            if lease["requesterId"] != self._requester:
                raise SimleaseError(
                    "FORBIDDEN",
                    f"Lease {lease_id} is not yours.",
                    hint="lease_status shows the one that you hold.",
                )
            release(client, lease_id)
        return {"leaseId": lease_id, "released": True}

    @contextmanager
    def using(self) -> Iterator[Held]:
        held = self._held
        if held is None or held.holder.lost:
            lost = f"Lease {held.id} was lost ({held.holder.lost})." if held else None
            raise SimleaseError(
                "NO_LEASE", lost or "You hold no device.", hint="Call lease_simulator."
            )
        try:
            yield held
        except SimleaseError as error:
            if error.code == "LEASE_ENDED":
                held.holder.lose(error.details.get("reason") or "unknown")
            raise

    def close(self) -> None:
        """Leave the queue, or release. Raises if the daemon could not be told."""
        self._is_closed = True
        if asking := self._asking:
            asking.cancel()
        with self._turn:
            if (held := self._held) and not held.holder.lost:
                self._give_back(held)

    def _abandon(self, held: Held) -> None:
        with self._turn, suppress(SimleaseError):
            if self._held is held and not held.holder.lost:
                self._give_back(held)

    def _give_back(self, held: Held) -> None:
        held.stop()  # First, or our own release would be told as a loss.
        if self._held is held:
            self._held = None
        held.ask.withdraw()

    @contextmanager
    def _taking_turn(self, call: Call) -> Iterator[None]:
        while not self._turn.acquire(timeout=SLICE_SECONDS):
            call.tick()
            if (asking := self._asking) and not asking.is_cancelled:
                raise SimleaseError(
                    "REQUESTER_ALREADY_LEASED",
                    "An earlier lease_simulator call is still waiting.",
                    hint="Wait for its answer, or cancel it.",
                )
        try:
            yield
        finally:
            self._turn.release()
