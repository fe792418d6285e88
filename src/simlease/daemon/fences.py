"""Counts self-fences across restarts.

A fenced daemon may not write to its database, and its disk may be full. So the count is the
length of a file that holds no data, and its name carries the format's version.
"""

import contextlib
import os

from simlease.system.disk import open_private

_FILE = "self-fences.v1"


def count_fences(home: str) -> int:
    try:
        return os.stat(os.path.join(home, _FILE)).st_size
    except OSError:
        return 0


def note_fence(home: str) -> None:
    path = os.path.join(home, _FILE)
    with contextlib.suppress(OSError), open(path, "ab", opener=open_private) as file:
        file.truncate(file.tell() + 1)
