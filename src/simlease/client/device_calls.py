"""Running a tool on a leased device, taking its screenshot and turning it."""

from __future__ import annotations

import binascii
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from simlease.client.calls import DEFAULT_POLICY, SLOW_WORK, Client, Json, RetryPolicy
from simlease.client.urls import route
from simlease.contract.errors import SimleaseError, cannot_rotate

if TYPE_CHECKING:
    from simlease.client.streams import Stream


def run_tool(
    client: Client,
    lease_id: str,
    body: Json,
    on_output: Callable[[str, bytes], None],
    policy: RetryPolicy = DEFAULT_POLICY,
) -> int:
    """The tool's exit code, negative for a signal. `on_output` gets a stream's name and bytes."""
    with _exec_frames(client, lease_id, body, policy) as frames:
        for name, data in frames:
            if name == "exit":
                return int(data["exitCode"])
            policy.tick()
            if name == "output":
                decode = binascii.a2b_base64 if data.get("encoding") == "base64" else str.encode
                on_output(data["stream"], decode(data["chunk"]))
    raise client.endpoint.unreachable("it closed the connection before the tool had ended")


@contextmanager
def _exec_frames(
    client: Client, lease_id: str, body: Json, policy: RetryPolicy
) -> Iterator[Iterator[tuple[str, Json]]]:
    if client.endpoint.is_local:
        with suppress(FileNotFoundError):  # The working directory may have been deleted.
            body = body | {"cwd": os.getcwd()}
    path = route("/leases/{}/exec", lease_id)
    with stream_for(client, lease_id, "exec", body, policy) as stream:
        if stream is not None:
            yield ((frame["name"], frame["data"]) for frame in stream.records())
        else:
            with closing(client.frames("POST", path, body, policy=policy)) as frames:
                yield frames


def stream_for(
    client: Client, lease_id: str, operation: str, params: Json, policy: RetryPolicy
) -> AbstractContextManager[Stream | None]:
    """The call, on a stream that outlives an outage. None if the plain call has to be made."""
    client.ensure_connected()
    if client.endpoint.is_local:
        return nullcontext()  # No network lies between, and a worker's restart ends a stream too.
    from simlease.client.streams import resumable_call

    return resumable_call(client, lease_id, operation, params, policy)


def shell_exit_code(code: int) -> int:
    """As a shell reports it: 128 plus the number of the signal, if one ended the tool."""
    return code if code >= 0 else 128 - code


def take_screenshot(client: Client, lease_id: str, policy: RetryPolicy = DEFAULT_POLICY) -> bytes:
    path = route("/leases/{}/screenshot", lease_id)
    client.ensure_connected()
    with client.open("GET", path, policy=policy._replace(silence_ms=SLOW_WORK.silence_ms)) as reply:
        return reply.read()


def rotate_device(
    client: Client, lease_id: str, orientation: str, policy: RetryPolicy = DEFAULT_POLICY
) -> Json:
    path = route("/leases/{}/rotate", lease_id)
    try:
        return client.call("POST", path, {"orientation": orientation}, policy=policy)
    except SimleaseError as error:
        if error.code != "UNKNOWN_REQUEST":
            raise
        why = "The daemon, or the worker that has this device, is too old to turn devices."
        raise cannot_rotate(why, "Upgrade and restart it.") from None
