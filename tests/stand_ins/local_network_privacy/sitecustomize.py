"""On PYTHONPATH, makes a process a macOS service that may not use the network. Nothing is sent."""

import errno
import os
import platform
import socket

_connect = socket.socket.connect


def _refuse(self, address):
    if self.family != socket.AF_UNIX:
        raise OSError(errno.EHOSTUNREACH, os.strerror(errno.EHOSTUNREACH))
    return _connect(self, address)


socket.socket.connect = _refuse
platform.system = lambda: "Darwin"
