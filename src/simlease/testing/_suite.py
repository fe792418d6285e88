"""Runs the checks in a temporary home, and always cleans up."""

import asyncio
import contextlib
import os
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from simlease.config.home import find_home
from simlease.config.load import load_settings
from simlease.contract.driver import Driver
from simlease.contract.errors import SimleaseError
from simlease.drivers.files import remove_tree
from simlease.drivers.host import DriverHost
from simlease.system.ledger import OnToolFailure
from simlease.testing import _home
from simlease.testing._bench import Abort, Bench
from simlease.testing._checks import CHECKS, Check
from simlease.testing._leaks import LeakFinder
from simlease.testing._probes import Probe
from simlease.testing._report import NotRun, Report, Result, Violation

TIMEOUT_S = 1_200.0


async def check_driver(
    factory: Callable[[DriverHost], Driver],
    *,
    probe: Probe | None = None,
    model: str | None = None,
    timeout_s: float = TIMEOUT_S,
    on_result: Callable[[Result], None] = lambda _: None,
) -> Report:
    """Check the driver that `factory` makes. Its fixed devices, if any, must be yours to reset.

    `model` chooses the kind of device, and `timeout_s` bounds each check.
    """
    with _temporary_root() as root:
        bench = partial(Bench, root, factory, probe=probe, model=model, guard=lambda _: None)
        return await run_checks(bench, CHECKS, timeout_s, on_result)


async def check_platform(
    platform: str,
    *,
    home: str | os.PathLike[str] | None = None,
    probe: Probe | None = None,
    model: str | None = None,
    timeout_s: float = TIMEOUT_S,
    on_result: Callable[[Result], None] = lambda _: None,
) -> Report:
    """`check_driver` for a platform as the config.toml of `home` (or SIMLEASE_HOME) sets it up.

    Raises `SimleaseError` if there is no such platform, or if that home lends its fixed devices.
    """
    real = Path(find_home() if home is None else home).expanduser().absolute()
    with platform_bench(platform.strip().lower(), real, probe, model) as bench:
        return await run_checks(bench, CHECKS, timeout_s, on_result)


@contextlib.contextmanager
def platform_bench(
    platform: str,
    real: Path,
    probe: Probe | None,
    model: str | None,
    on_tool_failure: OnToolFailure | None = None,
) -> Iterator[Callable[[], Bench]]:
    """The maker of a bench with the settings of the home `real`, in a temporary home."""
    settings = _home.with_agent_device_of(real, load_settings(str(real))[0])
    factory = partial(_home.load_driver, platform, settings)
    guard = partial(_home.require_not_leased, real)
    # Seeds for Xcode's default set need a home with a short path, which macOS's TMPDIR is not.
    with _temporary_root(short=platform == "ios") as root:
        _home.link_files(real, root / "home", is_pool=platform in settings.pools)
        yield partial(
            Bench,
            root,
            factory,
            probe=probe,
            model=model,
            guard=guard,
            on_tool_failure=on_tool_failure,
        )


@contextlib.contextmanager
def _temporary_root(*, short: bool = False) -> Iterator[Path]:
    prefix, parent = ("sl-", "/tmp") if short else ("simlease-check-", None)
    root = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).resolve()
    try:
        (root / "home").mkdir(mode=0o700)
        yield root
    finally:
        remove_tree(root)


async def run_checks(
    make_bench: Callable[[], Bench],
    checks: Sequence[Check],
    timeout_s: float,
    on_result: Callable[[Result], None],
    on_start: Callable[[str], None] = lambda _: None,
) -> Report:
    leaks, bench = LeakFinder(), make_bench()
    results: list[Result] = []
    blocker = None
    try:
        for check in checks:
            if not bench.implements(check.only_for):
                continue
            on_start(check.name)
            if blocker:
                result = Result(check.name, "not run", f"It needs {blocker} to pass.")
            else:
                result = await _attempt(check, bench, timeout_s)
                blocker = check.name if check.is_needed and result.status == "failed" else None
            results.append(result)
            on_result(result)
    finally:
        on_start("clean-up")
        cleaning = asyncio.create_task(_clean_up(bench, leaks, timeout_s))
        try:
            await asyncio.shield(cleaning)
        finally:
            results.append(await cleaning)
            on_result(results[-1])
    return Report(tuple(results))


async def _attempt(check: Check, bench: Bench, timeout_s: float) -> Result:
    deadline = asyncio.timeout(timeout_s)
    try:
        async with deadline:
            return Result(check.name, "passed", await check.run(bench))
    except NotRun as reason:
        return Result(check.name, "not run", str(reason))
    except Abort:
        raise
    except Exception as error:
        late = f"It did not finish within {timeout_s:g} s."
        return Result(check.name, "failed", late if deadline.expired() else _describe(error))


async def _clean_up(bench: Bench, leaks: LeakFinder, timeout_s: float) -> Result:
    faults = await bench.retire_all(timeout_s)
    try:
        await bench.close(timeout_s)
    except Exception as error:
        faults.append(f"close failed: {_describe(error)}")
    # A fixed device's id is no marker, since its next holder's processes mention it too.
    faults += await leaks.end([str(bench.root), *(() if bench.is_fixed else bench.devices)])
    if faults:
        return Result("clean-up", "failed", " ".join(faults))
    return Result("clean-up", "passed", "No process is left.")


def _describe(error: Exception) -> str:
    if isinstance(error, Violation | SimleaseError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({place.filename}:{place.lineno})"
