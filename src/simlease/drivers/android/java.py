"""Finds a Java for avdmanager and sdkmanager. Android Studio brings one, but not on PATH."""

import os
import re
import shutil
from pathlib import Path

_OLDEST = 17
_STUDIO_JAVAS = (
    "~/Applications/Android Studio.app/Contents/jbr/Contents/Home",
    "/Applications/Android Studio.app/Contents/jbr/Contents/Home",
    "~/android-studio/jbr",
    "/opt/android-studio/jbr",
    "/usr/local/android-studio/jbr",
    "/snap/android-studio/current/jbr",
)


def java_variables() -> dict[str, str]:
    """JAVA_HOME if that will do, or else Studio's. With neither, the tools look on PATH."""
    homes = (os.environ.get("JAVA_HOME"), *map(os.path.expanduser, _STUDIO_JAVAS))
    return next(({"JAVA_HOME": home} for home in homes if home and _will_do(Path(home))), {})


def _will_do(home: Path) -> bool:
    if not shutil.which(home / "bin/java"):
        return False
    try:
        version = re.search(rb'(?m)^JAVA_VERSION="([0-9]{1,9})', (home / "release").read_bytes())
    except OSError:
        return True
    return version is None or int(version[1]) >= _OLDEST
