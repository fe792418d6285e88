"""Drives the device with agent-device's daemon, confined as a worker confines it."""

import asyncio
import contextlib
import json
import platform
import secrets
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from simlease.agent_device.host.daemons import AgentDeviceHost
from simlease.config.agent_device import AGENT_DEVICE_VERSION, find_installation
from simlease.config.settings import Settings
from simlease.contract.driver import Handle
from simlease.contract.errors import SimleaseError
from simlease.contract.hosting import HostCall, HostedDaemon, HostedDevice, ReplyHead
from simlease.contract.records import Device, Lease
from simlease.drivers.android.sdk import find_sdk
from simlease.testing._bench import Bench
from simlease.testing._report import NotRun, Violation

# For each platform: agent-device's lease backend, and something that every device can open.
_TARGETS = {
    "web": ("ios-simulator", "about:blank"),
    "ios": ("ios-instance", "com.apple.Preferences"),
    "android": ("android-instance", "com.android.settings"),
}
_TTL_MS = 3_600_000


async def drive(settings: Settings, home: Path, bench: Bench) -> str:
    name = bench.driver.platform
    if name not in _TARGETS:
        raise NotRun("agent-device drives only ios, android and web.")
    if name == "ios" and platform.system() != "Darwin":
        raise NotRun("agent-device drives simulators only on macOS.")
    host = await _host(settings, home, bench)
    device = await bench.running()
    if bench.offer.setup is not None:
        setup = replace(device.setup, by_token=True)
        device = await bench.step("reset", replace(device, setup=setup))
    held = _as_leased(device)
    backend, app = _TARGETS[name]
    daemon = host.open(held, bench.host.ledger.scope("agent-device"), lambda: None)
    try:
        scope = {"runId": "doctor", "clientId": "doctor", "leaseProvider": "proxy"}
        asked = scope | {"leaseId": held.lease.id, "backend": backend}
        granted = await _call(daemon, "allocate", "lease.allocate", asked)
        meta = {"leaseId": granted["lease"]["leaseId"], "sessionIsolation": "tenant"}
        for command, *positionals in (("open", app), ("snapshot",), ("close",)):
            params = {"command": command, "positionals": positionals, "meta": meta}
            await _call(daemon, command, "command", params)
    finally:
        await daemon.close()
    return f"agent-device {AGENT_DEVICE_VERSION} opened {app} and read the screen."


async def _host(settings: Settings, home: Path, bench: Bench) -> AgentDeviceHost:
    """It uses the installation of the user's home, and keeps its files in the temporary one."""
    table = settings.agent_device
    if not table.enabled:
        raise NotRun("agentDevice.enabled is false.")
    try:
        found = await asyncio.to_thread(find_installation, str(home), table.node, table.packages)
    except SimleaseError as error:
        raise NotRun(str(error)) from None
    table = replace(table, node=found.node, packages=found.packages)
    return AgentDeviceHost(table, bench.root, lambda: find_sdk(settings.android.sdk, home).root)


async def _call(daemon: HostedDaemon, what: str, method: str, params: dict[str, Any]) -> Any:
    rpc = {"jsonrpc": "2.0", "id": what, "method": f"agent_device.{method}", "params": params}
    call = HostCall(id="doctor", method="POST", path="/rpc", rpc=rpc)
    body = b""
    async with contextlib.aclosing(daemon.call(call, None)) as reply:
        async for part in reply:
            body += (part.whole or b"") if isinstance(part, ReplyHead) else part
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if (result := json.loads(body)["result"])["ok"]:
            return result["data"]
    raise Violation(f"agent-device's {what} failed: {body.decode(errors='replace')}")


def _as_leased(handle: Handle) -> HostedDevice:
    """The host reads which device the lease has. Nothing reads its holder or its times."""
    spec = handle.spec
    lease = Lease(
        id=secrets.token_hex(16),
        state="live",
        request_id="",
        requester_id="doctor",
        owner_id="doctor",
        id_chosen_by_requester=True,
        fence=1,
        device_id=handle.id,
        platform=spec.platform,
        device=spec.model,
        os=spec.os_version,
        udid=handle.name,
        data_plane=None,
        ttl_ms=_TTL_MS,
        remaining_ms=_TTL_MS,
        granted_at=0,
        last_renewed_at=0,
        ttl_deadline=0,
        created_at="",
        expires_at="",
    )
    device = Device(
        id=handle.id,
        driver_device_id=handle.name,
        spec=spec,
        state="leased",
        physical=False,
        address=handle.address,
    )
    return HostedDevice(lease, device, handle.environment)
