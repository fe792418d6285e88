"""Copies a device's files, with shared blocks where the file system can share them."""

import asyncio
import sys
from pathlib import Path

from simlease.contract.errors import SimleaseError
from simlease.drivers.files import remove_tree
from simlease.drivers.running import describe_failure, failing_as
from simlease.system.ledger import Scope
from simlease.system.tools import MESSAGE_BYTES

# cp's options, to be tried in turn. macOS's -c fails where blocks cannot be shared.
_OPTIONS = (["-c", "-pRP"], ["-pRP"]) if sys.platform == "darwin" else (["-a", "--reflink=auto"],)


async def copy_tree(source: Path, target: Path, scope: Scope, timeout_ms: int) -> None:
    """Replace the folder `target` with a copy of `source` that keeps its times, modes and links."""
    with failing_as("`cp`"):
        for options in _OPTIONS:
            await asyncio.to_thread(remove_tree, target)
            argv = ["/bin/cp", *options, str(source), str(target)]
            done = await scope.run(argv, timeout_ms=timeout_ms, env={}, keep_last=MESSAGE_BYTES)
            if done.ok:
                return
    is_full = b"No space left on device" in done.stderr
    code = "INSUFFICIENT_DISK_SPACE" if is_full else "TOOL_FAILED"
    raise SimleaseError(code, describe_failure("`cp`", done, timeout_ms))
