"""The settings in effect, as `simlease config` prints them: with defaults, without secrets."""

import os
from typing import Any

import msgspec

from simlease.config.home import CONFIG_FILE
from simlease.config.keys import Problem, fold_pool_name, parse_key
from simlease.config.load import load_settings
from simlease.config.redact import redact
from simlease.config.settings import Settings
from simlease.config.simlock_keys import ALIASES
from simlease.config.unknown_keys import kind_at


def show(home: str, *, secrets: bool = False) -> dict[str, Any]:
    settings = load_settings(home)[0]
    return dict(msgspec.to_builtins(settings)) if secrets else as_shown(settings)


def get(home: str, key: str, *, secrets: bool = False) -> Any:
    """One value or one table. None means unset. Raises USAGE for a key that is not there."""
    path = os.path.join(home, CONFIG_FILE)
    parts = fold_pool_name(parse_key(key))
    parts = ALIASES.get(parts, parts)
    if isinstance(problem := kind_at(parts), Problem):
        raise problem.error("USAGE", path)
    value: Any = show(home, secrets=secrets)
    for depth, name in enumerate(parts, 1):
        if not isinstance(value, dict) or name not in value:
            fix = "`simlease config` shows what is."
            raise Problem(parts[:depth], "is not set", fix).error("USAGE", path)
        value = value[name]
    return value


def as_shown(settings: Settings) -> dict[str, Any]:
    return dict(redact((), msgspec.to_builtins(settings)))
