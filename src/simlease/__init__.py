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
    from simlease._lazy import export_lazily as _export_lazily

    _MODULES = {
        "AsyncDevice": "client._device",
        "Device": "client._device",
        "LeaseLost": "client._python_session",
        "SimleaseError": "contract.errors",
        "lease": "client._lease",
    }
    _export_lazily(globals(), _MODULES)

__all__ = ["AsyncDevice", "Device", "LeaseLost", "SimleaseError", "__version__", "lease"]
