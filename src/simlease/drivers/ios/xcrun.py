"""Finds and runs Xcode's tools."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from simlease.contract.errors import SimleaseError
from simlease.drivers.files import PNG_SIGNATURE, temp_folder
from simlease.drivers.host import DriverHost
from simlease.drivers.running import describe_failure, failing_as
from simlease.system.ledger import Completed
from simlease.system.process_settings import inherited_environment
from simlease.system.tools import LISTING_BYTES

PLATFORM = "ios"

_XCODE_HINT = (
    "On a Mac, install Xcode 15 or later, then run "
    "`sudo xcode-select --switch /Applications/Xcode.app` and `sudo xcodebuild -runFirstLaunch`. "
    "Before Xcode 27, UI tests need simulators in Xcode's default set: see ios.deviceSet."
)
# The tools hand these on to every process of the device, whoever its holder is.
_CHILD_PREFIXES = ("SIMCTL_CHILD_", "DEVICECTL_CHILD_")


class Xcrun:
    """One of the tools behind `xcrun`.

    Every call runs in the platform's scope, which no device's end touches. A call that is cut
    short loses only its own processes: launchd starts CoreSimulator's service and the
    simulators, so they carry neither a call's tag nor its session.
    """

    def __init__(self, tool: str, host: DriverHost, timeout_ms: int) -> None:
        self.tool = tool
        self.timeout_ms = timeout_ms
        self._host = host

    def argv(self, *args: str) -> list[str]:
        return [self._xcrun(), self.tool, *args]

    def environment(self) -> dict[str, str]:
        return {
            k: v for k, v in inherited_environment().items() if not k.startswith(_CHILD_PREFIXES)
        }

    async def locate(self) -> str:
        """The tool's path, or NO_DRIVER."""
        xcrun = self._xcrun()
        # On a Mac with no developer tools, xcrun opens a dialog. xcode-select does not.
        select = os.path.join(os.path.dirname(xcrun), "xcode-select")
        probes = [[select, "--print-path"]] if os.access(select, os.X_OK) else []
        for argv in (*probes, [xcrun, "--find", self.tool]):
            what = f"`{os.path.basename(argv[0])} {' '.join(argv[1:])}`"
            done = await self._run(what, argv, self.timeout_ms)
            if not done.ok:
                message = describe_failure(what, done, self.timeout_ms)
                if done.timed_out:
                    raise SimleaseError("TOOL_FAILED", message)
                raise SimleaseError("NO_DRIVER", message, hint=_XCODE_HINT)
        return done.stdout.decode(errors="replace").strip()

    async def run(self, what: str, *args: str, timeout_ms: int | None = None) -> Completed:
        """A non-zero exit is returned, not raised. `what` names the call in an error."""
        return await self._run(what, self.argv(*args), timeout_ms or self.timeout_ms)

    async def _run(self, what: str, argv: Sequence[str], timeout_ms: int) -> Completed:
        with failing_as(what):
            scope = self._host.ledger.scope(PLATFORM)
            # A listing is JSON of about 1 kB for each simulator. One that is cut does not parse.
            return await scope.run(
                argv, timeout_ms=timeout_ms, env=self.environment(), keep_last=LISTING_BYTES
            )

    def _xcrun(self) -> str:
        if found := shutil.which("xcrun"):
            return os.path.abspath(found)
        message = f"There is no `xcrun` on the PATH, so {self.tool} cannot run here."
        raise SimleaseError("NO_DRIVER", message, hint=_XCODE_HINT)


@contextlib.contextmanager
def output_file(what: str, name: str) -> Iterator[Path]:
    """A temporary path for the call `what` to write to. An OSError becomes TOOL_FAILED."""
    with failing_as(what), TemporaryDirectory(prefix="simlease-", dir=temp_folder()) as folder:
        yield Path(folder, name)


def read_png(path: Path, what: str) -> bytes:
    """Read the image that the call `what` should have written. Blocks."""
    with contextlib.suppress(FileNotFoundError):
        if (image := path.read_bytes()).startswith(PNG_SIGNATURE):
            return image
    raise SimleaseError("TOOL_FAILED", f"{what} exited with code 0 but wrote no PNG.")
