"""Records what this daemon inherited, for `status` and for callers to compare with."""

import json
import logging
import re
from pathlib import Path

from simlease.client.inherited import FILE_NAME, VERSION, describe_variables
from simlease.config.settings import Pool, Settings
from simlease.system.identity import own_identity
from simlease.system.private_files import write_private
from simlease.system.process_settings import describe_process

_log = logging.getLogger(__name__)

_VARIABLE = re.compile(r"\$\{?([A-Z][A-Z0-9_]*)")
# simlease sets these for each hook, or their values do not matter.
_NOT_INHERITED = re.compile(r"SIMLEASE_\w+|PWD|OLDPWD|TMPDIR|TMP|TEMP")


def record_inherited(home: str, settings: Settings, *, on_demand: bool) -> None:
    used = {name: _variables_used(pool) for name, pool in settings.pools.items()}
    record = {
        "version": VERSION,
        "daemon": own_identity(),
        "onDemand": on_demand,
        "variables": describe_variables(used),
        "usedByHooks": used,
        "setByPool": {name: list(pool.env) for name, pool in settings.pools.items()},
        "process": describe_process(),
    }
    try:
        write_private(Path(home, FILE_NAME), json.dumps(record).encode())
    except OSError as error:  # A daemon must start on a full disk, so that a release can free it.
        _log.warning("cannot record what the daemon inherited: %s", error)


def _variables_used(pool: Pool) -> list[str]:
    """The variables that the pool's commands name. What a script reads cannot be seen from here."""
    hooks = (pool.create, pool.destroy, pool.start, pool.reset, pool.check, pool.stop)
    words = [*hooks, pool.screenshot, *(word for argv in pool.tools.values() for word in argv)]
    names = set(_VARIABLE.findall(" ".join(filter(None, words))))
    return sorted(name for name in names if not _NOT_INHERITED.fullmatch(name))
