"""Runs the operator's command that may deny a new request, or set its priority."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec.structs import replace

from simlease.contract.durations import format_duration
from simlease.contract.errors import SimleaseError
from simlease.contract.messages import AskForDevices, AskForLease, Params
from simlease.contract.policy import AdmissionPolicy, Priority
from simlease.contract.records import Caller, Option
from simlease.contract.text import as_one_line
from simlease.system.ids import new_id
from simlease.system.ledger import Ledger
from simlease.system.process_settings import inherited_environment
from simlease.system.tools import MESSAGE_BYTES, Completed

A = TypeVar("A", bound=AskForDevices)

_log = logging.getLogger(__name__)

_AT_ONCE = 16
_AT_ONCE_PER_CALLER = 4
_MOST_PER_CALLER = 256
_WAIT_SECONDS = 30
"""Below the time for which a client waits for an answer."""
_NOT_IN_REQUEST = ("metadata", "idempotencyKey", "holding")


class _Answer(Params, frozen=True):
    priority: Priority | msgspec.UnsetType = msgspec.UNSET
    deny: Annotated[str, msgspec.Meta(min_length=1, max_length=500)] | msgspec.UnsetType = (
        msgspec.UNSET
    )


class AdmissionCommand:
    def __init__(self, policy: AdmissionPolicy, ledger: Ledger, home: Path) -> None:
        self.policy = policy
        self._ledger = ledger
        self._home = home
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._places_of: dict[str, asyncio.Semaphore] = {}
        self._calls_of: Counter[str] = Counter()

    async def priority_for(self, caller: Caller, ask: AskForLease) -> int | None:
        """None if the command sets none. Raises ADMISSION_DENIED or ADMISSION_FAILED.

        Raises TOO_MANY_REQUESTS if the command was not run.
        """
        async with self._place(caller.principal):
            if not (policy := self.policy).command:  # A reload has removed it meanwhile.
                return None
            done = await self._run(policy, _question(caller, ask))
        if done.timed_out:
            raise _failed(f"did not finish within {format_duration(policy.timeout_ms)}", done)
        if done.code:
            raise _failed(f"exited with code {done.code}", done)
        if done.truncated:
            raise _failed(f"printed more than {MESSAGE_BYTES >> 10} KiB", done)
        try:
            answer = msgspec.json.decode(done.stdout, type=_Answer)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise _failed(f"did not print an answer ({error})", done) from None
        if answer.deny is msgspec.UNSET:
            return None if answer.priority is msgspec.UNSET else answer.priority
        if answer.priority is not msgspec.UNSET:
            raise _failed("printed both `deny` and `priority`", done)
        message = f"The request was denied: {as_one_line(answer.deny)}"
        raise SimleaseError("ADMISSION_DENIED", message, reason=answer.deny)

    @contextlib.asynccontextmanager
    async def _place(self, principal: str) -> AsyncIterator[None]:
        """A caller waits behind its own requests first, so that its burst delays nobody else."""
        if self._calls_of[principal] >= _MOST_PER_CALLER:
            raise _busy(f"This caller has {_MOST_PER_CALLER} requests that await admission.")
        own = self._places_of.setdefault(principal, asyncio.Semaphore(_AT_ONCE_PER_CALLER))
        self._calls_of[principal] += 1
        try:
            async with contextlib.AsyncExitStack() as places:
                try:
                    async with asyncio.timeout(_WAIT_SECONDS):
                        await places.enter_async_context(own)
                        await places.enter_async_context(self._places)
                except TimeoutError:
                    late = f"The admission command was busy with others for {_WAIT_SECONDS} s."
                    raise _busy(late) from None
                yield
        finally:
            self._calls_of[principal] -= 1
            if not self._calls_of[principal]:
                del self._calls_of[principal], self._places_of[principal]

    async def _run(self, policy: AdmissionPolicy, question: bytes) -> Completed:
        scope = self._ledger.scope(new_id("admission"))
        try:
            try:
                return await scope.run(
                    policy.command,
                    timeout_ms=policy.timeout_ms,
                    env=inherited_environment(),
                    cwd=self._home,
                    stdin=question,
                    keep_last=MESSAGE_BYTES,
                )
            finally:
                await scope.end(grace_ms=0)
        except OSError as error:
            raise _failed(f"could not be run ({error.strerror})") from None


def _question(caller: Caller, ask: AskForLease) -> bytes:
    def without_passwords(each: A) -> A:
        shown = {name: Option(name, value).shown().value for name, value in each.options.items()}
        return replace(each, options=shown)

    ask = replace(without_passwords(ask), others=tuple(map(without_passwords, ask.others)))
    request = {k: v for k, v in msgspec.to_builtins(ask).items() if k not in _NOT_IN_REQUEST}
    question = {
        "requesterId": ask.requester_id or caller.principal,
        "principal": caller.principal,
        "team": caller.team_name,
        "platform": ask.platform.strip().lower(),
        "request": request,
        "metadata": ask.metadata,
    }
    return msgspec.json.encode(question) + b"\n"


def _busy(message: str) -> SimleaseError:
    hint = "Try again. The operator can make gateway.admission.command faster."
    return SimleaseError("TOO_MANY_REQUESTS", message, hint=hint)


def _failed(how: str, done: Completed | None = None) -> SimleaseError:
    """What the command printed goes only to the log, since it may hold the operator's secrets."""
    _log.warning("the admission command %s; its stderr: %r", how, done and done.stderr[-2_000:])
    return SimleaseError(
        "ADMISSION_FAILED",
        f"The admission command {how}.",
        hint="The operator can check gateway.admission.command, and `simlease daemon logs`.",
    )
