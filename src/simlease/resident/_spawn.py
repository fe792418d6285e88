"""Starting a server, and waiting for one to serve."""

import contextlib
import fcntl
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence

from simlease.system.clocks import ListeningClock

from ._errors import StartFailed, UnusableHome
from ._hello import connect_socket, hello, is_held
from ._home import Home
from ._start_file import (
    ATTEMPT_VARIABLE,
    FILE_BYTES,
    one_line,
    parse_failure,
    report_failure,
    start_file,
)

_ATTEMPTS = 3
_RESPAWN_WITHIN_MS = 10_000
_GRACE_MS = 250
_STALLED_LOCK_MS = 3_000
_POLL_WITH_LOCK_SECONDS = 0.005
_POLL_SECONDS = 0.025
_LOG_TAIL_BYTES = 4096


@contextlib.contextmanager
def _as_unusable_home(home: Home) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnusableHome(
            f"cannot start the server in {home.directory}: {error}",
            hint="Check that you may write there, and that the disk has room.",
        ) from error


def start_and_connect(
    home: Home, command: Sequence[str], env: Mapping[str, str], timeout: float
) -> socket.socket:
    home.prepare()
    # A laptop that sleeps in the middle of a start has not run out of time.
    clock = ListeningClock(max_gap_ms=5_000)
    with _as_unusable_home(home), contextlib.ExitStack() as stack:
        lock = stack.enter_context(contextlib.closing(_SpawnLock(home)))
        child: _Child | None = None
        attempts = 0
        cause = None
        spawn_at = 0
        respawn_until = _RESPAWN_WITHIN_MS
        while (now := clock.now()) < timeout * 1000:
            # Lock before the hello, because the last owner unlocks only once the server answers.
            has_lock = lock.take(now)
            if hello(home) == "serving":
                with contextlib.suppress(OSError):
                    return connect_socket(home.socket)
            if failure := lock.new_failure():
                raise failure
            if child is not None:
                if cause := child.cause_of_exit():
                    child, spawn_at = None, clock.now() + _GRACE_MS
            elif has_lock and now >= spawn_at:
                if attempts and is_held(home):
                    # Our server lost the claim to one that is still starting, so keep waiting.
                    cause, spawn_at = None, now + _GRACE_MS
                    respawn_until = now + _RESPAWN_WITHIN_MS
                elif attempts == _ATTEMPTS or (attempts and now >= respawn_until):
                    break
                else:
                    attempts, cause = attempts + 1, None
                    child = _Child(home, command, {**env, ATTEMPT_VARIABLE: str(attempts)})
                    stack.callback(child.disown)
            time.sleep(_POLL_WITH_LOCK_SECONDS if has_lock else _POLL_SECONDS)
        if cause is None:
            raise StartFailed(f"no server answered within {now / 1000:.0f} s", log=home.log)
        cause = f"the server did not start; attempt {attempts} {cause}"
        # Otherwise each client that waits for the lock would make three attempts too.
        report_failure(home, StartFailed.code, cause)
        raise StartFailed(cause, log=home.log)


class _SpawnLock:
    """Lets one client spawn while the rest wait. It saves work; safety does not rest on it.

    Its owner keeps touching the file, and the others stop waiting for an owner that does not.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self._descriptor = os.open(start_file(home), os.O_RDWR | os.O_CREAT, 0o600)
        self._old_report = os.pread(self._descriptor, FILE_BYTES, 0)
        self._taken = False
        self._touched = (0, 0)

    def take(self, now: int) -> bool:
        if not self._taken and (self._lock() or self._is_stalled(now)):
            self._taken = True
            size = os.fstat(self._descriptor).st_size
            os.pwrite(self._descriptor, b" " * (FILE_BYTES - size), size)
        if self._taken:
            os.utime(self._descriptor)
        return self._taken

    def new_failure(self) -> StartFailed | None:
        """What a server reported since this client began to wait."""
        report = os.pread(self._descriptor, FILE_BYTES, 0)
        return None if report == self._old_report else parse_failure(self._home, report)

    def close(self) -> None:
        os.close(self._descriptor)

    def _lock(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _is_stalled(self, now: int) -> bool:
        modified = os.fstat(self._descriptor).st_mtime_ns
        if modified != self._touched[0]:
            self._touched = (modified, now)
        return now - self._touched[1] >= _STALLED_LOCK_MS


class _Child:
    """A spawned server, under a shell that passes on its exit status until it is disowned.

    Ending that shell hands the server to init. It then leaves no zombie with a long-lived client,
    and whoever kills that client's process tree does not take everybody's server with it.
    """

    def __init__(self, home: Home, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._log = home.log
        with open(os.open(home.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as log:
            self._log_start = os.fstat(log.fileno()).st_size
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", '"$@"; exit $?', "sh", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=env,
                start_new_session=True,
            )

    def cause_of_exit(self) -> str | None:
        """None while it runs."""
        if (status := self._shell.poll()) is None:
            return None
        lines = []
        with contextlib.suppress(OSError), open(self._log, "rb") as log:
            log.seek(max(self._log_start, os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES))
            lines = log.read(_LOG_TAIL_BYTES).decode(errors="replace").strip().splitlines()
        return f"exited with status {status}" + (f": {one_line(lines[-1])}" if lines else "")

    def disown(self) -> None:
        self._shell.kill()
        self._shell.wait()
