"""One agent: takes a device, uses it, gives it back, and writes down every answer.

python -m benchmarks.soak.agent NAME STYLE RECORDS SEED TTL...
"""

import collections
import contextlib
import json
import os
import random
import re
import subprocess
import sys
import time
import traceback
from pathlib import Path

import simlease
from benchmarks.soak.parts import LINGER, REST, UPGRADING
from benchmarks.soak.records import LONGEST_TTL, NoteWriter, now
from benchmarks.soak.streams import LongUse, note_resumptions
from simlease.client.calls import Client, RetryPolicy
from simlease.client.choose import choose_endpoint, unique_requester
from simlease.client.renewer import Renewer
from simlease.client.request import LeaseRequest, release
from simlease.contract.errors import EXIT_LEASE_LOST, SimleaseError

PLATFORM = "board"
STYLES = ("python", "calls", "python", "groups", "run")

_JOB = Path(__file__).with_name("job.sh")
_USES = {"once": 76, "slowly": 12, "background": 10, "stubborn": 2}
_ABOUT_A_LEASE = re.compile(r"/leases/([^/]+)(/renew)?")


def note_calls(book):
    """Record every renewal and release, including those that the client makes by itself."""
    call = Client.call

    def noted(client, method, path, *arguments, **options):
        if not (match := _ABOUT_A_LEASE.fullmatch(path)):
            return call(client, method, path, *arguments, **options)
        kind, sent = "renew" if match[2] else "release", now()
        try:
            answer = call(client, method, path, *arguments, **options)
        except simlease.LeaseLost:
            raise  # The client cut the call short, so there is no answer to record.
        except SimleaseError as error:
            book.write(kind, sent=sent, lease=match[1], **_refusal(error))
            raise
        book.write(kind, sent=sent, lease=match[1])
        return answer

    Client.call = noted


def note_giving_up(book):
    """Record the moment of a loss. The holder's own code hears of it only later."""
    notify = Renewer._notify

    def noted(renewer, notice):
        was_lost = renewer.lost
        notify(renewer, notice)
        if renewer.lost and not was_lost:
            book.write("gave-up", lease=notice["leaseId"])

    Renewer._notify = noted


def serving_url(client):
    """The URL of the gateway that says that it is ready, or else any."""
    ready = (each for each in client.endpoint.addresses if each.is_ready())
    authority = next(ready, client.endpoint.addresses[0]).headers["Host"]
    return next(url for url in client.endpoint.url.split(",") if url.endswith(authority))


def _refusal(error):
    ended = error.code == "LEASE_ENDED"
    return {"error": error.code, "reason": error.details.get("reason") if ended else error.message}


