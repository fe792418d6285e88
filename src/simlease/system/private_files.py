"""Writes a file that only its owner can read."""

import os
import tempfile
from pathlib import Path


def write_private(path: Path, content: bytes, *, sync: bool = False) -> None:
    """A reader sees all of the old content or of the new; with `sync`, even after a power cut."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")  # Mode 0600.
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
