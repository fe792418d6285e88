"""Two teams' shares of device time, and a grant with 10,000 waiters in 100 teams against 100."""

import contextlib
import io
import time
from concurrent.futures import ThreadPoolExecutor

from support.fleet import Fleet

from benchmarks import caller, instant
from benchmarks.harness import Figure, interleave, private_home, timing

_FEW = 100
_TEAMS = 100
_TURNS_PER_TRIAL = 50
_WEIGHTS = {"heavy": 3, "light": 1}
# They differ, so that counting grants would not give the right shares.
_HOLD_SECONDS = {"heavy": 0.1, "light": 0.25}
_DEVICES = 4
_CALLERS_PER_TEAM = 8
_PATIENT = '[lease]\ndefaultTtlMs = "4h"\nabandonAfterMs = "4h"\n'


def run(quick):
    many = 500 if quick else 10_000
    for where, site in (("worker", _alone), ("gateway", _behind_a_gateway)):
        ratio = _shares(site, seconds=2 if quick else 30)
        label = f"{where}: device time at weights 3 and 1"
        yield Figure(label, ratio, "x", at_least=3 * 0.95, at_most=3 * 1.05)
        with contextlib.ExitStack() as stack:
            sizes = [(many, _TEAMS), (_FEW, _TEAMS), (_FEW, 0)]
            queues = [_Queue(stack, site, *size) for size in sizes]
            turns = interleave(1 if quick else 21, *(each.take_turns for each in queues))
        names = [f"{waiters:,} in {teams or 'no'} teams" for waiters, teams in sizes]
        large, *small = map(timing, [f"{where}: grant, {name}" for name in names], turns)
        yield large
        for figure in small:
            yield figure
            yield Figure("ratio", large.value / figure.value, "x", at_most=1.5)


@contextlib.contextmanager
def _alone(devices, settings):
    with private_home("") as lab:
        instant.install(lab, devices, settings)
        yield lab.start()


@contextlib.contextmanager
def _behind_a_gateway(devices, settings):
    """The devices are on two workers."""
    fleet = Fleet()
    try:
        fleet.start(settings)
        for name in ("one", "two"):
            worker = fleet.machine(name)
            instant.install(worker, devices // 2, worker.joining)
            fleet.until_ready(worker.start())
        yield fleet.gateway
    finally:
        with contextlib.redirect_stdout(io.StringIO()):  # It prints the daemons' logs.
            fleet.close()


def _token(lab, team):
    return lab.http("POST", "/v1/tokens", {"role": "agent", "team": team}).json["secret"]


def _shares(site, seconds):
    """The heavy team's device time over the light team's, as their callers measure it."""
    settings = "".join(f"[teams.{name}]\nweight = {weight}\n" for name, weight in _WEIGHTS.items())
    with site(_DEVICES, settings) as lab:
        url, tokens = lab.url, {team: _token(lab, team) for team in _WEIGHTS}
        start = time.monotonic() + 0.5
        end = start + seconds

        def saturate(team):
            held = 0
            with caller.Caller(url, tokens[team]) as own:
                while time.monotonic() < end:
                    lease = own.granted(own.ask())
                    began = time.monotonic()
                    time.sleep(_HOLD_SECONDS[team])
                    own.release(lease)
                    held += max(min(time.monotonic(), end) - max(began, start), 0)
            return held

        teams = list(_WEIGHTS) * _CALLERS_PER_TEAM
        with ThreadPoolExecutor(len(teams)) as threads:
            held = list(threads.map(saturate, teams))
    return sum(held[::2]) / sum(held[1::2])


class _Queue:
    """Two devices, and that many waiters of 100 tokens. With `teams`, each token has a team."""

    def __init__(self, stack, site, waiters, teams):
        names = [f"t{number}" for number in range(_TEAMS)]
        tables = "".join(f"[teams.{name}]\nweight = {1 + n % 3}\n" for n, name in enumerate(names))
        lab = stack.enter_context(site(2, _PATIENT + (tables if teams else "")))
        self._operator = stack.enter_context(caller.Caller(lab.url, lab.token("operator")))
        self._callers = {
            name: stack.enter_context(caller.Caller(lab.url, _token(lab, name))) for name in names
        }
        self._operator.granted(self._operator.ask())  # So that one device changes hands.
        self._lease = self._callers["t0"].granted(self._callers["t0"].ask())
        for number in range(waiters):
            self._callers[names[number % _TEAMS]].ask()
        if lab.status()["queueDepth"] != waiters:
            raise RuntimeError(f"{waiters} requests are not all waiting")

    def take_turns(self):
        """The mean seconds of one."""
        began = time.perf_counter()
        for _ in range(_TURNS_PER_TRIAL):
            self._take_turn()
        return (time.perf_counter() - began) / _TURNS_PER_TRIAL

    def _take_turn(self):
        """The holder releases, the next reads its grant, and its team asks again."""
        old = self._lease
        self._callers[old["team"]].release(old)
        deadline = time.monotonic() + 60
        while (lease := self._holder_after(old)) is None:
            if time.monotonic() > deadline:
                raise RuntimeError(f"nobody was served after {old}")
        holder = self._callers[lease["team"]]
        self._lease = holder.granted({"id": lease["requestId"], "state": "queued"})
        if holder.ask()["state"] != "queued":
            raise RuntimeError("no device is free, and yet a request does not wait")

    def _holder_after(self, old):
        leases = self._operator.call("GET", "/leases")["leases"]
        new = (each for each in leases if each["team"] in self._callers and each["id"] != old["id"])
        return next(new, None)
