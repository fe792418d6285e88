"""Lets one person at a time control a leased device, for as long as their connection lasts."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

import msgspec

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError, bad_request
from simlease.contract.records import Caller
from simlease.contract.screens import INPUT_BYTES, Input, InputDriver, Key, Ping, SendInput
from simlease.runtime.shared_screen import SharedScreen, Subscription
from simlease.system.tasks import Tasks, first_of
from simlease.worker.driver_results import as_failure
from simlease.worker.pool.state import StoredDevice
from simlease.worker.runtime import WorkerRuntime
from simlease.worker.screen_capture import screen_of

_PING_SECONDS = 5
_SILENCE_SECONDS = 15
_FIRST_FRAME_SECONDS = 2
_UNREAD_REPLIES = 1_000

_decode = msgspec.json.Decoder(Input | Ping).decode


class Control:
    def __init__(self, runtime: WorkerRuntime) -> None:
        self._runtime = runtime

    async def control(self, caller: Caller, params: m.ById, body: m.Blob) -> m.Blob:
        chunks = self._session(caller, params.id, body.chunks)
        await anext(chunks)
        return m.Blob(chunks)

    async def _session(
        self, caller: Caller, lease_id: str, incoming: AsyncGenerator[bytes, None]
    ) -> AsyncGenerator[bytes, None]:
        """Yields an empty chunk once the caller has control, and then the replies.

        The work is in a task, so that control lapses and ends with the lease even if the caller
        has stopped reading.
        """
        tasks, replies = Tasks(), asyncio.Queue[bytes](_UNREAD_REPLIES)
        work = tasks.start(self._hold(caller, lease_id, incoming, replies), awaited=True)
        try:
            while (reply := await first_of(replies.get(), asyncio.shield(work))) is not None:
                yield reply
        finally:
            await tasks.close()

    async def _hold(
        self,
        caller: Caller,
        lease_id: str,
        incoming: AsyncGenerator[bytes, None],
        replies: asyncio.Queue[bytes],
    ) -> None:
        runtime, fence = self._runtime, None
        try:
            async with runtime.engine.transaction():
                lease = runtime.lease(caller, lease_id, change=True)
                device = runtime.pool.devices[lease.device_id]
                if not isinstance(driver := runtime.drivers.of(device), InputDriver):
                    raise _takes_no_input(device)
                runtime.pool.take_control(lease.id, caller.name)
                fence = lease.fence
                resources, screen = runtime.resources(lease), screen_of(runtime, lease)
            await resources.run(_serve(driver, device, screen, incoming, replies))
        finally:
            if fence is not None:
                with runtime.engine.deferred():
                    runtime.pool.return_control(lease_id, fence)


async def _serve(
    driver: InputDriver,
    device: StoredDevice,
    screen: SharedScreen,
    incoming: AsyncGenerator[bytes, None],
    replies: asyncio.Queue[bytes],
) -> None:
    # Positions are relative to the picture, so the capture must run even if nobody watches.
    async with screen.subscribe(fps=1, is_viewer=False) as subscription:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(subscription.next_frame(), _FIRST_FRAME_SECONDS)
        try:
            async with driver.control(device.handle) as send:
                replies.put_nowait(b"")
                _reply(replies, "ready")
                await first_of(
                    _pass_on(incoming, send, replies), _ping(replies), _follow(subscription)
                )
        except Exception as error:
            raise as_failure(error, f"controlling {device.name}") from None


async def _pass_on(
    incoming: AsyncGenerator[bytes, None], send: SendInput, replies: asyncio.Queue[bytes]
) -> None:
    async with contextlib.aclosing(read_lines(incoming)) as lines:
        while True:
            try:
                async with asyncio.timeout(_SILENCE_SECONDS):
                    line = await anext(lines, None)
            except TimeoutError:
                message = f"Control has lapsed, since nothing came for {_SILENCE_SECONDS} s."
                raise SimleaseError("STREAM_CLOSED", message) from None
            if line is None:
                return
            try:
                if not isinstance(event := read_input(line), Ping):
                    await send(event)
                    _reply(replies, "done")
            except Exception as error:
                _reply(replies, "refused", error=as_failure(error, "sending input").to_wire())
            await asyncio.sleep(0)  # A flood of lines that need no wait must not delay renewals.


async def read_lines(chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    rest = b""
    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        if max(map(len, (*lines, rest))) > INPUT_BYTES:
            raise SimleaseError("TOO_LARGE", f"An input has more than {INPUT_BYTES >> 10} KiB.")
        for line in lines:
            yield line


def read_input(line: bytes) -> Input | Ping:
    try:
        event: Input | Ping = _decode(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise bad_request(f"That is not an input: {str(error)[:200]}.") from None
    if isinstance(event, Key) and event.uses_clipboard:
        raise SimleaseError(
            "FORBIDDEN",
            "Keys that use the device's clipboard are not passed on, since it may be the worker's.",
            hint="To paste, send the text.",
        )
    return event


async def _ping(replies: asyncio.Queue[bytes]) -> None:
    """The worker asks, because a browser slows the timers of a page in the background."""
    while True:
        await asyncio.sleep(_PING_SECONDS)
        _reply(replies, "ping")


async def _follow(subscription: Subscription) -> None:
    while True:
        await subscription.next_frame()


def _reply(replies: asyncio.Queue[bytes], kind: str, **fields: object) -> None:
    if replies.full():
        raise SimleaseError("STREAM_CLOSED", "Control has lapsed, since no reply was read.")
    replies.put_nowait(msgspec.json.encode({"type": kind, **fields}) + b"\n")


def _takes_no_input(device: StoredDevice) -> SimleaseError:
    return SimleaseError(
        "CAPABILITY_MISSING",
        f"simlease has no way to send input to {device.driver.platform} devices.",
        hint="It can be watched. `simlease catalog` lists `input` for those that take it.",
    )
