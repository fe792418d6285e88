"""What a noisy token does. Each load also returns figures that prove that it took place."""

import asyncio
import contextlib
import functools
import io
import resource
import shutil
import socket
import sys
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp
from support.disks import Tmpfs, make_disk
from support.fleet import Fleet
from support.lab import Lab
from support.waiting import until

from benchmarks import caller, instant
from benchmarks.harness import Figure, Unavailable, private_home
from benchmarks.neighbours_holder import PLATFORM

_QUIET = f"[pools.{PLATFORM}]\ndevices = ['q1', 'q2']\nstart = 'true'\n"
_NOISY = f"[pools.noisy]\ndevices = ['n1']\ntools.python = ['{sys.executable}', '-c']\n"
_PRINT = "import os, time\nwhile True: os.write(1, b'x' * 2000); time.sleep(0.002)"
_FILES = 49_000
_DEADLINE_SECONDS = 300


class Scene(NamedTuple):
    daemons: list[Lab]
    """The first is the one that both tokens call."""
    load: Callable[[], list[Figure]]
    seconds: int = 1
    """The target for the slowest renewal."""


class _Noisy:
    """A token with a lease."""

    def __init__(self, lab):
        self.url, self.token = lab.url, lab.token("agent")
        with caller.Caller(self.url, self.token) as asker:
            self.lease = asker.granted(asker.ask(platform="noisy", ttlMs=3_600_000))
        self.path = f"/v1/leases/{self.lease['id']}"

    def run(self, count, work, seconds=None):
        """Runs `work(session, path)` that many times at once. Returns what ended in time."""

        async def together():
            async with aiohttp.ClientSession(
                self.url,
                headers={"Authorization": f"Bearer {self.token}"},
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(total=_DEADLINE_SECONDS),
            ) as session:
                calls = [asyncio.create_task(work(session, self.path)) for _ in range(count)]
                ended, running = await asyncio.wait(calls, timeout=seconds)
                for call in running:
                    call.cancel()
                await asyncio.gather(*running, return_exceptions=True)
                return [call.exception() or call.result() for call in ended]

        return asyncio.run(together())

    def python(self, code):
        async def work(session, path):
            async with session.post(f"{path}/exec", json={"tool": "python", "args": [code]}) as r:
                return await r.text()

        if '"exitCode":0' not in str(output := self.run(1, work)[0]):
            raise RuntimeError(f"{code} failed: {output}")

    def make_files(self):
        self.python(f"for n in range({_FILES}): open(f'file-{{n}}', 'w').close()")


async def _read(call):
    """The size of a successful answer, or 0."""
    async with call as reply:
        size = sum([len(chunk) async for chunk in reply.content.iter_any()])
        return size if reply.ok else 0


def _printing(session, path):
    return _read(session.post(f"{path}/exec", json={"tool": "python", "args": [_PRINT]}))


def _downloading(session, path):
    return _read(session.get(f"{path}/files/large"))


def _uploading(session, path):
    return _read(session.put(f"{path}/files/new", data=io.BytesIO(bytes(8 << 20))))


def _listing(session, path):
    return _read(session.get(f"{path}/files"))


async def _echoing(session, path):
    async with session.ws_connect(f"{path}/tunnel") as ws:
        for _ in range(8):
            await ws.send_bytes(bytes(256 << 10))
        async for _ in ws:
            pass


def _prepare_download(noisy):
    noisy.python("open('large', 'wb').write(bytes(8 << 20))")


# Its `start` hook leaves a server running that sends back what it is sent.
_ECHO = f"""start = '''
{sys.executable} -c "
import os, socket
server = socket.create_server(('127.0.0.1', 0))
print('SIMLEASE_DEVICE_ADDRESS=127.0.0.1:%d' % server.getsockname()[1], flush=True)
if os.fork() == 0:
    peer = server.accept()[0]
    while data := peer.recv(65536): peer.sendall(data)
" > "$SIMLEASE_OUTPUT" 2> /dev/null
'''
"""


@contextlib.contextmanager
def _slow_uplink(rate, count, work, quick, *, prepare=None, hooks=""):
    # Long enough for the link to be dropped if it were taken for silent.
    seconds = 4 if quick else 15 if rate < 100_000 else 8
    fleet = Fleet()
    try:
        worker = fleet.start().worker("far", _QUIET + _NOISY + hooks)
        noisy, relay = _Noisy(fleet.gateway), worker.relay
        if prepare:
            prepare(noisy)
        relay.rate = rate

        def load():
            passed, links = relay.passed, relay.connections
            ended = noisy.run(count, work, seconds)
            use = 100 * (relay.passed - passed) / (rate * seconds)
            return [
                Figure("  use of the link", use, "%", at_least=70, note="both ways added up"),
                Figure("  links or loads cut", relay.connections - links + len(ended), at_most=0),
            ]

        yield Scene([fleet.gateway, worker], load, 1 if rate > 100_000 else 2)
        relay.rate = None
    finally:
        with contextlib.redirect_stdout(io.StringIO()):  # It prints the daemons' logs.
            fleet.close()


def _answered(what, sizes, *, count, least_bytes):
    whole = [size for size in sizes if isinstance(size, int) and size >= least_bytes]
    return Figure(f"  {what} answered", len(whole), at_least=count)


def _other_lease(lab):
    """Whether a third token is still served, by a device that needs a hook to start."""
    try:
        with caller.Caller(lab.url, lab.token("agent")) as other:
            other.granted(other.ask(platform=PLATFORM))
    except (OSError, RuntimeError) as error:
        return Figure("  grants to a third token", 0, at_least=1, note=repr(error)[:200])
    return Figure("  grants to a third token", 1, at_least=1)


