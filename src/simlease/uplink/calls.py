"""Operations over a link: the gateway's way of making them, and the worker's of answering."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from typing import Annotated, Any, TypeVar

import msgspec

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError, presentable, worker_unreachable
from simlease.contract.fleet import UPLINK_OPERATIONS, Handlers, Report
from simlease.contract.records import Caller, Record
from simlease.uplink.channel import Channel
from simlease.uplink.fair_queue import Share
from simlease.uplink.frames import SMALL_BYTES, Kind
from simlease.uplink.link import Link

T = TypeVar("T")

_ANSWER_SECONDS = 120
_BOOTING = frozenset(("capture_baseline", "seed"))
_BOOTING_SECONDS = 14 * 60
"""Those calls boot a device and let it settle. A client waits for them a minute longer."""
_URGENT = frozenset(("renew", "release", "dispatch", "abandon", "list_workers", "check_options"))
"""These go ahead of all other calls, and so do their answers. Both are always small."""
_OUTPUT_CHARS = 64 << 10
"""JSON takes up to six bytes for a character, and a 0.1.0 gateway accepts 1 MiB in a frame."""

_encode = msgspec.json.Encoder().encode


_HeaderText = Annotated[str, msgspec.Meta(pattern=r"\A[ -~]{0,2000}\Z")]


class _Call(Record, frozen=True):
    name: str
    caller: Caller
    params: msgspec.Raw
    size: int | None = None
    """The size of the body, if there is one and it is known."""


class _Head(Record, frozen=True):
    size: m.Count | None = None
    media_type: Annotated[str, msgspec.Meta(pattern=r"\A[\w.+-]+/[\w.+-]+\Z")] = m.BYTES
    status: Annotated[int, msgspec.Meta(ge=200, le=599)] = 200
    headers: dict[_HeaderText, _HeaderText] = {}


class _Frame(Record, frozen=True):
    name: Annotated[str, msgspec.Meta(pattern=r"\A[a-z_.-]{0,64}\Z")]
    data: msgspec.Raw


class Remote:
    """A worker, called from its gateway. A call that fails as unreachable may have run."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._renewing = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def ask(
        self,
        name: str,
        caller: Caller,
        params: m.Params,
        shape: type[T],
        body: m.Blob | None = None,
    ) -> T:
        async with (
            self._renewal_lock(params),
            aclosing(_Exchange(self.link, name, caller, params, body)) as exchange,
        ):
            return decode((await exchange.answer())[1], shape)

    def _renewal_lock(self, params: m.Params) -> AbstractAsyncContextManager[None]:
        """Send a lease's renewals one at a time. They are urgent, so no window limits them."""
        if isinstance(params, m.Renew):
            return self._renewing.setdefault(params.id, asyncio.Lock())
        return nullcontext()

    async def tell(self, name: str, caller: Caller, params: m.Params) -> None:
        async with aclosing(_Exchange(self.link, name, caller, params, None)) as exchange:
            await exchange.answer()

    async def frames(self, name: str, caller: Caller, params: m.Params) -> m.Frames:
        """Each frame's data is its JSON, as `msgspec.Raw`."""
        async with aclosing(_Exchange(self.link, name, caller, params, None)) as exchange:
            frame = None
            while (data := await exchange.data()) is not None:
                frame = decode(data, _Frame)
                # On one line, whatever the worker sent, or it could forge further events.
                yield m.Frame(frame.name, msgspec.Raw(b"".join(bytes(frame.data).splitlines())))
            if frame is None:
                raise not_understood("a stream ended before it began")

    async def blob(
        self, name: str, caller: Caller, params: m.Params, body: m.Blob | None = None
    ) -> m.Blob:
        exchange = _Exchange(self.link, name, caller, params, body)
        try:
            kind, answer = await exchange.answer()
            about, _, whole = answer.partition(b"\n")
            head = decode(about, _Head)
        except BaseException:
            await exchange.aclose()
            raise
        if kind == Kind.DONE:
            await exchange.aclose()
            if head.size != len(whole):
                raise not_understood(f"{len(whole)} bytes came in place of {head.size}")
            return m.Blob.of(whole, head.media_type, head.status, head.headers)
        chunks = _chunks(exchange, head.size)
        await anext(chunks)
        return m.Blob(chunks, head.size, head.media_type, head.status, head.headers)


async def _chunks(exchange: "_Exchange", promised: int | None) -> AsyncGenerator[bytes, None]:
    """Yields an empty chunk first. After it, closing the generator closes the exchange."""
    async with aclosing(exchange):
        yield b""
        size = 0
        while (data := await exchange.data()) is not None:
            size += len(data)
            yield data
        # Or the caller would wait for the rest for ever.
        if promised not in (None, size):
            raise not_understood(f"{size} bytes came in place of {promised}")


