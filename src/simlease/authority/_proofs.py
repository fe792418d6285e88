"""Values that only a gate can make, so that having one shows that the thing happened."""

import asyncio
from typing import NewType, TypeAlias, final

from ._errors import GateMisuse

_Seal = NewType("_Seal", object)
SEAL = _Seal(object())


def _require(seal: _Seal, value: object) -> None:
    if seal is not SEAL:
        raise GateMisuse(f"only a gate can make a {type(value).__name__}")


@final
class Pending:
    """A write that must be answered exactly once, with `Gate.ack` or `Gate.fail`."""

    __slots__ = ("_outcome", "_position")

    def __init__(self, seal: _Seal, position: int, outcome: asyncio.Future[None]) -> None:
        _require(seal, self)
        self._position = position
        self._outcome = outcome

    @property
    def position(self) -> int:
        """The write's place in its gate's order, from 1."""
        return self._position

    @property
    def outcome(self) -> asyncio.Future[None]:
        """Resolves when the write is acknowledged, and raises when it failed."""
        return self._outcome


@final
class Durable:
    """Proof that a gate's writes up to `through` were stored under its authority."""

    __slots__ = ("_gate", "_through")

    def __init__(self, seal: _Seal, gate: object, through: int) -> None:
        _require(seal, self)
        self._gate = gate
        self._through = through

    @property
    def through(self) -> int:
        return self._through

    def covers(self, gate: object, position: int) -> bool:
        return gate is self._gate and position <= self._through


@final
class Released:
    """Authority was handed back, with every write stored and answered."""

    __slots__ = ()

    def __init__(self, seal: _Seal) -> None:
        _require(seal, self)

    def __repr__(self) -> str:
        return "Released()"


@final
class Fenced:
    """Authority was lost, and every unanswered write failed with it."""

    __slots__ = ("cause",)
    __match_args__ = ("cause",)

    def __init__(self, seal: _Seal, cause: Exception) -> None:
        _require(seal, self)
        self.cause = cause
        """Usually `Superseded` or a `StorageError`."""

    def __repr__(self) -> str:
        return f"Fenced({self.cause!r})"


Ending: TypeAlias = Released | Fenced


class HasEnding:
    """Authority that ends once: a gate's, or a node lease's."""

    def __init__(self) -> None:
        self._ending: Ending | None = None
        self._ended = asyncio.Event()

    @property
    def ending(self) -> Ending | None:
        """How authority ended, or None while it lasts."""
        return self._ending

    async def ended(self) -> Ending:
        """Wait for authority to end."""
        await self._ended.wait()
        assert self._ending is not None
        return self._ending

    def _end(self, ending: Ending) -> Ending:
        """The first ending stands."""
        self._ending = self._ending or ending
        self._ended.set()
        return self._ending
