"""simlease lends devices to coding agents and CI jobs that run in parallel. See docs/python.md."""

from simlease._version import __version__ as __version__

# Names load on first use, because every command and every pytest run imports this package.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from simlease.client._artifacts import get_artifacts as get_artifacts
    from simlease.client._device import AsyncDevice as AsyncDevice
    from simlease.client._device import Device as Device
    from simlease.client._lease import lease as lease
    from simlease.client._lease import leases as leases
    from simlease.client._python_session import LeaseLost as LeaseLost
    from simlease.contract.errors import SimleaseError as SimleaseError
else:
    from simlease._lazy import export_lazily as _export_lazily

    _EXPORTS = {
        "client._artifacts": ["get_artifacts"],
        "client._device": ["AsyncDevice", "Device"],
        "client._lease": ["lease", "leases"],
        "client._python_session": ["LeaseLost"],
        "contract.errors": ["SimleaseError"],
    }
    __all__ = [*_export_lazily(globals(), _EXPORTS), "__version__"]