class _Exchange:
    def __init__(
        self, link: Link, name: str, caller: Caller, params: m.Params, body: m.Blob | None
    ) -> None:
        call = _Call(name, caller, msgspec.Raw(_encode(params)), body.size if body else None)
        self._link = link
        self._channel = link.open(_encode(call), _share_of(name, caller, params))
        self._channel.on_progress = self._extend_deadline
        self._seconds = _BOOTING_SECONDS if name in _BOOTING else _ANSWER_SECONDS
        self._deadline: asyncio.TimerHandle | None = None
        self._sender = asyncio.create_task(self._send(body)) if body else None

    async def aclose(self) -> None:
        self._link.release(self._channel)
        self._channel.on_progress = None
        if self._sender is not None and self._sender.cancel():
            await asyncio.wait([self._sender])

    async def answer(self) -> tuple[int, bytes]:
        self._set_deadline()
        try:
            return await self._next()
        finally:
            assert self._deadline is not None
            self._deadline.cancel()
            self._deadline = None

    async def data(self) -> bytes | None:
        kind, payload = await self._next()
        return payload if kind == Kind.DATA else None

    async def _next(self) -> tuple[int, bytes]:
        kind, _, payload = await self._channel.receive()
        if kind == Kind.FAIL:
            error = SimleaseError.from_peer(decode(payload, dict[str, Any]))
            raise worker_unreachable() if error.code == "DAEMON_STOPPING" else error
        return kind, payload

    async def _send(self, body: m.Blob) -> None:
        try:
            async with aclosing(body.chunks) as chunks:
                await self._channel.send_all(chunks)
            self._channel.post(Kind.END)
        except Exception as error:
            self._channel.fail(error)

    def _extend_deadline(self) -> None:
        """A body or a large answer may take any time, so each piece restarts the deadline."""
        if self._deadline is not None:
            self._deadline.cancel()
            self._set_deadline()

    def _set_deadline(self) -> None:
        self._deadline = asyncio.get_running_loop().call_later(self._seconds, self._time_out)

    def _time_out(self) -> None:
        self._channel.fail(worker_unreachable())


def _share_of(name: str, caller: Caller, params: m.Params) -> Share | None:
    if name in _URGENT:
        return None
    return Share(caller.principal, params.id if isinstance(params, m.ById) else "")


def decode(data: object, shape: type[T]) -> T:
    assert isinstance(data, bytes | msgspec.Raw)
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise not_understood(str(error)) from None


def decode_report(data: bytes) -> Report:
    """A gateway keeps and adds up what is in a report, so its numbers must fit in 64 bits."""
    report = decode(data, Report)
    try:
        msgspec.msgpack.encode(report)
    except (OverflowError, RecursionError) as error:
        raise not_understood(str(error)) from None
    return report


def not_understood(why: str) -> SimleaseError:
    return SimleaseError(
        "PROTOCOL_VERSION_UNSUPPORTED",
        f"A message on the uplink was not understood: {why[:200]}.",
        hint="Bring the gateway and the worker to the same version.",
    )


async def answer_call(methods: Handlers, channel: Channel, payload: bytes) -> None:
    try:
        channel.post(Kind.DONE, await _answer(methods, channel, decode(payload, _Call)))
    except Exception as error:
        channel.post(Kind.FAIL, _encode(presentable(error).to_wire()))


async def _answer(methods: Handlers, channel: Channel, call: _Call) -> bytes:
    operation = UPLINK_OPERATIONS.get(call.name)
    if operation is None:
        raise SimleaseError(
            "UNKNOWN_REQUEST", f"That worker cannot {call.name}.", hint="Upgrade the worker."
        )
    params = decode(call.params, operation.params)
    if share := _share_of(call.name, call.caller, params):
        channel.use_share(share)
    arguments: list[object] = [call.caller, params]
    if operation.upload:
        arguments.append(m.Blob(channel.body(), call.size))
    method = methods(call.name)
    if operation.result is m.Frame:
        async with aclosing(method(*arguments)) as frames:
            async for frame in frames:
                for data in _pieces(frame.data, channel):
                    await channel.send(_encode({"name": frame.name, "data": data}))
        return b""
    result = await method(*arguments)
    if not isinstance(result, m.Blob):
        return _encode(result)
    head = _encode(_Head(result.size, result.media_type, result.status, dict(result.headers)))
    if result.whole is not None and len(result.whole) <= SMALL_BYTES:
        return b"%b\n%b" % (head, result.whole)
    async with aclosing(result.chunks) as chunks:
        channel.post(Kind.HEAD, head)
        await channel.send_all(chunks)
    return b""


def _pieces(data: object, channel: Channel) -> Iterator[object]:
    """A command's output is cut to suit the link, so that its reader gets it piece by piece."""
    if not isinstance(data, m.Output):
        yield data
        return
    start = 0
    while start < len(data.chunk):
        # Base64 can be cut only after a multiple of four characters.
        end = start + min(channel.piece_bytes, _OUTPUT_CHARS) // 4 * 4
        yield m.Output(data.stream, data.chunk[start:end], data.encoding)
        start = end
