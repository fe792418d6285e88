"""Runs two gateways, four workers and 32 agents under real faults. Exits 1 on a violation."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Unavailable, describe_machine
from benchmarks.soak.parts import MIXED_PARTS, PARTS
from benchmarks.soak.run import Shape, soak
from benchmarks.soak.versions import CURRENT, install_release


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    add = parser.add_argument
    add("--faults", type=_positive(int), default=1000, metavar="N", help="default: 1000")
    add("--minutes", type=_positive(float), default=30, metavar="M", help="or this long (30)")
    add("--seed", type=int, default=random.randrange(10**6), metavar="S", help="picks the faults")
    add("--store", choices=("postgres", "minio"), default="postgres")
    add("--mixed", action="store_true", help="run half of each role on release 0.1.0")
    add("--without", action="append", default=[], choices=sorted(PARTS), help="leave a part out")
    add("--keep", action="store_true", help="keep the records even if nothing is wrong")
    options = parser.parse_args()
    for signum in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, signal.default_int_handler)  # So that it clears up.
    print(f"{describe_machine()}; {options.store}; seed {options.seed}", flush=True)
    records, keep = Path(tempfile.mkdtemp(prefix="soak")), True
    try:
        figures = soak(
            records,
            store=options.store,
            faults=options.faults,
            seconds=60 * options.minutes,
            seed=options.seed,
            shape=Shape(parts=(MIXED_PARTS if options.mixed else PARTS) - {*options.without}),
            versions=(CURRENT, install_release()) if options.mixed else (CURRENT,),
        )
        print(*(f"  {figure}" for figure in figures), sep="\n")
        all_met = all(figure.met for figure in figures)
        keep = options.keep or not all_met
        return 0 if all_met else 1
    except Unavailable as reason:
        keep = False
        print(f"NOT RUN: {reason}")
        return 1
    except KeyboardInterrupt:
        keep = options.keep
        return 130
    finally:
        if keep:
            print(f"The records, the faults and each process's output are in {records}.")
        else:
            shutil.rmtree(records)


def _positive(number):
    def parse(text):
        if not number(text) > 0:
            raise argparse.ArgumentTypeError("it must be above 0")
        return number(text)

    parse.__name__ = number.__name__
    return parse


if __name__ == "__main__":
    sys.exit(main())
