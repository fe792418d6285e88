"""Finds the browser's executable."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from simlease.contract.errors import SimleaseError

INSTALL_HINT = (
    "Install Chrome or Chromium (`apt install chromium`, or `pip install playwright && playwright "
    "install --with-deps chromium`), or set web.executable."
)

_COMMANDS = ("google-chrome-stable", "google-chrome", "chromium", "chromium-browser", "chrome")
# A daemon may have been started with a short PATH.
_PLACES = (
    "/opt/google/chrome/chrome",
    "/usr/bin/chromium",
    "/usr/bin/chromium-browser",
    "/snap/bin/chromium",
)
_APPS = ("Google Chrome", "Chromium", "Google Chrome for Testing")
_PLAYWRIGHT_CACHES = ("~/.cache/ms-playwright", "~/Library/Caches/ms-playwright")
_PLAYWRIGHT_BUILDS = (
    "chromium-*/chrome-linux*/chrome",
    "chromium-*/chrome-mac*/*.app/Contents/MacOS/*",
    "chromium_headless_shell-*/chrome-*/*headless[-_]shell",
)


def find_browser(configured: str | None, home: Path) -> Path:
    """The configured browser or else the first usable one. Raises NO_DRIVER."""
    if configured is None:
        candidates = _usual_places()
    elif "/" in configured:
        candidates = iter([home / os.path.expanduser(configured)])
    else:
        candidates = map(Path, filter(None, [shutil.which(configured)]))

    snap = None
    for path in candidates:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            if not _is_snap(path):
                return path
            snap = path
    if snap is not None:
        raise SimleaseError(
            "NO_DRIVER",
            f"{snap} is a snap, whose confinement keeps it from using simlease's profile folders.",
            hint="Install Google Chrome's package or Playwright's build (`pip install playwright "
            "&& playwright install --with-deps chromium`), and leave web.executable unset.",
        )
    if configured is not None:
        raise SimleaseError(
            "NO_DRIVER",
            f"web.executable is {configured!r}, which is not an executable file.",
            hint="Correct it, or remove it to search the usual places.",
        )
    raise SimleaseError("NO_DRIVER", "No Chrome or Chromium was found.", hint=INSTALL_HINT)


def _usual_places() -> Iterator[Path]:
    yield from map(Path, filter(None, map(shutil.which, _COMMANDS)))
    yield from map(Path, _PLACES)
    for folder in ("/Applications", os.path.expanduser("~/Applications")):
        yield from (Path(folder, f"{app}.app/Contents/MacOS", app) for app in _APPS)
    for cache in filter(None, (os.environ.get("PLAYWRIGHT_BROWSERS_PATH"), *_PLAYWRIGHT_CACHES)):
        root = Path(os.path.expanduser(cache)).absolute()
        for pattern in _PLAYWRIGHT_BUILDS:
            yield from sorted(root.glob(pattern), key=_numbers, reverse=True)


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", str(path))]


def _is_snap(path: Path) -> bool:
    real = path.resolve()
    if real.name == "snap" or real.is_relative_to("/snap"):
        return True
    try:
        with real.open("rb") as file:
            head = file.read(4096)
    except OSError:
        return False
    # Ubuntu's chromium-browser is a script that starts the snap.
    return head.startswith(b"#!") and b"/snap/bin/chromium" in head
