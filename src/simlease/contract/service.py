"""The interface between the front ends and whatever lends the devices."""

from typing import Protocol

from simlease.contract import messages as m
from simlease.contract.records import Caller, DaemonInfo, Finding, Status


class DaemonReport(Protocol):
    """What a service's `status` and `doctor` say about the process that it runs in."""

    def describe(self) -> DaemonInfo: ...

    async def findings(self) -> list[Finding]: ...


class LeaseService(Protocol):
    """Has one method for each of `SERVICE_OPERATIONS`. Only those called by name appear here.

    The front end has checked the caller's role, and the service checks ownership. Nothing is
    returned or raised before the changes that it shows are stored. A call on a lease that has
    ended raises LEASE_ENDED with the reason.
    """

    async def status(self, caller: Caller, params: m.Params, /) -> Status: ...

    async def request_lease(self, caller: Caller, params: m.AskForLease, /) -> m.OneRequest:
        """Raises if the request is refused at once. A repeated key answers with its request."""

    async def poll_request(self, caller: Caller, params: m.PollRequest, /) -> m.OneRequest: ...

    async def cancel_request(self, caller: Caller, params: m.ById, /) -> None:
        """Once granted, raises REQUEST_NOT_CANCELLABLE with the `leaseId` to release."""

    async def get_lease(self, caller: Caller, params: m.ById, /) -> m.OneLease: ...

    async def renew(self, caller: Caller, params: m.Renew, /) -> m.Renewed: ...

    def watch_lease(self, caller: Caller, params: m.ById, /) -> m.Frames: ...

    async def tunnel(self, caller: Caller, params: m.ById, body: m.Blob, /) -> m.Blob: ...

    async def expose(self, caller: Caller, params: m.Expose, /) -> m.Exposed: ...

    async def release(self, caller: Caller, params: m.ById, /) -> m.Released: ...
