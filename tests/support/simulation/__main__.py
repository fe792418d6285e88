"""Runs seeds and prints their totals, or replays one."""

import argparse
import gc
import multiprocessing
import sys
import time
from collections import Counter

from support.simulation.summary import summary
from support.simulation.world import describe, simulate

_SHOWN = 10
"""How many failures are printed in full. Each later one gets a line."""
_PROGRESS_SECONDS = 30


def main():
    other = "With --exhaustive, it tries every order of events in a small fleet instead."
    parser = argparse.ArgumentParser("scripts/simulate", description=__doc__, epilog=other)
    parser.add_argument("--seeds", type=_positive, default=300, metavar="N", help="how many")
    parser.add_argument("--from", type=int, default=1, dest="first", metavar="S", help="the first")
    parser.add_argument("--jobs", type=_positive, default=1, metavar="J", help="processes to use")
    parser.add_argument("--seed", type=int, metavar="S", help="run only this one")
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    if options.seed is not None:
        seeds = [options.seed]
    if options.trace:
        return max([_replay(seed) for seed in seeds])
    # Frozen, so that no collection looks at the modules again.
    with multiprocessing.Pool(options.jobs, initializer=gc.freeze) as pool:
        return _report(pool.imap(summary, seeds, chunksize=10), len(seeds))


def _replay(seed):
    result = simulate(seed, traced=True)
    print(describe(result.trace))
    print(result.violation or f"Seed {seed} breaks no check.")
    return int(result.violation is not None)


def _positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def _report(summaries, seeds):
    counts, faults, paths, failed = Counter(), Counter(), Counter(), 0
    began = told = time.monotonic()
    for violation, *counted in summaries:
        for total, part in zip((counts, faults, paths), counted, strict=True):
            total.update(part)
        failed += violation is not None
        if violation:
            print(violation if failed <= _SHOWN else violation.splitlines()[0], flush=True)
        if time.monotonic() - told >= _PROGRESS_SECONDS:
            told, done = time.monotonic(), counts["seeds"]
            minutes = (told - began) / done * (seeds - done) / 60
            progress = f"{done:,} of {seeds:,} seeds, {failed:,} failed, {minutes:.0f} min to go"
            print(progress, file=sys.stderr, flush=True)
    for title, table in (("Faults", faults), ("Paths taken", paths)):
        print(f"{title}:")
        for name, count in sorted(table.items()):
            print(f"  {count:>11,}  {name}")
    print(
        f"{counts['seeds']:,} seeds, {failed:,} failed: {faults.total():,} faults, "
        f"{counts['grants']:,} grants, {counts['calls']:,} calls, {counts['steps']:,} steps, "
        f"{counts['seconds'] / 3600:,.1f} h of virtual time, "
        f"{1000 * counts['cpu'] / counts['seeds']:.0f} ms of CPU a seed"
    )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
