"""simlease lends devices to coding agents and CI jobs that run in parallel. See docs/python.md."""

from simlease._version import __version__

# Names load on first use, because every command and every pytest run imports this package.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from simlease.client._device import AsyncDevice, Device
    from simlease.client._lease import lease
    from simlease.client._python_session import LeaseLost
    from simlease.contract.errors import SimleaseError
else:
    _MODULES = {
        "AsyncDevice": "client._device",
        "Device": "client._device",
        "LeaseLost": "client._python_session",
        "SimleaseError": "contract.errors",
        "lease": "client._lease",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(f"{__name__}.{_MODULES[name]}", fromlist=[name]), name)

    def __dir__():
        return sorted({*globals(), *_MODULES})


__all__ = ["AsyncDevice", "Device", "LeaseLost", "SimleaseError", "__version__", "lease"]
