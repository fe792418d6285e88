"""Makes one call of a resumable operation over a stream, in place of a request and its reply.

Each side starts with a line of JSON: the holder with a `StreamCall`, the worker with a
`StreamHead`. The request's body and the reply follow. Frames come one to a line.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from simlease.contract import limits
from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.operations import SERVICE_OPERATIONS
from simlease.worker.exposed_ports import ExposedPorts
from simlease.worker.streams import Chunks, Stream

_RESUMABLE = {operation.name: operation for operation in SERVICE_OPERATIONS if operation.resumable}
_encode = msgspec.json.Encoder().encode


async def answer_call(
    call_method: Callable[..., Any],
    exposed: ExposedPorts,
    lease_id: str,
    ttl_ms: int,
    stream: Stream,
) -> None:
    """`call_method` takes an operation's name, its parameters and its body if it has one."""
    await stream.write(_encode(m.StreamHead(ttl_ms)) + b"\n")
    line, body = await _first_line(stream.chunks())
    with _refusing_bad_json():
        call = msgspec.json.decode(line, type=m.StreamCall)
        operation = _RESUMABLE.get(call.operation)
        shape = operation.params if operation else m.Expose
        if operation is None and call.operation != "accept":
            message = f"That worker cannot {call.operation} over a stream."
            raise SimleaseError("UNKNOWN_REQUEST", message, hint="Upgrade the worker.")
        params = msgspec.convert({**call.params, "id": lease_id}, shape)
    if operation is None:
        assert isinstance(params, m.Expose)
        await call_method("expose", params)
        await exposed.accept({each.port for each in params.ports}, stream, body)
    elif operation.result is m.Frame:
        async with contextlib.aclosing(call_method(operation.name, params)) as frames:
            async for frame in frames:
                await stream.write(_encode({"name": frame.name, "data": frame.data}) + b"\n")
    else:
        bodies = [m.Blob(body)] if operation.upload else []
        await _write_result(await call_method(operation.name, params, *bodies), stream)


async def _write_result(result: object, stream: Stream) -> None:
    if isinstance(result, m.Blob):
        async with contextlib.aclosing(result.chunks) as chunks:
            async for chunk in chunks:
                await stream.write(chunk)
    else:
        await stream.write(_encode(result) + b"\n")


async def _first_line(chunks: Chunks) -> tuple[bytes, Chunks]:
    """The line, and all that follows it."""
    start = b""
    while b"\n" not in start and len(start) <= limits.BODY_BYTES:
        start += await anext(chunks, b"\n")
    line, _, after = start.partition(b"\n")
    if len(line) > limits.BODY_BYTES:
        raise SimleaseError(
            "TOO_LARGE",
            f"The call is over the limit of {limits.BODY_BYTES >> 20} MiB.",
            hint="Send large input as a lease file.",
        )

    async def rest() -> Chunks:
        if after:
            yield after
        async for chunk in chunks:
            yield chunk

    return line, rest()


@contextlib.contextmanager
def _refusing_bad_json() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise SimleaseError("BAD_REQUEST", f"The call is not valid: {error}.") from None
