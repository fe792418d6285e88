"""`doctor --deep`: its progress, its report's file and its exit code."""

import argparse
import asyncio
import json
import os
import time
from pathlib import Path

from simlease.cli import output
from simlease.cli.invocation import Invocation, usage
from simlease.client.calls import Json
from simlease.deep_check.report import DeepCheck
from simlease.testing._probes import ShellProbe
from simlease.testing._signals import until_signalled
from simlease.testing._suite import TIMEOUT_S


def deep_doctor(call: Invocation, args: argparse.Namespace) -> int:
    name = _checked_platform(call, args)
    path = Path(args.report or f"simlease-doctor-{name}.json").expanduser().absolute()
    progress = _Progress(call)
    check = DeepCheck(name, Path(call.home()), progress.started, progress.ended)
    _require_writable(path)
    probe = ShellProbe(args.plant, args.read) if args.plant else None
    timeout_s = TIMEOUT_S if args.timeout is None else args.timeout / 1000

    async def run() -> int | None:
        ticking = asyncio.create_task(progress.tick())
        try:
            return await until_signalled(check.run(probe, args.device, timeout_s))
        finally:
            ticking.cancel()

    signum = asyncio.run(run())
    report = check.report()
    try:
        path.write_text(json.dumps(report, indent=2) + "\n")
    except OSError as error:
        output.result(report)  # The run may have taken many minutes.
        raise _cannot_write(path, error.strerror) from None
    sentence = f"{report['summary']}. The report is {path}; read it before you share it."
    call.show(report, lambda _: output.text(output.printable(sentence)))
    return 128 + signum if signum else int(not report["ok"])


def _checked_platform(call: Invocation, args: argparse.Namespace) -> str:
    name = str(args.platform or "").strip().lower()
    if not name or os.sep in name:
        raise usage("--deep needs --platform.", "Name ios, android, web, or a pool.")
    if args.fix or args.purge_orphans:
        raise usage("--deep repairs nothing.", "Run `simlease doctor --fix` by itself.")
    if call.is_gateway:
        raise usage(
            "A gateway has no devices to check.", "Run this on a worker, with no --gateway."
        )
    if bool(args.plant) != bool(args.read):
        raise usage("--plant and --read go together.", "Pass both, or neither.")
    if args.timeout == 0:
        raise usage("--timeout cannot be 0.", "Pass a duration such as 30m.")
    return name


def _require_writable(path: Path) -> None:
    """Before the run, and without touching an earlier report."""
    if path.is_dir():
        raise _cannot_write(path, "it is a folder")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise _cannot_write(path, "its folder is missing, or it is read-only")


def _cannot_write(path: Path, why: str | None) -> Exception:
    return usage(f"Cannot write {path}: {why}.", "Name another file with --report.")


class _Progress:
    def __init__(self, call: Invocation) -> None:
        self._as_json = call.wants_json
        self._is_live = output.is_terminal(output.STDERR) and not call.wants_json
        self._step, self._began = "", time.monotonic()

    def started(self, step: str) -> None:
        self._step, self._began = step, time.monotonic()
        if self._is_live:
            self._draw()
        else:
            output.aside({"step": step, "status": "started"}, as_json=True)

    def ended(self, step: Json) -> None:
        self._step = ""
        status, seconds = step["status"].upper(), step["ms"] / 1000
        line = f"{status:11} {step['step']:12} {seconds:6.1f} s  {step['detail']}"
        output.aside(step, line, as_json=self._as_json)

    async def tick(self) -> None:
        while self._is_live:
            await asyncio.sleep(1)
            if self._step:
                self._draw()

    def _draw(self) -> None:
        output.draw_live_line(f"{'...':11} {self._step:12} {time.monotonic() - self._began:4.0f} s")
