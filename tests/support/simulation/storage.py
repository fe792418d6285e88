"""A machine's disk, and the store that gateways share."""

import functools
import itertools
import json
import sqlite3
from types import SimpleNamespace
from typing import ClassVar

from support.simulation.timeline import resolve

from simlease.authority import (
    Applied,
    AuthorityError,
    DiskFull,
    LocalClaim,
    Rejected,
    StoreUnavailable,
    Unknown,
    Versioned,
    _claim_record,
)
from simlease.storage.schema import MIGRATIONS

_WATCH = """
    CREATE TEMP TRIGGER watch AFTER INSERT ON records WHEN new.kind NOT IN ('cursor', 'counter')
    BEGIN SELECT stored(new.kind, new.key, new.value); END
"""


class _Database(sqlite3.Connection):
    """Seeds reuse these, because compiling a statement takes longer than running it."""

    unused: ClassVar[list] = []

    def __init__(self):
        super().__init__(":memory:", isolation_level=None)
        for script in (*MIGRATIONS, _claim_record.SCHEMA):
            self.executescript(script)
        self.new_rows = rows = []
        self.create_function("stored", 3, lambda *row: rows.append(row))
        self.execute(_WATCH)
        tables = self.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self._tables = [name for (name,) in tables]

    def become(self, other):
        for table in self._tables:
            self.execute(f"DELETE FROM {table}")
            for row in other.execute(f"SELECT * FROM {table}"):
                self.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        self.new_rows.clear()

    def close(self):
        """The disk outlives each process that opens it."""


_empty_database = functools.cache(_Database)


class Disk:
    """The real schema in an SQLite that lives in memory, and holds only what was committed."""

    def __init__(self, machine, copy_of=None):
        self.database = _Database.unused.pop() if _Database.unused else _Database()
        self.database.become(copy_of.database if copy_of else _empty_database())
        self.full = False
        """The next commit fails, and may have been applied all the same."""
        self.stalled_until = 0.0
        self._machine = machine
        self._epoch = 0
        self._writing = {}

    def discard(self):
        _Database.unused.append(self.database)

    def claim(self, process):
        self._epoch += 1
        writer = SimpleNamespace(epoch=self._epoch, server_id="", path="simlease.db", ttl_ms=5_000)
        return LocalClaim(writer, _Log(self, process), None, max_backlog=10_000)

    def keys(self, kind):
        rows = self.database.execute("SELECT key FROM records WHERE kind = ?", (kind,))
        return [key for (key,) in rows]

    def record(self, kind, key):
        sql = "SELECT value FROM records WHERE kind = ? AND key = ?"
        row = self.database.execute(sql, (kind, key)).fetchone()
        return row and json.loads(row[0])

    async def commit(self, process, transaction):
        """Returns what the function `transaction` returns."""
        world = process.world
        wait = max(self.stalled_until - world.timeline.now, 0) + world.latency()
        done = process.loop.create_future()
        self._writing[done] = world.timeline.later(wait, self._land, process, transaction, done)
        result = await done
        if isinstance(result, DiskFull):
            process.fenced_at = world.timeline.now
            process.did("cannot write")
        if isinstance(result, AuthorityError):
            raise result
        return result

    def interrupt(self, process):
        """A writer has died. A commit that was under way is applied whole or not at all."""
        for writing in [each for each in self._writing.values() if each.args[0] is process]:
            _, transaction, done = writing.args
            self._writing.pop(done).cancel()
            if process.world.rng.random() < 0.5:
                process.world.paths["write landed unacknowledged"] += 1
                self._apply(process, transaction)

    def _land(self, process, transaction, done):
        del self._writing[done]
        failed, self.full = self.full, False
        if not failed or process.world.rng.random() < 0.3:
            result = self._apply(process, transaction)
        process.loop.deliver(resolve, done, DiskFull("the disk is full") if failed else result)

    def _apply(self, process, transaction):
        try:
            result = process.loop.run_beside(transaction)
        except AuthorityError as error:
            result = error
        rows = self.database.new_rows
        for kind, key, value in rows:
            process.did(f"stores {kind}", key)
            process.world.checker.stored(self._machine, kind, value)
        rows.clear()
        return result


