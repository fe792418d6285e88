"""Machines, and the daemon processes that live and die on them."""

import asyncio
import contextlib
import json
import math
import os
from types import SimpleNamespace

from support.simulation.storage import Disk
from support.simulation.timeline import Loop, resolve

from simlease.authority import AuthorityError, DatabaseDamaged, Fenced, StoreDamaged
from simlease.contract.driver import Setup
from simlease.contract.errors import SimleaseError
from simlease.daemon.daemon import Daemon
from simlease.resident import AlreadyRunning
from simlease.system.tasks import on_task_failure

# Under a file that is no folder, so that nothing can be read or made there.
_NO_FOLDER = "/dev/null/home"
_LISTENING_GAP = 1.5


class Machine:
    def __init__(self, world, name, settings, clock, *, lends=None, copy_of=None):
        self.world, self.name, self.settings, self.clock = world, name, settings, clock
        self._former_settings = []
        """Each with the time until which it may have been in effect."""
        self.lends = lends
        """How many devices of each platform. None on a gateway."""
        self.warm_setup = world.rng.choice([None, Setup(), Setup(by_token=True)])
        """What its drivers of created devices offer."""
        self.copy_of = copy_of
        self.token = copy_of.token if copy_of else name
        self.disk = Disk(self, copy_of and copy_of.disk)
        self.devices, self.programs = {}, []
        self.folder = None
        """Its home, if that is on the real file system."""
        if world.folder and lends is not None:
            self.folder = os.path.join(world.folder, name)
            os.mkdir(self.folder)
        self.process = None
        """The daemon that has the claim, or else the one that the supervisor has started."""
        self.processes = []
        self.supervised = True
        self.isolated_until = self.storeless_until = self.asleep_until = 0.0
        self.slow_link = None
        self.dials = 0
        self.removed_at = []
        """When a gateway took a `worker remove` of it that it did not refuse."""
        self._listened, self._listening_since = 0.0, None

    @property
    def listened(self):
        """No less than the time in which a daemon here could have heard a renewal."""
        since = self._listening_since
        return self._listened + (0 if since is None else self.world.timeline.now - since)

    @property
    def undisturbed_since(self):
        """Since when a daemon has been serving here without a pause, if one is."""
        process = self.process
        if process is None or process.api is None or process.loop.frozen or process.stopping:
            return math.inf
        return max(process.serving_since, process.thawed_at)

    def settings_since(self, moment):
        """All that a daemon here may have acted on since then."""
        return [self.settings, *(each for each, until in self._former_settings if until >= moment)]

    def reload(self, settings):
        """Edit config.toml, and send SIGHUP."""
        self._former_settings.append([self.settings, math.inf])
        self.settings = settings
        if self.process and self.process.daemon:
            self.process.loop.deliver(self.process.daemon.reloader.reload_soon)

    def took_up(self, settings):
        for former in self._former_settings if _limits(settings) == _limits(self.settings) else ():
            former[1] = min(former[1], self.world.timeline.now)

    def listen(self, listening):
        self._listened = self.listened
        self._listening_since = self.world.timeline.now if listening else None

    def start(self):
        if self.process is None and self.supervised:
            self.listen(True)
            self.process = Process(self)

    def start_another(self):
        """As a client does when no daemon answers it."""
        if (asleep := self.asleep_until - self.world.timeline.now) > 0:
            self.world.timeline.later(asleep + 0.01, self.start_another)
        elif self.supervised:
            Process(self)


def _limits(settings):
    return settings.teams, settings.lease


