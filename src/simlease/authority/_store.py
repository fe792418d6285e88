"""What nodes need of the store that they share, and how calls to it are retried."""

import asyncio
import os
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from simlease.system.backoff import ExponentialDelay

from ._errors import StoreUnavailable, StoreUnsafe
from ._format import PROBES

T = TypeVar("T")


class Versioned(NamedTuple):
    value: bytes
    version: str
    """Opaque. It may repeat if the value does, so no two writes here have the same value."""


@dataclass(frozen=True, slots=True)
class Applied(Generic[T]):
    value: T
    """For a swap, the new version. For a claim, the cell."""


@dataclass(frozen=True, slots=True)
class Rejected:
    """Somebody else was first, and nothing was changed."""

    why: str = "the record has changed"


@dataclass(frozen=True, slots=True)
class Unknown:
    """The swap may have been applied, or may be yet."""

    why: str


class Store(Protocol):
    """Reads and listings must show every write that has returned. No method retries by itself.

    All but `swap` raise `StoreUnavailable`; a `put` or `delete` that does may still take effect.
    """

    async def get(self, key: str) -> Versioned | None: ...

    async def put(self, key: str, value: bytes) -> None: ...

    async def swap(
        self, key: str, value: bytes, version: str | None
    ) -> Applied[str] | Rejected | Unknown:
        """Write `value` only if the key is at `version`, or with None, only if it is missing."""

    async def keys(self, prefix: str) -> list[str]:
        """Sorted. `prefix` ends with a slash."""

    async def delete(self, keys: Sequence[str]) -> None: ...

    async def close(self) -> None: ...


async def retry(attempt: Callable[[], Awaitable[T]], *, timeout: float, within: float) -> T:
    """Repeat `attempt` while the store is unavailable, for `within` seconds at most.

    An attempt that hangs for `timeout` seconds is cancelled, and the next gets twice as long.
    """
    now = asyncio.get_running_loop().time
    deadline, cause = now() + within, "it does not answer"
    delay = ExponentialDelay(first=0.02, longest=0.5, jitter=random.random)
    while (left := deadline - now()) > 0:
        try:
            async with asyncio.timeout(min(timeout, left)):
                return await attempt()
        except TimeoutError:
            timeout *= 2
        except StoreUnavailable as error:
            cause = str(error)
            await asyncio.sleep(delay.next())
    raise StoreUnavailable(
        f"the store could not be used for {within:g} s: {cause}",
        hint="Check the store's address and credentials, and that it is running.",
    )


async def swap_until_known(
    store: Store, key: str, value: bytes, version: str | None, *, timeout: float, within: float
) -> Applied[str] | Rejected:
    """Swap, and read back to resolve an unknown outcome. No other write may have this `value`."""
    in_doubt = False

    async def attempt() -> Applied[str] | Rejected:
        nonlocal in_doubt
        if in_doubt and (known := await read_back()):
            return known
        was_in_doubt, in_doubt = in_doubt, True
        outcome = await store.swap(key, value, version)
        if isinstance(outcome, Unknown):
            raise StoreUnavailable(outcome.why)
        if isinstance(outcome, Rejected) and was_in_doubt:
            # It may have lost to our own earlier attempt, which landed late.
            return await read_back() or outcome
        return outcome

    async def read_back() -> Applied[str] | Rejected | None:
        found = await store.get(key)
        if found is not None and found.value == value:
            return Applied(found.version)
        return None if (found and found.version) == version else Rejected()

    return await retry(attempt, timeout=timeout, within=within)


async def probe_store(store: Store, *, within: float = 10) -> None:
    """Raise `StoreUnsafe` unless the store honours conditions and lists what was written.

    Raises `StoreUnavailable` if it cannot be reached, or refuses one of the calls.
    """
    try:
        # Each step has `within` to name its own cause. This bounds their sum.
        async with asyncio.timeout(2 * within):
            await _probe(store, within)
    except TimeoutError:
        raise StoreUnavailable(
            f"the store is too slow: five writes and a listing took over {2 * within:g} s",
            hint="Check its load, and the network between here and there.",
        ) from None


async def _probe(store: Store, within: float) -> None:
    key = f"{PROBES}{os.urandom(8).hex()}"

    async def swap(step: str, version: str | None, *, applies: bool) -> str:
        value = f"{key} {step}".encode()
        outcome = await swap_until_known(
            store, key, value, version, timeout=within / 3, within=within
        )
        if isinstance(outcome, Applied) != applies:
            raise StoreUnsafe(
                f"the store {'refused' if applies else 'accepted'} {step}, so it could not keep "
                "two owners apart",
                hint="Use a store with conditional writes, and no cache or proxy that drops them.",
            )
        return outcome.value if isinstance(outcome, Applied) else ""

    async def require_listed() -> None:
        try:
            listed = await retry(lambda: store.keys(PROBES), timeout=within / 3, within=within)
        except StoreUnavailable as error:
            raise StoreUnavailable(
                f"the store took a write, but its keys cannot be listed: {error}",
                hint="Allow these credentials to list. On S3 that is s3:ListBucket.",
            ) from None
        if key not in listed:
            raise StoreUnsafe(
                "the store's listing left out a key that was just written, so a new owner could "
                "miss acknowledged writes",
                hint="Use a store whose listings are strongly consistent, with no cache before it.",
            )

    async def clean_up() -> None:
        await retry(lambda: store.delete([key]), timeout=within / 3, within=within)

    first = await swap("the creation of a new key", None, applies=True)
    try:
        await swap("a second creation of one key", None, applies=False)
        await swap("an update from the current version", first, applies=True)
        await swap("an update from a stale version", first, applies=False)
        await require_listed()
    except StoreUnsafe:
        await clean_up()
        raise
    await clean_up()
