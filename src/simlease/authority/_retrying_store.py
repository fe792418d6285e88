"""A store as a node uses it: each call is retried during an outage, up to a deadline."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from . import _format
from ._format import NodeRecord, OwnerRecord, R
from ._store import Applied, Rejected, Store, Versioned, retry, swap_until_known

T = TypeVar("T")

# Longer than the node lease, so that an outage is reported once, as the lease's expiry.
_TTLS_PER_CALL = 3
_ATTEMPTS_PER_TTL = 6


class RetryingStore:
    def __init__(self, store: Store, ttl_ms: int) -> None:
        self._store = store
        self._attempt_timeout = ttl_ms / 1000 / _ATTEMPTS_PER_TTL
        self._within = ttl_ms / 1000 * _TTLS_PER_CALL

    async def get(self, key: str) -> Versioned | None:
        return await self._retry(lambda: self._store.get(key))

    async def put(self, key: str, value: bytes) -> None:
        await self._retry(lambda: self._store.put(key, value))

    async def keys(self, prefix: str) -> list[str]:
        return await self._retry(lambda: self._store.keys(prefix))

    async def delete(self, keys: Sequence[str]) -> None:
        await self._retry(lambda: self._store.delete(keys))

    async def read(self, key: str, shape: type[R]) -> tuple[R, str] | tuple[None, None]:
        """A record and its version."""
        found = await self.get(key)
        if found is None:
            return None, None
        return _format.decode_record(key, found.value, shape), found.version

    async def swap(
        self, key: str, record: NodeRecord | OwnerRecord, version: str | None
    ) -> Applied[str] | Rejected:
        value = _format.encode_record(record)
        return await swap_until_known(
            self._store, key, value, version, timeout=self._attempt_timeout, within=self._within
        )

    async def _retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        return await retry(attempt, timeout=self._attempt_timeout, within=self._within)
