"""Does the work of PID 1, for a daemon that is a container's first process."""

import os
import signal

_FORWARDED = {
    *(signal.SIGTERM, signal.SIGINT, signal.SIGHUP),
    *(signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2),
}


def fork_if_pid_1() -> None:
    """Return in a child, while PID 1 reaps orphans, forwards signals and exits as the child does.

    The daemon cannot do the reaping itself. Waiting for any child would take exit codes from the
    ledger, which also relies on an unreaped child's pid not being reused. Call it before any
    thread starts.
    """
    if os.getpid() != 1:
        return
    awaited = {*_FORWARDED, signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if (child := os.fork()) == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    while True:
        if (signum := signal.sigwait(awaited)) != signal.SIGCHLD:
            os.kill(child, signum)  # It is not reaped yet, so the pid is still its own.
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                os._exit(code if code >= 0 else 128 - code)
