"""The noisy token. It floods the serving gateway for as long as the file FLOOD exists.

python -m benchmarks.soak.noise RECORDS
"""

import asyncio
import contextlib
import os
import ssl
import sys
import time
from pathlib import Path

import aiohttp

from benchmarks.soak.agent import serving_url
from benchmarks.soak.parts import FLOOD
from benchmarks.soak.records import NoteWriter, now
from simlease.client.calls import Client, RetryPolicy
from simlease.client.choose import choose_endpoint, unique_requester
from simlease.client.request import LeaseRequest, release
from simlease.contract.errors import SimleaseError

NAME = "noisy"
POOL = f"[pools.{NAME}]\ndevices = ['n1']\ntools.count = ['seq', '50000']\n"
_QUEUE_MS = 1_000
_TTL_MS = 15_000


def _listings(session, _):
    return session.get("/v1/status")


def _requests(session, _):
    """Each waits for the one device, which the flood holds, until its timeout."""
    body = {"platform": NAME, "requesterId": unique_requester(), "timeoutMs": _QUEUE_MS}
    return session.post("/v1/lease-requests", json=body | {"ttlMs": 1_000})


def _renewals(session, lease):
    return session.post(f"/v1/leases/{lease}/renew")


def _output(session, lease):
    return session.post(f"/v1/leases/{lease}/exec", json={"tool": "count", "args": []})


def _connections(session, _):
    return session.get("/v1/readyz", headers={"Connection": "close"})


LOADS = {
    "listings": (_listings, 200),
    "requests": (_requests, 200),
    "renewals": (_renewals, 200),
    "output": (_output, 8),
    "connections": (_connections, 200),
}
"""A call, and how many of it are under way at once."""


class Neighbour:
    def __init__(self, records):
        self._flag = records / FLOOD
        self._book = NoteWriter(records / f"{NAME}.notes", NAME)
        self._client = Client(choose_endpoint(None, None))
        self._trust = ssl.create_default_context(cafile=os.environ.get("CERTIFICATES"))

    def work(self):
        parent, has_leased = os.getppid(), False
        while os.getppid() == parent:
            time.sleep(0.05)
            # It takes one lease at once, so that its device's files are in the first count.
            if (load := self._wanted()) or not has_leased:
                # Other faults may be under way.
                with contextlib.suppress(SimleaseError), self._lease() as lease:
                    has_leased = True
                    if load:
                        self._note_flood(load, lease)

    def _wanted(self):
        with contextlib.suppress(FileNotFoundError):
            return self._flag.read_text()

    def _wait_for_end_of(self, load):
        while self._wanted() == load:
            time.sleep(0.05)

    @contextlib.contextmanager
    def _lease(self):
        body = {"platform": NAME, "requesterId": unique_requester(), "ttlMs": _TTL_MS}
        (ask := LeaseRequest(self._client, body | {"timeoutMs": 2_000})).wait(lambda _: None)
        try:
            yield ask.grants[0].lease["id"]
        finally:
            release(self._client, ask.grants[0].lease["id"], RetryPolicy(2_000, _TTL_MS))

    def _note_flood(self, load, lease):
        sent, answered = now(), asyncio.run(self._flood(load, lease))
        self._book.write("flood", sent=sent, mark=load, answered=answered)
        if load == "requests":
            time.sleep(_QUEUE_MS / 1000)  # Or those that still wait would each get the device.

    async def _flood(self, load, lease):
        (call, at_once), answered = LOADS[load], 0

        async def repeat(session):
            nonlocal answered
            while True:
                try:
                    async with call(session, lease) as reply:
                        async for _ in reply.content.iter_any():
                            pass
                        answered += reply.ok
                except (aiohttp.ClientError, OSError):
                    await asyncio.sleep(0.2)

        async with (
            aiohttp.ClientSession(
                serving_url(self._client),
                headers={"Authorization": f"Bearer {os.environ['SIMLEASE_TOKEN']}"},
                connector=aiohttp.TCPConnector(limit=0, ssl=self._trust),
            ) as session,
            asyncio.TaskGroup() as tasks,
        ):
            calls = [tasks.create_task(repeat(session)) for _ in range(at_once)]
            await asyncio.to_thread(self._wait_for_end_of, load)
            for each in calls:
                each.cancel()
        return answered


if __name__ == "__main__":
    Neighbour(Path(sys.argv[1])).work()
