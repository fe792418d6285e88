"""File helpers that several drivers use."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def temp_folder() -> str:
    """`gettempdir` caches its answer, and that folder may have been removed since."""
    folder = tempfile.gettempdir()
    return folder if os.path.isdir(folder) else "/tmp"


def remove_tree(folder: Path) -> None:
    """Remove a folder that may be absent, or hold read-only folders. Blocks."""
    shutil.rmtree(folder, ignore_errors=True)
    if not os.path.lexists(folder):
        return
    for parent, children, _ in os.walk(folder):
        for child in (os.path.join(parent, name) for name in children):
            if not os.path.islink(child):
                with contextlib.suppress(OSError):
                    os.chmod(child, 0o700)
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder)
