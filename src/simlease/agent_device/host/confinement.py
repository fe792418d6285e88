"""What ties a daemon to one device. agent-device does not tie a lease to its device itself."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from simlease.contract.hosting import HostedDevice

FOREVER_MS = 3_650 * 86_400_000
"""The TTL of a daemon's own lease, so that simlease's is the only one that runs out."""

_LONGEST_TIMER_MS = 2**31 - 1
_BROWSER_ID = "agent-browser-chrome"
_TENANT_CHARS = 32  # Fits any lease id of the CLI's. More would not fit in a socket's path.
# A holder's commands run in the daemon, so it gets none of the worker's credentials.
_INHERITED = re.compile(
    r"PATH|USER|LOGNAME|TZ|LANG|LC_\w+|LD_LIBRARY_PATH|SSL_CERT_\w+|NODE_EXTRA_CA_CERTS"
    r"|DEVELOPER_DIR|JAVA_HOME|_SIMLEASE_TAG_\w+|AGENT_DEVICE_(?:BUNDLETOOL_JAR"
    r"|ANDROID_SNAPSHOT_HELPER_SESSION|IOS_(?:TEAM_ID|SIGNING_IDENTITY|PROVISIONING_PROFILE"
    r"|BUNDLE_ID|RUNNER_\w+_BUNDLE_ID))"
)


class Confinement(NamedTuple):
    tenant: str
    selectors: dict[str, str]
    """The flags that pick the device."""
    allowed: dict[str, str]
    variables: dict[str, str]

    @property
    def policy(self) -> dict[str, Any]:
        return {
            "version": 1,
            "devices": {"allow": [self.allowed]},
            "commands": {"deny": ["boot", "shutdown"]},
            "capabilities": {"deny": ["device-shutdown"]},
        }


def confine(held: HostedDevice) -> Confinement:
    lease, given = held.lease, held.environment
    selectors, variables = {"platform": lease.platform}, {}
    if lease.platform == "web":
        allowed = {"udid": _BROWSER_ID}
        variables["AGENT_BROWSER_CDP"] = (held.device.address or "").rpartition(":")[2]
        variables["AGENT_DEVICE_WEB_IDLE_TIMEOUT_MS"] = str(_LONGEST_TIMER_MS)
    elif lease.platform == "android":
        serial = given.get("ANDROID_SERIAL") or held.device.address or lease.udid
        allowed = {"serial": serial}
        selectors |= allowed
        variables |= {name: value for name, value in given.items() if name.startswith("ANDROID_")}
        variables["AGENT_DEVICE_ANDROID_DEVICE_ALLOWLIST"] = serial
    else:
        allowed = {"udid": given.get("SIMLEASE_DEVICE_UDID") or held.device.address or lease.udid}
        selectors |= allowed
        variables["AGENT_DEVICE_IOS_RUNNER_DETACH"] = "0"
        device_set = given.get("SIMLEASE_IOS_DEVICE_SET")
        # agent-device takes any set that it is told of for a private one.
        if device_set and not device_set.endswith("/Library/Developer/CoreSimulator/Devices"):
            variables["AGENT_DEVICE_IOS_SIMULATOR_DEVICE_SET"] = device_set
    return Confinement(lease.id[:_TENANT_CHARS], selectors, allowed, variables)


def environment(
    confinement: Confinement, inherited: Mapping[str, str], own: Mapping[str, str], sdk: Path | None
) -> dict[str, str]:
    """A daemon's whole environment, from the worker's and from the variables of its folder."""
    variables = {name: value for name, value in inherited.items() if _INHERITED.fullmatch(name)}
    variables |= own
    if confinement.selectors["platform"] == "ios" and "HOME" in inherited:
        variables["HOME"] = inherited["HOME"]  # For Xcode's keychain and its built runner.
    if sdk is not None:
        # An adb of another version would restart the server that every emulator shares.
        path = f"{sdk / 'platform-tools'}:{variables.get('PATH', '/usr/bin:/bin')}"
        variables |= {"ANDROID_HOME": str(sdk), "ANDROID_SDK_ROOT": str(sdk), "PATH": path}
    return {
        **variables,
        **confinement.variables,
        "AGENT_DEVICE_DAEMON_SERVER_MODE": "http",
        "AGENT_DEVICE_DAEMON_IDLE_TIMEOUT_MS": "0",
        "AGENT_DEVICE_LEASE_TTL_MS": str(FOREVER_MS),
        "AGENT_DEVICE_LEASE_MAX_TTL_MS": str(FOREVER_MS),
        "AGENT_DEVICE_NO_UPDATE_NOTIFIER": "1",
    }
