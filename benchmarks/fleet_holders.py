"""The holders of a fleet's leases, each renewing as `simlease run` does."""

import asyncio
import contextlib
import itertools
import random
import time
from urllib.parse import urlsplit

from simlease.client.renewer import retry_delays, retry_pause_ms

RENEWALS_PER_TTL = 3
_CONNECTIONS = 8_192


class Holders:
    """Their turns are spread evenly over a third of the TTL, as in a fleet that has run a while.

    A full client for each would use more CPU than the gateway.
    """

    def __init__(self, url, token, leases):
        self._ttl_ms = leases[0]["ttlMs"]
        self.rate = len(leases) * RENEWALS_PER_TTL * 1000 / self._ttl_ms
        self.waits = []
        """For each renewal, the seconds from its first try until it was answered."""
        self.retries = 0
        self.refused = set()
        """The leases that the gateway said were unknown or had ended."""
        self._descriptors = asyncio.Semaphore(_CONNECTIONS)
        self._address = urlsplit(url)
        self._headers = f"Host: {self._address.netloc}\r\nAuthorization: Bearer {token}\r\n"
        self._ids = random.sample([lease["id"] for lease in leases], len(leases))

    @contextlib.asynccontextmanager
    async def renewing(self):
        """Leaving the block waits for the renewals that have begun."""
        async with asyncio.TaskGroup() as group:
            turns = group.create_task(self._take_turns(group))
            yield
            turns.cancel()

    async def _take_turns(self, group):
        began = time.monotonic()
        for turn, lease_id in enumerate(itertools.cycle(self._ids)):
            if (early := began + turn / self.rate - time.monotonic()) > 0:
                await asyncio.sleep(early)
            group.create_task(self._renew(lease_id))

    async def _renew(self, lease_id):
        began, delays = time.monotonic(), retry_delays()
        while (status := await self._try(lease_id)) in (None, 503):
            self.retries += 1
            left_ms = self._ttl_ms * 2 // 3 - int(1000 * (time.monotonic() - began))
            await asyncio.sleep(retry_pause_ms(delays, self._ttl_ms, left_ms) / 1000)
        if status == 200:
            self.waits.append(time.monotonic() - began)
        else:
            self.refused.add(lease_id)

    async def _try(self, lease_id):
        """The reply's status, or None. Each try has a new connection."""
        head = f"POST /v1/leases/{lease_id}/renew HTTP/1.1\r\n{self._headers}"
        try:
            async with self._descriptors:
                reader, writer = await asyncio.open_connection(
                    self._address.hostname, self._address.port
                )
                with contextlib.closing(writer):
                    writer.write(f"{head}Connection: close\r\nContent-Length: 0\r\n\r\n".encode())
                    reply = await reader.read()
        except OSError:
            return None
        return int(reply.split(maxsplit=2)[1]) if reply else None
