"""Lets a tool on another machine read and write the caller's paths, through the lease's folder."""

import os
from collections.abc import Callable, Sequence

from simlease.cli.host_paths import HostPaths
from simlease.cli.invocation import usage
from simlease.client.files import LeaseFiles, destination

_SIGNALLED = 128


def run_staged(
    files: LeaseFiles, args: Sequence[str], paths: HostPaths, run: Callable[[list[str]], int]
) -> int:
    """Send what the tool reads, `run` it on the copies, and fetch what it wrote."""
    stage, staged = f"staged-{os.urandom(6).hex()}", list(args)
    try:
        for index in paths.reads:
            parts = args[index].split(paths.separator) if paths.separator else [args[index]]
            sent = [_send(files, path, f"{stage}/{index}-{n}") for n, path in enumerate(parts)]
            staged[index] = (paths.separator or "").join(sent)
        if paths.writes is None:
            return run(staged)
        target = args[paths.writes] if paths.writes < len(args) else "."
        folder, name = (target, "") if os.path.isdir(target) else destination(target)
        # The API cannot make an empty folder, so an empty file creates the output folder.
        files.write(f"{stage}/out/{stage}", [])
        asked = os.path.basename(target.rstrip("/")) if name else ""
        slash = "/" if name and target.endswith("/") else ""
        staged[paths.writes : paths.writes + 1] = [f"{stage}/out/{asked}".rstrip("/") + slash]
        code = run(staged)
        if code < _SIGNALLED:  # A tool that was killed may have left half a file.
            wanted = {}
            for path, file in files.under(f"{stage}/out").items():
                first = path.partition("/")[0]
                if name and first == asked:
                    wanted[name + path[len(asked) :]] = file
                elif path == asked + paths.suffix or not (name or path == stage):
                    wanted[path] = file
            files.download(wanted, folder)
        return code
    finally:
        files.discard(stage)


def _send(files: LeaseFiles, path: str, folder: str) -> str:
    if not os.path.lexists(path):
        if os.path.isabs(path) or ".." in path.split("/"):
            raise usage(f"There is no file or folder {path!r}.")
        return path  # It may be in the lease's folder already.
    name = f"{folder}/{os.path.basename(os.path.abspath(path))}"
    files.upload(path, name)
    # To `adb push`, `folder/.` is the folder's contents.
    return f"{name}/." if os.path.basename(path.rstrip("/")) == "." else name
