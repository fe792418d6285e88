"""Which of a vendor tool's arguments are paths on the caller's machine.

An argument counts only where its verb is known to take a path, so a word that happens to name a
local file is never uploaded.
"""

from collections.abc import Sequence
from typing import NamedTuple

_PACKAGES = (".apk", ".apex", ".dm", ".sdm", ".idsig", ".fsv_sig")


class HostPaths(NamedTuple):
    """Positions among the arguments."""

    reads: Sequence[int] = ()
    writes: int | None = None
    """It is len(args) if the path was left out, which means the working directory."""
    separator: str | None = None
    """Between several paths in one argument."""
    suffix: str = ""
    """What the tool may add to the name that it was told to write."""


def host_paths(tool: str, args: Sequence[str]) -> HostPaths:
    return {"adb": _adb, "simctl": _simctl, "devicectl": _devicectl}[tool](args)


def _adb(args: Sequence[str]) -> HostPaths:
    words = _operands(args, 0, "-s")
    verb = next((i for i in words if not args[i].startswith("wait-for-")), None)
    if verb is None:
        return HostPaths()
    operands = _operands(args, verb + 1, "-z")
    packages = [i for i in operands if args[i].lower().endswith(_PACKAGES)]
    match args[verb]:
        case "install":
            return HostPaths(packages[-1:])
        case "install-multiple":
            return HostPaths(packages)
        case "install-multi-package":
            return HostPaths(packages, separator=":")
        case "push":
            return HostPaths(operands[:-1])
        case "pull" if operands:
            return HostPaths(writes=operands[-1] if len(operands) > 1 else len(args))
        case "bugreport" if operands or verb == len(args) - 1:
            return HostPaths(writes=operands[-1] if operands else len(args), suffix=".zip")
    return HostPaths()


def _simctl(args: Sequence[str]) -> HostPaths:
    operands = _operands(args, 1, "--type", "--display", "--mask")
    match args:
        case ["install", *_]:
            return HostPaths(operands[-1:])
        case ["addmedia", *_]:
            return HostPaths(operands)
        case ["io", *_]:
            match [args[i] for i in operands]:
                case ["screenshot", path] | [_, "screenshot", path] if path != "-":
                    return HostPaths(writes=operands[-1])
    return HostPaths()


def _devicectl(args: Sequence[str]) -> HostPaths:
    valued = ("-d", "--device", "-t", "--timeout", "-j", "--json-output", "-l", "--log-output")
    operands = _operands(args, 0, *valued)
    installs = [args[i] for i in operands[:3]] == ["device", "install", "app"]
    return HostPaths(operands[3:4] if installs else ())


def _operands(args: Sequence[str], start: int, *valued: str) -> list[int]:
    """The positions of the positional arguments. The options in `valued` take a value."""
    found, positions = [], iter(range(start, len(args)))
    for index in positions:
        if args[index] == "--":
            found += list(positions)
        elif args[index] in valued:
            next(positions, None)
        elif args[index] == "-" or not args[index].startswith("-"):
            found.append(index)
    return found