class Agent:
    def __init__(self, name, records, seed, ttls):
        self._name = name
        self._notes = records / f"{name}.notes"
        self._records = records
        self._rest = records / REST
        self._book = NoteWriter(self._notes, name)
        self._rng = random.Random(seed)
        self._ttls = ttls
        self._client = Client(choose_endpoint(None, None))
        self._former = collections.deque(maxlen=8)
        self._has_streamed = self._has_grouped = False
        note_calls(self._book)
        note_giving_up(self._book)
        note_resumptions(self._book)

    def work(self, style):
        parent = os.getppid()
        try:
            while os.getppid() == parent:
                if self._rest.exists():
                    self._book.write("resting")
                    while self._rest.exists() and os.getppid() == parent:
                        time.sleep(0.1)
                    continue
                getattr(self, f"_with_{style}")(self._rng.choice(self._ttls))
                self._try_a_former_lease()
                time.sleep(self._rng.uniform(0, 0.3))
        except Exception:
            self._book.write("crashed", reason=traceback.format_exc())
            raise

    def _with_python(self, ttl):
        self._lease_with_python(PLATFORM, ttl, self._use_with_python)

    def _lease_with_python(self, platform, ttl, use, name_prefix=""):
        """`simlease.lease`, which renews by itself."""
        sent, lease = now(), None
        try:
            with simlease.lease(platform, ttl=ttl, timeout=self._timeout()) as device:
                lease = device.lease_id
                self._granted(sent, lease, name_prefix + device.name, device.fence, ttl)
                try:
                    use(device, ttl)
                finally:
                    self._book.write("letting-go", lease=lease)
        except simlease.LeaseLost as lost:
            self._lost(sent, ttl, lost.details)
        except SimleaseError as error:
            self._book.write("ask", sent=sent, ttl=ttl, **_refusal(error))

    def _use_with_python(self, device, ttl):
        for _ in range(self._rng.randint(1, 2)):
            with self._exec(device.lease_id) as arguments:
                if self._rng.random() < 0.1:
                    device.upload(_JOB)
                _require_success(device.exec("use", *arguments).returncode)
            lingers = self._rng.random() < 0.02 or (self._records / LINGER).exists()
            pause = ttl if lingers else self._rng.uniform(0, 0.6)
            until = now() + pause
            while now() < until and not device.lost and not self._rest.exists():
                time.sleep(0.1)
        if not self._has_streamed or (self._rng.random() < 0.6 and not self._rest.exists()):
            self._has_streamed, seconds = True, self._rng.uniform(0.5, 1) * min(ttl, 3)
            LongUse(device, self._records, seconds).run(self._book)

    def _with_groups(self, ttl):
        if self._is_upgrading():  # A 0.1.0 gateway refuses a group.
            self._with_calls(ttl)
        else:
            self._with_calls(ttl, self._rng.choice([1, 2, 2, 3]) if self._has_grouped else 2)
            self._has_grouped = True

    def _with_long_leases(self, ttl):
        """Keep and use one device of each worker for the whole upgrade, and then be as any."""
        if not self._is_upgrading():
            self._with_groups(ttl)
            return
        leases = []
        for name in os.environ["KEPT_DEVICES"].split():
            body = {"platform": PLATFORM, "device": name, "ttlMs": LONGEST_TTL * 1000}
            ask, sent = LeaseRequest(self._client, body | {"requesterId": name}), now()
            ask.wait(lambda _: None)
            lease = ask.grants[0].lease
            self._granted(sent, lease["id"], name, lease["fence"], LONGEST_TTL)
            leases.append(lease["id"])
        while self._is_upgrading():
            for lease in leases:
                with contextlib.suppress(SimleaseError):
                    path = f"/leases/{lease}/renew"
                    self._client.call("POST", path, policy=RetryPolicy(2_000, 0))
                    self._exec_with_calls(lease, how="once")
            time.sleep(0.5)
        for lease in leases:
            self._let_go(lease, RetryPolicy(2_000, LONGEST_TTL * 1000, is_holder=True))

    def _is_upgrading(self):
        return (self._records / UPGRADING).exists()

    def _with_calls(self, ttl, count=1):
        """Use plain calls with no background renewal, so that the TTL is really tested."""
        body = {"platform": PLATFORM, "ttlMs": round(ttl * 1000), "requesterId": unique_requester()}
        if count > 1:
            body["count"] = count
        elif self._rng.random() < 0.3:
            body["leaseId"] = f"{self._name}-{os.urandom(6).hex()}"
        if timeout := self._timeout():
            body["timeoutMs"] = round(timeout * 1000)
        ask, sent = LeaseRequest(self._client, body), now()
        try:
            ask.wait(lambda _: None)
        except SimleaseError as error:
            self._book.write("ask", sent=sent, ttl=ttl, **_refusal(error))
            with contextlib.suppress(SimleaseError):
                ask.withdraw()
        for device, _, lease, _ in ask.grants:
            self._granted(sent, lease["id"], device["driverDeviceId"], lease["fence"], ttl)
        if count > 1 and ask.latest:
            self._note_group(ask.latest, count)
        for grant in ask.grants:
            self._hold_with_calls(grant.lease["id"], ttl)

    def _note_group(self, request, count):
        granted, listed = len(request.get("members", ())) or int("lease" in request), None
        # After LEASE_ENDED the other members are the client's to release, which may have failed.
        if request["state"] == "failed" and request["error"]["code"] != "LEASE_ENDED":
            with contextlib.suppress(SimleaseError):
                leases = self._client.call("GET", "/leases", policy=RetryPolicy(2_000, 0))["leases"]
                listed = sum(lease["requestId"] == request["id"] for lease in leases)
        self._book.write("group", mark=request["id"], asked=count, granted=granted, listed=listed)

    def _hold_with_calls(self, lease, ttl):
        policy = RetryPolicy(2_000, round(ttl * 1000), is_holder=True)
        self._exec_with_calls(lease)
        for _ in range(self._rng.randint(0, 3)):
            with contextlib.suppress(SimleaseError):
                self._client.call("POST", f"/leases/{lease}/renew", policy=policy)
            late = self._rng.random() < 0.02 and not self._rest.exists()
            time.sleep(ttl - 0.3 if late else self._rng.uniform(0, 0.4))
        if self._rng.random() < 0.02:
            return  # The lease is abandoned, and must expire.
        self._let_go(lease, policy)

    def _let_go(self, lease, policy):
        self._book.write("letting-go", lease=lease)
        with contextlib.suppress(SimleaseError):
            release(self._client, lease, policy)

    def _with_run(self, ttl):
        """`simlease run`, whose command writes the notes of the grant and the use."""
        sent = now()
        job = [_JOB, self._name, self._notes, sent, ttl, os.urandom(6).hex(), self._how()]
        argv = ["simlease", "run", "--platform", PLATFORM, "--ttl", round(ttl * 1000), "--", *job]
        done = subprocess.run(list(map(str, argv)), stderr=subprocess.PIPE, text=True)
        if "Traceback" in done.stderr:
            print(done.stderr, file=sys.stderr, flush=True)
        said = [json.loads(line) for line in done.stderr.splitlines() if line.startswith("{")]
        if done.returncode == EXIT_LEASE_LOST:
            loss = next(line for line in said if line.get("push") == "lease-lost")
            self._lost(sent, ttl, loss)
        elif done.returncode:
            if not (said and "error" in said[-1]):
                raise RuntimeError(f"`simlease run` exited with {done.returncode}: {done.stderr}")
            error = SimleaseError.from_wire(said[-1]["error"])
            self._book.write("ask", sent=sent, ttl=ttl, **_refusal(error))
        time.sleep(0.5)  # Two programs start for each of its leases, and cores are few.

    def _try_a_former_lease(self):
        """Use an earlier lease, which must have no effect once that lease has ended."""
        if not self._former or self._rng.random() > 0.25:
            return
        lease = self._rng.choice(self._former)
        if self._rng.random() < 0.5:
            self._exec_with_calls(lease, how="once")
            return
        with contextlib.suppress(SimleaseError):
            self._client.call("POST", f"/leases/{lease}/renew", policy=RetryPolicy(2_000, 0))

    def _exec_with_calls(self, lease, how=None):
        with self._exec(lease, how) as arguments:
            body = {"tool": "use", "args": arguments}
            frames = dict(self._client.frames("POST", f"/leases/{lease}/exec", body))
            if "exit" not in frames:
                raise self._client.endpoint.unreachable("the stream ended early")
            _require_success(frames["exit"]["exitCode"])

    @contextlib.contextmanager
    def _exec(self, lease, how=None):
        facts = {"sent": now(), "lease": lease, "mark": os.urandom(6).hex()}
        try:
            yield [how or self._how(), facts["mark"]]
        except simlease.LeaseLost:
            raise
        except SimleaseError as error:
            facts |= _refusal(error)
        self._book.write("exec", **facts)

    def _granted(self, sent, lease, device, fence, ttl):
        self._book.write("ask", sent=sent, lease=lease, device=device, fence=fence, ttl=ttl)
        self._former.append(lease)

    def _lost(self, asked, ttl, loss):
        self._book.write("lost", sent=asked, ttl=ttl, lease=loss["leaseId"], reason=loss["reason"])

    def _how(self):
        return self._rng.choices(list(_USES), list(_USES.values()))[0]

    def _timeout(self):
        """A request's timeout, which is sometimes so short that it races with the grant."""
        return self._rng.uniform(0.1, 3) if self._rng.random() < 0.1 else None


def _require_success(exit_code):
    if exit_code:
        raise SimleaseError("TOOL_FAILED", f"The tool exited with {exit_code}.")


def main(kind):
    name, style, records, seed, *ttls = sys.argv[1:]
    kind(name, Path(records), seed, list(map(float, ttls))).work(style)


if __name__ == "__main__":
    main(Agent)
