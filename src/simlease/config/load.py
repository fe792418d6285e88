"""Reads config.toml."""

import os

from simlease.config.decode import check
from simlease.config.file import read_file
from simlease.config.home import CONFIG_FILE
from simlease.config.settings import Settings


def load_settings(home: str) -> tuple[Settings, list[str]]:
    """The settings, and a warning for each key that was ignored. Raises BAD_CONFIG."""
    path = os.path.join(home, CONFIG_FILE)
    checked = check(read_file(path).parse())
    if checked.errors:
        raise checked.errors[0].error("BAD_CONFIG", path)
    warnings = [f"{path}: {problem.message} {problem.fix}" for problem in checked.warnings]
    warnings += [f"{other} is not read. Settings go in {path}." for other in unread_files(home)]
    return checked.settings, warnings


def unread_files(home: str) -> list[str]:
    """If there is no config.toml, the files that the user may have meant as one."""
    if os.path.exists(os.path.join(home, CONFIG_FILE)):
        return []
    # simlock reads the first, and an editor that hides extensions saves the second.
    paths = (os.path.join(home, name) for name in ("config.json", f"{CONFIG_FILE}.txt"))
    return [path for path in paths if os.path.exists(path)]
