"""Where simlease keeps its files."""

import os

CONFIG_FILE = "config.toml"


def find_home(*, gateway: bool = False) -> str:
    """SIMLEASE_HOME as an absolute path, so that every working directory means the same one."""
    home = os.path.abspath(os.path.expanduser(os.environ.get("SIMLEASE_HOME") or "~/.simlease"))
    return os.path.join(home, "gateway") if gateway else home


def from_home(home: str, path: str) -> str:
    """A relative path in config.toml starts at the home."""
    return os.path.join(home, os.path.expanduser(path))
