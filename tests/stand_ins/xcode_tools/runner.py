"""xcodebuild's version, and its XCTest runner, as agent-device starts that."""

import os

from xcode_tools.world import Failure

_SET = "-DVTSimulatorSetLocation="


def version(state):
    print(f"Xcode {state['xcode']}\nBuild version 17E202")


def run_tests(state, destination, options):
    folder = os.path.join(os.environ["HOME"], "Library/Developer/CoreSimulator/Devices")
    # Older versions accept the option, and look in the default set all the same.
    if int(state["xcode"].partition(".")[0]) >= 27:
        folder = next((o.removeprefix(_SET) for o in options if o.startswith(_SET)), folder)
    if destination.partition("id=")[2] not in state["sets"].get(folder, {}):
        said = "Unable to find a device matching the provided destination specifier"
        raise Failure(70, f"xcodebuild: error: {said}")