class Process:
    """One life of a daemon. To the product it is also the `resident.Server`."""

    beginning = SimpleNamespace(kind="first", attempt=1)

    def __init__(self, machine):
        self.machine, self.world = machine, machine.world
        self.loop = Loop(self.world.timeline, machine.clock)
        self.loop.process = self
        self.sockets, self.calls = [], {}
        self.api = self.serving_since = self.claim = self.alert = self.daemon = None
        self.fenced_at = self.deposed_at = None
        """When its disk refused a write, and when the shared store came to name another."""
        self.has_read = {}
        """The workers from which it has had a report, each with the time of each link's first."""
        self.has_socket = False
        self.is_broken, self.half_made_at = False, math.inf
        """Whether an exception was injected, and when one cut a decision short."""
        self.downtime, self.thawed_at = 0.1, 0.0
        self._stop = asyncio.Event()
        self._handlers = set()
        machine.processes.append(self)
        self.did("starts")
        self.loop.create_task(self._live())

    def did(self, what, *details):
        self.world.note(self.machine.name, what, *details)
        self.world.faults.noticed(self, what)

    def serve(self, handler):
        task = self.loop.create_task(handler)
        self._handlers.add(task)
        task.add_done_callback(self._handlers.discard)
        return task

    def accept(self, request, caller):
        async def upgrade():
            try:
                await self.api.uplink(request, caller)
            finally:
                request.transport.abort()

        self.serve(upgrade()).socket = request.transport

    def stop(self):
        self.loop.deliver(self._stop.set)
        if self.claim:
            self.loop.deliver(self.claim.stop_renewing)

    def take_over_machine(self):
        if self.loop.alive:
            self.machine.process = self
            self.machine.listen(True)

    def in_thread(self, job):
        """A job that is cancelled may have begun, and then it runs all the same."""
        world, done = self.world, self.loop.create_future()

        def run():
            if done.cancelled() and world.rng.random() < 0.5:
                return
            try:
                resolve(done, job())
            except Exception as error:
                if not done.done():
                    done.set_exception(error)

        world.timeline.later(world.latency() / 4, self.loop.deliver, run)
        return done

    def die(self, *, silently=False):
        """`silently`: as when the power fails, no peer is told."""
        if not self.loop.alive:
            return
        machine, later = self.machine, self.world.timeline.later
        self.loop.alive = False
        machine.disk.interrupt(self)
        machine.processes.remove(self)
        if machine.process is self:
            machine.listen(False)
            machine.process = None
        for socket in list(self.sockets):
            socket.mute = socket.mute or silently
            socket.abort()
        for call in () if silently else self.calls:
            later(self.world.latency(), call.reset)
        later(self.downtime, machine.start)

    def freeze(self, seconds, stopped_clocks=(), *, timers_first=False):
        """On waking, a real loop may turn to its input first, or to its timers."""
        if self.loop.frozen or not self.loop.alive:
            return
        clock = self.machine.clock
        self.loop.frozen = True
        for name in stopped_clocks:
            setattr(clock, name, getattr(clock, name) - seconds * clock.rate)
        if stopped_clocks:
            self.machine.asleep_until = self.world.timeline.now + seconds
            for other in self.machine.processes:
                other.freeze(seconds)
        if self.machine.process is self:
            self.machine.listen(seconds * clock.rate <= _LISTENING_GAP + 0.01)
        self.world.timeline.later(seconds, self._thaw, timers_first)

    def _thaw(self, timers_first):
        if self.loop.alive:
            if self.machine.process is self:
                self.machine.listen(True)
            self.thawed_at = self.world.timeline.now
            self.loop.thaw(timers_first=timers_first)

    async def _live(self):
        folder, ending = self.machine.folder or _NO_FOLDER, None
        home = SimpleNamespace(directory=folder, database="simlease.db", socket="socket")
        try:
            if claims := self.world.areas.get("claims"):
                self.claim, self.beginning = await claims.take(self, home)
            else:
                self.claim = self.machine.disk.claim(self)
            async with self.claim:
                on_task_failure(self.claim.gate.fence)
                settings, is_gateway = self.machine.settings, self.machine.lends is None
                self.machine.took_up(settings)
                self.daemon = Daemon(
                    self, home, settings, [], gateway=is_gateway, on_reload=self._reloaded
                )
                ending = await self.daemon.run()
        except (SimleaseError, AuthorityError) as error:
            ending = error
        except AlreadyRunning as error:
            self.world.paths["claim left to its holder"] += 1
            ending = error
        except Exception as error:
            self.world.crashed("a daemon failed", error)
        if self.world.timeline.running:
            self._exit(ending)

    def _reloaded(self, settings):
        self.did("reloads")
        self.world.paths["settings reloaded"] += 1
        self.machine.took_up(settings)

    def _exit(self, ending):
        cause = ending.cause if isinstance(ending, Fenced) else ending
        self.did("exits", repr(cause))
        if isinstance(ending, Fenced):
            self.world.paths["self-fence"] += 1
        while isinstance(cause, BaseException):
            refused = getattr(cause, "code", "") == "DAEMON_STARTUP_FAILED"
            if refused or isinstance(cause, StoreDamaged | DatabaseDamaged):
                self.world.checker.fail(
                    "lost", f"{self.machine.name} cannot use its state: {cause}"
                )
            cause = cause.__cause__
        self.die()

    # What `Daemon` asks of its server and its listeners.

    @property
    def stopping(self):
        return self._stop.is_set() or bool(self.claim and self.claim.gate.ending)

    async def wait(self):
        waits = [asyncio.create_task(w) for w in (self._stop.wait(), self.claim.gate.ended())]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()

    async def listen(self, add):
        self.has_socket = True

    async def add(self, *_):
        pass

    async def answer_with(self, api):
        self.api, self.serving_since = api, self.world.timeline.now
        self.did("serves" if api else "stands by")

    async def close(self):
        await asyncio.sleep(0.01)
        for handler in self._handlers:
            handler.cancel()


class Api:
    """Takes the place of HTTP: callers reach the service and the front as its routes would."""

    def __init__(self, service, journal, stopping):
        self.service, self.stopping, self._journal = service, stopping, journal
        self.app = self.router = self
        self.uplink = self.front_rpc = None

    def add(self, route):
        if route.path.endswith("/uplink"):
            self.uplink = route.handler

    def add_post(self, path, handler):
        self.front_rpc = handler

    @property
    def front_leases(self):
        return self.front_rpc.__self__._leases

    def add_get(self, *_):
        pass

    add_route = add_operations = add_get

    def caller(self, request):
        return request.caller

    def revocable(self, caller):
        return contextlib.nullcontext()

    def reading_body(self, request, caller):
        return contextlib.nullcontext()

    listing_slot = reading_body

    def refuse_if_stopping(self):
        if self.stopping():
            self._journal.admit()
            raise SimleaseError("DAEMON_STOPPING", "The daemon is stopping.")

    async def rpc(self, caller, method, params):
        """The one place that makes a request to the front. Raises its refusal, by its reason."""
        rpc = {"jsonrpc": "2.0", "id": 1, "method": f"agent_device.{method}", "params": params}
        body = json.dumps(rpc).encode()
        content = SimpleNamespace(
            is_eof=lambda: True,
            exception=lambda: None,
            total_bytes=len(body),
            read_nowait=lambda: body,
        )
        response = await self.front_rpc(SimpleNamespace(caller=caller, content=content))
        reply = json.loads(bytes(response.body))
        if "error" in reply:
            reason = reply["error"]["data"]["details"]["reason"]
            raise SimleaseError(reason.removesuffix("_BY_HOST"), reply["error"]["message"])
        return reply["result"]["data"]
