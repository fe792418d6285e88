"""The work that goes on for `state["first_boot_work_s"]` after a first boot has completed."""

import contextlib
import os
import signal
import sys

_WORK = """
import sys, time
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    pass
open(sys.argv[3].replace("var/run/launchd_bootstrap.plist", "first-boot-done"), "w").close()
time.sleep(60)
"""


def begin(data, seconds):
    """Like the real launchd_sim, it has neither the session nor the variables of the call."""
    bootstrap = os.path.join(data, "var/run/launchd_bootstrap.plist")
    argv = [sys.executable, "-S", "-c", _WORK, str(seconds), "launchd_sim", bootstrap]
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]
    return os.posix_spawn(sys.executable, argv, {}, file_actions=quiet, setsid=True)


def end(device):
    if pid := device.pop("launchd_sim", None):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