def _allow_many_descriptors():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if 0 <= hard < 4096:
        raise Unavailable("it needs 4,096 descriptors; raise `ulimit -Hn`.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


@contextlib.contextmanager
def _status_calls(quick):
    devices, count = 5_000, 100 if quick else 900
    _allow_many_descriptors()
    with private_home("") as lab:
        instant.install(lab, devices, _QUIET + _NOISY)
        noisy = _Noisy(lab.start())
        until(lambda: len(lab.status()["devices"]) > devices)

        def load():
            sizes = noisy.run(count, lambda session, _: _read(session.get("/v1/status")))
            return [_answered("calls", sizes, count=count, least_bytes=50 * devices)]

        yield Scene([lab], load)


@contextlib.contextmanager
def _listings(quick):
    count = 3 if quick else 12
    with private_home(_QUIET + _NOISY) as lab:
        noisy = _Noisy(lab.start())
        noisy.make_files()

        def load():
            sizes = noisy.run(count, _listing)
            return [_answered("listings", sizes, count=count, least_bytes=20 * _FILES)]

        yield Scene([lab], load)


@contextlib.contextmanager
def _full_queue(quick):
    with private_home(_QUIET + _NOISY) as lab:
        noisy = _Noisy(lab.start())

        def is_queued(asker, _):
            try:
                return asker.ask(platform="noisy")["state"] == "queued"
            except RuntimeError:
                return False

        def load():
            queued = caller.each(noisy.url, noisy.token, range(10_100), is_queued)
            return [
                Figure("  requests queued", sum(queued), at_least=1_000),
                Figure("  requests refused", queued.count(False), at_least=1),
                _other_lease(lab),
            ]

        yield Scene([lab], load)


@contextlib.contextmanager
def _hook_output(quick):
    count = 16
    # No hook ends before all have printed, so that whatever is kept of it is kept at once.
    hook = (
        f"head -c {64 << 20} /dev/zero; echo >> printed; "
        f"until [ $(wc -l < printed) -ge {count} ]; do sleep 0.1; done"
    )
    devices = [f"n{number}" for number in range(count)]
    with private_home(f"{_QUIET}[pools.noisy]\ndevices = {devices}\nstart = '{hook}'\n") as lab:
        url, token = lab.start().url, lab.token("agent")

        def load():
            caller.each(url, token, devices, lambda c, _: c.granted(c.ask(platform="noisy")), count)
            return [Figure("  hooks that printed", len(lab.lines("printed")), at_least=count)]

        yield Scene([lab], load)


@contextlib.contextmanager
def _idle_connections(quick):
    descriptors, count = 1_024, 2_000
    _allow_many_descriptors()
    with private_home(_QUIET) as lab, contextlib.ExitStack() as connections:
        limit = functools.partial(resource.setrlimit, resource.RLIMIT_NOFILE, (descriptors,) * 2)
        lab.spawn("daemon", "start", preexec_fn=limit).wait()
        address = urlsplit(lab.url)

        def load():
            opened = 0
            with contextlib.suppress(OSError):
                while opened < count:
                    idle = socket.create_connection((address.hostname, address.port), 5)
                    connections.enter_context(idle)
                    opened += 1
            granted = _other_lease(lab)
            time.sleep(1 if quick else 4)
            return [Figure("  connections opened", opened, at_least=descriptors), granted]

        yield Scene([lab], load)


@contextlib.contextmanager
def _full_disk(quick):
    # It keeps writing, and so takes every block that is freed.
    device = """[pools.noisy]
max = 1
create = "true"
start = '''
cd "$SIMLEASE_DEVICE_DIR"
(until [ -e go ]; do sleep 0.05; done; while :; do cat /dev/zero >> log; sleep 0.01; done) \\
  > /dev/null 2>&1 &
'''
"""
    lab = Lab()

    def free_mib():
        return shutil.disk_usage(lab.home).free / 2**20

    def load():
        [scratch] = lab.home.glob("devices/noisy/*/scratch")
        (scratch / "go").touch()
        until(lambda: free_mib() == 0)
        time.sleep(2 if quick else 6)
        with caller.Caller(noisy.url, noisy.token) as holder:
            holder.release(noisy.lease)
        with contextlib.suppress(AssertionError):
            until(lambda: free_mib() >= 10)
        return [Figure("  free after its release", free_mib(), "MiB", at_least=10)]

    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, lab.root, ignore_errors=True)
        if not isinstance(stack.enter_context(make_disk(lab.home, megabytes=64)), Tmpfs):
            raise Unavailable("a tmpfs cannot be mounted here.")
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.callback(lab.close)
        lab.configure(_QUIET + device)
        noisy = _Noisy(lab.start())
        yield Scene([lab], load)


_slow = functools.partial(functools.partial, _slow_uplink)

LOADS = {
    "exec-125k": _slow(125_000, 10, _printing),
    "tunnel-125k": _slow(125_000, 1, _echoing, hooks=_ECHO),
    "exec-16k": _slow(16_000, 10, _printing),
    "download-16k": _slow(16_000, 1, _downloading, prepare=_prepare_download),
    "upload-16k": _slow(16_000, 1, _uploading),
    "listing-16k": _slow(16_000, 1, _listing, prepare=_Noisy.make_files),
    "status": _status_calls,
    "listings": _listings,
    "full-queue": _full_queue,
    "hook-output": _hook_output,
    "idle-connections": _idle_connections,
    "full-disk": _full_disk,
}
