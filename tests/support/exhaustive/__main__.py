"""Tries every order of events in a small fleet, up to a bound. Exits 1 if one breaks a check."""

import argparse
import sys
import time

from support.exhaustive.checks import Violation
from support.exhaustive.model import FAULTS, Bound
from support.exhaustive.processes import CALLERS
from support.exhaustive.search import Search

FULL_BOUND = (
    Bound(1),
    Bound(2, callers=("single",)),
    Bound(2, callers=("group",)),
)
_AUDITED_MERGES = 300


def main(arguments=None):
    names = [name for name, _ in CALLERS]
    parser = argparse.ArgumentParser("scripts/simulate", description=__doc__)
    parser.add_argument("--exhaustive", action="store_true", help="selects this search")
    parser.add_argument("--faults", type=_count, metavar="N", help="a bound of your own")
    parser.add_argument("--kinds", nargs="+", choices=FAULTS, help="of the faults (default: all)")
    parser.add_argument("--callers", nargs="+", choices=names, help="who asks (default: both)")
    options = parser.parse_args(arguments)
    bounds = FULL_BOUND
    if options.faults is not None:
        bounds = [Bound(options.faults, options.kinds or FAULTS, options.callers or names)]
    elif options.kinds or options.callers:
        parser.error("--kinds and --callers need --faults")
    try:
        for bound in bounds:
            _search(bound)
    except Violation as violation:
        print(violation)
        return 1
    print("No order of events breaks a check.")
    return 0


def _count(text):
    if int(text) < 0:
        raise argparse.ArgumentTypeError("must be 0 or more")
    return int(text)


def _search(bound):
    kinds = "any kind" if bound.kinds == FAULTS else ", ".join(bound.kinds)
    callers = " and ".join(bound.callers)
    print(f"Callers: {callers}. Faults: at most {bound.faults} ({kinds}).", flush=True)
    began, search = time.process_time(), Search(bound)
    totals = search.run()
    compared = search.transitions.audit(_AUDITED_MERGES)
    print(
        f"  {totals.states:,} states, {totals.steps:,} steps, depth {totals.depth}; "
        f"{totals.decisions:,} decisions in {totals.process_states:,} states of a process, "
        f"{compared:,} of them audited; {time.process_time() - began:.0f} s of CPU",
        flush=True,
    )


if __name__ == "__main__":
    sys.exit(main())
