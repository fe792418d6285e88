"""Takes one stream of a lease's screen from its worker, for all its viewers on this gateway."""

import asyncio
import contextlib
import functools
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable

from simlease.contract import messages as m
from simlease.contract.errors import worker_unreachable
from simlease.contract.records import Caller
from simlease.contract.screens import JPEG_START, MAX_FRAMES_PER_SECOND, WatchScreen
from simlease.gateway.uplinks import GATEWAY
from simlease.runtime.live_view import Message, unpack
from simlease.runtime.shared_screen import SharedScreen
from simlease.uplink.calls import decode, not_understood

_FRAMES_ON_THE_WAY = 2
"""More would only queue on a slow uplink. With fewer, each frame would cost a round trip."""


class FleetScreens:
    def __init__(
        self,
        get_lease: Callable[[Caller, m.ById], Awaitable[m.OneLease]],
        live: Callable[[Caller, WatchScreen, m.Blob], Awaitable[m.Blob]],
    ) -> None:
        """Both functions are forwarded to the lease's worker."""
        self._get_lease = get_lease
        self._live = live
        self._screens = weakref.WeakValueDictionary[str, SharedScreen]()

    async def find(self, caller: Caller, lease_id: str) -> SharedScreen:
        # The stream is the gateway's own, so each viewer's right to it is checked apart.
        lease = (await self._get_lease(caller, m.ById(lease_id))).lease
        # By request, because a chosen id may be used again.
        key = f"{lease_id} {lease.request_id}"
        return self._screens.setdefault(key, SharedScreen(functools.partial(self._copy, lease_id)))

    async def _copy(self, lease_id: str, screen: SharedScreen) -> None:
        room = asyncio.Semaphore(_FRAMES_ON_THE_WAY)

        async def credits() -> AsyncGenerator[bytes, None]:
            while True:
                await room.acquire()
                await screen.wanted()
                yield b"+"

        params = WatchScreen(lease_id, MAX_FRAMES_PER_SECOND)
        stream = await self._live(GATEWAY, params, m.Blob(credits()))
        try:
            async with (
                contextlib.aclosing(stream.chunks) as chunks,
                contextlib.aclosing(unpack(chunks)) as payloads,
            ):
                async for payload in payloads:
                    if payload.startswith(JPEG_START):
                        screen.show(payload)
                        room.release()
                    elif state := decode(payload, Message).state:
                        screen.tell(state)
        except ValueError as error:
            raise not_understood(str(error)) from None
        raise worker_unreachable()
