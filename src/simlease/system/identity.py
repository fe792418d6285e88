"""Tells a process from a later one that has the same pid.

A failure to inspect a process, for example with no file descriptor left, does not show that it
has exited. A refused permission is different: the pid is then another user's, so not one of ours.
"""

import contextlib
import functools
import os
import signal
import sys
from typing import NamedTuple


class ProcessId(NamedTuple):
    pid: int
    started: str
    """Opaque. Differs for a reused pid and after a reboot, but not when the clock is set."""

    def is_alive(self) -> bool:
        """True unless the process is known to be gone."""
        try:
            return identify(self.pid) == self
        except OSError:
            return True

    def send(self, signum: int) -> bool:
        """Signal this very process. Returns False if it is gone, and raises OSError if unsure."""
        with contextlib.suppress(ProcessLookupError):
            return _send(self, signum)
        return False


def identify(pid: int) -> ProcessId | None:
    """The process that has `pid` now, or None for none or a zombie. Raises OSError if unsure."""
    started = _started(pid) if 0 < pid < 2**31 else None
    return None if started is None else ProcessId(pid, started)


def own_identity() -> ProcessId:
    identity = identify(os.getpid())
    if identity is None:
        raise OSError("cannot read this process's start time; is /proc mounted?")
    return identity


def _send_by_pid(process: ProcessId, signum: int) -> bool:
    if identify(process.pid) != process:
        return False
    os.kill(process.pid, signum)
    return True


if sys.platform == "linux":

    @functools.cache
    def boot_id() -> str:
        """Changes at every boot of this machine."""
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            return file.read().strip()

    def read_proc(pid: int, name: str, limit: int) -> bytes:
        """The start of /proc/PID/NAME. Empty if the process is gone, or is another user's."""
        try:
            with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
                return file.read(limit)
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return b""

    def stat_fields(pid: int) -> list[bytes]:
        """The fields of /proc/PID/stat after the process's name, which may contain anything."""
        return read_proc(pid, "stat", 2048).rpartition(b")")[2].split()

    def _started(pid: int) -> str | None:
        fields = stat_fields(pid)
        # A dead main thread shows as a zombie while the others still hold files and locks.
        if not fields or (fields[0] in (b"Z", b"X") and int(fields[17]) <= 1):
            return None
        return f"{boot_id()}:{int(fields[19])}"

    def _send(process: ProcessId, signum: int) -> bool:
        # A pidfd pins the process, so its pid cannot be reused between check and signal.
        try:
            pidfd = os.pidfd_open(process.pid)
        except (OSError, AttributeError):
            return _send_by_pid(process, signum)
        try:
            if identify(process.pid) != process:
                return False
            signal.pidfd_send_signal(pidfd, signum)
            return True
        finally:
            os.close(pidfd)

else:
    import ctypes
    import errno
    import struct

    _libc = ctypes.CDLL(None, use_errno=True)
    _PROC_PIDTBSDINFO = 3
    _ZOMBIE = 5
    # From struct proc_bsdinfo: status, start seconds, start microseconds. psutil's
    # create_time cannot be used, because it changes when the clock is set.
    _BSD_INFO = struct.Struct("=4xI112xQQ")

    @functools.cache
    def boot_id() -> str:
        """Changes at every boot of this machine."""
        buffer = ctypes.create_string_buffer(64)
        size = ctypes.c_size_t(len(buffer))
        _libc.sysctlbyname(b"kern.bootsessionuuid", buffer, ctypes.byref(size), None, 0)
        return buffer.value.decode()

    def _started(pid: int) -> str | None:
        buffer = ctypes.create_string_buffer(_BSD_INFO.size)
        ctypes.set_errno(0)
        size = _libc.proc_pidinfo(pid, _PROC_PIDTBSDINFO, ctypes.c_uint64(0), buffer, len(buffer))
        if size != len(buffer):
            if (code := ctypes.get_errno()) not in (0, errno.ESRCH, errno.EPERM, errno.EACCES):
                raise OSError(code, os.strerror(code))
            return None
        status, seconds, micros = _BSD_INFO.unpack(buffer.raw)
        return None if status == _ZOMBIE else f"{boot_id()}:{seconds}.{micros}"

    _send = _send_by_pid
