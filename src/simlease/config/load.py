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
    return checked.settings, warnings + unread_notices(home)


def unread_notices(home: str) -> list[str]:
    path = os.path.join(home, CONFIG_FILE)
    return [f"{other} is not read. Settings go in {path}." for other in unread_files(home)]


def unread_files(home: str) -> list[str]:
    """The files that the user may have meant as config.toml."""
    names = ["config.json"]  # simlock's.
    if not os.path.exists(os.path.join(home, CONFIG_FILE)):
        names.append(f"{CONFIG_FILE}.txt")  # As an editor that hides extensions saves it.
    return [path for name in names if os.path.exists(path := os.path.join(home, name))]
