"""Real MinIO and PostgreSQL servers on loopback, and the URL of a fresh store on each."""

import contextlib
import functools
import glob
import hashlib
import hmac
import http.client
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
import types
from pathlib import Path

import psutil
from support.android_sdk import free_port
from support.relay import Relay
from support.waiting import until

from simlease.authority import open_store

_TOOLS = Path(__file__).parents[2] / ".tools"
_KEY, _SECRET, _REGION = "testkey", "testsecret", "us-east-1"
_NOBODY = 65534

MINIO = shutil.which("minio") or shutil.which("minio", path=_TOOLS / "minio" / "bin")
_INITDB = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
POSTGRES = _INITDB and Path(_INITDB).resolve().parent
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@contextlib.asynccontextmanager
async def opened(url):
    store = open_store(url)
    try:
        yield store
    finally:
        await store.close()


class Server:
    """`fresh()` names an empty store; `url(name)` reaches it, directly or at a relay's port."""

    missing = None
    throttled = b""
    """What a server that sheds load answers before it hangs up."""

    _stop_signal = signal.SIGQUIT

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="store"))
        self._names = (f"store{number}" for number in itertools.count())
        self._process = None

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self._start()
            undo.pop_all()
        return self

    def __exit__(self, *_):
        if self._process is not None:
            self._process.send_signal(self._stop_signal)
            self._process.wait(30)
        shutil.rmtree(self.folder)

    def crash(self):
        """`kill -9` of the server and its children. Its files stay as they are."""
        self._process.send_signal(signal.SIGSTOP)  # So that it starts no more of them.
        children = psutil.Process(self._process.pid).children(recursive=True)
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        self._process.kill()
        self._process.wait()

    def restart(self):
        """Start the server on its files if it is not running, and do not wait for it."""
        if self._process.poll() is not None:
            self._process = self._launch()

    def _unprivileged(self):
        """Options for a program that refuses to run as root."""
        if os.geteuid() != 0:
            return {}
        os.chown(self.folder, _NOBODY, _NOBODY)
        return {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}

    def _run(self, argv, ready, env=None, **options):
        env = {"PATH": os.defpath, "HOME": str(self.folder), **(env or {})}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._launch = functools.partial(
            subprocess.Popen, argv, env=env, cwd=self.folder, **quiet, **options
        )
        self._process = self._launch()
        until(lambda: self._process.poll() is not None or ready(), timeout=60)
        assert self._process.poll() is None, f"{argv[0]} exited"


class Minio(Server):
    missing = None if MINIO else "MinIO is not installed"
    throttled = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"

    def fresh(self):
        return next(self._names)

    def url(self, name, port=None):
        options = f"region={_REGION}&access_key_id={_KEY}&secret_access_key={_SECRET}"
        return f"s3://leases/{name}?endpoint=http://127.0.0.1:{port or self.port}&{options}"

    def _start(self):
        env = {"MINIO_ROOT_USER": _KEY, "MINIO_ROOT_PASSWORD": _SECRET, "MINIO_UPDATE": "off"}
        env |= {"MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
        argv = [MINIO, "server", "data", "--address", f"127.0.0.1:{self.port}"]
        self._run(argv, self._make_bucket, env)

    def _make_bucket(self):
        host, moment = f"127.0.0.1:{self.port}", time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        headers = {"host": host, "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": moment}
        names, listed = ";".join(headers), "".join(f"{k}:{v}\n" for k, v in headers.items())
        request = f"PUT\n/leases\n\n{listed}\n{names}\nUNSIGNED-PAYLOAD"
        scope = [moment[:8], _REGION, "s3", "aws4_request"]
        digest = hashlib.sha256(request.encode()).hexdigest()
        signature = f"AWS4{_SECRET}".encode()
        for part in [*scope, f"AWS4-HMAC-SHA256\n{moment}\n{'/'.join(scope)}\n{digest}"]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={_KEY}/{'/'.join(scope)}, "
            f"SignedHeaders={names}, Signature={signature.hex()}"
        )
        connection = http.client.HTTPConnection(host, timeout=10)
        with contextlib.suppress(OSError), contextlib.closing(connection):
            connection.request("PUT", "/leases", headers=headers)
            return connection.getresponse().status in (200, 409)


class Postgres(Server):
    missing = None if POSTGRES else "PostgreSQL is not installed"

    def fresh(self):
        name = next(self._names)
        self.sql(f"CREATE SCHEMA {name}")
        return name

    def url(self, name, port=None):
        address = f"postgres@127.0.0.1:{port or self.port}"
        return f"postgresql://{address}/postgres?sslmode=disable&search_path={name}"

    def _start(self):
        user = self._unprivileged()
        argv = [POSTGRES / "initdb", "-D", "data", "-A", "trust", "-U", "postgres", "--no-sync"]
        env = {"PATH": os.defpath}
        subprocess.run(argv, cwd=self.folder, env=env, check=True, capture_output=True, **user)
        argv = [POSTGRES / "postgres", "-D", "data", "-p", str(self.port), "-h", "127.0.0.1"]
        self._run([*argv, "-k", ""], lambda: self._psql("SELECT 1").returncode == 0, **user)

    def sql(self, statement, port=None):
        """What psql prints for it, with no headings."""
        done = self._psql(statement, port)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def _psql(self, statement, port=None):
        url = self.url("public", port).partition("?")[0]
        argv = [POSTGRES / "psql", "-XAt", url, "-c", statement]
        return subprocess.run(argv, env={}, capture_output=True, text=True, timeout=30)


class PgBouncer(Server):
    """PgBouncer with its defaults, except that it uses its server connections round-robin."""

    missing = None if PGBOUNCER else "PgBouncer is not installed"
    _stop_signal = signal.SIGKILL  # Which other signal ends it at once depends on its version.

    def __init__(self, postgres, mode):
        super().__init__()
        self._postgres, self._mode = postgres, mode

    def _start(self):
        (self.folder / "users").write_text('"postgres" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            f"unix_socket_dir =\nauth_type = trust\nauth_file = users\n"
            f"pool_mode = {self._mode}\nserver_round_robin = 1\n"
        )

        def answers():
            return self._postgres._psql("SELECT 1", self.port).returncode == 0

        self._run([PGBOUNCER, "pgbouncer.ini"], answers, **self._unprivileged())


class Sqlite(Server):
    def fresh(self):
        return next(self._names)

    def url(self, name, port=None):
        return f"sqlite://{self.folder}/{name}.db"

    def _start(self):
        """SQLite has no server to start."""


SERVERS = {"sqlite": Sqlite, "minio": Minio, "postgres": Postgres}


class SheddingRelay(Relay):
    """Ends a connection at every twelfth message in one direction, which is then lost.

    Going "up", that is a store that throttles. Coming "down", it is a reply that never arrives.
    """

    def __init__(self, server):
        self.direction, self.shed = None, 0
        self._throttled, self._seen = server.throttled, 0
        super().__init__(server.port)

    async def _pump(self, direction, reader, writer, last):
        caller = next(pair for pair in self._pairs if writer in pair)[0]

        async def read(size):
            data = await reader.read(size)
            if not data or direction != self.direction:
                return data
            self._seen += 1
            if self._seen % 12:
                return data
            self.shed += 1
            caller.write(self._throttled if direction == "up" else b"")
            caller.close()
            return b""

        await super()._pump(direction, types.SimpleNamespace(read=read), writer, last)
