"""What every benchmark shares: a private home, interleaved trials, and figures with targets."""

import contextlib
import io
import math
import os
import platform
import re
import statistics
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from support.lab import OFFLINE_BROWSER, Lab
from support.waiting import until

SETTLE_SECONDS = 1.0
"""A browser stays busy for a moment after its first answer, which would slow the next trial."""


class Unavailable(Exception):
    """This machine lacks something that a benchmark needs. The message says how to get it."""


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None
    note: str = ""

    @property
    def met(self):
        too_high = self.at_most is not None and not self.value <= self.at_most
        too_low = self.at_least is not None and not self.value >= self.at_least
        return not (too_high or too_low)

    def __str__(self):
        bounds = (("at most", self.at_most), ("at least", self.at_least))
        targets = [f"{word} {n:g} {self.unit}".strip() for word, n in bounds if n is not None]
        verdict = [f"{'met' if self.met else 'MISSED'}: {', '.join(targets)}"] if targets else []
        digits = 0 if isinstance(self.value, int) else 2 if self.value < 10 else 1
        tail = "; ".join(filter(None, [*verdict, self.note]))
        return f"{self.label:<48}{self.value:>9.{digits}f} {self.unit:<4} {tail}".rstrip()


def timing(label, seconds, *, at_most=None):
    """The median of some durations, in milliseconds, with their spread."""
    ms = sorted(1000 * sample for sample in seconds)
    p90 = ms[math.ceil(0.9 * len(ms)) - 1]
    note = f"median of {len(ms)}, min {ms[0]:.0f}, p90 {p90:.0f}, max {ms[-1]:.0f}"
    return Figure(label, statistics.median(ms), "ms", at_most=at_most, note=note)


def side_by_side(ours, peer, *, at_most):
    return [ours, peer, Figure("ratio", ours.value / peer.value, "x", at_most=at_most)]


def interleave(rounds, *trials, warm_up=True):
    """Each trial's samples. The trials run in alternating order, after one warm-up round."""
    samples = {trial: [] for trial in trials}
    for number in range(rounds + warm_up):
        for trial in trials[:: 1 if number % 2 else -1]:
            samples[trial].append(trial())
    return [samples[trial][-rounds:] for trial in trials]


def time_process(argv, env, *, deadline=60):
    """The seconds from spawn to exit, and the output, of a command that must succeed."""
    # `subprocess.run` with a timeout polls for the exit, which would add to the time.
    watchdog = threading.Timer(deadline, lambda: process.kill())
    watchdog.start()
    try:
        began = time.perf_counter()
        process = subprocess.Popen(
            argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        output, errors = process.communicate()
        seconds = time.perf_counter() - began
    finally:
        watchdog.cancel()
    if process.returncode:
        raise RuntimeError(f"{argv[0]} exited with {process.returncode}: {errors.decode()}")
    return seconds, output


@contextlib.contextmanager
def private_home(config):
    """A `Lab`. Its environment is scrubbed, so Python caches bytecode as it does for users."""
    lab = Lab()
    try:
        lab.configure(config)
        yield lab
    finally:
        with contextlib.redirect_stdout(io.StringIO()):  # It prints the daemon's log.
            lab.close()


@contextlib.contextmanager
def one_browser():
    """A running daemon that lends one real browser."""
    with private_home(f"[web]\nmaxRunning = 1\nmaxDevices = 1\n{OFFLINE_BROWSER}") as lab:
        first = lab.cli("lease", "--platform", "web", "--detach")
        if first.code:
            raise Unavailable(f"no browser can be leased: {first.error['message']}")
        give_back(lab, first.json["lease"]["id"])
        yield lab


def give_back(lab, lease_id):
    """Release, and return when the device is ready again and at rest."""
    assert lab.http("DELETE", f"/v1/leases/{lease_id}").json["released"]
    until(lambda: all(device["state"] == "ready" for device in lab.status()["devices"]))
    time.sleep(SETTLE_SECONDS)


def peak_memory(pid):
    """In MiB, from Linux, since sampling could miss it. Infinite if the process has exited."""
    try:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
    except (OSError, IndexError):
        return float("inf")


def describe_machine():
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, "
        f"Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"
    )
