"""SIGHUP means reload, unless it says that the terminal of a foreground daemon has closed."""

import asyncio
import os
import signal
from collections.abc import Callable

# A shell that exits signals its jobs a moment before they lose the terminal.
_SECOND_LOOK_SECONDS = 1


class Hangups:
    """Make it before any thread or process is started, since those inherit a blocked SIGHUP."""

    def __init__(self) -> None:
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        self._ends_with_terminal = _has_terminal() and not under_nohup
        self._terminal_fds = [fd for fd in (1, 2) if os.isatty(fd)]
        self._reload: Callable[[], object] | None = None
        self._stop: Callable[[], object] | None = None
        self._missed = False
        self._loop = asyncio.get_running_loop()
        self._loop.add_signal_handler(signal.SIGHUP, self._handle)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])

    def direct(self, *, reload: Callable[[], object], stop: Callable[[], object]) -> None:
        self._reload, self._stop = reload, stop
        if self._missed:
            self._handle()

    def _handle(self) -> None:
        if self._reload is None:
            self._missed = True
        elif not self._stop_if_terminal_closed():
            self._reload()
            self._loop.call_later(_SECOND_LOOK_SECONDS, self._stop_if_terminal_closed)

    def _stop_if_terminal_closed(self) -> bool:
        closed = self._ends_with_terminal and not _has_terminal()
        if closed and self._stop is not None:
            # Python exits with 120 if it cannot write what is left for the terminal.
            with open(os.devnull, "wb") as nothing:
                for fd in self._terminal_fds:
                    os.dup2(nothing.fileno(), fd)
            self._stop()
        return closed


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
