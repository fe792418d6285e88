"""The stand-in's state, its faults and its entry point.

`state["faults"][verb]` is a list from which each call of that verb takes one; a fault that ends
in `*` stays. `fail`, `hang`, `hang-after` (the work is done) and `lie` (exit 0, nothing done)
suit any verb. The others belong to one verb each.
"""

import fcntl
import json
import os
import sys
import time

PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de"
    "0000000c49444154789c63f8cfc0000003010100c9fe92ef0000000049454e44ae426082"
)
_HANG_S = 60


class Failure(Exception):
    """Its arguments are the exit code and the text on stderr."""


class Hang(Exception):
    pass


class Unknown(Exception):
    """A call that the stand-in does not know, which is recorded so that a test can fail on it."""


class State:
    """The state, locked while it is open."""

    def __init__(self, folder):
        self._path = os.path.join(folder, "state.json")

    def __enter__(self):
        self._lock = os.open(f"{self._path}.lock", os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        with open(self._path) as file:
            self._state = json.load(file)
        return self._state

    def __exit__(self, *_):
        with open(f"{self._path}.new", "w") as file:
            file.write(json.dumps(self._state))
        os.replace(f"{self._path}.new", self._path)
        os.close(self._lock)


def with_fault(state, verb, work):
    queue = state["faults"].get(verb)
    fault = None
    if queue:
        fault = queue[0][:-1] if queue[0].endswith("*") else queue.pop(0)
    if fault == "fail":
        raise Failure(1, "The connection to the service was interrupted.")
    if fault not in ("hang", "lie"):
        work(fault)
    if fault in ("hang", "hang-after"):
        raise Hang


def bundle_id(app):
    import plistlib

    try:
        with open(os.path.join(app, "Info.plist"), "rb") as file:
            return plistlib.load(file)["CFBundleIdentifier"]
    except OSError:
        raise Failure(2, f"No such file or directory: {app}") from None


def main(args):
    if args[:-1] == ["xcodebuild", "-downloadPlatform", "iOS", "-buildVersion"]:
        from xcode_tools.downloads import download

        return download(os.environ["XCRUN_STAND_IN"], args[-1])
    with State(os.environ["XCRUN_STAND_IN"]) as state:
        state["calls"].append(args)
        try:
            _dispatch(state, args)
            return 0
        except Failure as failure:
            print(failure.args[1], file=sys.stderr)
            return failure.args[0]
        except Unknown:
            state["unknown"].append(args)
            print(f"The xcrun stand-in does not know the call {args}", file=sys.stderr)
            return 117
        except Hang:
            state["hangs"] += 1
    time.sleep(_HANG_S)
    return 1


def _dispatch(state, args):
    match args:
        case ["--find", tool] | [tool, *_] if tool in state["missing"]:
            said = f'unable to find utility "{tool}", not a developer tool or in PATH'
            raise Failure(72, f"xcrun: error: {said}")
        case ["--find", "simctl" | "devicectl" as tool]:
            print(f"/Applications/Xcode.app/Contents/Developer/usr/bin/{tool}")
        case ["simctl", "--set", folder, verb, *rest]:
            from xcode_tools.simctl import Simctl

            Simctl(state, folder).call(verb, rest)
        case ["xcodebuild", "-version"]:
            from xcode_tools.runner import version

            with_fault(state, "version", lambda _: version(state))
        case ["xcodebuild", "test-without-building", "-destination", destination, *options]:
            from xcode_tools.runner import run_tests

            run_tests(state, destination, options)
        case ["simctl", "list" | "runtime", *_]:
            from xcode_tools.downloads import simctl

            simctl(state, args[1:])
        case ["devicectl", *rest]:
            from xcode_tools.devicectl import call

            call(state, rest)
        case _:
            raise Unknown
