"""The local claim: authority over one SQLite file, recorded in that file."""

import asyncio
import contextlib
import functools
import itertools
import os
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeAlias

from simlease.system.clocks import elapsed_ms

from . import _database
from ._claim_record import ClaimRecord
from ._database import Statement
from ._errors import AuthorityLost, DatabaseDamaged
from ._gate import Gate
from ._proofs import Ending
from ._writer import Writer

Stamp: TypeAlias = Callable[[], Iterable[Statement]]

_RENEWALS_PER_TTL = 5


class _SqliteLog:
    def __init__(self, writer: Writer, thread: ThreadPoolExecutor, stamp: Stamp | None) -> None:
        self.stamp = stamp
        self.renewal_due = False
        self._writer = writer
        self._thread = thread
        with _database.as_storage_error(writer.path):
            self.reader = _database.connect(writer.path, writable=False, busy_seconds=1)

    async def append(self, payloads: Sequence[Sequence[Statement]]) -> None:
        renew, self.renewal_due = self.renewal_due, False
        await self._commit(payloads, renew=renew, release=False)

    async def release(self) -> None:
        await self._commit((), renew=False, release=True)

    def check(self) -> None:
        # Nobody takes an unexpired claim from a live process, so read the row only after expiry.
        if elapsed_ms() >= self._writer.expires_ms:
            with _database.as_storage_error(self._writer.path):
                self._writer.require_holder(self.reader)

    async def close(self) -> None:
        # Close the writer last, because only a writable connection checkpoints as it closes.
        self.reader.close()
        await _close(self._writer, self._thread)

    async def _commit(
        self, payloads: Sequence[Sequence[Statement]], *, renew: bool, release: bool
    ) -> None:
        statements = list(itertools.chain(*payloads, self.stamp() if self.stamp else ()))
        commit = functools.partial(self._writer.commit, statements, renew=renew, release=release)
        await asyncio.get_running_loop().run_in_executor(self._thread, commit)


async def _close(writer: Writer, thread: ThreadPoolExecutor) -> None:
    closed = asyncio.get_running_loop().run_in_executor(thread, writer.close)
    thread.shutdown(wait=False)
    await asyncio.shield(closed)


class LocalClaim:
    """A held claim. Get one from `take`, and end it with `release` or `async with`.

    It renews itself five times per TTL, also after it has expired: expiry lets others take over,
    and never stops the holder. `await claim.gate.ended()` tells when and why it was lost.
    """

    gate: Gate[Sequence[Statement]]
    """Each payload is a sequence of `(sql, parameters)`, stored all together or not at all."""
    epoch: int
    server_id: str
    predecessor: ClaimRecord | None
    """The record that this claim replaced, or None on the first start."""

    def __init__(
        self, writer: Writer, log: _SqliteLog, predecessor: ClaimRecord | None, max_backlog: int
    ) -> None:
        self.gate = Gate(log, max_backlog=max_backlog)
        self.epoch = writer.epoch
        self.server_id = writer.server_id
        self.predecessor = predecessor
        self._path = writer.path
        self._log = log
        self._closed = False
        self._renewer = asyncio.create_task(
            self._keep_renewing(writer.ttl_ms / _RENEWALS_PER_TTL / 1000), name="claim renewal"
        )

    @classmethod
    async def take(
        cls,
        path: str | os.PathLike[str],
        *,
        migrations: Sequence[str] = (),
        stamp: Stamp | None = None,
        ttl_ms: int = 5_000,
        max_backlog: int = 10_000,
        after_epoch: int | None = None,
    ) -> Self:
        """Take the claim on `path`, creating the database if there never was one.

        A claim can be taken when it was released, has expired, or its process is gone. With
        `after_epoch` (0 for none), it must also still be at that epoch. Otherwise this raises
        `ClaimRejected`. A file that cannot be used raises a `StorageError`.

        `migrations` are SQL scripts, numbered from 1 by their place. Those that the file has not
        had are applied in the transaction that takes the claim. For `stamp`, see `set_stamp`.
        """
        if isinstance(migrations, str):
            raise TypeError("migrations must be a sequence of SQL scripts, not one string")
        if ttl_ms < 1 or max_backlog < 1:
            raise ValueError("ttl_ms and max_backlog must be at least 1")
        writer = Writer(os.path.realpath(path), ttl_ms)
        thread = ThreadPoolExecutor(1, thread_name_prefix="claim writer")
        loop = asyncio.get_running_loop()
        try:
            predecessor = await loop.run_in_executor(thread, writer.take, migrations, after_epoch)
            return cls(writer, _SqliteLog(writer, thread, stamp), predecessor, max_backlog)
        except BaseException:
            await _close(writer, thread)
            raise

    def set_stamp(self, stamp: Stamp | None) -> None:
        """Add `stamp()`'s statements to the end of every commit, renewal and release from now on.

        It is called on the event loop. Set it here rather than in `take` if it depends on state
        that must be loaded first.
        """
        self._log.stamp = stamp

    def read(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        """The rows of a query, as tuples. It runs on the caller's loop, so keep it indexed.

        It sees what is committed: `await gate.settled()` first to see every earlier write.
        Raises `StorageError`, and damage also ends authority.
        """
        if self._closed:
            raise AuthorityLost("the claim has ended")
        try:
            with _database.as_storage_error(self._path):
                return self._log.reader.execute(sql, parameters).fetchall()
        except DatabaseDamaged as damage:
            self.gate.fence(damage)
            raise

    def stop_renewing(self) -> None:
        """Let the claim expire, so that a hung shutdown blocks no successor. Writes go on."""
        self._renewer.cancel()

    async def release(self) -> Ending:
        """Store what is queued, hand the claim back unless it was lost, and close the file."""
        self.stop_renewing()
        try:
            return await self.gate.release()
        finally:
            if not self._closed:
                self._closed = True
                with contextlib.suppress(sqlite3.Error):
                    await self._log.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.release()

    async def _keep_renewing(self, interval: float) -> None:
        try:
            while True:
                await asyncio.sleep(interval)
                self._log.renewal_due = True
                await self.gate.submit(())
        except AuthorityLost:
            pass
        except Exception as error:
            # A holder that went on without renewing could be replaced at any moment.
            self.gate.fence(error)
