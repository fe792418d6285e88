"""A private home in which a test runs the real CLI and the real daemon."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import unittest
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from support.waiting import until

from simlease.client.local import LocalEndpoint
from simlease.contract.errors import SimleaseError
from simlease.drivers.web.executable import find_browser
from simlease.system.identity import identify

SIMLEASE = str(Path(sys.executable).with_name("simlease"))

# Importing aiohttp parses the system's certificate authorities twice, which is about a sixth of a
# daemon's start, and no test needs them. An empty file will not do, because obstore refuses it.
_ONE_AUTHORITY = str(Path(__file__).with_name("unused_authority.pem"))

# Chromium may reach nothing but loopback.
OFFLINE_BROWSER = "args = ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1']"


def json_lines(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith(("{", "["))]


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.code == 0, self
        return json.loads(self.stdout)

    @property
    def error(self):
        assert self.code != 0, self
        return json_lines(self.stderr)[-1]["error"]


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        assert self.status >= 400, self
        return self.json["error"]

    @property
    def frames(self):
        """A finished event stream, as (name, data) pairs."""
        blocks = [block.split("\n") for block in self.body.decode().split("\n\n")]
        return [(b[0][7:], json.loads(b[1][6:])) for b in blocks if b[0].startswith("event: ")]


class Background:
    """A CLI process that is still running. Its output goes to files, so it never blocks."""

    def __init__(self, argv, folder, **options):
        folder.mkdir()
        self._out, self._err = folder / "stdout", folder / "stderr"
        with self._out.open("w") as out, self._err.open("w") as err:
            options.setdefault("stdin", subprocess.DEVNULL)
            self.process = subprocess.Popen(
                argv, stdout=out, stderr=err, start_new_session=True, **options
            )
        self.pid = self.process.pid

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def first_json(self):
        until(lambda: "\n" in self.stdout or not self.running)
        assert self.stdout, self.stderr
        return json_lines(self.stdout)[0]

    @property
    def running(self):
        return self.process.poll() is None

    def send(self, signum):
        self.process.send_signal(signum)

    def wait(self, timeout=60):
        return Result(self.process.wait(timeout), self.stdout, self.stderr)


class Lab:
    def __init__(self):
        # Short, because socket paths are limited to 103 bytes.
        self.root = Path(tempfile.mkdtemp(prefix="sl", dir="/tmp")).resolve()
        self.home = self.root / "home"
        self.home.mkdir(mode=0o700)
        (self.root / "tmp").mkdir()
        self.env = {
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), *_search_path()]),
            "HOME": str(self.root),
            "TMPDIR": str(self.root / "tmp"),
            "SIMLEASE_HOME": str(self.home),
            "LANG": "C.UTF-8",
        }
        if "PYTEST_CURRENT_TEST" in os.environ:  # A benchmark times the daemon as users have it.
            self.env["SSL_CERT_FILE"] = _ONE_AUTHORITY
        self._background = []
        self.configure("")

    def configure(self, toml):
        """Write config.toml. By default any free port is used and the built-in drivers are off."""
        if OFFLINE_BROWSER in toml and "executable" not in toml:
            self._skip_without_a_browser()
        if "[http]" not in toml:
            toml += "\n[http]\nport = 0\n"
        if "[web]" not in toml:
            toml += "\n[web]\nenabled = false\n"
        if "[ios]" not in toml:
            toml += "\n[ios]\nenabled = false\n"
        if "[android]" not in toml:
            toml += "\n[android]\nenabled = false\n"
        if "PYTEST_CURRENT_TEST" in os.environ:
            # No test may depend on this machine's free memory, or pay for devices it never uses.
            if "memoryPressure" not in toml:
                toml += "\n[memoryPressure]\nenabled = false\n"
            if not re.search(r"(?m)^(\[warmPool\]|warmPool\b)", toml):
                toml += "\n[warmPool]\nlearn = false\n"
        (self.home / "config.toml").write_text(toml)

    def _skip_without_a_browser(self):
        if "PYTEST_CURRENT_TEST" in os.environ:
            try:
                find_browser(None, self.home)
            except SimleaseError as error:
                raise unittest.SkipTest(error.message) from None

    def script(self, name, body):
        """An executable shell script beside config.toml."""
        path = self.home / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def lines(self, name):
        """The lines of a file that hooks write beside config.toml."""
        path = self.home / name
        return path.read_text().splitlines() if path.exists() else []

    def cli(self, *args, env=None, stdin="", timeout=90, cwd=None):
        done = subprocess.run(
            [SIMLEASE, *map(str, args)],
            env=self.env | (env or {}),
            cwd=cwd or self.root,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def spawn(self, *args, env=None, **options):
        folder = self.root / f"job{len(self._background)}"
        argv = [SIMLEASE, *map(str, args)]
        job = Background(argv, folder, env=self.env | (env or {}), cwd=self.root, **options)
        self._background.append(job)
        return job

    def lease(self, platform, *flags):
        return self.cli("lease", "--platform", platform, "--detach", *flags).json

    def start(self):
        started = self.cli("daemon", "start")
        assert started.code == 0, started
        return self

    def connect(self, token=None):
        """An HTTP connection to the running daemon: over TCP with a token, else the socket."""
        if token is not None:
            return http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)
        connection = http.client.HTTPConnection("localhost", timeout=60)
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(60)
        try:
            connection.sock.connect(str(self.home / "daemon.sock"))
        except OSError:
            connection.close()
            raise
        return connection

    def http(self, method, path, body=None, *, token=None, headers=None):
        headers = dict(headers or {})
        if token:
            headers["Authorization"] = f"Bearer {token}"
        if isinstance(body, dict):
            body = json.dumps(body)
            headers.setdefault("Content-Type", "application/json")
        with contextlib.closing(self.connect(token)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def token(self, role):
        return self.http("POST", "/v1/tokens", {"role": role}).json["secret"]

    def status(self):
        return self.http("GET", "/v1/status").json

    def events(self, name):
        """The payloads of every event of one name so far."""
        events = self.http("GET", "/v1/events").json["events"]
        return [event["payload"] for event in events if event["event"] == name]

    @property
    def url(self):
        return self.status()["daemon"]["url"]

    @property
    def daemon(self):
        return identify(self.status()["daemon"]["pid"])

    def crash(self):
        daemon = self.daemon
        daemon.send(signal.SIGKILL)
        until(lambda: not daemon.is_alive())

    def processes(self):
        """The live processes that have this lab's folder in their command line or HOME."""
        root, found = str(self.root), []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                words = [*process.cmdline(), process.environ().get("HOME", "")]
                if any(root in word for word in words) and process.pid != os.getpid():
                    found.append(process)
        return found

    def end_jobs(self):
        for job in self._background:
            job.process.kill()
            job.process.wait()

    def close(self):
        """End everything, and fail if simlease left a process behind."""
        is_empty = False
        try:
            self.end_jobs()
            if (self.home / "simlease.db").exists():
                self._shut_down()
            with contextlib.suppress(AssertionError):
                is_empty = until(lambda: not self.processes(), timeout=10)
        finally:
            left = []
            for process in () if is_empty else self.processes():
                with contextlib.suppress(psutil.Error):
                    left.append(process.cmdline())
                    process.kill()
            log = self.home / "daemon.log"
            logged = log.read_text(errors="replace") if log.exists() else ""
            print(logged)
            shutil.rmtree(self.root, ignore_errors=True)
        assert not left, f"processes left behind: {left}"
        assert "Traceback" not in logged, logged

    def _shut_down(self):
        """Do `nuke` and `daemon stop`, avoiding the CLI if possible because it is slower."""
        endpoint, nuked = LocalEndpoint(str(self.home)), False
        with contextlib.suppress(OSError, http.client.HTTPException, SimleaseError):
            if endpoint.answers():
                nuked = self.http("POST", "/v1/nuke", {"deleteDevices": True}).status == 200
        if not nuked and self.processes():
            self.cli("nuke", "--delete-devices", "--yes", timeout=60)
        with contextlib.suppress(SimleaseError):  # What it could not stop is reported next.
            endpoint.stop()


def _search_path():
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    return [*([os.path.dirname(browser)] if browser else []), "/usr/bin", "/bin"]
