"""Adds the leased device to a holder's simctl or devicectl arguments, or refuses them.

Both tools get a list of what is allowed, so that a verb that a later Xcode adds is refused.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from simlease.contract.errors import SimleaseError
from simlease.drivers.confinement import confine_arguments, refusal
from simlease.drivers.ios.simctl_output import is_udid


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Any argument of these may be a file on the host.
_FILE_VERBS = _words("addmedia addphoto addvideo install install_app_data io keychain push")
_DEVICE_VERBS = _FILE_VERBS | _words(
    "appinfo bootstatus get_app_container getenv icloud_sync keyboard launch listapps location "
    "logverbose notify_get_state notify_post notify_set_state openurl pbcopy pbinfo pbpaste "
    "privacy spawn status_bar terminate ui uninstall"
)
_LIFE_CYCLE = _words(
    "boot clone create delete erase pair pair_activate reboot rename shutdown unpair upgrade"
)
# The options that stand between a verb and its device.
_PROCESS_OPTIONS = _words("-w --wait-for-debugger -a --arch --checked-allocations")
_LEADING = {
    "launch": _PROCESS_OPTIONS
    | _words("--console --console-pty --stdout --stderr --terminate-running-process"),
    "spawn": _PROCESS_OPTIONS | _words("-s --standalone"),
    "pbcopy": _words("-v"),
    "pbpaste": _words("-v"),
}
_VALUED = _words("-a --arch --stdout --stderr")
_SPAWNED_FOR_TOKENS = {
    "log": _words("show stream"),
    "defaults": _words("delete read write"),
    "notifyutil": _words("-g -p -s"),
}
_URL = re.compile(r"([a-z][a-z0-9+.-]*):", re.IGNORECASE)

_PHONE_VERBS = (
    "install app",
    "uninstall app",
    "process launch",
    "process terminate",
    "process signal",
    "info apps",
    "info details",
    "info lockState",
    "info processes",
)
_PHONE_OPTIONS = _words(
    "-e -h -q -t -v --activate --arch --bundle-id --columns --console --environment-variables "
    "--filter --help --hide-default-columns --hide-headers --include-all-apps --include-app-clips "
    "--include-default-apps --include-removable-apps --kill --no-activate --payload-url --pid "
    "--quiet --signal --sort-by --start-stopped --terminate-existing --timeout --verbose"
)


def require_tool(asked: str, tool: str, what: str) -> None:
    if asked != tool:
        message = f"{what} has no tool {asked!r}."
        raise SimleaseError("UNKNOWN_PASSTHROUGH_TOOL", message, hint=f"Its tool is {tool}.")


def simctl_arguments(args: Sequence[str], udid: str, confine_to: Path | None) -> list[str]:
    verb, *rest = args or ["help"]
    if verb in ("help", "list") or [verb, *rest[:1]] == ["runtime", "list"]:
        return [verb, *rest]
    if verb.startswith("-"):
        raise refusal(
            f"The option {verb[:200]!r} before the verb could redirect simctl.",
            "Begin with the verb; simlease supplies the device set.",
        )
    if verb in _LIFE_CYCLE:
        raise refusal(
            f"`simctl {verb}` changes a simulator's life cycle, which simlease manages.",
            "For a clean simulator, release this lease and take another.",
        )
    if verb not in _DEVICE_VERBS:
        raise refusal(
            f"simctl's {verb[:200]!r} is not one of the verbs that act on a leased simulator.",
            f"Allowed: help, list, runtime list, {', '.join(sorted(_DEVICE_VERBS))}.",
        )
    options = _take_leading(verb, rest)
    if rest and rest[0].upper() == udid.upper():
        del rest[0]
    elif rest and (rest[0].lower() in ("booted", "all", "host") or is_udid(rest[0])):
        raise _other_device(rest[0])
    if confine_to is not None:
        _confine(verb, options, rest, confine_to)
    return [verb, *options, udid, *rest]


def listing_only(args: list[str], udid: str) -> list[str]:
    """In Xcode's default set, `list` would also show the simulators of the worker's user."""
    if args[0] != "list":
        return args
    flags = [arg for arg in args[1:] if arg in ("-j", "--json", "-v", "-e")]
    section = next((arg for arg in args[1:] if arg not in flags), "devices")
    if section in ("devicetypes", "runtimes"):
        return args
    if section != "devices":
        raise refusal(
            f"`simctl list {section[:200]}` could show simulators that are not leased.",
            "List devices, devicetypes or runtimes.",
        )
    return ["list", *flags, "devices", udid]


def _take_leading(verb: str, rest: list[str]) -> list[str]:
    """Remove from `rest` the options that go before the device."""
    options: list[str] = []
    while verb in _LEADING and rest and rest[0].startswith("-"):
        option = rest.pop(0)
        if option.partition("=")[0] not in _LEADING[verb]:
            known = ", ".join(sorted(_LEADING[verb]))
            message = f"{option[:200]!r} is not a known option of `simctl {verb}`."
            raise refusal(message, f"Known: {known}.")
        options.append(option)
        if option in _VALUED:
            if not rest:
                # It would swallow the UDID.
                raise refusal(f"{option} has no value.", "Put one after it.")
            options.append(rest.pop(0))
    return options


def _confine(verb: str, options: Sequence[str], rest: Sequence[str], folder: Path) -> None:
    if verb in _FILE_VERBS:
        _confine_files(rest, folder)
    elif verb == "launch":
        # The simulator opens these files, and not from the lease's folder.
        if any(arg.startswith(("--stdout", "--stderr")) for arg in (*options, *rest)):
            raise refusal("A token cannot send an app's output to a file.", "Use --console.")
    elif verb == "openurl":
        for url in rest:
            if not (scheme := _URL.match(url)) or scheme[1].lower() == "file":
                message = f"{url[:200]!r} could name a file on the worker."
                raise refusal(message, "Give a URL with a scheme other than file.")
    elif verb == "spawn":
        if len(rest) < 2 or rest[1] not in _SPAWNED_FOR_TOKENS.get(rest[0], ()):
            allowed = (f"{p} {'|'.join(sorted(v))}" for p, v in _SPAWNED_FOR_TOKENS.items())
            raise refusal(
                "`simctl spawn` runs a program on the worker itself, which a token may not do.",
                f"A token may spawn only: {', '.join(allowed)}.",
            )
        confine_arguments(rest, folder)


def _confine_files(args: Sequence[str], folder: Path) -> None:
    for arg in args:
        # In place of a file the tools take a URL, which they would fetch from the worker.
        if _URL.match(arg):
            message = f"The argument {arg[:200]!r} could be taken for a URL."
            raise refusal(message, "Name a file in the lease's folder, as ./NAME.")
    confine_arguments(args, folder)


def devicectl_arguments(args: Sequence[str], udid: str, confine_to: Path | None) -> list[str]:
    if list(args[:1]) != ["device"] or (verb := " ".join(args[1:3])) not in _PHONE_VERBS:
        raise refusal(
            f"`devicectl {' '.join(args[:3])[:200]}` is not allowed on a leased phone.",
            f"Begin with `device`, then one of: {', '.join(_PHONE_VERBS)}.",
        )
    # devicectl reads its own options even among an app's arguments, up to a `--`.
    kept: list[str] = []
    rest = iter(args[3:])
    for arg in rest:
        option, equals, value = arg.partition("=")
        if arg == "--":
            kept += [arg, *rest]
        elif option in ("--device", "-d"):
            if (named := value if equals else next(rest, "")).upper() != udid.upper():
                raise _other_device(named)
        elif option in ("--json-output", "-j"):
            if (value if equals else next(rest, "")) != "-":
                raise refusal(f"{option} writes a file on the worker.", "Use `--json-output -`.")
            kept += ["--json-output", "-"]
        elif arg.startswith("-") and option not in _PHONE_OPTIONS:
            raise refusal(
                f"The devicectl option {option[:200]!r} is not allowed on a leased phone.",
                "An app's own arguments go after `--`.",
            )
        else:
            kept.append(arg)
    if confine_to is not None and verb == "install app":
        _confine_files(kept, confine_to)
    return ["device", *verb.split(), "--device", udid, *kept]


def _other_device(named: str) -> SimleaseError:
    return refusal(
        f"{named[:200]!r} could name a device other than the leased one.",
        "Leave the device out; simlease fills it in.",
    )
