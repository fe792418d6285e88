"""The drivers, and what the author of another one needs. See docs/drivers.md."""

from simlease.contract.driver import (
    BaselineDriver,
    Build,
    Command,
    Driver,
    ExposingDriver,
    Handle,
    Health,
    ImportingDriver,
    Kind,
    Offer,
    OptionDriver,
    PortTarget,
)
from simlease.contract.errors import SimleaseError
from simlease.contract.recordings import ConsoleMessage, FailedRequest, LoggingDriver
from simlease.contract.records import Finding, OptionSpec, Spec
from simlease.contract.screens import InputDriver, Key, Mouse, ScreencastDriver, Text, Touch, Wheel
from simlease.drivers.confinement import confine_arguments
from simlease.drivers.host import DriverHost
from simlease.drivers.loading import load_drivers
from simlease.drivers.running import run_tool
from simlease.system.process_settings import inherited_environment

__all__ = [
    "BaselineDriver",
    "Build",
    "Command",
    "ConsoleMessage",
    "Driver",
    "DriverHost",
    "ExposingDriver",
    "FailedRequest",
    "Finding",
    "Handle",
    "Health",
    "ImportingDriver",
    "InputDriver",
    "Key",
    "Kind",
    "LoggingDriver",
    "Mouse",
    "Offer",
    "OptionDriver",
    "OptionSpec",
    "PortTarget",
    "ScreencastDriver",
    "SimleaseError",
    "Spec",
    "Text",
    "Touch",
    "Wheel",
    "confine_arguments",
    "inherited_environment",
    "load_drivers",
    "run_tool",
]
