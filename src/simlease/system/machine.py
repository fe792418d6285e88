"""This machine: its name, and how much of it the daemon may use."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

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
