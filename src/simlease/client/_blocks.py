"""The context managers that `simlease.lease` and `simlease.leases` return."""

from __future__ import annotations

from simlease.client._device import AsyncDevice, Device
from simlease.client._python_session import LeaseLost, PythonSession
from simlease.client._threads import in_thread
from simlease.client.calls import Client, Json, do_nothing
from simlease.client.choose import unique_requester
from simlease.contract.errors import SimleaseError


class _Block:
    """Sends no request until it is entered."""

    _session: PythonSession

    def __init__(self, client: Client, body: Json) -> None:
        self.client = client
        self.body = body
        self._unused = [True]

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._close(error)
        self._report(error)

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await in_thread(lambda _: self._session.close())
        self._report(error)

    def _enter(self) -> tuple[Device, ...]:
        session = self._begin(is_async=False)
        try:
            session.open(do_nothing)
            return tuple(Device(session, member) for member in session.members)
        except BaseException as error:
            self._close(error)
            raise

    async def _enter_async(self) -> tuple[AsyncDevice, ...]:
        session = self._begin(is_async=True)
        try:
            await in_thread(session.open)
            return tuple(AsyncDevice(session, member) for member in session.members)
        except GeneratorExit:
            raise  # The loop was abandoned, so nothing can be awaited. The exit handler cancels.
        except BaseException:
            await in_thread(lambda _: session.close())
            raise

    def _begin(self, *, is_async: bool) -> PythonSession:
        try:
            self._unused.pop()  # Atomic, so that two threads cannot come to share a device.
        except IndexError:
            hint = "Call simlease.lease() or simlease.leases() for each block."
            raise SimleaseError("USAGE", "This lease has been entered before.", hint=hint) from None
        body = {**self.body, "requesterId": unique_requester()}
        self._session = PythonSession(self.client, body, is_async=is_async)
        return self._session

    def _close(self, error: BaseException | None) -> None:
        try:
            self._session.close()
        except KeyboardInterrupt:
            if not isinstance(error, KeyboardInterrupt):  # On a second Ctrl-C, leave at once.
                self._session.close()
            raise

    def _report(self, error: BaseException | None) -> None:
        lost = self._session.lost
        if error is None:
            self._session.raise_if_lost()
        elif lost and not (isinstance(error, LeaseLost) and error.details == lost.details):
            error.add_note(f"simlease: {lost.message}")


class LeaseBlock(_Block):
    def __enter__(self) -> Device:
        return self._enter()[0]

    async def __aenter__(self) -> AsyncDevice:
        return (await self._enter_async())[0]


class GroupBlock(_Block):
    def __enter__(self) -> tuple[Device, ...]:
        return self._enter()

    async def __aenter__(self) -> tuple[AsyncDevice, ...]:
        return await self._enter_async()