class _Log:
    """What a `LocalClaim` stores into, in place of a file and a thread."""

    def __init__(self, disk, process):
        self.reader = disk.database
        self.stamp = None
        self.renewal_due = False
        self._commit = functools.partial(disk.commit, process)

    async def append(self, payloads):
        statements = list(itertools.chain(*payloads, self.stamp() if self.stamp else ()))
        await self._commit(functools.partial(self._execute, statements))

    def _execute(self, statements):
        for sql, parameters in statements:
            self.reader.execute(sql, parameters)

    async def release(self):
        await self.append(())

    def check(self):
        """Only with `areas.claims` is there another daemon that could take the claim."""

    async def close(self):
        pass


class Bucket:
    """The shared store. It sees each change of owner, which is when a gateway is fenced."""

    def __init__(self):
        self.objects = {}
        self._versions = itertools.count(1)
        self._owner = None

    def put(self, process, key, value):
        self.objects[key] = Versioned(value, str(next(self._versions)))
        if key.startswith("cells/"):
            process.did("uploads", key)
            process.world.checker.uploaded(process.machine, value)
        if key.endswith("/owner.json"):
            if self._owner not in (None, process):
                self._owner.deposed_at = process.world.timeline.now
                handed = json.loads(self._record)["released"]
                process.world.paths["handover" if handed else "takeover"] += 1
            self._owner, self._record = process, value

    def swap(self, process, key, value, version):
        found = self.objects.get(key)
        if (found and found.version) != version:
            return Rejected()
        self.put(process, key, value)
        return Applied(self.objects[key].version)

    def keys(self, prefix):
        return sorted(key for key in self.objects if key.startswith(prefix))

    def delete(self, keys):
        for key in keys:
            self.objects.pop(key, None)


_FAILED = object()


class BucketClient:
    """One gateway's `Store`. A call that fails or hangs may be applied, even much later."""

    def __init__(self, process):
        self._process = process
        self._bucket = process.world.bucket

    async def get(self, key):
        return await self._call(self._bucket.objects.get, key)

    async def put(self, key, value):
        await self._call(self._bucket.put, self._process, key, value, writes=True)

    async def swap(self, key, value, version):
        bucket, process = self._bucket, self._process
        try:
            return await self._call(bucket.swap, process, key, value, version, writes=True)
        except StoreUnavailable as error:
            return Unknown(str(error))

    async def keys(self, prefix):
        return await self._call(self._bucket.keys, prefix)

    async def delete(self, keys):
        await self._call(self._bucket.delete, list(keys), writes=True)

    async def close(self):
        pass

    async def _call(self, act, *args, writes=False):
        process, world = self._process, self._process.world
        later, reply = world.timeline.later, process.loop.create_future()
        if process.machine.storeless_until > world.timeline.now:
            if world.rng.random() < 0.5:
                later(world.latency(), process.loop.deliver, resolve, reply, _FAILED)
        elif writes and world.faults.occurs("unknown store outcome"):
            fate = world.rng.choice(["lost", "applied", "late"])
            if fate != "lost":
                later(0 if fate == "applied" else world.rng.uniform(0, 4), act, *args)
            if world.rng.random() < 0.7:
                later(world.latency(), process.loop.deliver, resolve, reply, _FAILED)
        else:
            later(world.latency(), self._act, act, args, reply)
        if (result := await reply) is _FAILED:
            raise StoreUnavailable("the connection was reset")
        return result

    def _act(self, act, args, reply):
        world = self._process.world
        world.timeline.later(
            world.latency(), self._process.loop.deliver, resolve, reply, act(*args)
        )
