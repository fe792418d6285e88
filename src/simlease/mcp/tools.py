"""The tools: what an agent is told about each, and what each does."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from simlease.client.calls import Json, RetryPolicy
from simlease.client.device_calls import rotate_device, run_tool, shell_exit_code, take_screenshot
from simlease.client.urls import route
from simlease.mcp import inputs
from simlease.mcp.call import Call
from simlease.mcp.session import McpSession

_OUTPUT_CHARS = 32_768
_OUTPUT_BYTES = 4 * (_OUTPUT_CHARS + 1)
"""More than `_OUTPUT_CHARS` whole characters, wherever the cut falls."""


class Tool(NamedTuple):
    input_type: type[inputs.Input]
    run: Callable[[McpSession, Call, Any], Json | bytes]
    """Bytes are a PNG."""
    description: str
    is_read_only: bool = False


def _list_devices(session: McpSession, call: Call, given: inputs.ListDevices) -> Json:
    path = route("/catalog", platform=given.platform or None)
    return session.client().call("GET", path, policy=RetryPolicy(tick=call.tick))


def _run_on_device(session: McpSession, call: Call, given: inputs.RunOnDevice) -> Json:
    body: Json = {k: v for k, v in msgspec.to_builtins(given).items() if k != "leaseId"}
    tails = {"stdout": b"", "stderr": b""}

    def keep_tail(stream: str, chunk: bytes) -> None:
        tails[stream] = (tails[stream] + chunk)[-_OUTPUT_BYTES:]

    with session.using(given.lease_id or None) as lease:
        code = run_tool(lease.client, lease.lease_id, body, keep_tail, RetryPolicy(tick=call.tick))
    texts = {stream: tail.decode(errors="replace") for stream, tail in tails.items()}
    return {
        "exitCode": shell_exit_code(code),
        **{stream: text[-_OUTPUT_CHARS:] for stream, text in texts.items()},
        "truncated": any(len(text) > _OUTPUT_CHARS for text in texts.values()),
    }


def _screenshot(session: McpSession, call: Call, given: inputs.OnDevice) -> bytes:
    with session.using(given.lease_id or None) as lease:
        return take_screenshot(lease.client, lease.lease_id, RetryPolicy(tick=call.tick))


def _rotate(session: McpSession, call: Call, given: inputs.RotateDevice) -> Json:
    with session.using(given.lease_id or None) as lease:
        policy = RetryPolicy(tick=call.tick)
        return rotate_device(lease.client, lease.lease_id, given.orientation, policy)


TOOLS = {
    "list_devices": Tool(
        inputs.ListDevices,
        _list_devices,
        "List what can be leased: each platform's models, OS versions (`runtimes`) and the `tools` "
        "that run_on_device accepts, and the real phones. Call it to learn the names for "
        "lease_device. It does not say what is free; lease_device queues for that.",
        is_read_only=True,
    ),
    "lease_device": Tool(
        inputs.LeaseSimulator,
        McpSession.lease,
        "Get a simulator, emulator, phone or browser that no other agent will touch. Call it "
        "before using any device, and name only what matters: `platform` is enough. It waits in "
        "the queue and while the device boots, which may take minutes. If it answers "
        "STILL_QUEUED, call it again with the same input, which keeps your place. "
        "Returns `lease.id`, "
        "`device.driverDeviceId` (the UDID or serial), `device.address` if it has one (a browser's "
        "DevTools URL), and the `environment` that your own commands need. If the device must "
        "open your dev server, name its port in `expose`. If you need several devices, ask for "
        "all in one call with `count` or `and`; `members` then has each. What you hold is "
        "renewed for you until you call release_device or this server exits. "
        "These tools cannot click or type in a browser. For that use the tools of the server "
        "simlease-browser, such as browser_navigate, which lease a browser by themselves.",
    ),
    "lease_status": Tool(
        inputs.Input,
        lambda session, call, _: session.status(call),
        "Say whether you still hold a device: {held: false}, or {held: true} with the lease and "
        "its current `address`, and `members` if you hold several. "
        "Call it after a device misbehaves, or if you have lost the id. "
        "`state: unreachable` means the device's machine is out of touch, and it is still yours.",
        is_read_only=True,
    ),
    "release_device": Tool(
        inputs.ReleaseSimulator,
        lambda session, call, given: session.release(call, given.lease_id),
        "Give your device back as soon as you are done, since others may be waiting. It is reset "
        "for the next holder, so fetch what you need first and do not use it afterwards. If you "
        "hold several, this gives back all of them.",
    ),
    "run_on_device": Tool(
        inputs.RunOnDevice,
        _run_on_device,
        "Run one of the platform's tools on your leased device, such as "
        '{tool: "adb", args: ["shell", "pm", "list", "packages"]} or '
        '{tool: "simctl", args: ["openurl", "https://example.com"]}. The device is filled in for '
        "you. Returns `exitCode`, which you must check, and the last 32768 characters of `stdout` "
        "and `stderr`. Commands that boot, erase or delete devices are refused. File paths are "
        "read on the device's machine. Needs lease_device first.",
    ),
    "screenshot": Tool(
        inputs.OnDevice,
        _screenshot,
        "See your leased device's screen, as a PNG image. Needs lease_device first.",
        is_read_only=True,
    ),
    "rotate_device": Tool(
        inputs.RotateDevice,
        _rotate,
        "Turn your leased simulator, emulator or Android phone. An app that allows only one "
        "orientation stays as it is, so take a screenshot to see. Needs lease_device first.",
    ),
}
# simlock's names, which agents and their permission lists may already use.
TOOLS |= {
    old: TOOLS[new]._replace(description=f"The same as {new}, which describes it.")
    for old, new in (("lease_simulator", "lease_device"), ("release_simulator", "release_device"))
}
