"""The child process of `simlease run`.

It stays in our process group, so it keeps the terminal, standard input and job control. Its
descendants are therefore found by their parents and by a tag that they inherit. The daemon looks
for the same tag, in case this process is killed.
"""

import errno
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from simlease.contract.errors import SimleaseError
from simlease.system.clocks import ListeningClock
from simlease.system.identity import ProcessId, identify, own_identity
from simlease.system.process_table import RUN_TAGS, scan, set_limit_tag, tag_of

_GRACE_MS = 2_000
_KILL_MS = 3_000
_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_AWAITED = (*_FORWARDED, signal.SIGCHLD, signal.SIGALRM)


def check_runnable(program: str) -> None:
    """Fails early, so that a typo does not wait in the queue first."""
    if shutil.which(program) is None:
        exists = shutil.which(program, os.F_OK) or (os.sep in program and os.path.exists(program))
        raise _cannot_run(program, errno.EACCES if exists else errno.ENOENT)


class Command:
    """Forks at once but runs only at `start`, so that the daemon can record its process first.

    Create it before any thread. It blocks this process's signals, which `wait` then handles.
    """

    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self._program = argv[0]
        self._code: int | None = None
        self._main_thread = threading.get_ident()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        signal.signal(signal.SIGCHLD, lambda *_: None)  # An ignored signal may be discarded.
        (go_read, self._go), (self._failure, failure_write) = os.pipe(), os.pipe()
        try:
            pid = os.fork()
        except OSError as error:
            raise _cannot_run(self._program, error.errno or errno.EAGAIN) from None
        if pid == 0:
            os.close(self._go)
            _exec_when_told(argv, env, mask, go_read, failure_write)
        os.close(go_read)
        os.close(failure_write)
        self.process = identify(pid) or ProcessId(pid, "gone")
        self._tag = tag_of(self.process)

    def start(self) -> None:
        with suppress(BrokenPipeError):
            os.write(self._go, b"!")
        if number := os.read(self._failure, 16):
            raise _cannot_run(self._program, int(number))

    def wait(self, *, poll: bool) -> int | None:
        """Forward one signal. Returns the exit code, or None if the command is still running.

        It also returns after `wake`, and with `poll` after a quarter of a second.
        """
        if self._reap() is None:
            if poll:
                signal.setitimer(signal.ITIMER_REAL, 0.25)
            signum, typed = _next_signal()
            # The terminal sent a typed signal to the command too. A copy would be a second Ctrl-C.
            if signum in _FORWARDED and not (typed and self._shares_our_group()):
                with suppress(OSError):
                    self.process.send(signum)
        return self._reap()

    def wake(self) -> None:
        """Makes `wait` return. Any thread may call it."""
        signal.pthread_kill(self._main_thread, signal.SIGALRM)

    def stop_everything(self) -> None:
        self._stop(session=None)

    def stop_leftovers(self) -> None:
        """Ends background jobs, but not a server that detached itself, which may be shared."""
        self._stop(session=os.getsid(0))

    def _stop(self, *, session: int | None) -> None:
        clock = ListeningClock()
        known, terminated = {self.process}, set[ProcessId]()
        while (known := self._find(known, session)) and clock.now() < _GRACE_MS + _KILL_MS:
            for process in sorted(known):
                with suppress(OSError):
                    if clock.now() >= _GRACE_MS:
                        process.send(signal.SIGKILL)
                    elif process not in terminated:
                        process.send(signal.SIGTERM)
                        process.send(signal.SIGCONT)
            terminated |= known
            time.sleep(0.02)
        self._reap()

    def _find(self, known: set[ProcessId], session: int | None) -> set[ProcessId]:
        rows = scan(RUN_TAGS, [self.process])
        found = {
            row.process
            for row in rows
            if row.process in known or (self._tag in row.tags and session in (None, row.session))
        }
        while True:
            parents = {process.pid for process in found}
            if not (children := {row.process for row in rows if row.parent in parents} - found):
                return found
            found |= children

    def _reap(self) -> int | None:
        if self._code is None:
            pid, status = os.waitpid(self.process.pid, os.WNOHANG)
            if pid:
                code = os.waitstatus_to_exitcode(status)
                self._code = code if code >= 0 else 128 - code
        return self._code

    def _shares_our_group(self) -> bool:
        with suppress(ProcessLookupError):
            return os.getpgid(self.process.pid) == os.getpgrp()
        return False


def _exec_when_told(
    argv: Sequence[str], env: Mapping[str, str], mask: set[int], go: int, failure: int
) -> NoReturn:
    try:
        # The pipe closes with no byte if `run` dies or gives up first.
        if os.read(go, 1):
            for signum in _AWAITED:
                if callable(signal.getsignal(signum)):
                    signal.signal(signum, signal.SIG_DFL)
            for signum in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these for itself.
                signal.signal(signum, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            tag = tag_of(own_identity())
            set_limit_tag(os.getpid(), tag)
            tags = f"{env.get(RUN_TAGS, '')} {tag}".lstrip()
            os.execvpe(argv[0], list(argv), {**env, RUN_TAGS: tags})
    except (OSError, ValueError) as error:
        os.write(failure, str(getattr(error, "errno", errno.EINVAL)).encode())
    finally:
        os._exit(126)


def _next_signal() -> tuple[int, bool]:
    """The signal, and whether it was typed at the terminal."""
    if sys.platform == "linux":
        info = signal.sigwaitinfo(_AWAITED)
        return info.si_signo, info.si_signo in _KEYBOARD and info.si_code == 0x80  # SI_KERNEL
    # macOS does not say who sent it.
    signum = signal.sigwait(_AWAITED)
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return signum, signum in _KEYBOARD and os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return signum, False


def _cannot_run(program: str, number: int) -> SimleaseError:
    if number == errno.ENOENT:
        return SimleaseError(
            "COMMAND_NOT_FOUND",
            f"Cannot run {program[:200]!r}: it or its interpreter was not found.",
            hint="Check its name and PATH. For shell syntax, run `sh -c '...'`.",
        )
    return SimleaseError(
        "COMMAND_NOT_RUNNABLE",
        f"Cannot run {program[:200]!r}: {os.strerror(number)}.",
        hint="It must be an executable file, and a script must start with a #! line.",
    )
