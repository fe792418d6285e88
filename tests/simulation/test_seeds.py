"""The real daemons under simulated faults. `scripts/simulate` runs more seeds, or replays one."""

import itertools
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support.simulation.areas import exceptions
from support.simulation.world import AREAS, World, areas_of, describe, simulate

LEAST_SEEDS, MOST_SEEDS = 100, 1_000
"""Beyond the first number, a seed is run only if it may show a fault or path that is still rare."""
PATHS = (
    *(f"world {shape}" for shape in ("alone", "single", "shared", "moving", "twin")),
    *(f"lease {reason}" for reason in ("released", "expired", "killed", "device-lost")),
    "lease max-hold",
    "holder warned",
    "team at its limit",
    "served during a rush",
    "run released",
    "settings reloaded",
    "pool resized",
    *(f"group {how}" for how in ("on a worker's socket", "through a gateway", "across workers")),
    *(f"group {how}" for how in ("of mixed devices", "granted at a later try")),
    *(f"group {state}" for state in ("failed", "cancelled")),
    *(f"{fault} in mid-group" for fault in ("crash of a gateway", "crash of a worker")),
    "cut link of a worker in mid-group",
    *(f"answer {code}" for code in ("WORKER_UNREACHABLE", "LEASE_ENDED", "DAEMON_STOPPING")),
    *(f"answer {code}" for code in ("REQUESTER_ALREADY_LEASED", "GROUP_TOO_LARGE")),
    *(f"stream ended with its {cause}" for cause in ("lease", "worker")),
    "stream resumed",
    "stream completed",
    "plain grant",
    "hosted grant",
    "grant taken back",
    "caller vanished",
    "crash in mid-step",
    "freeze in mid-step",
    "write landed unacknowledged",
    "self-fence",
    "takeover",
    "handover",
    "state moved to a store",
    "message on a slow link",
)
IN_AREAS = {
    "alerts": (
        *("failed alert", "unanswered alert", "alert repeated"),
        *(f"alerts go on after a {what}" for what in ("restart", "failover")),
    ),
    "baselines": tuple(
        f"baseline {what}" for what in ("restored", "copied", "removed", "restored after a restart")
    ),
    "claims": (
        *("second daemon", "claim left to its holder"),
        *(f"claim taken: {how}" for how in ("released", "dead", "killed")),
    ),
    "exceptions": exceptions.KINDS,
    "phones": (
        "unplugged phone",
        *(f"phone {what}" for what in ("enrolled", "removed", "granted after its return")),
    ),
    "removals": (
        "worker removed",
        "worker removed with leases",
        "lease known again after a removal",
    ),
    "spares": ("spare running",),
    "transfers": ("broken upload", "file read back", "plain tunnel completed"),
}
"""The faults and paths of each area."""


def command(*words, hash_seed="0"):
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONHASHSEED": hash_seed}
    argv = [sys.executable, "-m", "support.simulation", *words]
    return subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stdout


@pytest.mark.timeout(600)  # Hundreds of seeds, on a core that other tests share.
def test_no_seed_breaks_a_promise_and_together_they_have_every_fault_and_path():
    counts, seen = Counter(), Counter()
    in_areas = set(itertools.chain(*IN_AREAS.values()))
    in_any_seed = {*World(0).faults.kinds(), *PATHS} - in_areas
    for seed in range(1, MOST_SEEDS + 1):
        possible = in_any_seed.union(*(IN_AREAS[area] for area in areas_of(seed)))
        if seed > LEAST_SEEDS and all(seen[name] >= 2 for name in possible):
            continue
        result = simulate(seed)
        if result.violation:
            raise result.violation
        counts += result.counts
        seen += result.faults + result.paths

    assert not {name: seen[name] for name in in_any_seed | in_areas if seen[name] < 2}
    assert min(counts["grants"], counts["device uses"]) > 4 * counts["seeds"]


def test_a_seed_gives_one_trace_whatever_ran_before_it_and_whatever_the_hash_seed():
    seeds = range(1, 5)
    here = [describe(simulate(seed, traced=True).trace) for seed in seeds]
    assert len(set(here)) == len(here)
    assert [describe(simulate(seed, traced=True).trace) for seed in seeds[::-1]] == here[::-1]

    for hash_seed in ("1", "2"):
        there = command("--from", "1", "--seeds", str(len(seeds)), "--trace", hash_seed=hash_seed)
        assert there.splitlines() == [
            line
            for seed, trace in zip(seeds, here, strict=True)
            for line in (*trace.splitlines(), f"Seed {seed} breaks no check.")
        ]


def test_a_seed_gives_one_trace_in_every_area_although_its_files_are_real():
    left = {area.name for area in AREAS}
    assert left == IN_AREAS.keys()
    while left:
        seed = max(range(1, 100), key=lambda seed: len(left.intersection(areas_of(seed))))
        first, second = (describe(simulate(seed, traced=True).trace) for _ in range(2))
        assert first == second, seed
        left -= set(areas_of(seed))


def test_the_command_adds_up_what_its_jobs_ran():
    grants = sum(simulate(seed).counts["grants"] for seed in (10, 11))
    totals = command("--from", "10", "--seeds", "2", "--jobs", "2").splitlines()[-1]
    assert totals.startswith("2 seeds, 0 failed: ")
    assert f" {grants} grants, " in totals
