"""Real processes of the example server, in a home of their own."""

import contextlib
import http.client
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
from support.waiting import until

from simlease import resident
from simlease.authority import StorageError

EXAMPLES = Path(__file__).parents[2] / "examples" / "resident"
PAUSING_SERVER = Path(__file__).with_name("pausing_server.py")
BRIEF = ("--ttl-ms", "400")
"""For a server that is going to be frozen, so that its claim lapses soon."""


class Site:
    def __init__(self, directory):
        self.home = resident.Home(directory / "home")
        self.env = {"HOME": str(directory), "PATH": "/usr/bin:/bin"}
        self.command = [sys.executable, str(EXAMPLES / "notes_server.py"), self.home.directory]
        self._cleanup = contextlib.ExitStack()

    def run(self, *command):
        process = subprocess.Popen(
            command, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def start(self, *options):
        return self.run(sys.executable, PAUSING_SERVER, self.home.directory, *options)

    def serve(self, *options):
        """Start a server and wait until it answers. `.began` is its first line of output."""
        server = self.start(*options)
        server.began = server.stdout.readline()
        assert "Beginning" in server.began, server.began + server.stdout.read()
        until(lambda: self.is_served_by(server))
        return server

    def is_served_by(self, server):
        holder = resident.find_holder(self.home)
        return (holder.state, holder.pid) == ("serving", server.pid)

    def client(self, *options, command=None, **settings):
        command = command or [*self.command, *options]
        return resident.Client(self.home, command, env=self.env, **settings)

    def freeze_at(self, point):
        Path(self.home.directory, "freeze-at").write_text(point)

    def send(self, method, body=None):
        """Send a request, and return the connection without waiting for the reply."""
        connection = http.client.HTTPConnection("localhost")
        self._cleanup.callback(connection.close)
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(30)
        connection.sock.connect(self.home.socket)
        connection.request(method, "/notes", body)
        return connection

    def add(self, text):
        assert is_acknowledged(self.send("POST", text))

    def notes(self):
        return self.send("GET").getresponse().read().decode().split()

    def log(self):
        return Path(self.home.log).read_text()

    def close(self):
        self._cleanup.close()
        with contextlib.suppress(StorageError):
            # A fenced server inside the test's own process is still named by its claim.
            if resident.find_holder(self.home).pid != os.getpid():
                resident.stop(self.home, grace=0)


def is_acknowledged(connection):
    try:
        return connection.getresponse().status == 200
    except ConnectionError:
        return False


def wait_frozen(process):
    until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


def freeze(site, process):
    """Freeze a server outside any write, so that it keeps no lock."""
    site.freeze_at("after a commit")
    connection = site.send("POST", "unanswered")
    wait_frozen(process)
    return connection
