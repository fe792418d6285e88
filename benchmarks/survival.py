"""Freezes, thaws and kill -9 under eight busy clients, checked from the clients' records."""

import bisect
import os
import random
import signal
import time
from collections import Counter, defaultdict
from unittest import mock

from support.waiting import until

from benchmarks import history
from benchmarks.busy_clients import BusyClients
from benchmarks.harness import Figure, private_home, side_by_side, timing
from simlease.client.calls import Client
from simlease.client.local import LocalEndpoint

CLIENTS = 8
# Fewer devices than clients, so that every fault also finds a queue, and often a running hook.
CONFIG = '[pools.board]\ndevices = ["b1", "b2", "b3", "b4", "b5", "b6"]\nreset = "true"'
PAST_THE_CLAIM_SECONDS = 5.5


def run(quick):
    rng = random.Random(seed := random.randrange(10**6))
    plan = (
        {freeze: 6, kill: 6, sleep: 1, hang: 1}
        if quick
        else {freeze: 104, kill: 80, sleep: 8, hang: 8}
    )
    faults = list(Counter(plan).elements())
    rng.shuffle(faults)
    moments, cold_starts, replaced = defaultdict(list), [], Counter()
    with private_home(CONFIG) as lab, private_home(CONFIG) as spare:
        lab.start()
        cold_start(spare)  # Makes its database, which a restart finds ready too.
        with BusyClients(lab, "board", CLIENTS) as clients:
            until(lambda: clients.answered_since(0) == CLIENTS)
            for fault in faults:
                time.sleep(rng.uniform(0, 0.1))
                daemon = lab.daemon
                moments[fault].append(moment := fault(daemon, clients, rng))
                until(lambda moment=moment: clients.answered_since(moment) == CLIENTS, timeout=90)
                replaced[fault] += lab.daemon != daemon
                if fault is kill and len(moments[kill]) % 4 == 1:
                    with (
                        clients.frozen()
                    ):  # Their load would slow the baseline and improve the ratio.
                        cold_starts.append(cold_start(spare))
        calls = clients.calls()
    yield Figure("rounds", len(faults), note=f"seed {seed}; {len(calls)} calls recorded")
    yield from evaluate(calls, sorted(moment for each in moments.values() for moment in each))
    yield Figure(
        "daemons replaced by a short freeze or a sleep",
        replaced[freeze] + replaced[sleep],
        at_most=0,
    )
    waits = {fault: history.first_answers(calls, moments[fault]) for fault in plan}
    yield timing("first answer after a short freeze", waits[freeze], at_most=200)
    yield timing("first answer after a sleep past the claim", waits[sleep], at_most=200)
    yield timing("first answer after a freeze with no thaw", waits[hang])
    yield from side_by_side(
        timing("first answer after kill -9", waits[kill]),
        timing("first answer from a cold start", cold_starts),
        at_most=1.5,
    )


def evaluate(calls, moments):
    exposed = sum(
        bisect.bisect(moments, grant.answered) < bisect.bisect(moments, let_go)
        for grant, let_go in history.holds(calls)
    )
    yield Figure("leases held through a fault", exposed, at_least=1)
    checks = {
        "answers from a replaced daemon": history.two_serving,
        "devices with two holders": history.two_holders,
        "acknowledged leases lost": history.lost_leases,
        "other calls that failed": history.other_failures,
    }
    for label, check in checks.items():
        found = check(calls)
        yield Figure(label, len(found), at_most=0, note=f"first: {found[0]}" if found else "")


def cold_start(lab):
    with mock.patch.dict(os.environ, lab.env, clear=True):
        began = time.monotonic()
        Client(LocalEndpoint(str(lab.home))).call("GET", "/status")
        seconds = time.monotonic() - began
    LocalEndpoint(str(lab.home)).stop()
    return seconds


# Each fault returns the moment from which the wait for an answer is counted.


def freeze(daemon, clients, rng):
    daemon.send(signal.SIGSTOP)
    # One in eight lasts until the clients time out and start a second daemon.
    time.sleep(rng.uniform(1.5, 2.5) if rng.random() < 1 / 8 else rng.uniform(0.02, 0.3))
    moment = time.monotonic()
    daemon.send(signal.SIGCONT)
    return moment


def sleep(daemon, clients, rng):
    """Everything stops, as when a lid is closed. The clients wake first, to an expired claim."""
    with clients.frozen():
        daemon.send(signal.SIGSTOP)
        time.sleep(PAST_THE_CLAIM_SECONDS)
    moment = time.monotonic()
    daemon.send(signal.SIGCONT)
    return moment


def hang(daemon, clients, rng):
    """The daemon stays frozen until a successor answers, and is thawed if it is still there."""
    daemon.send(signal.SIGSTOP)
    moment = time.monotonic()
    try:
        # A thread may run on for an instant after the signal, hence the margin.
        until(lambda: clients.answered_since(moment + 1), timeout=90)
    finally:
        daemon.send(signal.SIGCONT)
    return moment


def kill(daemon, clients, rng):
    daemon.send(signal.SIGKILL)
    return time.monotonic()
