"""Takes the source of release 0.1.0 from this repository's history."""

import shutil
import subprocess
from pathlib import Path

VERSION = "0.1.0"
COMMIT = "b4dd8d37d3259e38d0a58d931848fcb9665b0550"

_ROOT = Path(__file__).parents[2]


def why_missing():
    """Why the release cannot be had here, or None if it can."""
    if not shutil.which("git"):
        return "git is not installed"
    if subprocess.run(
        ["git", "-C", _ROOT, "cat-file", "-e", COMMIT], capture_output=True
    ).returncode:
        return f"the history lacks release {VERSION}; in a shallow clone, `git fetch --unshallow`"
    return None


def extract(folder, *paths):
    """Write the release's files in `folder`: all of them, or those under `paths`."""
    archive = subprocess.check_output(["git", "-C", _ROOT, "archive", COMMIT, *paths], timeout=60)
    folder.mkdir(parents=True)
    subprocess.run(["tar", "-xf", "-", "-C", folder], input=archive, check=True, timeout=60)
