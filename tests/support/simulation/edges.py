"""Every place where the simulator puts itself between the product and the real world."""

import asyncio
import contextlib
import gc
import logging
import os
import random
import sys
import warnings
from types import SimpleNamespace

import aiohttp
from support.simulation import devices
from support.simulation.areas.phones import PhoneDriver
from support.simulation.machines import Api
from support.simulation.network import Session
from support.simulation.patches import Except, current_process, nothing
from support.simulation.storage import BucketClient
from support.simulation.streams import DeviceConnection

from simlease.agent_device.front import keepalive, leases
from simlease.authority import _cell_log
from simlease.contract import streams
from simlease.contract.reload import DriverChange
from simlease.daemon import daemon, reloader, worker
from simlease.gateway import uplinks
from simlease.storage import failover
from simlease.system import clocks
from simlease.uplink import dial
from simlease.worker import resources, tunnels
from simlease.worker import streams as worker_streams


def _drivers(settings, host):
    process = current_process()
    process.alert = host.alert
    drivers = [devices.Driver(process, *lent) for lent in process.machine.lends.items()]
    return [*drivers, PhoneDriver(process)] if "phones" in process.world.areas else drivers


def _changed_drivers(before, after, host, running):
    """A new driver for each pool whose size has changed."""
    process = current_process()
    return [
        DriverChange(platform, False, devices.Driver(process, platform, size), takes_over)
        for platform, size in process.machine.lends.items()
        for takes_over in [process.world.rng.random() < 0.7]
        if running[platform, False].size != size
    ]


async def _read_settings(load, home):
    await asyncio.sleep(current_process().world.latency())
    return current_process().machine.settings, []


async def _connect_to_device(host, port, limit):
    connection = DeviceConnection(current_process(), host)
    return connection, connection


def _replacements(world):
    entropy = random.Random(world.rng.random())
    return [
        (clocks, "time", world.timeline),
        (os, "urandom", entropy.randbytes),
        (random, "_urandom", entropy.randbytes),
        (random, "random", entropy.random),
        # Three constants, so that what they put off happens within one seed.
        (leases, "_SWEEP_SECONDS", 1),
        (leases, "_LAST_DOWNLOADS_SECONDS", 2),
        (_cell_log, "_SEGMENTS_PER_SNAPSHOT", entropy.choice([3, 10, 128])),
        # A stream's times are a fifth of the real ones, and its window fills within a few writes.
        (streams, "WINDOW_BYTES", 256),
        (worker_streams, "HEARTBEAT_SECONDS", 0.6),
        (worker_streams, "SILENCE_SECONDS", 2),
        (worker_streams, "ABANDON_SECONDS", 3),
        (tunnels, "asyncio", Except(asyncio, open_connection=_connect_to_device)),
        (failover, "host_name", lambda: current_process().machine.name),
        (keepalive.KeptAliveReply, "keep_alive", lambda self: None),  # There is no proxy here.
        (daemon, "Listeners", current_process),
        (daemon, "Api", Api),
        (daemon, "keep_reserve", lambda *_: asyncio.sleep(0)),
        (daemon, "standby_app", lambda *_: None),
        (daemon, "monitoring_routes", lambda *_: ()),
        (daemon, "open_store", lambda url: BucketClient(current_process())),
        (daemon, "gc", SimpleNamespace(freeze=lambda: None)),
        (worker, "Ledger", lambda folder: devices.Ledger(current_process().machine)),
        (worker, "AgentDeviceHost", lambda *_: devices.Host(current_process())),
        (worker, "load_drivers", _drivers),
        (worker, "changed_drivers", _changed_drivers),
        (reloader, "asyncio", Except(asyncio, to_thread=_read_settings)),
        (os, "fsync", nothing) if world.folder else (resources, "LeaseFolder", devices.Folder),
        (dial, "aiohttp", Except(aiohttp, ClientSession=lambda **_: Session(current_process()))),
        (uplinks, "web", Except(uplinks.web, WebSocketResponse=lambda **_: _upgraded())),
        *(each for area in world.areas.values() for each in area.replacements()),
    ]


def _upgraded():
    return asyncio.current_task().socket


class _Errors(logging.Handler):
    """The product logs as an error only what it did not foresee."""

    def __init__(self, world):
        super().__init__(logging.ERROR)
        self._world = world

    def emit(self, record):
        self._world.crashed(record.getMessage(), record.exc_info and record.exc_info[1])


@contextlib.contextmanager
def simulated(world):
    log = logging.getLogger("simlease")
    logged = [(log, "handlers", [_Errors(world)]), (log, "propagate", False)]
    with contextlib.ExitStack() as undo:
        for owner, name, value in _replacements(world) + logged:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        undo.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR)
        undo.callback(sys.set_asyncgen_hooks, *sys.get_asyncgen_hooks())
        # A collection closes generators, at a moment that depends on what ran before this seed.
        if gc.isenabled():
            undo.callback(gc.enable)
            gc.disable()
        undo.enter_context(warnings.catch_warnings())
        # As when a link is closed, or a process dies, before a task has taken its first step.
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        undo.callback(world.timeline.close)
        yield
