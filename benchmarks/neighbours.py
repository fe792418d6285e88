"""One holder's renewals, and the daemon's memory, while another token loads the daemon."""

import dataclasses
import json
import subprocess
import sys
import time

from benchmarks import ROOT
from benchmarks.harness import Figure, Unavailable, peak_memory
from benchmarks.neighbours_holder import holding
from benchmarks.neighbours_loads import LOADS

PARTS = tuple(LOADS)
_QUIET_SECONDS = 2
_TTL_MS = 3_000
_MEMORY_MIB = 250


def run(quick, part=None):
    if sys.platform != "linux":
        raise Unavailable("it reads the peak of memory from Linux's /proc.")
    for name in [part] if part else PARTS:
        yield from (_with_own_mounts if name == "full-disk" else _measure)(name, quick)


def evaluate(name, renewals, began, *, peak_mib, seconds):
    """`began` is when the load started. A renewal in flight at that time counts as loaded."""
    quiet = [r.answered - r.sent for r in renewals if r.answered < began]
    loaded = [r.answered - r.sent for r in renewals if r.answered >= began]
    errors = [r.error for r in renewals if r.error]
    note = f"of {len(loaded)}; with no load {1000 * max(quiet, default=float('nan')):.0f} ms"
    slowest = 1000 * max(loaded, default=float("inf"))
    return [
        Figure(f"{name}: slowest renewal", slowest, "ms", at_most=1000 * seconds, note=note),
        Figure("  failed renewals", len(errors), at_most=0, note="".join(errors[-1:])[:200]),
        Figure("  peak memory", peak_mib, "MiB", at_most=_MEMORY_MIB),
    ]


def _measure(name, quick):
    with LOADS[name](quick) as scene:
        pids = [lab.daemon.pid for lab in scene.daemons]
        front = scene.daemons[0]
        with holding(front.url, front.token("agent"), _TTL_MS * scene.seconds) as renewals:
            time.sleep(_QUIET_SECONDS)
            began = time.monotonic()
            proof = scene.load()
        peak = max(map(peak_memory, pids))
    return [*evaluate(name, renewals, began, peak_mib=peak, seconds=scene.seconds), *proof]


def _with_own_mounts(name, quick):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        raise Unavailable(f"{name} needs a mount namespace, which is not allowed here.")
    argv = [*unshare, sys.executable, "-m", __name__, json.dumps([name, quick])]
    output = subprocess.check_output(argv, cwd=ROOT, timeout=300)
    return [Figure(**fields) for fields in json.loads(output)]


if __name__ == "__main__":
    print(json.dumps([dataclasses.asdict(f) for f in _measure(*json.loads(sys.argv[1]))]))
