"""The agents that ask for devices, in both protocols. They are often careless."""

import asyncio
import contextlib
import functools
import itertools
import json
import math

from support.simulation.checker import Ask
from support.simulation.devices import CREATED
from support.simulation.network import OUTAGES, Call
from support.simulation.stream_checks import NUMBER_BYTES
from support.simulation.streams import Holder

from simlease.contract import messages as m
from simlease.contract.errors import SimleaseError
from simlease.contract.records import SETTLED_STATES, Caller

LONG_TTL = 600
"""Longer than any run, so that expiry cannot hide a lease that should have been taken back."""

_STREAM_BYTES = (NUMBER_BYTES, 300, 700, 1_500)


class Client:
    """Reaches one worker, or else whichever gateway answers."""

    def __init__(self, world, name, role="agent", local_to=None, team=None):
        self.world, self.name, self.local_to = world, name, local_to
        self.rng, self.checker = world.rng, world.checker
        self.caller = Caller(f"tok_{name}", name, role, "token", team)
        self.doing = "nothing"
        self._servers = [local_to] if local_to else list(world.gateways)
        self.rng.shuffle(self._servers)
        self._asks, self._open = 0, []

    async def call(self, name, operate, on_answer, *, within=2.0, tries=None):
        """Retries during an outage, without limit unless `tries` is given."""
        self.doing = name
        while True:
            try:
                call = Call(self, self._servers[0], name, operate, on_answer)
                return await call.result(within)
            except SimleaseError as error:
                if error.code not in OUTAGES:
                    raise
                if error.code != "WORKER_UNREACHABLE" or self.rng.random() < 0.2:
                    self.prefer_another_server()
                if tries is not None and (tries := tries - 1) == 0:
                    raise
            await asyncio.sleep(self.rng.uniform(0.05, 0.7))

    async def ask(self, name, params=None, on_success=lambda answer: None, **options):
        """Call the service's operation `name`."""

        def operate(api):
            return getattr(api.service, name)(self.caller, params or m.Params())

        return await self.call(name, operate, lambda a: a.error or on_success(a), **options)

    def prefer_another_server(self):
        self._servers.append(self._servers.pop(0))

    def about(self, ask, on_success=lambda answer: None):
        def on_answer(answer):
            self.checker.refused(ask, answer) if answer.error else on_success(answer)

        return on_answer

    def new_ask(self, requester=None):
        self._asks += 1
        name = f"{self.name}-{self._asks}"
        listened = {machine: machine.listened for machine in self.world.machines.values()}
        ttl = self.rng.choice([1, 2, 4, LONG_TTL])
        facts = self.local_to, ttl, listened, name, self.world.timeline.now
        self._open.append(Ask(self.caller, requester or name, *facts))
        return name, self._open[-1]

    async def live(self):
        await asyncio.sleep(self.rng.uniform(0, 0.6))
        while not self.world.faults_over:
            with self.visiting(), contextlib.suppress(SimleaseError):
                await self.visit()
            await asyncio.sleep(self.rng.uniform(0, 1))

    @contextlib.contextmanager
    def visiting(self):
        """Afterwards it has walked away from all that it asked for."""
        yield
        while self._open:
            self._open.pop().left = True

    def while_faults_last(self, most):
        """Up to `most` iterations. They stop when the faults do, so that the device is released."""
        turns = range(self.rng.randint(0, most))
        return itertools.takewhile(lambda _: not self.world.faults_over, turns)

    async def at_once(self, acts, *args):
        for result in await asyncio.gather(*(act(*args) for act in acts), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

    def _renewal(self, ask):
        listened = ask.held.machine.listened
        return self.about(ask, lambda answer: self.checker.renewed(ask, listened, answer))


class Agent(Client):
    """Uses the lease API."""

    async def visit(self):
        platform = self.rng.choice(self.world.platforms(self.local_to))
        key, ask = self.new_ask(self.name if self.rng.random() < 0.5 else None)
        ask.chosen_id = key if self.rng.random() < 0.3 else None
        if lease := await self.take(platform, key, ask, careless=True, **self._options()):
            await self._hold(ask, lease)

    def _options(self):
        wait = self.rng.choice([{}, {}, {}, {"no_wait": True}, {"timeout_ms": 1_500}])
        return wait | {"priority": self.rng.choice([0, 0, 0, -1, 1, 3])}

    async def take(self, platform, key, ask, **options):
        request = await self.request(platform, key, ask, **options)
        return request and request.lease

    async def take_and_release(self, platform, on_refusal=lambda ask, code: None, **options):
        """Refusals are retried, as the last fault may still cause them. Returns the `Ask`."""
        while True:
            key, ask = self.new_ask()
            try:
                if lease := await self.take(platform, key, ask, **options):
                    with contextlib.suppress(SimleaseError):
                        await self.release(ask, lease)
                    ask.left = True
                    return ask
            except SimleaseError as error:
                on_refusal(ask, error.code)
            await asyncio.sleep(0.5)

    async def request(self, platform, key, ask, *, careless=False, **options):
        """The settled request, or None if the caller has vanished."""
        params = m.AskForLease(
            platform,
            ttl_ms=ask.ttl * 1000,
            lease_id=ask.chosen_id,
            requester_id=ask.requester,
            idempotency_key=key,
            label=ask.label,
            **options,
        )
        request = await self._submit(ask, params, tries=2 if careless else None)
        roll = self.rng.random() if careless and not self.world.faults_over else 1
        if roll < 0.1:
            self.world.paths["caller vanished"] += 1
            return None
        if roll < 0.2 and request.state not in SETTLED_STATES:
            await asyncio.sleep(self.rng.choice([0, 0.02, 0.5]))
            await self._cancel(ask)
        elif roll < 0.3:
            await asyncio.sleep(self.rng.uniform(0, 5))  # The request may be abandoned meanwhile.
            request = await self._submit(ask, params)
        while request.state not in SETTLED_STATES:
            request = await self._follow(ask, hang_up=roll < 0.4)
            roll = 1
        return request

    async def release(self, ask, lease):
        ask.given_up = True
        await self.call(
            "release",
            lambda api: api.service.release(self.caller, m.ById(lease.id)),
            self.about(ask, lambda answer: self.checker.called_ended(ask, lease.id)),
        )

    def _shown(self, ask):
        return self.about(ask, lambda answer: self.checker.shown(ask, answer.value.request, answer))

    async def _submit(self, ask, params, tries=None):
        shown, arrivals = self._shown(ask), []

        def operate(api):
            arrivals.append(api)
            return api.service.request_lease(self.caller, params)

        def on_answer(answer):
            if not answer.error and ask.request_id is None and len(arrivals) == 1:
                self.checker.wrote(answer)
            shown(answer)

        return (await self.call("request", operate, on_answer, tries=tries)).request

    async def _follow(self, ask, *, hang_up):
        async def poll(api):
            return await api.service.poll_request(self.caller, m.PollRequest(ask.request_id, 3))

        async def watch(api):
            frames = api.service.watch_request(self.caller, m.ById(ask.request_id))
            return m.OneRequest([frame.data async for frame in frames][-1])

        if hang_up:
            with contextlib.suppress(SimleaseError):
                await self.call("watch", watch, self._shown(ask), within=0.3, tries=1)
            await asyncio.sleep(self.rng.uniform(0, 3))
        name, operate = self.rng.choice([("poll", poll), ("watch", watch)])
        return (await self.call(name, operate, self._shown(ask), within=4)).request

    async def _cancel(self, ask):
        with contextlib.suppress(SimleaseError):
            await self.call(
                "cancel",
                lambda api: api.service.cancel_request(self.caller, m.ById(ask.request_id)),
                self.about(ask, lambda answer: self.checker.cancelled(ask)),
            )

    async def _hold(self, ask, lease):
        acts = [self._exec, self._exec, self._renew, self._renew, self._watch, self._ask_again]
        try:
            if self.rng.random() < 0.4 and max(self.checker.teams.hold_limits(ask.held)) < math.inf:
                await self._hang(ask, lease)
            elif not self.world.faults_over and self.rng.random() < 0.7:
                await self.stream(ask, lease)
            for _ in self.while_faults_last(3):
                await self.rng.choice([*acts, self.stream])(ask, lease)
                await asyncio.sleep(self.rng.uniform(0, 0.5))
            if self.rng.random() < 0.15:
                return  # The lease is left to expire.
            await self.release(ask, lease)
        except SimleaseError as error:
            if error.code != "LEASE_ENDED":
                raise
        if self.rng.random() < 0.3:
            await self.rng.choice([self._exec, self._renew])(ask, lease)

    async def _renew(self, ask, lease):
        params = m.Renew(lease.id)
        await self.call(
            "renew", lambda api: api.service.renew(self.caller, params), self._renewal(ask)
        )

    async def _exec(self, ask, lease):
        seconds = self.rng.choice([0.01, 0.2, 0.2, 3])
        argument = json.dumps([seconds, self.world.timeline.now, self.rng.random() < 0.3])

        async def operate(api):
            frames = api.service.exec(self.caller, m.Exec(lease.id, "use", [argument]))
            return [frame.name async for frame in frames]

        with contextlib.suppress(SimleaseError):
            await self.call("exec", operate, self.about(ask), within=1.5, tries=1)

    async def stream(self, ask, lease):
        """Keep a tunnel going, and meanwhile renew the lease, release it, or let it expire."""
        beside = self.rng.choice([*[self._keep_renewing] * 5, self._release_soon, None])
        tasks = [asyncio.create_task(beside(ask, lease))] if beside else []
        try:
            await Holder(self, ask, lease, *self.rng.choices(_STREAM_BYTES, k=2)).run()
        finally:
            for task in tasks:
                task.cancel()

    async def _keep_renewing(self, ask, lease):
        with contextlib.suppress(SimleaseError):
            while True:
                await asyncio.sleep(min(ask.ttl / 2, 1))
                await self._renew(ask, lease)

    async def _hang(self, ask, lease):
        """A job that never ends, beside a client that renews its lease and follows its notices."""
        renewing = asyncio.create_task(self._keep_renewing(ask, lease))
        try:
            await self._watch(ask, lease, within=5)
        finally:
            renewing.cancel()

    async def _release_soon(self, ask, lease):
        await asyncio.sleep(self.rng.uniform(0.1, 1))
        with contextlib.suppress(SimleaseError):
            await self.release(ask, lease)

    async def _watch(self, ask, lease, within=1.2):
        async def operate(api):
            frames = api.service.watch_lease(self.caller, m.ById(lease.id))
            return {frame.name: self.world.timeline.now async for frame in frames}

        def ended(answer):
            self.checker.called_ended(ask, lease.id)
            self.checker.teams.watched(ask.held, min(answer.value.values()), answer.value)

        with contextlib.suppress(SimleaseError):
            await self.call("watch lease", operate, self.about(ask, ended), within=within, tries=1)

    async def _ask_again(self, ask, lease):
        """Ask as the same requester or for the same id, which is refused while the lease lasts."""
        same_id = ask.chosen_id and self.rng.random() < 0.5
        key, second = self.new_ask(None if same_id else ask.requester)
        second.chosen_id = ask.chosen_id if same_id else None
        with contextlib.suppress(SimleaseError):
            await self.take(lease.platform, key, second, timeout_ms=2_000)


class HostedAgent(Client):
    """Uses the agent-device protocol."""

    async def visit(self):
        lease_id, ask = self.new_ask()
        ask.chosen_id, retained = lease_id, self.rng.random() < 0.3
        await self.allocate(ask, retained, careless=True)
        acts = [self._command, self._command, self.heartbeat, self._devices]
        acts += [self.close] * 2 * retained
        for _ in self.while_faults_last(4):
            await self.at_once(self.rng.choices(acts, k=self.rng.choice([1, 1, 2])), ask)
            await asyncio.sleep(self.rng.uniform(0, 0.6))
        if self.rng.random() < 0.15:
            return
        if retained or self.rng.random() < 0.4:
            await self.release(ask)
        else:
            self.checker.closing(ask)
            close = functools.partial(self.close, artifacts=["video"] * (self.rng.random() < 0.1))
            beside = self.rng.choice([[], [], [self._command], [self.allocate], [self.close]])
            await self.at_once([close, *beside], ask)
        if self.rng.random() < 0.4:
            await asyncio.sleep(self.rng.uniform(0, 1))
            await self._command(ask)

    async def allocate(self, ask, retained=False, *, careless=False):
        def granted(answer):
            lease = answer.value["lease"]
            self.checker.granted(ask, lease["udid"], lease["fence"])

        params = {"platform": CREATED, "ttlMs": ask.ttl * 1000, "retainOnClose": retained}
        within = self.rng.choice([0.05, 0.3, 5, 5, 5]) if careless else 5
        on_answer = self.about(ask, granted)
        await self._rpc("allocate", ask, params, on_answer, within=within, tries=3)

    async def release(self, ask):
        ask.given_up = True
        ended = self.about(ask, lambda answer: self.checker.called_ended(ask, ask.chosen_id))
        await self._rpc("release", ask, {}, ended)

    async def _rpc(self, name, ask, params, on_answer, **options):
        method = "command" if "command" in params else f"lease.{name}"
        params = {"leaseId": ask.chosen_id, "meta": {"leaseId": ask.chosen_id}, **params}
        operate = lambda api: api.rpc(self.caller, method, params)  # noqa: E731
        return await self.call(name, operate, on_answer, **options)

    def _flags(self, seconds, **more):
        return {"sent": self.world.timeline.now, "seconds": seconds, **more}

    async def _command(self, ask):
        command = self.rng.choice(["click", "click", "record"])
        params = {"command": command, "flags": self._flags(self.rng.choice([0.01, 0.2, 2]))}
        await self._rpc("command", ask, params, self.about(ask), within=3)

    async def close(self, ask, artifacts=()):
        def closed(answer):
            if answer.value.get("endedLeases"):
                self.checker.closed(ask)

        params = {"command": "close", "flags": self._flags(0.01, artifacts=artifacts)}
        await self._rpc("close", ask, params, self.about(ask, closed))

    async def heartbeat(self, ask):
        await self._rpc("heartbeat", ask, {}, self._renewal(ask))

    async def _devices(self, ask):
        def listed(answer):
            if ask.held.device.name in [device["id"] for device in answer.value["devices"]]:
                return
            self.checker.listed([], answer, lambda held: held is ask.held)

        await self._rpc("devices", ask, {"command": "devices"}, self.about(ask, listed))
