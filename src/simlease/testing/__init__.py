"""The conformance suite for drivers (docs/drivers.md), and the pytest plugin (docs/pytest.md)."""

# Names load on first use, so that importing this package costs a test run nothing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from simlease.testing._probes import HeldDevice as HeldDevice
    from simlease.testing._probes import Probe as Probe
    from simlease.testing._report import Report as Report
    from simlease.testing._report import Result as Result
    from simlease.testing._suite import check_driver as check_driver
    from simlease.testing._suite import check_platform as check_platform
else:
    from simlease._lazy import export_lazily as _export_lazily

    _EXPORTS = {
        "_probes": ["HeldDevice", "Probe"],
        "_report": ["Report", "Result"],
        "_suite": ["check_driver", "check_platform"],
    }
    __all__ = _export_lazily(globals(), _EXPORTS)
