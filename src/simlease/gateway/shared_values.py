"""Keeps one copy of the values that reports repeat, since a gateway holds every report's records.

Most leases and devices have the same kind, owner and timing, and each names the other.
"""

import functools
from collections.abc import Hashable
from typing import Any

from msgspec.structs import replace

from simlease.contract.fleet import LeaseReport, Report
from simlease.contract.records import Device

_VALUES_KEPT = 4096


def with_shared_values(report: Report) -> Report:
    return replace(
        report, devices=list(map(_device, report.devices)), leases=list(map(_lease, report.leases))
    )


@functools.lru_cache(maxsize=_VALUES_KEPT)
def _shared(value: Hashable) -> Any:
    """The first of the equal values that it has lately been given."""
    return value


def _device(device: Device) -> Device:
    return replace(
        device,
        id=_shared(device.id),
        driver_device_id=_shared(device.driver_device_id),
        spec=_shared(device.spec),
        lease_id=_shared(device.lease_id),
    )


def _lease(report: LeaseReport) -> LeaseReport:
    lease = report.lease
    lease = replace(
        lease,
        id=_shared(lease.id),
        owner_id=_shared(lease.owner_id),
        device_id=_shared(lease.device_id),
        platform=_shared(lease.platform),
        device=_shared(lease.device),
        os=_shared(lease.os),
        udid=_shared(lease.udid),
    )
    return replace(report, lease=lease, timing=_shared(report.timing))
