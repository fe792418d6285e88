"""This process's entry in /proc, under any name that a process can give itself."""

import os
import sys
from pathlib import Path

from fuzz.harness import Target

from simlease.system import process_table
from simlease.system.identity import identify

NAME = Path("/proc/self/comm")


def check(data):
    if sys.platform != "linux":  # Elsewhere psutil reads the table, and nothing is parsed here.
        return
    me, name = identify(os.getpid()), NAME.read_bytes()
    NAME.write_bytes(data[:15])
    try:
        assert identify(os.getpid()) == me
        row = process_table.read_row(os.getpid(), "UNSET", 0)
    finally:
        NAME.write_bytes(name.removesuffix(b"\n"))
    assert (row.process, row.parent, row.session) == (me, os.getppid(), os.getsid(0))


TARGET = Target(
    check,
    covers=["system.identity:_started", "system.identity:stat_fields"],
    seeds=[b"python", b"a) Z 1 2 3 (b", b")\n) \xff"],
    words=[") ", " (", " Z ", "\n"],
)
