"""Loads at start what Python and libraries would load at first use.

A daemon can outlive its installation: a CI job removes its virtual environment, or an upgrade
replaces the files. A later import would then fail, or mix two versions in one process.
"""

import codecs
import sys

_MODULES = (
    "_strptime",  # For `datetime.strptime`.
    "concurrent.futures.thread",  # For `asyncio.to_thread`.
    "ctypes",  # For the disk reserve, and for process identity on macOS.
    "resource",  # For the process table.
    *(("plistlib",) if sys.platform == "darwin" else ()),  # For host facts.
)
# Request bodies and config.toml may be in any UTF, and host names go through idna and punycode.
_CODECS = (
    *("ascii", "latin-1", "cp437", "idna", "punycode", "unicode-escape", "raw-unicode-escape"),
    *("utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "utf-32-be", "utf-32-le"),
)


def preload() -> None:
    for module in _MODULES:
        __import__(module)  # Unlike `import_module`, this is seen by audit hooks.
    for codec in _CODECS:
        codecs.lookup(codec)
