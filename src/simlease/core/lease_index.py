"""Live leases, by id, by requester, and by owner if they are hosted."""

from collections.abc import Iterable
from functools import cached_property
from typing import Generic, Protocol, TypeVar

from simlease.contract.records import BaselineVersion


class Indexable(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def request_id(self) -> str: ...
    @property
    def team(self) -> str | None: ...
    @property
    def run_id(self) -> str | None: ...
    @property
    def baseline(self) -> BaselineVersion | None: ...
    @property
    def owner(self) -> str: ...
    @property
    def requester(self) -> str: ...
    @property
    def hosted(self) -> bool: ...


L = TypeVar("L", bound=Indexable)
K = TypeVar("K")


class IdsByKey(dict[K, dict[str, None]]):
    """For each key its ids, in the order in which they were added."""

    def add(self, key: K, item_id: str) -> None:
        self.setdefault(key, {})[item_id] = None

    def remove(self, key: K, item_id: str) -> None:
        del self[key][item_id]
        if not self[key]:
            del self[key]

    def of(self, key: K) -> list[str]:
        return list(self.get(key, ()))


class LeaseIndex(Generic[L]):
    def __init__(self) -> None:
        self.by_id: dict[str, L] = {}
        self._hosted = IdsByKey[str]()

    def restore(self, leases: Iterable[L]) -> None:
        self.by_id.update({lease.id: lease for lease in leases})
        for lease in [lease for lease in self.by_id.values() if lease.hosted]:
            self._hosted.add(lease.owner, lease.id)

    def put(self, lease: L) -> None:
        """Add a lease, or replace it with a newer version."""
        if lease.id not in self.by_id:
            self._by_requester.add((lease.owner, lease.requester), lease.id)
            if lease.hosted:
                self._hosted.add(lease.owner, lease.id)
        self.by_id[lease.id] = lease

    def remove(self, lease: L) -> None:
        self._by_requester.remove((lease.owner, lease.requester), lease.id)
        if lease.hosted:
            self._hosted.remove(lease.owner, lease.id)
        del self.by_id[lease.id]

    def held_by(self, owner: str, requester: str) -> list[str]:
        return self._by_requester.of((owner, requester))

    def hosted_by(self, owner: str) -> list[L]:
        return [self.by_id[lease_id] for lease_id in self._hosted.of(owner)]

    @cached_property
    def _by_requester(self) -> IdsByKey[tuple[str, str]]:
        """Built lazily from `by_id`, so update it first. Renewals after a start never need it."""
        held = IdsByKey[tuple[str, str]]()
        for lease in self.by_id.values():
            held.add((lease.owner, lease.requester), lease.id)
        return held
