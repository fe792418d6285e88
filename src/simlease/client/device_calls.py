"""Running a tool on a leased device, and taking its screenshot."""

import binascii
import os
from collections.abc import Callable
from contextlib import closing, suppress

from simlease.client.calls import DEFAULT_POLICY, SLOW_WORK, Client, Json, RetryPolicy, route


def run_tool(
    client: Client,
    lease_id: str,
    body: Json,
    on_output: Callable[[str, bytes], None],
    policy: RetryPolicy = DEFAULT_POLICY,
) -> int:
    """The tool's exit code, negative for a signal. `on_output` gets a stream's name and bytes."""
    if client.endpoint.is_local:
        with suppress(FileNotFoundError):  # The working directory may have been deleted.
            body = body | {"cwd": os.getcwd()}
    path = route("/leases/{}/exec", lease_id)
    client.ensure_connected()
    with closing(client.frames("POST", path, body, policy=policy)) as frames:
        for name, data in frames:
            if name == "exit":
                return int(data["exitCode"])
            policy.tick()
            if name == "output":
                decode = binascii.a2b_base64 if data.get("encoding") == "base64" else str.encode
                on_output(data["stream"], decode(data["chunk"]))
    raise client.endpoint.unreachable("it closed the connection before the tool had ended")


def shell_exit_code(code: int) -> int:
    """As a shell reports it: 128 plus the number of the signal, if one ended the tool."""
    return code if code >= 0 else 128 - code


def take_screenshot(client: Client, lease_id: str, policy: RetryPolicy = DEFAULT_POLICY) -> bytes:
    path = route("/leases/{}/screenshot", lease_id)
    client.ensure_connected()
    with client.open("GET", path, policy=policy._replace(silence_ms=SLOW_WORK.silence_ms)) as reply:
        return reply.read()
