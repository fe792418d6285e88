"""The conformance suite for drivers (docs/drivers.md), and the pytest plugin (docs/pytest.md)."""

# Names load on first use, so that importing this package costs a test run nothing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from simlease.testing._probes import HeldDevice, Probe
    from simlease.testing._report import Report, Result
    from simlease.testing._suite import check_driver, check_platform
else:
    from simlease._lazy import export_lazily as _export_lazily

    _MODULES = {
        "HeldDevice": "_probes",
        "Probe": "_probes",
        "Report": "_report",
        "Result": "_report",
        "check_driver": "_suite",
        "check_platform": "_suite",
    }
    _export_lazily(globals(), _MODULES)

__all__ = ["HeldDevice", "Probe", "Report", "Result", "check_driver", "check_platform"]
