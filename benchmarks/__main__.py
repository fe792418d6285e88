"""Runs every benchmark, or the named ones. Exits 1 unless each ran and met its targets."""

import argparse
import importlib
import signal
import sys

from benchmarks.harness import Unavailable, describe_machine

# Each is a module here with a one-line docstring and `run(quick)`, which yields `Figure`s.
# One that has `PARTS` also takes `run(quick, part)`, for NAME:PART.
NAMES = (
    "warm_lease",
    "handover",
    "next_browser",
    "idle",
    "survival",
    "fleet",
    "failover",
    "relay",
    "remote",
    "recording",
    "live_view",
    "renewals",
    "scale",
    "hooks",
    "teams",
    "cycles",
    "console",
    "neighbours",
)


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    choices = f"any of {', '.join(NAMES)}; or neighbours:LOAD for one load"
    parser.add_argument("names", nargs="*", metavar="NAME", help=choices)
    parser.add_argument("--quick", action="store_true", help="few rounds, to see that they run")
    options = parser.parse_args()
    chosen = [name.split(":", 1) for name in options.names or NAMES]
    for name, *part in chosen:
        if name not in NAMES:
            parser.error(f"there is no benchmark {name!r}; choose from {', '.join(NAMES)}")
        parts = getattr(importlib.import_module(f"benchmarks.{name}"), "PARTS", ()) if part else ()
        if part and part[0] not in parts:
            parser.error(f"{name} has no part {part[0]!r}; it has {', '.join(parts) or 'none'}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that each one clears up.
    print(describe_machine() + ("; quick run, too short to quote" if options.quick else ""))
    all_met = True
    for name, *part in chosen:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        print(f"\n{name}: {benchmark.__doc__.splitlines()[0]}", flush=True)
        try:
            for figure in benchmark.run(options.quick, *part):
                print(f"  {figure}", flush=True)
                all_met &= figure.met
        except Unavailable as reason:
            print(f"  NOT RUN: {reason}")
            all_met = False
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
