"""Which adb commands a holder may run. A verb that is not listed here is refused."""

import re
from collections.abc import Sequence
from pathlib import Path

from simlease.contract.driver import Command
from simlease.contract.errors import SimleaseError
from simlease.contract.text import is_one_line
from simlease.drivers.android.adb import Adb
from simlease.drivers.android.sdk import tool_environment
from simlease.drivers.confinement import confine_path, refusal

# Their arguments go to the device, and name nothing on the host.
_ON_DEVICE = frozenset(
    {"exec-out", "exec-in", "logcat", "uninstall", "jdwp", "root", "unroot", "features"}
    | {"get-state", "get-serialno", "get-devpath", "help", "version"}
)
# An emulator's reset undoes these, but a phone's cannot.
_EMULATOR_ONLY = frozenset({"remount", "disable-verity", "enable-verity"})
_WITH_HOST_PATHS = frozenset({"install", "install-multiple", "install-multi-package", "bugreport"})
_MANAGING = frozenset(
    {"kill-server", "start-server", "server", "nodaemon", "fork-server", "connect", "disconnect"}
    | {"pair", "reconnect", "tcpip", "usb", "attach", "detach", "sideload"}
    | {"reboot-bootloader", "reboot-fastboot"}
)
_WAIT = re.compile(r"wait-for-(?:(?:usb|local|any)-)?(?:device|disconnect)")
_COPY_SWITCHES = ("-a", "-p", "-n", "-q", "-Z", "--sync")
_CONSOLE = frozenset(
    {"geo", "gsm", "cdma", "sms", "power", "sensor", "finger", "event", "phonenumber", "ping"}
    | {"rotate", "fold", "unfold", "posture", "resize-display", "multidisplay", "help"}
    | {"network speed", "network delay", "network status"}
    | {"avd name", "avd id", "avd status", "avd snapshot list"}
)
_CONSOLE_ON_HOST = frozenset({"screenrecord", "avd path"})


def allowed(
    tool: str, args: Sequence[str], serial: str, *, physical: bool, confine_to: Path | None
) -> Sequence[str]:
    """`args` without its `-s`, or a refusal."""
    if tool != "adb":
        message = f"An Android device has no tool {tool!r}."
        raise SimleaseError("UNKNOWN_PASSTHROUGH_TOOL", message, hint="Its one tool is adb.")
    while list(args[:2]) == ["-s", serial]:
        args = args[2:]
    if not args:
        raise _refusal("", "names no command", "Try `adb help`.")
    # adb runs the verb that follows a wait.
    words = args[1:] if _WAIT.fullmatch(args[0]) else args
    if words:
        _check(words[0], list(words[1:]), physical, confine_to)
    return args


def command(adb: Adb, args: Sequence[str]) -> Command:
    return Command([*adb.argv, *args], tool_environment() | adb.variables)


def _check(verb: str, rest: list[str], physical: bool, folder: Path | None) -> None:
    if verb.startswith("-"):
        raise _refusal(verb, "could reach another device or server", "Begin with the command.")
    if verb in _ON_DEVICE or (verb in _EMULATOR_ONLY and not physical):
        return
    match verb:
        case "shell":
            _check_shell(rest)
        case "push" | "pull":
            _check_copy(verb, rest, folder)
        case "emu" if not physical:
            _check_console(rest, folder)
        case "reboot":
            if rest not in ([], ["userspace"]):
                raise _refusal(f"reboot {rest[0]}", "would leave Android", "Use `adb reboot`.")
        case "reconnect" if not physical and rest in ([], ["device"]):
            pass
        case "forward" | "reverse" | "devices":
            if folder is not None:
                raise _not_for_tokens(verb)
            if verb == "forward" and "--remove-all" in rest:
                why = "would end other holders' forwards"
                raise _refusal("forward --remove-all", why, "Use `forward --remove LOCAL`.")
        case _ if verb in _WITH_HOST_PATHS:
            # adb picks out the files by their endings, wherever they stand.
            for arg in rest:
                confine_path(arg, folder)
            if folder is not None and "--local-agent" in rest:
                raise _not_for_tokens(f"{verb} --local-agent")
        case _ if verb in _MANAGING:
            why = "changes how devices are connected, which simlease manages"
            raise _refusal(verb, why, "Release the lease to get a fresh device.")
        case _:
            what = "a phone" if physical else "an emulator"
            hint = "Most things can be done with shell, install, push, pull and logcat."
            raise _refusal(verb, f"is not a command that simlease runs on {what}", hint)


def _check_shell(rest: list[str]) -> None:
    while rest and rest[0].startswith("-"):
        rest = rest[2 if re.fullmatch(r"-[nTtx]*e", rest[0]) else 1 :]
    if not "".join(rest).strip():
        hint = "Give it a command, or use `shell sh` to run a script from standard input."
        raise _refusal("shell", "without a command needs a terminal", hint)


def _check_copy(verb: str, rest: list[str], folder: Path | None) -> None:
    """`push LOCAL... REMOTE` and `pull REMOTE... [LOCAL]`, with options anywhere before `--`."""
    if folder is None:
        return
    paths: list[str] = []
    words = iter(rest)
    for word in words:
        if word == "--":
            paths += words
        elif word == "-z":
            next(words, None)
        elif not word.startswith("-"):
            paths.append(word)
        elif word not in _COPY_SWITCHES:
            why = "has an option whose paths simlease cannot check"
            raise _refusal(f"{verb} {word}", why, "Leave the option out.")
    sources, target = (paths[:-1], paths[-1]) if len(paths) > 1 else (paths, ".")
    if verb == "push":
        on_host = sources
    else:
        # Each source lands under its last name, which may be `..`.
        on_host = [target, *(f"{target}/{Path(source).name}" for source in sources)]
    for path in on_host:
        confine_path(path, folder)


def _check_console(rest: list[str], folder: Path | None) -> None:
    # adb joins the arguments with spaces, and the console runs each line as a command.
    line = " ".join(rest)
    words = [word for word in line.split(" ") if word]  # The console splits only at spaces.
    prefixes = {" ".join(words[:length]) for length in (1, 2, 3)}
    if not is_one_line(line):
        raise _refusal("emu", "takes one line of text", "Run one console command at a time.")
    if prefixes & _CONSOLE_ON_HOST:
        if folder is not None:
            raise _not_for_tokens(f"emu {words[0]}")
    elif not prefixes & _CONSOLE:
        why = "could stop the emulator, or leave something that a reset does not undo"
        raise _refusal(f"emu {line}", why, f"These are allowed: {', '.join(sorted(_CONSOLE))}.")


def _not_for_tokens(what: str) -> SimleaseError:
    hint = "A token is for a device only. Run this on the worker's own machine."
    return _refusal(what, "reaches the worker's own network, files or other devices", hint)


def _refusal(what: str, why: str, hint: str) -> SimleaseError:
    shown = f"adb {what[:100]}".strip()
    return refusal(f"{shown!r} {why}.", hint)
