"""Runs the steps, and keeps what a maintainer needs to see of each."""

import functools
import os
import platform
import shlex
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from simlease._version import __version__
from simlease.config.load import load_settings
from simlease.deep_check.agent_device import drive
from simlease.deep_check.privacy import Scrubber
from simlease.deep_check.steps import steps
from simlease.drivers.ios.xcrun import Xcrun
from simlease.drivers.running import tail
from simlease.system import machine
from simlease.system.tools import Completed
from simlease.testing._bench import Bench
from simlease.testing._probes import Probe
from simlease.testing._report import Result
from simlease.testing._suite import platform_bench, run_checks

Json = dict[str, Any]

_FORMAT = 1
_TOOLS_KEPT = 5
"""For each step. A wait for a boot can fail hundreds of times, and the last calls matter most."""
_OUTPUT_CHARS = 4_000
_SCRUBBED_BYTES = 64_000
_VERSION_TIMEOUT_MS = 60_000


class DeepCheck:
    def __init__(
        self, name: str, home: Path, on_start: Callable[[str], None], on_end: Callable[[Json], None]
    ) -> None:
        self._name, self._home, self._on_start, self._on_end = name, home, on_start, on_end
        self._settings = load_settings(str(home))[0]
        self._scrub = Scrubber(self._settings, home, os.environ)
        self._checks = [
            check._replace(run=self._with_versions(check.run), title=check.name)
            if check.name == "tools"
            else check
            for check in steps(functools.partial(drive, self._settings, home))
        ]
        self._steps: dict[str, Json] = {}
        self._failed_tools: deque[tuple[Sequence[str], Completed]] = deque(maxlen=_TOOLS_KEPT)
        self._tool_versions: list[str] = []
        self._device: Json | None = None
        self._began = time.monotonic()

    async def run(self, probe: Probe | None, model: str | None, timeout_s: float) -> None:
        """Cleans up even if it is cancelled. Raises if the platform's devices cannot be used."""
        with platform_bench(
            self._name, self._home, probe, model, lambda *call: self._failed_tools.append(call)
        ) as bench:
            await run_checks(bench, self._checks, timeout_s, self._ended, self._started)

    def report(self) -> Json:
        """Also of a run that was cut short."""
        names = [*(check.name for check in self._checks), "clean-up"]
        unreached = {"status": "not checked", "detail": "The run was interrupted.", "ms": 0}
        listed = [self._steps.get(name, {"step": name, **unreached}) for name in names]
        counts = Counter(step["status"] for step in listed)
        return {
            "version": _FORMAT,
            "platform": self._name,
            "ok": not counts["failed"] and len(self._steps) == len(names),
            "summary": ", ".join(f"{counts[s]} {s}" for s in ("passed", "failed", "not checked")),
            "versions": {
                "simlease": __version__,
                "python": platform.python_version(),
                "system": self._scrub(platform.platform()),
                "tools": list(map(self._scrub, self._tool_versions)),
            },
            "machine": {"cores": machine.cores(), "memoryBytes": machine.memory_bytes()},
            "device": self._device,
            "steps": listed,
        }

    def _with_versions(self, check: Callable[[Bench], Any]) -> Callable[[Bench], Any]:
        async def read_versions_first(bench: Bench) -> Any:
            spec = bench.kind.spec
            model = self._scrub(spec.model)
            self._device = {"model": model, "os": spec.os_version, "imageTag": spec.image_tag}
            self._tool_versions = await _tool_versions(bench)
            return await check(bench)

        return read_versions_first

    def _started(self, name: str) -> None:
        self._began = time.monotonic()
        self._failed_tools.clear()
        self._on_start(name)

    def _ended(self, result: Result) -> None:
        step: Json = {
            "step": result.check,
            "status": "not checked" if result.status == "not run" else result.status,
            "detail": self._scrub(result.detail)[:_OUTPUT_CHARS],
            "ms": round((time.monotonic() - self._began) * 1000),
        }
        if result.status == "failed":
            step["failedTools"] = [self._describe(*call) for call in self._failed_tools]
        self._steps[result.check] = step
        self._on_end(step)

    def _describe(self, argv: Sequence[str], done: Completed) -> Json:
        # A hook's text may hold anything, and the step's detail says which hook it was.
        is_hook = "-c" in argv[:3] and os.path.basename(argv[0]).endswith("sh")
        return {
            "command": "(a shell command)" if is_hook else self._scrub(shlex.join(argv)),
            "exitCode": done.code,
            "timedOut": done.timed_out,
            "stdout": self._end_of(done.stdout),
            "stderr": self._end_of(done.stderr),
        }

    def _end_of(self, output: bytes) -> str:
        """It is cut after it is scrubbed, since half of a secret would not be recognised."""
        return self._scrub(output[-_SCRUBBED_BYTES:].decode(errors="replace"))[-_OUTPUT_CHARS:]


async def _tool_versions(bench: Bench) -> list[str]:
    """A driver's findings name its tools' versions, and warn of what may explain a failure."""
    found = [finding.message for finding in await bench.driver.diagnose()]
    if bench.driver.platform == "ios":
        xcodebuild = Xcrun("xcodebuild", bench.host, _VERSION_TIMEOUT_MS)
        found.append(tail((await xcodebuild.run("`xcodebuild -version`", "-version")).stdout))
    return list(filter(None, found))
