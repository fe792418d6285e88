"""The daemon's process: take the claim, run the daemon, and report how it ended."""

import asyncio
import contextlib
import functools
import logging
import os
import resource
import signal
import sys

import uvloop

from simlease.authority import AuthorityError, AuthorityLost, Fenced, StorageError
from simlease.client.daemon_variables import ON_DEMAND
from simlease.client.local import resident_home
from simlease.config.load import load_settings
from simlease.config.service_variables import apply_saved_variables
from simlease.config.settings import Settings
from simlease.contract.errors import SimleaseError
from simlease.daemon.daemon import Daemon
from simlease.daemon.fences import note_fence
from simlease.daemon.garbage_collection import collect_less_often
from simlease.daemon.hangups import Hangups
from simlease.daemon.inherited import record_inherited
from simlease.daemon.logs import log_bare, start_logging
from simlease.resident import AlreadyRunning, Home, ResidentError, Server, report_failure
from simlease.storage.schema import MIGRATIONS
from simlease.storage.sqlite_journal import store_failed
from simlease.system.tasks import on_task_failure

_log = logging.getLogger(__name__)

_EXIT_FENCED = 3
_OPEN_FILES = 10_240


def serve(directory: str, *, gateway: bool = False) -> int:
    """Serve until stopped. Returns the exit code, or raises why it could not start."""
    home = resident_home(directory)
    try:
        home.prepare()
        start_logging(home.log)
        settings, warnings = load_settings(directory)
        on_demand = os.environ.pop(ON_DEMAND, None) is not None
        apply_saved_variables(directory, settings.gateway.store, replace=on_demand)
        _raise_file_limit()
        collect_less_often()
        code = uvloop.run(_run(home, settings, warnings, gateway, on_demand))
        if "obstore" in sys.modules:
            # One of its threads may still call in while Python shuts down, which aborts the
            # process, and a supervisor must get the true code.
            logging.shutdown()
            os._exit(code)
        return code
    except AlreadyRunning as running:
        _log.info("the daemon is %s", running)
        return 0
    except (SimleaseError, AuthorityError, ResidentError, OSError) as error:
        failure = _as_startup_failure(error)
        report_failure(home, failure.code, failure.message, hint=failure.hint or "")
        raise failure from None


async def _run(
    home: Home, settings: Settings, warnings: list[str], gateway: bool, on_demand: bool
) -> int:
    hangups = Hangups()
    async with await Server.start(home, migrations=MIGRATIONS, kill_frozen=True) as server:
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, server.stop)
        on_task_failure(server.claim.gate.fence)
        record = functools.partial(record_inherited, home.directory, on_demand=on_demand)
        record(settings)
        for warning in warnings:
            _log.warning("%s", warning)
        daemon = Daemon(server, home, settings, warnings, gateway=gateway, on_reload=record)
        hangups.direct(reload=daemon.reloader.reload_soon, stop=server.stop)
        shared = await daemon.run()
    for ending in (shared, server.ending):
        if isinstance(ending, Fenced):
            log_bare(f"SELF-FENCE: {ending.cause}. {getattr(ending.cause, 'hint', '')}")
            note_fence(home.directory)
            return _EXIT_FENCED
    _log.info("stopped")
    return 0


def _raise_file_limit() -> None:
    """Each waiter and holder keeps a connection open, and macOS starts at 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, 2 * _OPEN_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _as_startup_failure(error: Exception) -> SimleaseError:
    if isinstance(error, AuthorityLost) and isinstance(error.__cause__, StorageError):
        error = error.__cause__
    if isinstance(error, SimleaseError):
        return error
    if isinstance(error, StorageError):
        return store_failed(error)
    message = f"The daemon could not start: {error}."
    return SimleaseError("DAEMON_STARTUP_FAILED", message, hint=getattr(error, "hint", None))
