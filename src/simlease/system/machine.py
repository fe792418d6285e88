"""This machine: its name, and how much of it the daemon may use."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

Level = Literal["normal", "warn", "critical"]

_ROOT = Path("/")


def cores(*, root: Path = _ROOT) -> int:
    """The cores that affinity and cgroup quotas allow."""
    if sys.platform == "linux":
        count = len(os.sched_getaffinity(0))
    else:
        count = os.cpu_count() or 1
    for group in _cgroups(root, "cpu"):
        match _numbers(group / "cpu.max") or (
            _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        ):
            case [quota, period] if quota > 0 and period > 0:
                count = min(count, math.ceil(quota / period))
    return count


def memory_bytes(*, root: Path = _ROOT) -> int:
    """The machine's memory, or the tightest cgroup limit below it."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _cgroups(root, "memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limit for limit in limits if limit > 0)


def memory_reading(*, root: Path = _ROOT) -> tuple[float | None, Level]:
    """The percentage that is available, which Linux tells, and the level that macOS tells."""
    if sys.platform == "darwin":
        return None, _pressure_on_macos()
    info, shares = _table(root / "proc/meminfo"), []
    total = info.get("MemTotal:", 0) * 1024
    if total and "MemAvailable:" in info:
        shares.append(info["MemAvailable:"] * 1024 / total)
    for group in _limited_cgroups(root, total):
        limit = _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")
        used = _numbers(group / "memory.current") or _numbers(group / "memory.usage_in_bytes")
        if limit and used and limit[0] > 0:
            # Cached files count as used, although the kernel drops them when it needs the room.
            stat = _table(group / "memory.stat")
            names = "active_file", "inactive_file"
            cached = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in names)
            shares.append(max(limit[0] - used[0] + cached, 0) / limit[0])
    return 100 * min(shares) if shares else None, "normal"


@functools.cache  # Looking for them costs several times as much as a reading.
def _limited_cgroups(root: Path, total: int) -> list[Path]:
    return [
        group
        for group in _cgroups(root, "memory")
        for limit in _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
        if 0 < limit < total
    ]


def _pressure_on_macos() -> Level:
    import ctypes

    level, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    name = b"kern.memorystatus_vm_pressure_level"
    arguments = name, ctypes.byref(level), ctypes.byref(size), None, ctypes.c_size_t(0)
    if ctypes.CDLL(None).sysctlbyname(*arguments):
        return "normal"
    return "critical" if level.value >= 4 else "warn" if level.value >= 2 else "normal"


def _table(path: Path) -> dict[str, int]:
    """A name and a number on each line. Empty if the file is absent."""
    with contextlib.suppress(OSError, ValueError):
        return {name: int(n) for name, n, *_ in map(str.split, path.read_text().splitlines())}
    return {}


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, in version 1 and version 2."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / level for level in (group, *group.parents))


def _numbers(path: Path) -> list[int]:
    """Empty if the file is absent or says `max`."""
    with contextlib.suppress(OSError, ValueError):
        return [int(word) for word in path.read_text().split()]
    return []


def host_name() -> str:
    return os.uname().nodename
