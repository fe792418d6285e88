"""Phones that adb reaches at a `host:port`."""

import contextlib
import re

from simlease.contract.errors import SimleaseError
from simlease.drivers.android.adb import Adb
from simlease.drivers.android.output import Attached

_DIAL_TIMEOUT_MS = 5_000


async def dial(server: Adb, address: str, listed: Attached | None) -> None:
    """Only a listing shows whether it worked, because `adb connect` exits 0 when it fails."""
    with contextlib.suppress(SimleaseError):
        if listed:  # adb would answer "already connected", although the link is dead.
            await server.run("disconnect", address, timeout_ms=_DIAL_TIMEOUT_MS)
        await server.run("connect", address, timeout_ms=_DIAL_TIMEOUT_MS)


def needs_dialling(listed: Attached | None) -> bool:
    """Not while it is `unauthorized`, since a new connection would dismiss its prompt."""
    return listed is None or listed.state == "offline"


async def hardware_serial(phone: Adb) -> str | None:
    done = await phone.run("shell", "getprop ro.serialno", timeout_ms=_DIAL_TIMEOUT_MS)
    serial = done.stdout.decode(errors="replace").strip().rpartition("\n")[2]
    return serial if re.fullmatch(r"[!-~]{1,128}", serial) and serial != "unknown" else None
