"""What a process inherits from its parent: variables, signals, umask, limits and priority."""

import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

from simlease.system.process_table import clear_limit_tag

_UMASK = 0o022
_OOM_SCORE = Path("/proc/self/oom_score_adj")
_LIMITS = {
    "cpuSeconds": resource.RLIMIT_CPU,
    "fileBytes": resource.RLIMIT_FSIZE,
    "addressSpaceBytes": resource.RLIMIT_AS,
    "dataBytes": resource.RLIMIT_DATA,
    "processes": resource.RLIMIT_NPROC,
}


def inherited_environment() -> dict[str, str]:
    """The daemon's environment, without the token and lease of the caller that started it."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("SIMLEASE_", "SIMLOCK_"))}


def reset_signals() -> None:
    """Undo inherited signal settings that would break any daemon."""
    # The holder that respawns a daemon may have SIGTERM blocked.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # While SIGCHLD is ignored the kernel discards exit codes, and a failed hook reads as exit 0.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def drop_starters_settings() -> None:
    """Undo the settings of the job that started this daemon, as far as the kernel allows."""
    # Python ignores two signals for itself, and restores them for its children.
    for signum in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(signum) == signal.SIG_IGN:
            signal.signal(signum, signal.SIG_DFL)
    os.umask(_UMASK)
    clear_limit_tag()
    for limit in _LIMITS.values():
        with suppress(OSError, ValueError):
            _, hard = resource.getrlimit(limit)
            resource.setrlimit(limit, (hard, hard))
    with suppress(OSError):
        if os.getpriority(os.PRIO_PROCESS, 0) > 0:
            os.setpriority(os.PRIO_PROCESS, 0, 0)
    with suppress(OSError, ValueError):  # A runner may offer its jobs to the OOM killer first.
        if int(_OOM_SCORE.read_text()) > 0:
            _OOM_SCORE.write_text("0")


def descriptor_limit() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 1 << 20 if soft == resource.RLIM_INFINITY else soft


def describe_process() -> dict[str, str]:
    """The settings that devices inherit from this process, without those that limit nothing."""
    os.umask(umask := os.umask(0o077))
    facts = {"python": sys.executable, "umask": f"{umask:03o}"}
    if niceness := os.getpriority(os.PRIO_PROCESS, 0):
        facts["niceness"] = str(niceness)
    for name, limit in {**_LIMITS, "openFiles": resource.RLIMIT_NOFILE}.items():
        if (soft := resource.getrlimit(limit)[0]) != resource.RLIM_INFINITY:
            facts[name] = str(soft)
    if sys.platform == "linux":
        if len(cores := os.sched_getaffinity(0)) < (os.cpu_count() or 1):
            facts["cores"] = ",".join(map(str, sorted(cores)))
        with suppress(OSError):
            lines = Path("/proc/self/cgroup").read_text(errors="replace").splitlines()
            if groups := {line.split(":", 2)[-1] for line in lines} - {"/"}:
                facts["cgroup"] = " ".join(sorted(groups))
    return facts
