"""Files that holders put and get, and tunnels that are not resumed."""

import asyncio
import contextlib
import math
from collections import defaultdict

from support.simulation.agents import Agent
from support.simulation.areas.area import Area

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.worker import files

_CHUNK_BYTES = 256


class _File:
    """What one name in a lease's folder may hold. None stands for no file."""

    def __init__(self):
        self.acknowledged = None
        self.unanswered = []
        """Each of these may take effect at any time."""

    def may_be(self):
        return [self.acknowledged, *self.unanswered]


class _TransferAgent(Agent):
    async def _hold(self, ask, lease):
        self._files = defaultdict(_File)
        acts = [self._put, self._put, self._get, self._list, self._delete, self._tunnel]
        beside = self.rng.choice([*[self._keep_renewing] * 4, self._release_soon])
        task = asyncio.create_task(beside(ask, lease))
        try:
            for act in (self._put, *self.rng.choices(acts, k=3), self._get):
                with contextlib.suppress(SimleaseError):
                    await act(ask, lease, self.rng.choice(["app", "app", "app", "data/seed"]))
        finally:
            task.cancel()
        await self.release(ask, lease)

    async def _chunks(self, content, on_chunk=None, *, breaks=False):
        for start in range(0, len(content), _CHUNK_BYTES):
            await asyncio.sleep(self.rng.choice([0.002, 0.002, 0.1]))
            if breaks and start:
                raise SimleaseError("BAD_REQUEST", "The body ended early.")
            chunk = content[start : start + _CHUNK_BYTES]
            if on_chunk:
                on_chunk(chunk)
            yield chunk

    async def _change(self, name, operate, ask, file, content):
        file.unanswered.append(content)
        within = self.rng.choice([0.05, 2, 2, 2, 2])
        await self.call(name, operate, self.about(ask), within=within, tries=1)
        file.unanswered.remove(content)
        file.acknowledged = content

    async def _put(self, ask, lease, name):
        content = self.rng.randbytes(self.rng.choice([10, 600, 1_200]))
        breaks = self.world.faults.occurs("broken upload")

        def operate(api):
            body = m.Blob(self._chunks(content, breaks=breaks), len(content))
            return api.service.put_file(self.caller, m.PutFile(lease.id, name), body)

        await self._change("put file", operate, ask, self._files[name], content)

    async def _delete(self, ask, lease, name):
        def operate(api):
            return api.service.delete_file(self.caller, m.ByFile(lease.id, name))

        await self._change("delete file", operate, ask, self._files[name], None)

    async def _get(self, ask, lease, name):
        async def operate(api):
            blob = await api.service.get_file(self.caller, m.ByFile(lease.id, name))
            async with contextlib.aclosing(blob.chunks) as chunks:
                content = b"".join([chunk async for chunk in chunks])
            if len(content) != blob.size:  # HTTP's Content-Length shows this.
                raise SimleaseError("BAD_REQUEST", "The reply has another length.")
            return content

        try:
            content = await self.call("get file", operate, self.about(ask), tries=3)
        except SimleaseError as error:
            if error.code != "UNKNOWN_FILE":
                raise
            content = None
        if content not in self._files[name].may_be():
            found = "is missing" if content is None else f"has {len(content)} other bytes"
            self.checker.fail("file", f"{name} of {ask.held} {found}")
        self.world.paths["file read back"] += content is not None

    async def _list(self, ask, lease, name):
        def operate(api):
            return api.service.list_files(self.caller, m.ById(lease.id))

        listed = await self.call("list files", operate, self.about(ask), tries=3)
        sizes = {file.name: file.size for file in listed.files}
        for each in sorted({*sizes, *self._files}):
            if sizes.get(each) not in [c and len(c) for c in self._files[each].may_be()]:
                self.checker.fail("file", f"{each} of {ask.held} is listed as {sizes.get(each)}")

    async def _tunnel(self, ask, lease, name):
        checks = self.checker.streams
        transfer = checks.begin(ask, 700, 700)
        transfer.up.most_on_the_way = transfer.down.most_on_the_way = math.inf

        async def operate(api):
            up = self._chunks(transfer.up.content, lambda data: checks.sent(transfer.up, len(data)))
            blob = await api.service.tunnel(self.caller, m.ById(lease.id), m.Blob(up))
            async with contextlib.aclosing(blob.chunks) as chunks:
                async for chunk in chunks:
                    checks.arrived(transfer.down, chunk)

        await self.call("tunnel", operate, self.about(ask), within=3, tries=1)
        checks.completed(transfer)
        self.world.paths["plain tunnel completed"] += 1


class Transfers(Area):
    name = "transfers"
    agent = _TransferAgent
    needs_files = True

    def replacements(self):
        return [(files, "_CHUNK_BYTES", _CHUNK_BYTES)]
