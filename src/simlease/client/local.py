"""The daemon of a home directory on this machine."""

from __future__ import annotations

import json
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from simlease import resident
from simlease.client.endpoint import Address
from simlease.client.http import Exchange, timeout_after
from simlease.contract.errors import CODES, SimleaseError

DAEMON_COMMAND = (sys.executable, "-P", "-m", "simlease", "daemon", "run")

_HELLO_MS = 500


def resident_home(home: str) -> resident.Home:
    """The file names and the health check that the daemon of `home` and its clients agree on."""
    return resident.Home(home, name="daemon", database="simlease.db", hello="/v1/healthz")


class LocalEndpoint:
    is_socket = True
    prefix = ""
    headers = {"Host": "localhost"}

    def __init__(self, home: str, *, gateway: bool = False) -> None:
        """`home` is the daemon's own folder: a gateway's is one below SIMLEASE_HOME."""
        self.is_local = not gateway
        self.home = resident_home(home)
        self.root = os.path.dirname(self.home.directory) if gateway else self.home.directory
        self.command = (*DAEMON_COMMAND, "--gateway") if gateway else DAEMON_COMMAND
        self.cli = "simlease --gateway" if gateway else "simlease"
        self.variables = {"SIMLEASE_HOME": self.root}
        if gateway:
            self.variables["SIMLEASE_GATEWAY"] = "1"
        self._stop_file = os.path.join(self.home.directory, "daemon.stopped")

    @property
    def addresses(self) -> Sequence[Address]:
        return (self,)

    def demote(self, address: Address) -> None:
        """There is no other."""

    def is_replaced(self, address: Address) -> bool:
        return False

    def connect(self) -> socket.socket:
        with _resident_errors():
            path = self.home.socket
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(_HELLO_MS / 1000)
            connection.connect(path)
        except BaseException:
            connection.close()
            raise
        return connection

    def recover_daemon(self, *, even_if_stopped: bool) -> bool:
        if not even_if_stopped:
            if self.answers():
                return True
            # Our virtual environment may have been deleted. A failed start would also fail the
            # other clients that wait for it, so leave the start to one of them.
            if not os.path.exists(self.command[0]) or not self._has_failed():
                return False
        from simlease.client.daemon_variables import daemon_environment

        env = daemon_environment(self.root, os.environ)
        self.prepare()
        with _resident_errors():
            resident.Client(self.home, self.command, env=env).ensure_serving()
        return True

    def unreachable(self, cause: str) -> SimleaseError:
        if not os.path.exists(self.home.socket):
            cause = "it is not running"
        return SimleaseError(
            "DAEMON_CONNECTION_LOST",
            f"Lost the connection to the daemon: {cause}.",
            hint=f"`{self.cli} daemon start` starts it. Its log is {self.home.log}.",
        )

    def prepare(self) -> None:
        with _resident_errors():
            if not self.is_local:
                resident_home(self.root).prepare()
            self.home.prepare()

    def find(self) -> resident.Holder:
        """Which process is the daemon, and how it is doing. Starts nothing."""
        with _resident_errors():
            return resident.find_holder(self.home)

    def stop(self) -> resident.Stopped | None:
        """Stop the daemon, so that only a new command starts it again. None if none ran."""
        if (holder := self.find()).epoch:
            # A daemon that has to be killed cannot say that it was stopped on purpose.
            with suppress(OSError), open(self._stop_file, "w", encoding="ascii") as file:
                file.write(_stop_note(holder))
        with _resident_errors():
            return resident.stop(self.home)

    def answers(self) -> bool:
        try:
            with Exchange(self.connect(), timeout_after(_HELLO_MS)) as hello:
                hello.send_request("GET", self.home.hello, self.headers, b"")
                return hello.status == 200
        except OSError:
            return False

    def _has_failed(self) -> bool:
        """Crashed or frozen, rather than stopped on purpose or on its way up or down."""
        holder = self.find()
        if holder.state not in ("gone", "deaf") or holder.released or not holder.epoch:
            return False
        with suppress(OSError, ValueError), open(self._stop_file, encoding="ascii") as file:
            return file.read() != _stop_note(holder)
        return True


def _stop_note(holder: resident.Holder) -> str:
    return json.dumps({"version": 1, "pid": holder.pid, "epoch": holder.epoch})


@contextmanager
def _resident_errors() -> Iterator[None]:
    try:
        yield
    except resident.StartFailed as error:
        own = error.code in CODES
        raise SimleaseError(
            error.code if own else "DAEMON_STARTUP_FAILED",
            error.cause if own else f"The daemon could not start: {error.cause.rstrip('.')}.",
            hint=f"{error.hint} The daemon's log is {error.log}.".strip(),
            log=error.log,
        ) from error
    except resident.ResidentError as error:
        raise SimleaseError(
            "DAEMON_STARTUP_FAILED", f"SIMLEASE_HOME: {error}.", hint=error.hint
        ) from error
    except resident.StorageError as error:
        raise SimleaseError("STORE_FAILED", f"{error}.", hint=error.hint) from error
