"""`python -m simlease.testing --platform NAME`."""

import argparse
import asyncio
import contextlib
import os
import pkgutil
import sys

from simlease.contract.durations import parse_duration
from simlease.contract.errors import SimleaseError
from simlease.testing._probes import Probe, ShellProbe
from simlease.testing._report import Report
from simlease.testing._signals import until_signalled
from simlease.testing._suite import TIMEOUT_S, check_platform


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m simlease.testing",
        description="Check a driver on real devices, in a temporary home.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--platform", required=True, help="ios, android, web, or a pool's or a plug-in's name")
    add("--device", metavar="MODEL", help="a model or a fixed device (default: as for a lease)")
    add("--plant", metavar="CMD", help="a shell command that stores $SIMLEASE_MARK on the device")
    add("--read", metavar="CMD", help="a shell command that prints the mark, if there is one")
    add("--probe", metavar="MODULE:NAME", help="a Probe or its class; replaces --plant and --read")
    add("--timeout", metavar="DURATION", help="the limit for each check (default: 20m)")
    args = parser.parse_args()
    try:
        timeout_s = TIMEOUT_S if args.timeout is None else parse_duration(args.timeout) / 1000
        probe = _probe(args)
    except ValueError as error:
        parser.error(str(error))
    try:
        return asyncio.run(_check(args, probe, timeout_s))
    except SimleaseError as error:
        print(f"simlease: {error}", file=sys.stderr)
        return error.exit_code


def _probe(args: argparse.Namespace) -> Probe | None:
    if (args.plant is None) != (args.read is None) or (args.plant and args.probe):
        raise ValueError("pass both --plant and --read, or else --probe")
    if args.probe is None:
        return None if args.plant is None else ShellProbe(args.plant, args.read)
    try:
        found = pkgutil.resolve_name(args.probe)
        probe: Probe = found() if isinstance(found, type) else found
    except Exception as error:
        raise ValueError(f"--probe: {error}") from None
    if not (hasattr(probe, "plant") and hasattr(probe, "read")):
        raise ValueError(f"--probe: {args.probe} needs the methods plant and read")
    return probe


async def _check(args: argparse.Namespace, probe: Probe | None, timeout_s: float) -> int:
    reports: list[Report] = []

    async def check() -> None:
        reports.append(
            await check_platform(
                args.platform, probe=probe, model=args.device, timeout_s=timeout_s, on_result=_say
            )
        )

    if signum := await until_signalled(check()):
        return 128 + signum
    _say(reports[0].summary)
    return 0 if reports[0].ok else 1


def _say(line: object) -> None:
    with contextlib.suppress(OSError):  # If stdout is closed, the exit code gives the result.
        os.write(sys.stdout.fileno(), f"{line}\n".encode(errors="replace"))


if __name__ == "__main__":
    sys.exit(main())
