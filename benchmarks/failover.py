"""Node leases and cells on real stores: racing claims, hand-over, takeover and write cost."""

import asyncio
import contextlib
import io
import json
import os
import signal
import statistics
import time

import uvloop
from support.cell_writer import Notes
from support.gateways import Gateways
from support.stores import Minio, Postgres
from support.waiting import eventually

from benchmarks.harness import Figure, Unavailable, side_by_side, timing
from simlease.authority import Applied, hold_node, open_store

_TTL_MS = 10_000
_PAYLOAD = bytes(200)


class _Count:
    """A state of constant size, so that the figures are those of the log."""

    def restore(self, snapshot):
        """It has nothing to restore."""

    def apply(self, payload):
        """It has nothing to replay."""

    def snapshot(self):
        return _PAYLOAD


def run(quick):
    for kind in (Minio, Postgres):
        if kind.missing:
            raise Unavailable(kind.missing)
        with kind() as server:
            name = kind.__name__.lower()
            yield from uvloop.run(_with_store(server, _race, name, 50 if quick else 500))
            yield from uvloop.run(_with_store(server, _write, name, 30 if quick else 300))
            yield from _take_over(server, name, quick)


async def _with_store(server, measure, *arguments):
    store = open_store(server.url(server.fresh()))
    try:
        return await measure(store, *arguments)
    finally:
        await store.close()


async def _race(store, name, claimants, epochs=3):
    """All claim at once; the winner releases the cell, and all claim again."""
    barrier, winners = asyncio.Barrier(claimants), []

    async def claimant(lease):
        for _ in range(epochs):
            await barrier.wait()
            claim = await lease.claim("raced", Notes)
            await barrier.wait()
            if isinstance(claim, Applied):
                winners.append(claim.value.epoch)
                await claim.value.release()
        return await lease.release()

    async with asyncio.timeout(300), asyncio.TaskGroup() as group:
        for number in range(claimants):
            group.create_task(hold_node(store, f"n{number}", claimant, ttl_ms=600_000))
    wrong = sum(winners.count(epoch) != 1 for epoch in {*winners, *range(1, epochs + 1)})
    note = f"{claimants} claimants, {epochs} epochs"
    return [Figure(f"{name}: epochs without exactly one winner", wrong, at_most=0, note=note)]


async def _write(store, name, rounds):
    figures = []

    async def holder(lease):
        cell = await lease.stand_by("written", _Count)
        await store.put("bare/owner", _PAYLOAD[:120])

        async def durable():
            await cell.gate.submit(_PAYLOAD)

        async def bare():
            await store.put(f"bare/{os.urandom(6).hex()}", _PAYLOAD)
            await store.get("bare/owner")

        samples = {durable: [], bare: []}
        for number in range(rounds):
            for trial in list(samples)[:: 1 if number % 2 else -1]:
                began = time.perf_counter()
                await trial()
                samples[trial].append(time.perf_counter() - began)
        ours = timing(f"{name}: a durable write", samples[durable])
        peer = timing(f"{name}: one put and one read", samples[bare])
        figures.extend(side_by_side(ours, peer, at_most=1.3))

        rates = {1: [], 64: []}
        for _ in range(3):
            for writers, seen in rates.items():
                seen.append(await _rate(durable, writers, rounds // 3))
        one, many = (statistics.median(seen) for seen in rates.values())
        figures.append(Figure(f"{name}: writes a second, 1 writer", round(one)))
        figures.append(Figure(f"{name}: writes a second, 64 writers", round(many)))
        figures.append(Figure("ratio", many / one, "x", at_least=20 if name == "minio" else None))
        return await lease.release()

    await hold_node(store, "writer", holder)
    return figures


async def _rate(write, writers, each):
    async def writer():
        for _ in range(each):
            await write()

    began = time.perf_counter()
    await asyncio.gather(*(writer() for _ in range(writers)))
    return writers * each / (time.perf_counter() - began)


def _take_over(server, name, quick):
    """From the signal until the other gateway has renewed a lease on the worker."""
    url, gateways = server.url(server.fresh()), Gateways()
    try:
        serving, standby = gateways.add(url, _TTL_MS), gateways.add(url, _TTL_MS)
        gateways.worker(serving)
        lease = gateways.agent(serving).lease("board")["lease"]["id"]
        for signum, rounds, limit in (
            (signal.SIGTERM, 3, 1000),
            (signal.SIGKILL, 2, _TTL_MS + 1500),
        ):
            seconds = []
            for _ in range(1 if quick else rounds):
                time.sleep(2.5)  # The worker's link has been up for long enough to count as steady.
                uvloop.run(_next_renewal(url))
                began = time.perf_counter()
                serving.job.send(signum)
                while not _renews(standby, lease):
                    assert time.perf_counter() - began < 60, "the standby never served"
                    time.sleep(0.01)
                seconds.append(time.perf_counter() - began)
                serving.job.wait()
                serving, standby = standby, gateways.run(serving)
            yield timing(f"{name}: service back after {signum.name}", seconds, at_most=limit)
    finally:
        with contextlib.redirect_stdout(io.StringIO()):  # It prints the daemons' logs.
            gateways.close()


async def _next_renewal(url):
    """Wait for the owner's next renewal. Dying just after one makes the takeover slowest."""
    store = open_store(url)
    owner = json.loads((await store.get("cells/gateway/owner.json")).value)
    key = f"nodes/{owner['node']}.json"
    seen = await store.get(key)

    async def renewed():
        return await store.get(key) != seen

    await eventually(renewed)
    await store.close()


def _renews(gateway, lease):
    with contextlib.suppress(OSError):
        return gateway.http("POST", f"/v1/leases/{lease}/renew").status == 200
